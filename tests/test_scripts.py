import json
import os
import time
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import bench_sdpa
import profile_tts
from fast_tts import ModelError
from fast_tts._patch.cards import has_triton
from fast_tts._patch.model.shapes import Shapes
from fast_tts.testing import int8_error, load_test, long_text, memory_floor, start_time

TINY = ["--synthetic", "tiny", "--frames", "5", "--torch-device", "cpu"]
OTHER_CHECKOUT = """
from array import array
from contextlib import nullcontext
from types import SimpleNamespace as Object

ModelError = RuntimeError
chunk = Object(duration=42, segment="Hello", audio=array("f"))
FastTTS = lambda: nullcontext(Object(stream=lambda text: [chunk]))
"""


@pytest.fixture
def one_process(monkeypatch):
    """A new process takes ten seconds to import qwen-tts, and knows nothing of a pretended GPU."""
    monkeypatch.setattr(bench_sdpa, "isolated", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(memory_floor, "_ROWS", 64)
    monkeypatch.setattr(
        start_time,
        "run_timed",
        lambda command, _: {"seconds": 3 if "-m" in command else 2, "peak_memory_gb": 1},
    )


def test_an_engine_gets_a_process_of_its_own():
    assert bench_sdpa.isolated(os.getpid) != os.getpid()


def test_on_a_gpu_the_benchmark_times_each_backend():
    ours = [name for name in bench_sdpa.engines_for(torch.device("cuda")) if name.startswith("fast_tts")]
    assert ours == [
        "fast_tts",
        "fast_tts --quantize int8",
        "fast_tts --backend graphs",
        "fast_tts --backend eager",
    ]


def test_the_benchmark_runs_both_engines_on_the_same_work(capsys, one_process):
    bench_sdpa.main([*TINY, "--runs", "1", "--json"])
    report = json.loads(capsys.readouterr().out)
    ours, original = report["engines"]["fast_tts"], report["engines"]["qwen-tts"]
    assert (report["conditions"]["model"], ours["frames"], original["frames"]) == ("synthetic tiny", 5, 5)
    assert original["our_speedup"] == original["frame_ms"] / ours["frame_ms"]
    assert ours["first_audio_ms"] < 5 * ours["frame_ms"]
    assert [row["runs_on"] for row in report["engines"].values()] == [
        "cpu, int8",
        "cpu, bfloat16",
        "cpu, float32",
        "",
    ]
    bench_sdpa.print_report(report, Namespace(streams=None))
    table = capsys.readouterr().out
    assert "| qwen-tts (eager) | 5 |" in table
    assert "| fast-tts | 3.0 s | 1.00 GB | 1.50 times as long |" in table
    assert f"{report['memory_floor']['int8_ms']:.1f} ms in int8" in table


def test_the_floor_counts_the_weights_that_a_frame_reads(shared_model):
    model = shared_model().model

    def matrices(module):
        return sum(weight.numel() for weight in module.parameters() if weight.ndim == 2)

    talker, predictor = model.talker, model.talker.code_predictor
    read = matrices(talker.model.layers) + matrices(talker.codec_head) + matrices(predictor.lm_head)
    read += len(predictor.lm_head) * matrices(predictor.model.layers)
    assert memory_floor.bytes_per_frame(Shapes.of_model(model))["bfloat16"] == 2 * read


def test_the_benchmark_of_a_list(capsys, one_process):
    bench_sdpa.main([*TINY, "--frames", "2", "--runs", "1", "--list", "3", "--json"])
    rows = json.loads(capsys.readouterr().out)["engines"]
    assert {name: row["frames"] for name, row in rows.items()} == {"fast_tts": 6, "qwen-tts": 6}


def test_the_benchmark_of_lengths(capsys, one_process):
    bench_sdpa.main([*TINY, "--frames", "2", "--lengths"])
    table = capsys.readouterr().out
    assert "| default, the text (eager) | 2 |" in table
    assert "| unquantised, ten times (eager) | 20 |" in table


def test_the_benchmark_of_a_described_voice(capsys):
    bench_sdpa.main([*TINY, "--frames", "2", "--design", "--runs", "1", "--json"])
    rows = json.loads(capsys.readouterr().out)["engines"]
    assert [row["frames"] for row in rows.values()] == [2, 2, 2]


@pytest.mark.slow
def test_both_starts_are_timed_as_real_processes(checkpoint):
    arguments = bench_sdpa.parse_arguments(["--runs", "1", "--torch-device", "cpu"])
    ours, stock = start_time.measure_start(checkpoint(), "cpu", arguments).values()
    assert ours["against_stock"] == ours["seconds"] / stock["seconds"]
    assert 0.2 < ours["peak_memory_gb"] < 2.8
    with pytest.raises(ModelError, match=r"a timed start failed.*no model folder"):
        start_time.measure_start(Path("nowhere"), "cpu", arguments)


def test_the_benchmark_of_segments(capsys, one_process):
    bench_sdpa.main([*TINY, "--segments", "3", "--runs", "2", "--json"])
    (row,) = json.loads(capsys.readouterr().out)["segments"].values()
    assert row["audio_s"] >= 3 * 5 * 0.08
    assert len(row["checksum"]) == 8  # Both runs made the same audio.


def test_the_benchmark_of_segments_imports_the_other_checkout(tmp_path):
    (tmp_path / "fast_tts").mkdir()
    (tmp_path / "fast_tts" / "__init__.py").write_text(OTHER_CHECKOUT)
    assert long_text.in_checkout(str(tmp_path), {}, "Hello", {}, 1)["audio_s"] == 42
    with pytest.raises(ModelError, match="is not a checkout"):
        long_text.in_checkout(str(tmp_path / "fast_tts"))


def test_the_error_of_each_format_grows_as_its_bits_fall():
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=99, num_hidden_layers=2, initializer_range=0.2, **sizes)
    rows = int8_error.compare_formats(
        LlamaForCausalLM(config).requires_grad_(False), torch.randint(99, (2, 70))
    )
    exact, *rounded, four_bits = (row["kl_divergence"] for row in rows.values())
    assert exact < 1e-6 < min(rounded) < 10 * max(rounded) < four_bits
    assert "| The whole model in bfloat16 | 0.00" in int8_error.describe_formats(rows)


