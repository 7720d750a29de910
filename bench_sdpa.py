"""Time fast_tts beside qwen-tts, and beside faster-qwen3-tts where it can run, in one run."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from fast_tts import FastTTS, FastTTSError, accelerate, apply_patch
from fast_tts._patch import designed
from fast_tts._patch.cards import activation_dtype
from fast_tts._patch.loading import choose_device, choose_dtype, describe_device, load_sessions
from fast_tts._patch.session import Session
from fast_tts.audio import SAMPLE_RATE
from fast_tts.options import EngineOptions
from fast_tts.testing import long_text
from fast_tts.testing.host_only import instant_graphs
from fast_tts.testing.load_test import run_http_load_test, run_load_test
from fast_tts.testing.measuring import (
    FRAME_MS,
    argument_parser,
    checkpoint_folder,
    conditions,
    isolated,
    new_process,
    peak_memory,
    reading_a_head,
    turn_to_time,
)
from fast_tts.testing.memory_floor import describe_floor, measure_floor
from fast_tts.testing.start_time import describe_start, measure_start

# Speaks at most so many frames, as chunks whose first item is the audio.
Speak = Callable[[int], Iterable[tuple[Any, ...]]]
_WARM_UP_FRAMES, _SAMPLE_FRAMES, _STREAMS = 16, 88, 64
_SHORT = "Hello, how can I help you?"


class Engine(NamedTuple):
    """A loaded model, for timing."""

    backend: str
    speak: Speak
    load_s: float = 0.0  # Ours only: loading, checking, compiling and capturing.
    runs_on: str = ""


class Clients(NamedTuple):
    """A load test that is ready to run."""

    backend: str
    run: Callable[[int, int], dict[str, float]]  # Takes the number of clients, and of requests for each.
    document: Callable[[int], float] | None = None  # Audio a second, for so many paragraphs in one text.


Loader = Callable[[Path, argparse.Namespace], Engine]


def load_ours(
    folder: Path, arguments: argparse.Namespace, dtype: str | None = None, **options: Any
) -> Engine:
    started, engine = time.perf_counter(), replace(EngineOptions(quantize="auto"), **options)
    with reading_a_head(arguments):
        (session,) = load_sessions([folder], arguments.torch_device, dtype or arguments.dtype, engine, False)

    def speak(frames: int) -> Iterable[tuple[Any, ...]]:
        return session.model.generate_custom_voice_streaming(
            *_utterance(arguments), max_new_tokens=frames + 1, chunk_size=arguments.chunk_size
        )

    return Engine(session.backend, speak, time.perf_counter() - started, session.runs_on)


def dtype_of_others(name: str, device: torch.device) -> torch.dtype:
    """Other engines get float32 on a card that only emulates bfloat16, because that is faster for them."""
    dtype = choose_dtype(name, device)
    return activation_dtype(device, dtype) if name == "auto" and device.type == "cuda" else dtype


def load_qwen_tts(folder: Path, arguments: argparse.Namespace) -> Any:
    apply_patch()
    from fast_tts._patch.weights import qwen_tts_model

    device = choose_device(arguments.torch_device)
    return qwen_tts_model(folder, device, dtype_of_others(arguments.dtype, device))


def load_baseline(folder: Path, arguments: argparse.Namespace) -> Engine:
    model = load_qwen_tts(folder, arguments)
    return Engine(
        "eager",
        lambda frames: [model.generate_custom_voice(*_utterance(arguments), max_new_tokens=frames + 1)[0]],
    )


def load_list(accelerated: bool, folder: Path, arguments: argparse.Namespace) -> Engine:
    """The same call with a list of texts, on qwen-tts's own model."""
    model = load_qwen_tts(folder, arguments)
    backend = Session(accelerate(model)).loop().backend if accelerated else "eager"
    text, *voice = _utterance(arguments)

    def speak(frames: int) -> Iterable[tuple[Any, ...]]:
        return zip(
            model.generate_custom_voice([text] * arguments.list, *voice, max_new_tokens=frames + 1)[0],
            strict=True,
        )

    return Engine(backend, speak)


def has_peer() -> bool:
    return find_spec("faster_qwen3_tts") is not None


def load_peer(folder: Path, arguments: argparse.Namespace) -> Engine:
    from faster_qwen3_tts import FasterQwen3TTS

    device = choose_device(arguments.torch_device)
    model = FasterQwen3TTS.from_pretrained(str(folder), str(device), dtype_of_others(arguments.dtype, device))
    return Engine(
        "graphs",
        lambda frames: model.generate_custom_voice_streaming(
            *_utterance(arguments), max_new_tokens=frames, chunk_size=arguments.chunk_size
        ),
    )


