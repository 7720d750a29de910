"""CUDA graphs of the steps. A step that was not captured is a plain call."""

import gc
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch

from fast_tts._patch.kernels.settings import without_cudnn_attention
from fast_tts._patch.model.codec import MAX_FRAMES

_SHORTEST_PROMPT, _SHORTEST_ATTENTION = 32, 128
_WARM_UP_RUNS = 2


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def doublings(first: int, last: int) -> list[int]:
    return [first << shift for shift in range(last.bit_length()) if first << shift < last] + [last]


class StepGraph:
    """A step over some slots, with a graph for each batch size and each of its own `sizes`.

    Steps read and write buffers that outlive them and return nothing, so the graphs of one stream
    can share a memory pool and replay in any order.
    """

    def __init__(self, step: Callable[..., None], slots: int, padded: bool, *sizes: list[int]) -> None:
        self._step = step
        self._padded = padded
        self._sizes = [doublings(1, slots), *sizes]
        self._graphs: dict[tuple[int, ...], torch.cuda.CUDAGraph] = {}

    def __call__(self, slots: Sequence[int], *sizes: int) -> None:
        if not self._padded:
            self._step(slice(min(slots), max(slots) + 1), *sizes)
            return
        shape = self.shape_for(max(slots) + 1, *sizes)
        if shape in self._graphs:
            self._graphs[shape].replay()
        else:
            self._run(*shape)

    def shape_for(self, *sizes: int) -> tuple[int, ...]:
        """The smallest batch size and sizes that hold these."""
        return tuple([each[bisect_left(each, size)] for size, each in zip(sizes, self._sizes, strict=True)])

    def capture(self, record: Callable[[Callable[[], None]], torch.cuda.CUDAGraph]) -> None:
        # The largest first, so that the others fit in the memory that it leaves in the pool.
        for shape in sorted(product(*self._sizes), reverse=True):
            self._graphs[shape] = record(partial(self._run, *shape))

    def discard(self) -> None:
        self._graphs.clear()

    def _run(self, batch: int, *sizes: int) -> None:
        self._step(slice(0, batch), *sizes)


class PrefillGraph(StepGraph):
    """All of a request's admission on the device, for each padded length of prompt."""

    def __init__(self, step: Callable[..., None], longest: int) -> None:
        super().__init__(step, 1, True, doublings(_SHORTEST_PROMPT, longest))


class PredictorGraph(StepGraph):
    """All 15 predictor passes, with their sampling."""


class TalkerGraph(StepGraph):
    """The talker's step with its sampling, for each length of attention."""

    def __init__(self, step: Callable[..., None], slots: int, padded: bool, max_seq_len: int) -> None:
        super().__init__(step, slots, padded, doublings(_SHORTEST_ATTENTION, max_seq_len))


class CodecGraph(StepGraph):
    """The codec, for each number of frames."""

    def __init__(self, step: Callable[..., None], slots: int, padded: bool) -> None:
        super().__init__(step, slots, padded, doublings(1, MAX_FRAMES))


# The first capture allocates tensors for CUDA's generator, which the program's own graphs write later.
@torch.inference_mode(False)
@torch.no_grad()
def capture(graphs: Sequence[StepGraph], device: torch.device) -> torch.cuda.Stream:
    """Capture every shape of every step. No slot may be running, so that warming up changes nothing.

    Each call has a memory pool and a stream of its own, and so a cuBLAS workspace: its graphs may replay
    while those of another call do. Returns that stream.
    """
    gc.collect()  # Freeing another model's graphs in the middle of a capture would break it.
    with without_cudnn_attention(), torch.cuda.device(device):
        main, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                record = partial(_record, side, torch.cuda.graph_pool_handle())
                for graph in graphs:
                    graph.capture(record)
        finally:
            main.wait_stream(side)
    return side


def _record(stream: torch.cuda.Stream, pool: Any, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
    for _ in range(_WARM_UP_RUNS):  # cuBLAS sets up its handle and workspace for this stream.
        step()
    stream.synchronize()
    torch.cuda.empty_cache()  # A capture cannot take over the warm-up's memory, and would need as much again.
    graph = torch.cuda.CUDAGraph()
    # With "thread_local", another thread's allocation or sync does not break the capture.
    graph.capture_begin(pool=pool, capture_error_mode="thread_local")
    try:
        step()
    finally:
        graph.capture_end()
    return graph
