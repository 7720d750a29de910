"""Captures the steps, and checks them on the real weights. A backend that fails falls back to the next."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fast_tts._patch import cards
from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.checked import CheckedKernels
from fast_tts._patch.kernels.quantiser import Int8Weight, quantise
from fast_tts._patch.kernels.settings import without_cudnn_attention
from fast_tts._patch.kernels.tuning import Card, Tuning
from fast_tts._patch.model.codec import MAX_FRAMES, MAX_ROWS
from fast_tts._patch.model.prompt import Prompt
from fast_tts._patch.model.sampling import Sampling
from fast_tts._patch.runtime import graphs
from fast_tts._patch.runtime.request import Request
from fast_tts._patch.runtime.runner import Runner
from fast_tts.alignment.path import TextTokens
from fast_tts.audio import Samples
from fast_tts.errors import first_line
from fast_tts.options import EngineOptions
from fast_tts.results import Backend

logger = logging.getLogger(__name__)

Output = tuple[Tensor, Samples]  # A probe's codes and audio.

_PROMPT_LENGTHS = (4, 60, 300)  # Between them, these reach every variant of matmul and of attention.
_SAMPLING = Sampling(do_sample=True, temperature=0.9, top_k=50, top_p=1.0)
_PROBE = Request(
    prompt=Prompt([], [], [5, 6], TextTokens(0, 0, [0]), reference=None, speaker_position=0),
    talker=replace(_SAMPLING, top_p=0.9),
    predictor=_SAMPLING,
    repetition_penalty=1.05,
    seed=0,
    chunk_size=1,
    min_frames=1 << 20,
    max_frames=1 << 20,
    limit="max_new_tokens",
)
# At this temperature the noise alone chooses the codes, so a change in rounding cannot change them.
_BY_NOISE = Sampling(do_sample=True, temperature=1e9, top_k=0, top_p=1.0)
_STATE_TOLERANCES = {torch.float32: 0.001, torch.bfloat16: 0.05, torch.float16: 0.05}


class _Trace(NamedTuple):
    """What a probe has made."""

    codes: Tensor
    audio: Samples
    states: list[Tensor]  # The talker's output and the predictor's cache, after each frame.

    def matches(self, other: "_Trace") -> bool:
        return (
            self.codes.equal(other.codes)
            and np.allclose(self.audio, other.audio, atol=1e-3, equal_nan=True)
            and not any(
                (mine.float() - theirs).norm() > _STATE_TOLERANCES[mine.dtype] * theirs.float().norm()
                for mine, theirs in zip(self.states, other.states, strict=True)
            )
        )


class Plan(NamedTuple):
    """The fastest backend to try."""

    backend: Backend
    tuning: Tuning = Tuning()
    is_tested: bool = False  # The fused kernels have passed the self-test, so a short check is enough.


def warm_up(runner: Runner, plan: Plan) -> Backend:
    if plan.backend == "fused":
        try:
            use_fused(runner, plan.tuning, plan.is_tested)
            return "fused"
        except Exception as error:
            logger.warning(
                "the fused kernels failed (%s); using plain CUDA graphs%s",
                first_line(error),
                without_int8(runner.options),
            )
    if plan.backend != "eager":
        try:
            use_graphs(runner)
            return "graphs"
        except Exception as error:
            runner.discard_graphs()
            probe(runner, 1)  # Raises if the eager step is broken too.
            logger.warning(
                "CUDA graphs failed (%s); using the eager step, which is slower", first_line(error)
            )
    return "eager"


def without_int8(options: EngineOptions) -> str:
    """Return the end of a warning that the fused kernels do not run, since only they read int8."""
    return " on unquantised weights" if options.quantize == "int8" else ""


def use_graphs(runner: Runner) -> None:
    runner.discard_graphs()
    runner.kernels = runner.plain_kernels
    with without_cudnn_attention():  # As in the graphs, so that both runs use the same kernels.
        eager = _trace(runner, runner.options.slots)
    _capture(runner, eager, runner.options.slots)


def use_fused(runner: Runner, tuning: Tuning, is_tested: bool = False, replays: int = 1) -> None:
    """Compare each operation with the plain one, then capture, and compare so many replays."""
    runner.discard_graphs()
    runner.kernels = runner.plain_kernels  # This frees the int8 weights of earlier kernels.
    fused, slots = fused_kernels(runner, tuning), 1 if is_tested else runner.options.slots
    runner.kernels = checked = CheckedKernels(fused, runner.plain_kernels)
    with without_cudnn_attention():
        if not is_tested:
            probe_long_prompts(runner)
        eager = _trace(runner, slots)
    if mismatches := checked.mismatches():
        raise RuntimeError(f"they differ from the plain ones in {', '.join(mismatches)}")
    runner.kernels = fused
    _capture(runner, eager, slots, replays)


def fused_kernels(runner: Runner, tuning: Tuning) -> Kernels:
    from fast_tts._patch.kernels.fused import FusedKernels  # Not every platform has Triton.

    quantised: dict[Tensor, Int8Weight] = {}
    if runner.options.quantize == "int8":
        for layer in (*runner.talker.transformer.layers, *runner.predictor.layers):
            weights = *layer.qkv, layer.output, *layer.gate_up, layer.down
            quantised |= {weight: quantise([weight]) for weight in weights}
    card = Card(cards.processors(runner.device), cards.is_amd())
    return FusedKernels(tuning, uses_tf32=runner.plain_kernels.uses_tf32, card=card, quantised=quantised)


def _capture(runner: Runner, eager: _Trace, slots: int, replays: int = 1) -> None:
    runner.capture_graphs()
    if not all(_trace(runner, slots).matches(eager) for _ in range(replays)):
        raise RuntimeError("their output differs from the eager step's")


def probe_request(prompt_length: int) -> Request:
    ids = [1 + position % 97 for position in range(prompt_length)]
    return replace(_PROBE, prompt=replace(_PROBE.prompt, text_ids=ids, codec_ids=ids))


def probe_long_prompts(runner: Runner) -> None:
    """Run the variants of the kernels that `probe` does not reach."""
    for length in _PROMPT_LENGTHS[1:]:
        if length + 2 <= runner.options.max_seq_len:
            try:
                runner.admit(0, probe_request(length))
                runner.advance([0], 1)
            finally:
                runner.release(0)


def probe(runner: Runner, most_slots: int) -> Output:
    """Generate and decode a frame in each batch size up to `most_slots`."""
    codes, audio, _ = _trace(runner, most_slots)
    return codes, audio


def _trace(runner: Runner, most_slots: int) -> _Trace:
    request, slots = probe_request(_PROMPT_LENGTHS[0]), []
    if cards.is_amd():  # hipBLAS may add with atomics, so two correct runs can round differently.
        request = replace(request, talker=_BY_NOISE, predictor=_BY_NOISE)
    audio: list[Samples] = []
    states: list[Tensor] = []
    codec_batch = range(min(most_slots, MAX_ROWS))

    def advance(running: list[int]) -> None:
        runner.advance(running, 1)
        states.extend(each[running[-1]].clone() for each in (runner.state.hidden, runner.predictor.cache))

    try:
        for size in graphs.doublings(1, most_slots):
            slots.append(size - 1)
            runner.admit(slots[-1], replace(request, seed=size))
            advance(slots)
            audio += runner.decode({slots[-1]: MAX_FRAMES}).values()
        advance([0])  # A second replay shows if a graph has kept a value from its capture.
        audio += runner.decode({0: 1}).values()
        if len(codec_batch) > 1:
            audio += runner.decode(dict.fromkeys(codec_batch, MAX_FRAMES)).values()
        return _Trace(torch.cat([runner.codes(slot) for slot in slots]), np.concatenate(audio), states)
    finally:
        for slot in {*slots, *codec_batch}:
            runner.release(slot)
