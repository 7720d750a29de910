"""Captures the steps, and checks them on the real weights. A backend that fails falls back to the next."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.checked import CheckedKernels
from fast_tts._patch.kernels.settings import without_cudnn_attention
from fast_tts._patch.kernels.tuning import Tuning
from fast_tts._patch.model.codec import MAX_FRAMES, MAX_ROWS
from fast_tts._patch.model.prompt import Prompt
from fast_tts._patch.model.sampling import Sampling
from fast_tts._patch.runtime import graphs
from fast_tts._patch.runtime.request import Request
from fast_tts._patch.runtime.runner import Runner
from fast_tts.audio import Samples
from fast_tts.errors import first_line
from fast_tts.results import Backend

logger = logging.getLogger(__name__)

Output = tuple[Tensor, Samples]  # A probe's codes and audio.

_PROMPT_LENGTHS = (4, 60, 300)  # Between them, these reach every variant of matmul and of attention.
_SAMPLING = Sampling(do_sample=True, temperature=0.9, top_k=50, top_p=1.0)
_PROBE = Request(
    prompt=Prompt([], [], [5, 6], spoken_tokens=1, reference=None, speaker_position=0),
    talker=replace(_SAMPLING, top_p=0.9),
    predictor=_SAMPLING,
    repetition_penalty=1.05,
    seed=0,
    chunk_size=1,
    min_frames=1 << 20,
    max_frames=1 << 20,
    limit="max_new_tokens",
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
            logger.warning("the fused kernels failed (%s); using plain CUDA graphs", first_line(error))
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


def use_graphs(runner: Runner) -> None:
    runner.discard_graphs()
    runner.kernels = runner.plain_kernels
    with without_cudnn_attention():  # As in the graphs, so that both runs use the same kernels.
        eager = probe(runner, runner.options.slots)
    _capture(runner, eager, runner.options.slots)


def use_fused(runner: Runner, tuning: Tuning, is_tested: bool = False, replays: int = 1) -> None:
    """Compare each operation with the plain one, then capture, and compare so many replays."""
    runner.discard_graphs()
    fused, slots = fused_kernels(runner, tuning), 1 if is_tested else runner.options.slots
    runner.kernels = checked = CheckedKernels(fused, runner.plain_kernels)
    with without_cudnn_attention():
        eager = probe(runner, slots) if is_tested else probe_every_variant(runner)
    if mismatches := checked.mismatches():
        raise RuntimeError(f"they differ from the plain ones in {', '.join(mismatches)}")
    runner.kernels = fused
    _capture(runner, eager, slots, replays)


def fused_kernels(runner: Runner, tuning: Tuning) -> Kernels:
    from fast_tts._patch.kernels.fused import FusedKernels  # Not every platform has Triton.

    return FusedKernels(tuning, uses_tf32=runner.dtype != torch.float32)


def _capture(runner: Runner, eager: Output, slots: int, replays: int = 1) -> None:
    runner.capture_graphs()
    for _ in range(replays):
        codes, audio = probe(runner, slots)
        if not (codes.equal(eager[0]) and np.allclose(audio, eager[1], atol=1e-3, equal_nan=True)):
            raise RuntimeError("their output differs from the eager step's")


def probe_request(prompt_length: int) -> Request:
    ids = [1 + position % 97 for position in range(prompt_length)]
    return replace(_PROBE, prompt=replace(_PROBE.prompt, text_ids=ids, codec_ids=ids))


def probe_every_variant(runner: Runner) -> Output:
    for length in _PROMPT_LENGTHS[1:]:
        if length + 2 <= runner.options.max_seq_len:
            try:
                runner.admit(0, probe_request(length))
                runner.advance([0], 1)
            finally:
                runner.release(0)
    return probe(runner, runner.options.slots)


def probe(runner: Runner, most_slots: int) -> Output:
    """Generate and decode a frame in each batch size up to `most_slots`."""
    request, slots = probe_request(_PROMPT_LENGTHS[0]), []
    audio: list[Samples] = []
    codec_batch = range(min(most_slots, MAX_ROWS))
    try:
        for size in graphs.doublings(1, most_slots):
            slots.append(size - 1)
            runner.admit(slots[-1], replace(request, seed=size))
            runner.advance(slots, 1)
            audio += runner.decode({slots[-1]: MAX_FRAMES}).values()
        runner.advance([0], 1)  # A second replay shows if a graph has kept a value from its capture.
        audio += runner.decode({0: 1}).values()
        if len(codec_batch) > 1:
            audio += runner.decode(dict.fromkeys(codec_batch, MAX_FRAMES)).values()
        return torch.cat([runner.codes(slot) for slot in slots]), np.concatenate(audio)
    finally:
        for slot in {*slots, *codec_batch}:
            runner.release(slot)
