"""The patch on qwen-tts. Nothing heavy is imported until qwen-tts itself is."""

import logging
from types import ModuleType
from typing import TypeVar

import wrapt

from fast_tts.errors import CompatibilityError

logger = logging.getLogger(__name__)

Model = TypeVar("Model")


def apply_patch() -> None:
    """Import qwen-tts without its banners, and add the streaming methods to `Qwen3TTSModel`.

    `import fast_tts` adds them too, when qwen-tts is imported. This does it now, and may be called again.

    Raises:
        CompatibilityError: An installed package has an unsupported version.

    Example:
        >>> fast_tts.apply_patch()
        >>> from qwen_tts import Qwen3TTSModel
    """
    from fast_tts import _compat

    qwen_tts = _compat.import_qwen_tts()
    _compat.check()
    _attach(qwen_tts)


def accelerate(model: Model) -> Model:
    """Make one qwen-tts model's own `generate_*` methods run on the fast engine.

    `generate_custom_voice`, `generate_voice_clone` and `generate_voice_design` keep their arguments and
    their return value. A list of texts runs as a batch. Other models are not changed.

    Args:
        model: A `qwen_tts.Qwen3TTSModel`. To change the engine's settings, call `prepare_streaming` first.

    Returns:
        The same model.

    Raises:
        InputError: `model` is something else.
        ModelError: The model is quantised, has an unmerged adapter, or is spread over several devices.

    Example:
        >>> model = fast_tts.accelerate(Qwen3TTSModel.from_pretrained(name, device_map="cuda:0"))
        >>> waveforms, sample_rate = model.generate_custom_voice(["Hello", "Goodbye"], "Ryan")
    """
    apply_patch()
    from fast_tts._patch.accelerated import accelerate_model

    accelerate_model(model)
    return model


def patch_on_import() -> None:
    wrapt.register_post_import_hook(_on_import, "qwen_tts")


def _on_import(qwen_tts: ModuleType) -> None:
    from fast_tts import _compat

    # qwen-tts's own methods must keep working, so the import only warns. The streaming methods will raise.
    try:
        _compat.check()
    except CompatibilityError as error:
        logger.warning("streaming will not work: %s", error)
    if hasattr(qwen_tts, "Qwen3TTSModel"):
        _attach(qwen_tts)


def _attach(qwen_tts: ModuleType) -> None:
    from fast_tts._patch.methods import METHODS

    for method in METHODS:
        setattr(qwen_tts.Qwen3TTSModel, method.__name__, method)
