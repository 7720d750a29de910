"""A runner with a checkpoint's shapes and no memory, to show what a GPU would be asked to do."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
from qwen_tts.core.tokenizer_12hz import modeling_qwen3_tts_tokenizer_v2 as codec
from torch.utils._python_dispatch import TorchDispatchMode

from fast_tts._patch.runtime.runner import Runner
from fast_tts.options import EngineOptions

aten = torch.ops.aten
_NO_LAUNCH = (aten._unsafe_view, aten.empty, aten.empty_like, aten.new_empty)


@torch.no_grad()
def meta_runner(
    config: dict[str, Any], codec_config: dict[str, Any], dtype: torch.dtype, options: EngineOptions
) -> Runner:
    """The configs are the contents of the checkpoint's two `config.json` files."""
    with torch.device("meta"):
        talker = Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(**config)).talker.to(dtype)
        decoder = codec.Qwen3TTSTokenizerV2Decoder(
            codec.Qwen3TTSTokenizerV2DecoderConfig(**codec_config["decoder_config"])
        )
    tokenizer = SimpleNamespace(decoder=decoder, config=SimpleNamespace(dtype=torch.float32))
    return Runner(SimpleNamespace(talker=talker, speech_tokenizer=SimpleNamespace(model=tokenizer)), options)


class LaunchCounter(TorchDispatchMode):
    """Counts Triton launches, and the ATen calls that do work. Most of those are one launch each."""

    _count = 0

    def of(self, step: Callable[[], object]) -> int:
        self._count = 0
        with self:
            step()
        return self._count

    def launch(self, *_: Any, **__: Any) -> None:
        """Stands in for a Triton launch."""
        self._count += 1

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self:  # Composite operations, such as `linear`, count as their parts.
            parts = func.decompose(*args, **kwargs or {})
        if parts is not NotImplemented:
            return parts
        self._count += not func.is_view and func.overloadpacket not in _NO_LAUNCH
        return func(*args, **kwargs or {})