def test_the_benchmark_of_streams(capsys, one_process):
    bench_sdpa.main([*TINY, "--streams", "3", "--runs", "2"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[0] for row in rows] == [
        f"| {name}, {n} (eager)" for name in ("default", "unquantised") for n in (1, 3, "a document")
    ]
    assert (rows[0][2], rows[0][4].partition(" of ")[2]) == ("1.00x", "6")


@pytest.mark.parametrize("http", [[], ["--http"]], ids=["library", "http"])
def test_the_host_only_benchmark(capsys, one_process, http):
    bench_sdpa.main(["--host-only", *http, "--streams", "3", "--runs", "2", "--json"])
    rows = json.loads(capsys.readouterr().out)["engines"]
    assert list(rows) == [f"host only{', HTTP' * len(http)}, {clients}" for clients in (1, 3)]
    alone = next(iter(rows.values()))
    assert alone["backend"] == "graphs"
    assert alone["chunks"] >= 2 * 11  # Two requests of 64 frames: 1, 2, 4, seven times 8, and 1.
    assert all(row["audio_per_second"] > 0 < row["first_audio_p50_ms"] for row in rows.values())


def test_the_load_test_counts_audio_and_late_chunks_and_ends_on_an_error(monkeypatch):
    clock = Namespace(now=1.0)
    monkeypatch.setattr(load_test, "perf_counter", lambda: clock.now)

    def speak(seed):
        for index, wait in enumerate((0.25, 0.5, 2.5)):
            time.sleep(0.2 * (index == 1))  # For the count to begin.
            clock.now += wait
            yield 1.0

    assert load_test.run_load_test(speak, 1, 2) == {
        "audio_per_second": 5 / 6.25,
        "first_audio_p50_ms": 250,
        "first_audio_p95_ms": 250,
        "underruns": 2,
        "chunks": 6,
    }
    with pytest.raises(ZeroDivisionError):
        load_test.run_load_test(lambda seed: [1 / (seed - 1) ** 2], 3, 2)


def test_the_profile(capsys, tmp_path):
    profile_tts.main([*TINY, "--chunk-size", "2", "--json", "--trace", str(tmp_path / "trace.json")])
    report = json.loads(capsys.readouterr().out)
    assert {"load", "capture", "prompt", "prefill"} < set(report["ms_once"])
    assert set(report["ms_a_frame"]) == {"predictor", "talker", "codec", "word times, of the talker's"}
    if has_triton():
        with_times, without = report["fused_launches_a_frame"], report["fused_launches_without_word_times"]
        added = {stage: with_times[stage] - without[stage] for stage in without}
        assert 0 < added["talker"] + added["codec (a chunk)"] / 8 <= 15
    assert report["plain_launches_a_frame"]["predictor"] > report["plain_launches_a_frame"]["talker"] > 50
    assert report["frames"]["used"] == 5 < report["frames"]["budget"]
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize("script", [bench_sdpa, profile_tts])
def test_a_missing_model_never_falls_back_to_a_synthetic_one(script):
    with pytest.raises(SystemExit, match="no model folder"):
        script.main(["--model", "./nowhere"])
