"""Show where fast_tts's time goes, by driving its runner one stage at a time."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from fast_tts import FastTTSError, apply_patch
from fast_tts._patch.diagnostics.timing import timed_ms
from fast_tts._patch.kernels.tuning import Tuning
from fast_tts._patch.loading import choose_device, describe_device, load_model
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.runtime.request import Request, RequestBuilder
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.warmup import warm_up
from fast_tts._patch.selftest import choose_plan
from fast_tts._patch.session import Session
from fast_tts.options import BACKENDS, EngineOptions, StreamOptions, check_number
from fast_tts.testing.measuring import (
    TIMED_HEAD,
    argument_parser,
    checkpoint_configs,
    checkpoint_folder,
    conditions,
    turn_to_time,
)

_OPTIONS = EngineOptions(max_streams=1)
_CODEC_CONTEXTS = (0, 24, 72, 144)  # Frames decoded before the timed chunk; the codec's window is 72.


def build_request(model: Any, arguments: argparse.Namespace) -> Request:
    session = Session(model)
    speaker, language = session.info.speaker(arguments.speaker), session.info.language(arguments.language)
    options = StreamOptions(chunk_size=arguments.chunk_size, seed=0)
    builder = RequestBuilder(options, model._merge_generate_kwargs(), _OPTIONS.max_seq_len)
    return builder.build(session.prompts.build(arguments.text, language, True, speaker))


def count_launches(arguments: argparse.Namespace) -> dict[str, dict[str, int]]:
    """What one frame of one stream launches on a GPU in bfloat16. Counting needs no GPU and no weights."""
    apply_patch()
    from fast_tts._patch.diagnostics.without_checkpoint import LaunchCounter, runner_of_shapes

    runner = runner_of_shapes(
        Shapes.of_configs(*checkpoint_configs(arguments)), torch.device("meta"), torch.bfloat16, _OPTIONS
    )
    counter = LaunchCounter()
    choices = {"plain": runner.kernels}
    if find_spec("triton"):
        from fast_tts._patch.kernels.fused import FusedKernels

        choices["fused"] = FusedKernels(Tuning(), counter.launch)
    steps: dict[str, Callable[[], object]] = {
        "predictor": partial(runner.predictor_graph, [0]),
        "talker": partial(runner.talker_graph, [0], _OPTIONS.max_seq_len),  # The most that it launches.
        "codec (a chunk)": partial(runner.codec_graph, [0], 1),
    }
    counts = {}
    with torch.inference_mode():
        runner.predictor_graph([0])  # Its first run derives some constants.
        for name, runner.kernels in choices.items():
            counts[f"{name}_launches_a_frame"] = {stage: counter.of(step) for stage, step in steps.items()}
        runner.read_head(None)
        counts[f"{name}_launches_without_word_times"] = {
            stage: counter.of(step) for stage, step in steps.items()
        }
    return counts


def time_utterance(runner: Runner, request: Request, most_frames: int) -> tuple[dict[str, float], int, bool]:
    """The prefill's time and each stage's time a frame; the frames made; whether the model stopped."""
    timed = partial(timed_ms, runner.device)
    prefill, _ = timed(runner.admit, 0, request)
    totals = dict.fromkeys(("predictor", "talker", "codec"), 0.0)
    frames, decoded, stopped = 0, 0, False
    while not stopped and frames < most_frames:
        totals["predictor"] += timed(runner.predictor_graph, [0])[0]
        totals["talker"] += timed(runner.talker_graph, [0], len(request.prompt) + frames + 1)[0]
        frames, next_code, _ = runner.read_status().wait()[0].tolist()
        stopped = next_code == runner.talker.stop_token
        if stopped or frames in (most_frames, decoded + request.chunk_size):
            totals["codec"] += timed(runner.decode, {0: frames - decoded})[0]
            decoded = frames
    runner.release(0)
    return {"prefill": prefill} | {name: total / frames for name, total in totals.items()}, frames, stopped


def time_codec(runner: Runner, context: int, frames: int) -> float:
    runner.decode({0: context})
    chunk_ms = statistics.median(timed_ms(runner.device, runner.decode, {0: frames})[0] for _ in range(3))
    runner.release(0)
    return chunk_ms / frames


def time_head(runner: Runner, request: Request, frames: int) -> float:
    """Return what reading the head adds to the talker's step. The two kinds of step take turns."""
    readers, added = runner.talker.readers, []
    runner.admit(0, request)
    for frame in range(0, frames - 1, 2):
        times = []
        for step, runner.talker.readers in enumerate(([], readers), frame + 1):
            runner.predictor_graph([0])
            times.append(timed_ms(runner.device, runner.talker_graph, [0], len(request.prompt) + step)[0])
        added.append(times[1] - times[0])
    runner.release(0)
    return statistics.median(added or [0.0])


def profile(arguments: argparse.Namespace) -> dict[str, Any]:
    check_number("--frames", arguments.frames, int, 1)
    check_number("--chunk-size", arguments.chunk_size, int, 1, 256)
    device = choose_device(arguments.torch_device)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # Graphs replay on the current device.
    options = replace(
        _OPTIONS, backend=arguments.backend, quantize=arguments.quantize, threads=arguments.threads
    )
    timed = partial(timed_ms, device)
    once = {"import": timed(apply_patch)[0]}
    with checkpoint_folder(arguments) as folder, torch.no_grad():
        once["load"], model = timed(load_model, folder, arguments.torch_device, arguments.dtype, options)
        once["allocate"], runner = timed(Runner, model.model, options)
        runner.read_head(TIMED_HEAD)
        with torch.inference_mode():
            plan = choose_plan(Shapes.of_model(model.model), device, runner.dtype, options)
            once["capture"], backend = timed(warm_up, runner, plan)
            once["prompt"], request = timed(build_request, model, arguments)
            most_frames = min(arguments.frames, request.max_frames)
            with turn_to_time(arguments):
                with torch.profiler.profile() if arguments.trace else nullcontext() as trace:
                    stages, frames, stopped = time_utterance(runner, request, most_frames)
                codec = {each: time_codec(runner, each, request.chunk_size) for each in _CODEC_CONTEXTS}
                if not runner.is_captured:  # A graph always reads the head.
                    stages["word times, of the talker's"] = time_head(runner, request, most_frames)
            if trace:
                trace.export_chrome_trace(arguments.trace)
    once["prefill"] = stages.pop("prefill")
    return {
        "conditions": conditions(arguments, describe_device(device), runner.dtype) | {"backend": backend},
        "ms_once": once,
        "ms_a_frame": stages,
        **count_launches(arguments),
        "codec_ms_a_frame_by_context": codec,
        "frames": {"used": frames, "budget": request.max_frames, "stopped_by_itself": stopped},
    }


def main(argv: list[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--trace", metavar="FILE", help="write a Chrome trace of the utterance, which slows it"
    )
    parser.add_argument("--backend", default="auto", choices=BACKENDS)
    parser.add_argument("--quantize", choices=["int8"], help="the profile is unquantised without it")
    parser.add_argument("--launches", action="store_true", help="only count a frame's launches on a GPU")
    arguments = parser.parse_args(argv)
    try:
        report = (count_launches if arguments.launches else profile)(arguments)
    except FastTTSError as error:
        sys.exit(f"profile_tts.py: {error}")
    if arguments.json:
        print(json.dumps(report, indent=2))
        return
    for section, rows in report.items():
        print(section.replace("_", " "))
        for name, value in rows.items():
            print(f"  {name!s:30}{value:,.2f}" if isinstance(value, float) else f"  {name!s:30}{value}")


if __name__ == "__main__":
    main()
