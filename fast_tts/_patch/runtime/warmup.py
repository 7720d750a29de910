"""Choosing the path that will run. Each is checked on the user's card and weights, or yields to the next."""

import logging
from dataclasses import replace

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

# A bad address in a kernel kills the CUDA context, and nothing can take over from that. So this becomes
# "fused" only once `.ci/gpu` has passed on a real card, and has shown the fused step to be faster there.
AUTOMATIC: Backend = "graphs"
TUNING = Tuning()

_PROMPT_LENGTHS = (4, 60, 300)  # Between them, these reach every variant of the products and of attention.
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


def warm_up(runner: Runner, wanted: str = "auto", tuning: Tuning | None = None) -> Backend:
    if wanted == "eager":
        return "eager"
    if not graphs.can_capture(runner.device):
        if wanted != "auto":
            logger.warning("the %s backend needs a CUDA device; using the eager step", wanted)
        return "eager"

    if (AUTOMATIC if wanted == "auto" else wanted) == "fused":
        try:
            _use_fused(runner, tuning or TUNING)
            return "fused"
        except Exception as error:
            runner.discard_graphs()
            runner.kernels = runner.plain_kernels
            logger.warning("the fused kernels failed (%s); using plain CUDA graphs", first_line(error))
    with without_cudnn_attention():  # As in the graphs, so that both runs use the same kernels.
        eager = _probe(runner, _PROMPT_LENGTHS[0])
    try:
        _capture(runner, eager)
        return "graphs"
    except Exception as error:
        runner.discard_graphs()
        logger.warning("CUDA graphs failed (%s); using the eager step, which is slower", first_line(error))
        return "eager"


def _use_fused(runner: Runner, tuning: Tuning) -> None:
    fused = _fused_kernels(runner, tuning)
    runner.kernels = checked = CheckedKernels(fused, runner.plain_kernels)
    with without_cudnn_attention():
        eager = probe_every_variant(runner)
    if mismatches := checked.mismatches():
        raise RuntimeError(f"they differ from the plain ones in {', '.join(mismatches)}")
    runner.kernels = fused
    _capture(runner, eager)


def _fused_kernels(runner: Runner, tuning: Tuning) -> Kernels:
    if torch.version.hip or torch.cuda.get_device_capability(runner.device) < (8, 0):
        raise RuntimeError("they need an NVIDIA card of compute capability 8.0 or more")
    if runner.dtype not in (torch.bfloat16, torch.float32):
        raise RuntimeError("they need bfloat16 or float32")
    from fast_tts._patch.kernels.fused import FusedKernels  # Not every platform has Triton.

    return FusedKernels(tuning)


def _capture(runner: Runner, eager: tuple[Tensor, Samples]) -> None:
    runner.capture_graphs()
    codes, audio = _probe(runner, _PROMPT_LENGTHS[0])
    if not (codes.equal(eager[0]) and np.allclose(audio, eager[1], atol=1e-3, equal_nan=True)):
        raise RuntimeError("their output differs from the eager step's")


def probe_request(prompt_length: int) -> Request:
    ids = [1 + position % 97 for position in range(prompt_length)]
    return replace(_PROBE, prompt=replace(_PROBE.prompt, text_ids=ids, codec_ids=ids))


def probe_every_variant(runner: Runner) -> tuple[Tensor, Samples]:
    for length in _PROMPT_LENGTHS[1:]:
        if length + 2 <= runner.options.max_seq_len:
            _probe(runner, length, brief=True)
    return _probe(runner, _PROMPT_LENGTHS[0])


def _probe(runner: Runner, prompt_length: int, brief: bool = False) -> tuple[Tensor, Samples]:
    """Speak a frame in each size of batch. A brief probe has one slot, and leaves the codec out."""
    request = probe_request(prompt_length)
    sizes = [1] if brief else graphs.doublings(1, runner.options.max_streams)
    slots, audio = [], [np.zeros(0, np.float32)]
    widest = range(min(sizes[-1], MAX_ROWS))  # of the codec's batches
    try:
        for size in sizes:
            slots.append(size - 1)
            runner.admit(slots[-1], replace(request, seed=size))
            runner.advance(slots, 1)
            if not brief:
                audio += runner.decode({slots[-1]: MAX_FRAMES}).values()
        if not brief:  # A second replay shows what a graph has baked in.
            runner.advance([0], 1)
            audio += runner.decode({0: 1}).values()
            audio += runner.decode(dict.fromkeys(widest, MAX_FRAMES)).values() if len(widest) > 1 else ()
        return torch.cat([runner.codes(slot) for slot in slots]), np.concatenate(audio)
    finally:
        for slot in {*slots, *widest}:
            runner.release(slot)