def _utterance(arguments: argparse.Namespace) -> tuple[str, str, str]:
    return arguments.text, arguments.speaker, arguments.language


def time_utterance(speak: Speak, most_frames: int, seed: int) -> dict[str, float]:
    """From the call to the last sample on the host: prompt, prefill and codec are all included."""
    torch.manual_seed(seed)
    started, first_audio_ms, samples = time.perf_counter(), 0.0, 0
    for audio, *_ in speak(most_frames):
        first_audio_ms = first_audio_ms or 1000 * (time.perf_counter() - started)
        samples += len(audio)
    frames = 1000 * samples / SAMPLE_RATE / FRAME_MS
    frame_ms = 1000 * (time.perf_counter() - started) / frames
    return {
        "frames": frames,
        "first_audio_ms": first_audio_ms,
        "frame_ms": frame_ms,
        "real_time": FRAME_MS / frame_ms,
    }


def measure(load: Loader, folder: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    # The other engines print.
    with redirect_stdout(sys.stderr), peak_memory(choose_device(arguments.torch_device)) as peak:
        backend, speak, load_s, runs_on = load(folder, arguments)
        time_utterance(speak, min(_WARM_UP_FRAMES, arguments.frames), seed=0)
        with turn_to_time(arguments):
            runs = [time_utterance(speak, arguments.frames, seed) for seed in range(arguments.runs)]
        medians = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        return {
            "backend": backend,
            "runs_on": runs_on,
            **medians,
            "load_s": load_s,
            "peak_memory_gb": peak() / 1e9,
        }


def measure_lengths(quantize: str | None, folder: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """Through `FastTTS`: one short sentence, the text, and the text as ten paragraphs."""
    results = {}
    settings = {"dtype": arguments.dtype, "quantize": quantize, "threads": arguments.threads}
    with (
        reading_a_head(arguments),
        FastTTS(folder, arguments.torch_device, arguments.speaker, **settings) as tts,
        turn_to_time(arguments),
    ):

        def speak(text: str, frames: int) -> Iterable[tuple[Any, ...]]:
            options = {"language": arguments.language, "chunk_size": arguments.chunk_size}
            chunks = tts.stream(text, max_new_tokens=frames + 1, **options)
            return ((chunk.audio,) for chunk in chunks if not chunk.is_pause)

        time_utterance(partial(speak, arguments.text), _WARM_UP_FRAMES, seed=0)
        texts = {
            "a short sentence": _SHORT,
            "the text": arguments.text,
            "ten times": f"{arguments.text}\n\n" * 10,
        }
        for name, text in texts.items():
            with peak_memory(choose_device(arguments.torch_device)) as peak:
                row = time_utterance(partial(speak, text), arguments.frames, seed=0)
                results[f"{'default' if quantize else 'unquantised'}, {name}"] = row | {
                    "backend": tts.backend,
                    "peak_memory_gb": peak() / 1e9,
                }
    return results


def measure_design(folder: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """A described voice with and without its sample. Random weights cannot make one, and are given one."""
    codes = torch.randint(2048, (_SAMPLE_FRAMES, 16)).tolist()
    with (
        patch.object(designed, "_generate", return_value=codes) if arguments.synthetic else nullcontext(),
        FastTTS(folder, arguments.torch_device, dtype=arguments.dtype, threads=arguments.threads) as tts,
        turn_to_time(arguments),
        peak_memory(choose_device(arguments.torch_device)) as peak,
    ):

        def speak(has_sample: bool, description: str, frames: int) -> Iterable[tuple[Any, ...]]:
            options = {"instruct": description, "language": arguments.language, "max_new_tokens": frames + 1}
            request = tts.dispatcher.request(arguments.text, options | {"chunk_size": arguments.chunk_size})
            runner = tts.dispatcher.for_listener(request if has_sample else replace(request, sample=None))
            return ((chunk.audio,) for chunk in runner.chunks())

        time_utterance(partial(speak, True, "A voice."), 2, seed=0)
        rows: dict[str, list[dict[str, float]]] = {
            "no sample": [],
            "a new sample": [],
            "that sample again": [],
        }
        for run in range(arguments.runs):
            codes[0][0] = run  # So that nothing of it is cached.
            for name, runs in rows.items():
                voice = partial(speak, name != "no sample", f"A calm voice, aged {30 + run}.")
                row = time_utterance(voice, arguments.frames, seed=run)
                # Without the first frame, whose time holds the prompt's.
                later_ms = (row["frame_ms"] * row["frames"] - row["first_audio_ms"]) / max(
                    1, row["frames"] - 1
                )
                runs.append(row | {"frame_ms": later_ms})
        about = {"backend": tts.backend, "runs_on": tts.runs_on, "peak_memory_gb": peak() / 1e9}
    return {
        name: {key: statistics.median(row[key] for row in runs) for key in runs[0]} | about
        for name, runs in rows.items()
    }


@contextmanager
def library_clients(
    folder: Path, settings: dict[str, Any], arguments: argparse.Namespace
) -> Iterator[Clients]:
    """Threads that call `FastTTS.stream`."""
    options = {"language": arguments.language, "chunk_size": arguments.chunk_size}
    with FastTTS(folder, arguments.torch_device, arguments.speaker, **settings) as tts:

        def speak(frames: int, seed: int) -> Iterator[float]:
            chunks = tts.stream(arguments.text, max_new_tokens=frames + 1, seed=seed, **options)
            return (chunk.duration for chunk in chunks)

        def document(paragraphs: int) -> float:
            with tempfile.TemporaryDirectory() as output:
                text, path = f"{arguments.text}\n\n" * paragraphs, Path(output, "book.mp3")
                return tts.save(text, path, resume=True, max_new_tokens=arguments.frames + 1, **options).speed

        list(speak(min(_WARM_UP_FRAMES, arguments.frames), 0))
        yield Clients(tts.backend, partial(run_load_test, partial(speak, arguments.frames)), document)


@contextmanager
def http_clients(folder: Path, settings: dict[str, Any], arguments: argparse.Namespace) -> Iterator[Clients]:
    """The server runs in this process, and its clients in another."""
    from fast_tts.server.connections import bind
    from fast_tts.server.service import Service, freeze_loaded_objects
    from fast_tts.server.settings import Settings
    from fast_tts.server.thread import ServerThread

    service = Service(
        Settings(model=str(folder), torch_device=arguments.torch_device, api_key=None, **settings)
    )
    service.load()
    freeze_loaded_objects()
    service.state = "ready"
    body = {"input": arguments.text, "voice": arguments.speaker, "language": arguments.language}
    body["max_new_tokens"] = arguments.frames + 1
    with bind("127.0.0.1", 0) as bound, new_process() as process, service.tts:
        test, server = partial(run_http_load_test, bound.getsockname()[1], body), ServerThread(service, bound)
        try:
            yield Clients(service.tts.backend, lambda *counts: process.submit(test, *counts).result())
        finally:
            server.stop(at_once=True)


def measure_streams(variant: dict[str, Any], folder: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """One client, and then a full batch."""
    settings = {"dtype": arguments.dtype, "threads": arguments.threads, "max_streams": arguments.streams}
    settings["quantize"] = "auto"
    labels = ["host only"] * arguments.host_only + ["HTTP"] * arguments.http + ["unquantised"] * bool(variant)
    name = ", ".join(labels) or "default"
    results: dict[str, Any] = {}
    with (
        reading_a_head(arguments),
        instant_graphs() if arguments.host_only else nullcontext(),
        peak_memory(choose_device(arguments.torch_device)) as peak,
        (http_clients if arguments.http else library_clients)(
            folder, settings | variant, arguments
        ) as clients,
        turn_to_time(arguments),
    ):
        for count in sorted({1, arguments.streams}):
            row = clients.run(count, arguments.runs)
            results[f"{name}, {count}"] = row | {"backend": clients.backend, "peak_memory_gb": peak() / 1e9}
        if clients.document and not arguments.host_only:
            row = {"audio_per_second": clients.document(count * arguments.runs)}
            results[f"{name}, a document"] = row | {
                "backend": clients.backend,
                "peak_memory_gb": peak() / 1e9,
            }
    alone = results[f"{name}, 1"]["audio_per_second"]
    return {key: row | {"against_one": row["audio_per_second"] / alone} for key, row in results.items()}


def engines_for(device: torch.device) -> dict[str, Loader]:
    engines: dict[str, Loader] = {"fast_tts": load_ours}
    if device.type == "cuda":
        if has_peer():
            engines["faster-qwen3-tts"] = load_peer
        engines["fast_tts --quantize int8"] = partial(load_ours, quantize="int8")
        for backend in ("graphs", "eager"):
            engines[f"fast_tts --backend {backend}"] = partial(load_ours, backend=backend)
    elif device.type == "cpu":
        engines["fast_tts --quantize none"] = partial(load_ours, quantize=None)
        engines["fast_tts --dtype float32"] = partial(load_ours, dtype="float32")
    return engines | {"qwen-tts": load_baseline}


def compare_engines(folder: Path, device: torch.device, arguments: argparse.Namespace) -> dict[str, Any]:
    def run(name: str) -> dict[str, Any] | None:
        try:
            row = isolated(measure, engines[name], folder, arguments)
        except Exception as error:
            if name in ("fast_tts", "qwen-tts"):
                raise
            print(f"{name} failed, and is left out: {error!r}", file=sys.stderr)
            return None
        print(f"{name}: {row['frame_ms']:.2f} ms a frame", file=sys.stderr)  # In case the run is cut short.
        return row

    lists = {"fast_tts": partial(load_list, True), "qwen-tts": partial(load_list, False)}
    engines: Mapping[str, Loader] = lists if arguments.list else engines_for(device)
    with ThreadPoolExecutor(len(engines)) as threads:
        rows = (threads.map if arguments.lock else map)(run, engines)
        results = {name: row for name, row in zip(engines, rows, strict=True) if row}
    for row in results.values():
        row["our_speedup"] = row["frame_ms"] / results["fast_tts"]["frame_ms"]
        row["against_stock"] = results["qwen-tts"]["frame_ms"] / row["frame_ms"]
    return results


def compare_lengths(folder: Path, device: torch.device, arguments: argparse.Namespace) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for quantize in ("auto", None) if device.type == "cpu" else ("auto",):
        results |= isolated(measure_lengths, quantize, folder, arguments)
    return results


def compare_streams(folder: Path, device: torch.device, arguments: argparse.Namespace) -> dict[str, Any]:
    results: dict[str, Any] = isolated(measure_streams, {}, folder, arguments)
    if device.type == "cpu" and not arguments.host_only:
        results |= isolated(measure_streams, {"quantize": None}, folder, arguments)
    return results


def compare_segments(folder: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """The same long text in this checkout, and in the one that `--against` names."""
    quantize = (
        "int8" if choose_device(arguments.torch_device).type == "cpu" and arguments.dtype == "auto" else None
    )
    model = {"model_path": str(folder), "device": arguments.torch_device, "speaker": arguments.speaker}
    model |= {"dtype": arguments.dtype, "threads": arguments.threads, "quantize": quantize}
    options = {"language": arguments.language, "chunk_size": arguments.chunk_size, "seed": 0}
    # Releases differ in their guards, and the checksums must compare what the model made.
    options |= {"max_new_tokens": arguments.frames + 1, "skip_guards": "all"}
    job = model, f"{arguments.text}\n\n" * arguments.segments, options, arguments.runs
    rows = {arguments.against: long_text.in_checkout(arguments.against, *job)} if arguments.against else {}
    return {"fast_tts": isolated(long_text.time_stream, *job)} | rows


def benchmark(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.int8_error:
        from fast_tts.testing.int8_error import measure_int8_error

        return measure_int8_error(arguments.int8_error)
    device, report = choose_device(arguments.torch_device), {}
    compares_engines = not (
        arguments.lengths or arguments.streams or arguments.segments or arguments.start or arguments.design
    )
    with checkpoint_folder(arguments, "voice_design" if arguments.design else "custom_voice") as folder:
        if arguments.design:
            report["engines"] = measure_design(folder, arguments)
        elif arguments.segments:
            report["segments"] = compare_segments(folder, arguments)
        elif arguments.streams:
            report["engines"] = compare_streams(folder, device, arguments)
        elif not arguments.start:
            report["engines"] = (compare_lengths if arguments.lengths else compare_engines)(
                folder, device, arguments
            )
        if arguments.start or (compares_engines and not arguments.list and device.type == "cpu"):
            with turn_to_time(arguments):
                report["start"] = measure_start(folder, str(device), arguments)
    if device.type == "cpu" and (arguments.lengths or compares_engines) and not arguments.list:
        report["memory_floor"] = isolated(measure_floor, arguments)
    dtype = choose_dtype(arguments.dtype, device)
    return {
        "conditions": conditions(arguments, describe_device(device), dtype) | {"runs": arguments.runs}
    } | report


def print_report(report: dict[str, Any], arguments: argparse.Namespace) -> None:
    print("; ".join(f"{name}: {value}" for name, value in report["conditions"].items()))
    if "engines" in report:
        (print_streams if arguments.streams else print_table)(report)
    if "segments" in report:
        print(
            "\n| Package | Audio | Audio a second | First audio | Checksum of the audio |\n"
            + "| --- " * 5
            + "|"
        )
        figures = "{audio_s:.1f} s | {audio_per_second:.2f} s | {first_audio_ms:,.0f} ms | {checksum}"
        for name, row in report["segments"].items():
            print(f"| {name} | {figures.format(**row)} |")
    if "start" in report:
        print(f"\n{describe_start(report['start'])}")
    if "formats" in report:
        from fast_tts.testing.int8_error import describe_formats

        print(f"\n{describe_formats(report['formats'])}")


def print_streams(report: dict[str, Any]) -> None:
    print(
        "\n| Streams | Audio a second | Against one | First audio, p50 and p95 | Late chunks | Peak memory |"
    )
    print("| --- " * 6 + "|")
    for name, row in report["engines"].items():
        heard = "{first_audio_p50_ms:,.1f} and {first_audio_p95_ms:,.1f} ms | {underruns} of {chunks}"
        print(
            f"| {name} ({row['backend']}) | {row['audio_per_second']:.2f} s | {row['against_one']:.2f}x "
            f"| {heard.format(**row) if 'chunks' in row else '|'} | {row['peak_memory_gb']:.2f} GB |"
        )


def print_table(report: dict[str, Any]) -> None:
    print("\n| Engine | Frames | First audio | A frame | Real time | Peak memory | Against qwen-tts |")
    print("| --- " * 7 + "|")
    for name, row in report["engines"].items():
        speedup = f"{row['against_stock']:.2f}x" if "against_stock" in row else ""
        print(
            f"| {name} ({row.get('runs_on') or row['backend']}) | {row['frames']:.0f} "
            f"| {row['first_audio_ms']:,.0f} ms | {row['frame_ms']:.1f} ms | {row['real_time']:.2f}x "
            f"| {row['peak_memory_gb']:.2f} GB | {speedup} |"
        )
    if "memory_floor" in report:
        print(f"\n{describe_floor(report['memory_floor'])}")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argument_parser(__doc__)
    parser.add_argument("--runs", type=int, help="timed runs, of which the median counts (3; host only, 50)")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--lengths", action="store_true", help="compare short and long texts instead of engines")
    instead(
        "--design", action="store_true", help="time a described voice with and without its sample instead"
    )
    instead("--list", type=int, metavar="N", help="compare accelerate with qwen-tts, on a list of N texts")
    instead("--streams", type=int, metavar="N", help="compare N clients at once with one instead")
    instead("--start", action="store_true", help="time only the start, also the first one, with empty caches")
    instead(
        "--segments",
        type=int,
        nargs="?",
        const=12,
        metavar="N",
        help="stream one text of N segments instead (12)",
    )
    instead(
        "--int8-error",
        type=int,
        nargs="?",
        const=16,
        metavar="N",
        help="compare int8 with float32 on a small language model instead, on N texts (16)",
    )
    parser.add_argument("--against", metavar="FOLDER", help="with --segments, another checkout to run too")
    add = parser.add_argument_group(
        f"options of --streams, which they set to {_STREAMS} by default"
    ).add_argument
    add("--http", action="store_true", help="go through the server; needs the server extra")
    add("--host-only", action="store_true", help="time only the Python around a GPU's graphs; needs no GPU")
    arguments = parser.parse_args(argv)
    if arguments.host_only or arguments.http:
        if (
            arguments.lengths
            or arguments.design
            or arguments.list
            or arguments.start
            or arguments.segments
            or arguments.int8_error
        ):
            parser.error("--http and --host-only are options of --streams only")
        arguments.streams = _STREAMS if arguments.streams is None else arguments.streams
    if arguments.host_only:
        vars(arguments).update(synthetic="tiny", torch_device="cpu", dtype="float32", threads=1)
    if arguments.runs is None:
        arguments.runs = 50 if arguments.host_only else 3
    for name in ("runs", "frames", "list", "segments", "int8_error"):
        if (count := getattr(arguments, name)) is not None and count < 1:
            parser.error(f"--{name.replace('_', '-')} must be 1 or more")
    if arguments.against and not arguments.segments:
        parser.error("--against needs --segments")
    if arguments.streams is not None and (arguments.streams < 1 or arguments.frames < 2):
        parser.error("--streams must be 1 or more, with --frames 2 or more")
    return arguments


def main(argv: list[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    try:
        report = benchmark(arguments)
    except FastTTSError as error:
        sys.exit(f"bench_sdpa.py: {error}")
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report, arguments)


if __name__ == "__main__":
    main()
