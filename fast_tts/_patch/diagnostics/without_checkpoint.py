"""Runners that are built from a checkpoint's shapes alone, and a count of what they launch."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
from qwen_tts.core.tokenizer_12hz import modeling_qwen3_tts_tokenizer_v2 as codec
from torch.utils._python_dispatch import TorchDispatchMode

from fast_tts._patch.diagnostics.random_weights import random_weights
from fast_tts._patch.kernels import Kernels
from fast_tts._patch.model.alignment import Head
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.runtime.runner import Runner
from fast_tts.options import EngineOptions

aten = torch.ops.aten
_NO_LAUNCH = (aten._unsafe_view, aten.empty, aten.empty_like, aten.new_empty)
_NO_VOICES = {"spk_id": {}, "codec_language_id": {}, "text_vocab_size": 128}


@torch.no_grad()
def runner_of_shapes(
    shapes: Shapes,
    device: torch.device,
    dtype: torch.dtype,
    options: EngineOptions,
    kernels: Kernels | None = None,
) -> Runner:
    """Its weights are random. On the meta device, it takes no memory."""
    config = shapes.talker | _NO_VOICES | {"code_predictor_config": shapes.predictor}
    with torch.device("meta"):
        talker = Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(talker_config=config)).talker.to(dtype)
        decoder = codec.Qwen3TTSTokenizerV2Decoder(codec.Qwen3TTSTokenizerV2DecoderConfig(**shapes.codec))
    if device.type != "meta":
        generator = torch.Generator().manual_seed(0)
        for module in (talker, decoder):
            weights = random_weights(module, generator, module.dtype)
            module.load_state_dict({name: each.to(device) for name, each in weights.items()}, assign=True)
    tokenizer = SimpleNamespace(decoder=decoder, config=SimpleNamespace(dtype=torch.float32))
    model = SimpleNamespace(talker=talker, speech_tokenizer=SimpleNamespace(model=tokenizer))
    runner = Runner(model, options, kernels)
    runner.read_head(Head(shapes.talker["num_hidden_layers"] // 2, 0))  # As in a checkpoint that has one.
    return runner


class LaunchCounter(TorchDispatchMode):
    """Counts Triton launches, and the ATen calls that do work. Most of those are one launch each."""

    _count = 0

    def of(self, step: Callable[[], object]) -> int:
        self._count = 0
        with self:
            step()
        return self._count

    def launch(self, *_: Any, **__: Any) -> None:
        """Replaces a Triton launch."""
        self._count += 1

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self:  # Composite operations, such as `linear`, count as their parts.
            parts = func.decompose(*args, **kwargs or {})
        if parts is not NotImplemented:
            return parts
        self._count += not func.is_view and func.overloadpacket not in _NO_LAUNCH
        return func(*args, **kwargs or {})
