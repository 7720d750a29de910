"""Checks that int8 leaves a checkpoint's predictions nearly as they are, before it is used unasked."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.cpu import compiled_kernels_work
from fast_tts._patch.kernels.cpu.stored import StoredWeights
from fast_tts._patch.kernels.cpu.threads import on_temporary_thread, use_threads
from fast_tts._patch.model.prompt import PromptBuilder
from fast_tts._patch.runtime.request import Request, RequestBuilder
from fast_tts._patch.runtime.runner import Runner
from fast_tts._system import cache
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.options import EngineOptions, StreamOptions

logger, progress = logging.getLogger(__name__), logging.getLogger("fast_tts.progress")

# On a trained language model, int8 has a KL divergence of 0.001. 4 bits, which are known to harm speech, have
# more than 0.1. `bench_sdpa.py --int8-error` measures both.
MOST_DIVERGENCE = 0.02
_FRAMES = 8
_OPTIONS = EngineOptions(max_streams=1, max_seq_len=256)


def choose_quantization(
    model: Any, threads: int | None, stored: StoredWeights | None = None, entry: Path | None = None
) -> str | None:
    """Return "int8" if the model is on the CPU and passes the check. `entry` caches the result."""
    if not (model.model.talker.codec_head.weight.is_cpu and compiled_kernels_work()):
        return None
    measure = partial(on_temporary_thread, partial(divergence, model, threads, stored))
    found = cache.remember(entry, measure) if entry else measure()
    if found <= MOST_DIVERGENCE:
        return "int8"
    logger.warning(
        "int8 changes this checkpoint's predictions too much (a KL divergence of %.2g, and the limit is %g); "
        "running it unquantised, which is slower",
        found,
        MOST_DIVERGENCE,
    )
    return None


def divergence(model: Any, threads: int | None = None, stored: StoredWeights | None = None) -> float:
    """Return int8's mean KL divergence over a few frames: the larger of the talker's and predictor's.

    The int8 model is fed the unquantised one's codes. Otherwise one near tie would change all that follows.
    """
    from fast_tts._patch.kernels.cpu.trials import Recorder  # Late, because it imports Numba.

    progress.info("checking int8 on this checkpoint, once")
    use_threads(threads or torch.get_num_threads())
    request = _request(model)
    # In this order, because quantising gives back the memory of the weights that the first run read.
    _generate(model, request, exact := Recorder())
    _generate(model, request, rounded := Recorder(exact, stored))
    divergences = torch.stack(
        [(p.exp() * (p - q)).sum() for p, q in zip(exact.scores, rounded.scores, strict=True)]
    )
    is_talkers = torch.arange(len(divergences)) % model.model.talker.config.num_code_groups == 0
    return float(torch.maximum(divergences[is_talkers].mean(), divergences[~is_talkers].mean()))


def _request(model: Any) -> Request:
    config = model.model.config
    info = CheckpointInfo.from_config(config.to_dict())
    text = info.text_rules.for_prompt(info.text_rules.example.partition("\n")[0])
    prompt = PromptBuilder(config, model.processor.tokenizer).build(
        text, "auto", True, next(iter(info.speakers), None)
    )
    options = StreamOptions(seed=0, min_new_tokens=_FRAMES + 1, max_new_tokens=_FRAMES + 1)
    return RequestBuilder(options, model._merge_generate_kwargs(), _OPTIONS.max_seq_len).build(prompt)


def _generate(model: Any, request: Request, kernels: Kernels) -> None:
    with torch.no_grad():
        runner = Runner(model.model, _OPTIONS, kernels)
    with torch.inference_mode():
        runner.admit(0, request)
        runner.advance([0], _FRAMES)
