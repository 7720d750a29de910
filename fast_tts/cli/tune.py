"""`fast-tts tune`."""

import argparse
from dataclasses import asdict, replace

from fast_tts._patch.loading import choose_device_and_dtype, describe_device, read_shapes
from fast_tts.checkpoint import read_info
from fast_tts.cli.process import show
from fast_tts.errors import FastTTSError, InputError, OutputError
from fast_tts.options import EngineOptions
from fast_tts.voices.choice import model_for

_STREAMS = 16  # The codec's largest batch.


def run(arguments: argparse.Namespace) -> int:
    model = model_for(arguments.model, None)
    quantize = "int8" if arguments.quantize == "int8" else None
    options = EngineOptions(arguments.max_streams, arguments.max_seq_len, quantize=quantize)
    device, dtype = choose_device_and_dtype(arguments.torch_device, arguments.dtype)

    from fast_tts._patch import selftest  # Late, because it imports torch.
    from fast_tts._patch.runtime.memory import streams_that_fit
    from fast_tts._patch.selftest import cache, runs
    from fast_tts._patch.selftest.spec import Spec

    if reason := selftest.why_it_cannot_run(device, dtype):
        raise InputError(f"cannot tune the fused kernels: {reason}")
    read_info(model)
    shapes = read_shapes(model)
    streams = arguments.max_streams or streams_that_fit(
        [shapes], device, dtype, options.max_seq_len, _STREAMS, False, quantize
    )
    spec = Spec.of(shapes, device, dtype, replace(options, max_streams=streams))
    tuning_run = runs.start(spec, "tune")
    verdict = tuning_run.wait()
    if verdict.is_temporary or not verdict.tuned_ms:
        raise FastTTSError(f"tuning failed ({verdict.failure}); run fast-tts doctor")

    show(f"{describe_device(device)}, {spec.dtype}, {spec.slots} streams, on a few layers of {model}")
    for stage, (before, after) in verdict.tuned_ms.items():
        show(f"  {stage:12}{before:8.3f} ms -> {after:.3f} ms")
    defaults = asdict(cache.default_tuning(spec))
    changes = [f"{name}={value}" for name, value in asdict(verdict.tuning).items() if value != defaults[name]]
    show(f"Changed: {', '.join(changes) or 'nothing'}")
    if verdict.failure:
        show(f"Not all was tried: {verdict.failure}")
    if not tuning_run.is_stored:
        raise OutputError(f"cannot store the result in {cache.folder()}; make that folder writable")
    show(f"Stored in {cache.folder()}. From now on, the default backend is {verdict.backend} with these.")
    return 0
