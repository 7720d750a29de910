"""The GPU's code path on a CPU, with graphs that take no time.

What is left is the Python around the graphs, which no card can make faster. Small CPU tensor operations
take the place of launches and copies, so this estimates an upper limit. It is never a GPU figure.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

from fast_tts._patch import selftest
from fast_tts._patch.kernels import Kernels
from fast_tts._patch.model.codec import MAX_FRAMES
from fast_tts._patch.runtime import graphs, loop, runner
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.warmup import Plan
from fast_tts.results import Backend

_LEVEL = 0.25  # Loud enough for the silence guard.


@contextmanager
def instant_graphs() -> Iterator[None]:
    """Models that are prepared inside this block get the empty graphs."""
    with (
        patch.object(graphs, "can_capture", lambda device: True),
        patch.object(selftest, "why_it_cannot_run", lambda *_: "there is no card"),
        patch.object(selftest, "choose_plan", lambda *_: Plan("graphs")),
        patch.object(runner, "kernels_for", lambda *_: Kernels()),
        patch.object(loop, "warm_up", _install),
    ):
        yield


def _install(runner: Runner, *_: object) -> Backend:
    first_codes = runner.codec.first_codes.numpy()
    frames, running = runner.state.frames.numpy(), runner.state.running.numpy()

    def count_frames() -> None:
        np.add(frames, running, out=frames)

    def change_codes() -> None:  # Or the loop guard would end the speech.
        np.remainder(first_codes + MAX_FRAMES, 2048, out=first_codes)

    runner.codec.first_codes.copy_(torch.arange(MAX_FRAMES))
    runner.codec.peaks.fill_(_LEVEL)
    runner.codec.audio.fill_(_LEVEL)
    replays: dict[graphs.StepGraph, Callable[[], None]] = {
        runner.prefill_graph: lambda: None,
        runner.predictor_graph: lambda: None,
        runner.talker_graph: count_frames,
        runner.codec_graph: change_codes,
    }
    for graph, replay in replays.items():
        empty = SimpleNamespace(replay=replay)
        graph.capture(lambda _step, empty=empty: empty)  # type: ignore[misc]
    runner.decoder.stream = torch.cpu.Stream()
    return "graphs"
