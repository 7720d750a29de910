"""The self-test, through its real child process, on recorded graphs."""

import json
import os
import shutil
import subprocess
import sys
from concurrent import futures
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import get_args

import pytest
import torch

from fast_tts import FastTTS, ModelError
from fast_tts._patch import cards, loading
from fast_tts._patch.diagnostics import timing
from fast_tts._patch.kernels.tuning import Stage, Tile, Tuning
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.runtime import warmup
from fast_tts._patch.selftest import cache, child, choose_plan, process, runs, spec
from fast_tts._patch.selftest.spec import Spec, Verdict
from fast_tts._patch.selftest.sweep import sweep
from fast_tts._patch.session import Session
from fast_tts.cli import main
from fast_tts.options import EngineOptions
from tests.conftest import skip_outside_ci
from tests.support import selftest_child
from tests.support.demo import assert_says
from tests.support.replay import RecordedGraph, pretend_card
from tests.support.speech import eventually

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available(), reason="test_gpu.py runs the self-test on the card"
)

SMALL = EngineOptions(max_streams=1, max_seq_len=32)
CPU = torch.device("cpu")
PASSED = Verdict("fused", Tuning(key_block=32), {"graphs": 2.0, "fused": 1.0})


@pytest.fixture
def children(monkeypatch, tmp_path):
    """The child processes that have been started. They pass, unless `PRETEND` is changed."""
    if not cards.has_triton():
        skip_outside_ci("needs Triton, which PyPI has for Linux only")
    started, start = [], process._start
    selftest_child.pretend(monkeypatch, "pass")
    monkeypatch.setenv("PRETEND", "pass")
    monkeypatch.setattr(process, "_CHILD", selftest_child.__name__)
    monkeypatch.setattr(process, "_start", lambda job: started.append(start(job)) or started[-1])
    monkeypatch.setattr(spec, "_SMALLEST", SMALL)
    monkeypatch.setattr(runs, "_runs", {})
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "cache")
    yield started
    assert all(each.poll() is not None for each in started)


@pytest.fixture
def tests_run(children, monkeypatch):
    """For what does not depend on the child: the specs that would be tested. Each passes at once."""
    specs = []
    monkeypatch.setattr(process.ChildProcess, "run", lambda _, spec, *a, **k: specs.append(spec) or PASSED)
    return specs


@pytest.fixture
def start(checkpoint):
    """What a new process would decide."""

    def choose(size="tiny", dtype=torch.float32, **options):
        runs._runs.clear()
        return choose_plan(loading.read_shapes(checkpoint(size=size)), CPU, dtype, replace(SMALL, **options))

    return choose


def load(model, **options):
    return FastTTS(model, "cpu", dtype="float32", max_streams=1, max_seq_len=32, **options)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_pass_makes_auto_run_the_triton_kernels_and_speak(children, monkeypatch, caplog):
    from tests.support.interpreter import patch_interpreter

    selftest_child.pretend(monkeypatch, "interpreter")
    monkeypatch.setenv("PRETEND", "interpreter")
    # The interpreter's time grows with the number of programs, so these tiles are far larger than a card's.
    tiles = {
        "few_rows": Tile(16, 512, 2048),
        "short_signal": Tile(128, 512, 2048),
        "long_signal": Tile(2048, 128, 512),
    }
    monkeypatch.setattr(cache, "default_tuning", lambda spec: Tuning(vector_bytes=1 << 21, **tiles))
    restore = patch_interpreter(monkeypatch)
    try:
        with load("demo") as tts:
            result = tts.synthesize("Yes")
            assert type(tts.session.loop().runner.kernels).__name__ == "FusedKernels"
    finally:
        restore()
    assert (result.backend, caplog.messages, len(children)) == ("fused", [], 1)
    assert_says(result.audio, "yes")


@pytest.mark.slow
def test_the_first_start_tests_during_the_download_and_the_second_runs_no_child(
    children, monkeypatch, caplog
):
    find = loading.find_checkpoint
    caplog.set_level("INFO", "fast_tts.progress")
    monkeypatch.setattr(loading, "find_checkpoint", lambda name: eventually(lambda: children) or find(name))
    for _ in range(2):
        runs._runs.clear()
        with load("demo") as tts:
            assert (tts.backend, tts.session.loop().runner.kernels._tuning.overlap) == ("fused", True)
            assert_says(tts.synthesize("Hello").audio, "hello")
    assert (len(children), {record.name for record in caplog.records}) == (1, {"fast_tts.progress"})
    assert caplog.messages.count("testing the GPU kernels, once for this card and model: starting") == 1


@pytest.mark.parametrize(
    ("behaviour", "cause", "is_remembered"),
    [
        ("segfault", "its process ended with SIGSEGV while compiling and checking the fused kernels", True),
        ("wrong", "they differ from the plain ones in norm_gated", True),
        pytest.param("killed", "its process ended with SIGKILL", False, marks=pytest.mark.slow),
        pytest.param("no memory", "CUDA out of memory", False, marks=pytest.mark.slow),
        pytest.param("hang", "its process hung while compiling and checking", True, marks=pytest.mark.slow),
    ],
)
def test_a_child_that_fails_gives_one_warning_and_graphs(
    children, checkpoint, monkeypatch, caplog, behaviour, cause, is_remembered
):
    monkeypatch.setenv("PRETEND", behaviour)
    monkeypatch.delattr(warmup, "fused_kernels")  # They must never run in this process.
    if behaviour == "hang":
        read = Verdict.from_json

        def impatient_once_fused_starts(values):
            monkeypatch.setattr(process, "HANG_SEC", 1 if values["frame_ms"] else 300)
            return read(values)

        monkeypatch.setattr(Verdict, "from_json", impatient_once_fused_starts)
    with load(checkpoint()) as tts:
        assert tts.synthesize("Hello", max_new_tokens=3).backend == "graphs"
    (message,) = caplog.messages
    assert message.startswith(f"the fused kernels failed their self-test ({cause}")
    assert message.endswith("The next start tests again") == (behaviour not in ("segfault", "wrong"))
    assert (len(children), len(list(cache.folder().glob("*.json"))), len(runs._runs)) == (
        1,
        *[is_remembered] * 2,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("behaviour", "backend"), [("segfault with overlap", "fused"), ("slower", "graphs")])
def test_auto_uses_the_fastest_that_passed(children, start, monkeypatch, caplog, behaviour, backend):
    monkeypatch.setenv("PRETEND", behaviour)
    assert (start(), caplog.messages) == ((backend, Tuning(overlap=False), True), [])


@pytest.fixture
def in_this_process(children, checkpoint, monkeypatch):
    """Runs the child's test here, and returns its verdict."""

    def run(behaviour, card="86", dtype=torch.float32, **options):
        selftest_child.pretend(monkeypatch, behaviour)
        pretend_card(monkeypatch, card)
        monkeypatch.setattr(child.SelfTest, "_report", lambda *_, **__: None)
        monkeypatch.setattr(warmup, "_capture", lambda *_: None)
        tested = Spec.of(loading.read_shapes(checkpoint()), CPU, dtype, replace(SMALL, **options))
        test = child.SelfTest(tested, Tuning())
        test.run(None)
        assert test._verdict.failure is None
        return test._verdict

    return run


def test_kernels_that_win_for_one_stream_and_lose_by_more_for_a_batch_are_not_used(in_this_process):
    verdict = in_this_process("slow batches")
    assert verdict.frame_ms["fused"] < verdict.frame_ms["graphs"]
    assert verdict.backend == "graphs"


def test_batches_go_to_cublas_where_that_is_faster(in_this_process):
    verdict = in_this_process("slow batches without cuBLAS")
    assert (verdict.backend, verdict.tuning) == ("fused", Tuning(most_rows=2, batch_cublas=True))


@pytest.mark.parametrize("card", ["75", "gfx1030"])
def test_without_bfloat16_arithmetic_the_fused_kernels_must_beat_graphs_in_float32(
    in_this_process, monkeypatch, card
):
    timed, time = {}, child.SelfTest._time
    monkeypatch.setattr(
        child.SelfTest, "_time", lambda t, name: timed.update({name: t._runner.dtype}) or time(t, name)
    )
    assert in_this_process("pass", card, torch.bfloat16).backend == "fused"
    assert timed == {"graphs": torch.float32, "fused": torch.bfloat16}


@pytest.mark.parametrize("passes_at", [1, None])
def test_a_test_that_timed_out_is_repeated_at_two_later_starts(
    tests_run, start, monkeypatch, caplog, passes_at
):
    hung, tries = Verdict("graphs", Tuning(), failure="it hung", timeouts=1), count()
    monkeypatch.setattr(
        process.ChildProcess, "run", lambda *_, **__: PASSED if next(tries) == passes_at else hung
    )
    backends = [start().backend for _ in range(5)]
    promises = ["The next start tests again" in message for message in caplog.messages]
    if passes_at:
        assert (backends, next(tries), promises) == (["graphs", *["fused"] * 4], 2, [True])
    else:
        assert (backends, next(tries), promises) == (["graphs"] * 5, 3, [True, True, False, False, False])


@pytest.mark.parametrize("cause", ["failure", "slower", "graphs", "eager", "old card"])
def test_int8_that_will_not_run_gives_one_warning(tests_run, start, monkeypatch, caplog, cause):
    verdict = Verdict("graphs", Tuning(), failure="a crash" if cause == "failure" else None)
    monkeypatch.setattr(process.ChildProcess, "run", lambda *_, **__: verdict)
    pretend_card(monkeypatch, "61" if cause == "old card" else "86")
    assert (
        start(quantize="int8", backend=cause if cause in ("graphs", "eager") else "auto").backend != "fused"
    )
    (message,) = caplog.messages
    assert "on unquantised weights" in message


def test_a_child_that_cannot_start_is_tried_again_next_time(children, checkpoint, start, monkeypatch, caplog):
    checkpoint(size="tiny")  # Making it needs the import path.
    monkeypatch.setattr(sys, "path", [])
    assert start().backend == "graphs"
    assert "while starting: ModuleNotFoundError" in caplog.text
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert start().backend == "graphs"
    assert "no Python command of its own" in caplog.text
    assert (len(children), list(cache.folder().glob("*.json"))) == (1, [])


def test_a_failed_download_stops_the_child(children, checkpoint, monkeypatch):
    def fail(name):
        eventually(lambda: children)
        raise ModelError("no network")

    monkeypatch.setattr(loading, "find_checkpoint", fail)
    with pytest.raises(ModelError, match="no network"):
        load(checkpoint())
    eventually(lambda: children[0].poll() is not None)
    assert (runs._runs, list(cache.folder().glob("*.json"))) == ({}, [])


def test_what_a_verdict_depends_on(tests_run, start, monkeypatch, tmp_path):
    counts = count(1)

    def assert_tested_once(**how):
        assert start(**how) == start(**how) == ("fused", PASSED.tuning, True)
        assert len(tests_run) == next(counts)

    assert_tested_once()
    assert_tested_once(size="tiny-wide")
    assert_tested_once(dtype=torch.bfloat16)
    assert_tested_once(quantize="int8")
    assert_tested_once(max_streams=7)
    assert_tested_once(max_seq_len=64)
    start(max_streams=8)  # The slots are rounded up.
    start(
        max_streams=3, quantize="auto"
    )  # A pass holds for smaller sizes, and "auto" is never int8 on a GPU.
    for owner, name, value in (
        (cards, "driver_version", lambda: "999.1"),
        (torch.cuda, "get_device_name", lambda device: "Another GPU"),
        (torch, "__version__", "2.99.0"),
        (spec._compat, "installed_version", lambda name: "9.9"),
    ):
        monkeypatch.setattr(owner, name, value)
        assert_tested_once()

    sources = shutil.copytree(spec._PATCH, tmp_path / "patch")
    monkeypatch.setattr(spec, "_PATCH", sources)
    start()
    with (sources / "kernels/fused/matmul.py").open("a") as kernel:
        kernel.write("# Changed.\n")
    assert_tested_once()


def test_checkpoints_of_one_size_share_a_verdict(checkpoint, shared_model):
    of_files = [loading.read_shapes(checkpoint(kind)) for kind in ("custom_voice", "base")]
    assert len({json.dumps(shapes) for shapes in (*of_files, Shapes.of_model(shared_model().model))}) == 1


@pytest.mark.parametrize("content", ["", "[]", '{"version": 2}', '{"version": 1, "slots": 1}', "\udcff"])
def test_a_damaged_verdict_is_tested_again(tests_run, start, content):
    start()
    (file,) = cache.folder().glob("*.json")
    file.write_text(content, errors="surrogateescape")
    assert (start().backend, start().backend, len(tests_run)) == ("fused", "fused", 2)


def test_a_read_only_home_tests_once_in_each_process(tests_run, checkpoint, monkeypatch, tmp_path, caplog):
    (tmp_path / "home").touch()  # Even root cannot make a folder inside a file.
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "home" / "cache")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "home" / "triton"))
    assert [load(checkpoint()).backend for _ in range(2)] == ["fused"] * 2
    assert (len(tests_run), caplog.messages) == (1, [])
    assert Path(os.environ["TRITON_CACHE_DIR"]).parent.is_dir()


def test_a_second_process_waits_for_the_first_ones_verdict(tests_run, checkpoint):
    tested = Spec.of(loading.read_shapes(checkpoint()), CPU, torch.float32, SMALL)
    cache.folder().mkdir()
    code = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", code, cache.folder() / f"{tested.key}.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        second = runs.start(tested)
        with pytest.raises(futures.TimeoutError):
            second._verdict.result(timeout=0.5)
        cache.store(tested, replace(PASSED, tuning=Tuning(key_block=128)))
        first.communicate(b"\n")
    assert (second.wait().tuning.key_block, tests_run) == (128, [])


@pytest.mark.slow
def test_a_script_with_no_main_guard_runs_once(checkpoint, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import pytest, fast_tts
fast_tts.apply_patch()
from fast_tts._patch.selftest import process, spec
from tests.support import selftest_child
selftest_child.pretend(pytest.MonkeyPatch(), "pass")
process._CHILD, spec._SMALLEST = selftest_child.__name__, spec.EngineOptions(1, 32)
open({str(tmp_path / "starts")!r}, "a").write("started")
print(fast_tts.FastTTS({str(checkpoint())!r}, "cpu", dtype="float32", max_streams=1, max_seq_len=32).backend)
""")
    settings = {
        "PRETEND": "pass",
        "FAST_TTS_CACHE": str(tmp_path),
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    done = subprocess.run([sys.executable, script], env=os.environ | settings, capture_output=True, text=True)
    assert (done.stdout, done.stderr, (tmp_path / "starts").read_text()) == ("fused\n", "", "started")
    assert len(list(tmp_path.glob("fast-tts/self-test/*.json"))) == 1


def test_real_weights_are_still_checked_after_a_pass(tests_run, checkpoint, monkeypatch, caplog):
    monkeypatch.setattr(
        warmup, "fused_kernels", lambda runner, tuning: selftest_child.StandIn(tuning, "wrong")
    )
    assert load(checkpoint()).backend == "graphs"
    assert caplog.text.count("differ from the plain ones") == 1


def test_asking_for_a_backend_runs_no_child(tests_run, start):
    assert start(backend="graphs").backend == "graphs"
    assert (start(backend="fused"), tests_run) == (("fused", Tuning(), False), [])
    start()
    assert start(backend="fused") == ("fused", PASSED.tuning, False)


def test_the_doctor_shows_the_verdict_and_can_repeat_the_test(tests_run, checkpoint, monkeypatch, capsys):
    def self_test(*flags):
        monkeypatch.setattr("fast_tts.cli.doctor.FastTTS", None)  # The later checks have their own tests.
        main(["doctor", "--json", "--model", str(checkpoint()), "--max-seq-len=32", *flags])
        return json.loads(capsys.readouterr().out)["checks"]["self-test"]

    passed = self_test()
    assert passed["summary"] == "auto uses fused; estimated time of a frame: graphs 2.0 ms, fused 1.0 ms"
    assert (passed["status"], self_test(), len(tests_run)) == ("ok", passed, 1)
    monkeypatch.setattr(
        process.ChildProcess, "run", lambda *a, **k: Verdict("graphs", Tuning(), failure="a crash")
    )
    failed = self_test("--retest")
    assert (failed["status"], failed["summary"]) == ("warn", "auto uses graphs; failed: a crash")
    runs._runs.clear()
    assert self_test() == failed
    monkeypatch.setattr(cards, "has_triton", lambda: False)
    assert "pip install" in self_test()["advice"]


@pytest.mark.slow
def test_a_tuning_is_checked_stored_and_used_from_then_on(children, checkpoint, start, capsys):
    assert main(["tune", "--model", str(checkpoint()), "--max-streams=1", "--max-seq-len=32"]) == 0
    report = capsys.readouterr().out
    assert "frame          9.000 ms -> 8.000 ms" in report
    assert "Changed: overlap=True, vector_bytes_per_thread=32\n" in report
    assert (start(), len(children)) == (("fused", Tuning(overlap=True, vector_bytes_per_thread=32), True), 1)


def test_the_sweep_keeps_gains_skips_noise_and_failures_and_stops_on_time():
    def measure(tuning, name):
        if tuning.vector_bytes == 8192:
            raise RuntimeError("out of shared memory")
        gain = (tuning.sampling_warps == 16) + (tuning.vector_rows == 4) + 0.1 * (tuning.key_block == 32)
        trade = tuning.attention_warps == 4
        times = {"frame": 10 - gain - trade, "batch": 10 + trade, "batch codec": 10 - 2 * tuning.batch_cublas}
        return dict.fromkeys(get_args(Stage), 10) | times

    def check(tuning):
        assert tuning.vector_rows != 4

    *_, (best, times) = sweep(Tuning(), measure, check, lambda: True)
    assert best == Tuning(batch_cublas=True, sampling_warps=16)
    assert (times["frame"], times["batch codec"]) == (9, 8)
    assert [tuning for tuning, _ in sweep(Tuning(), measure, check, lambda: False)] == [Tuning()]


@pytest.mark.parametrize("stage", get_args(Stage))
def test_timing_a_stage_runs_it_and_frees_the_slots(captured, monkeypatch, stage):
    monkeypatch.setattr(timing, "_REPEATS", 1)
    model = captured(max_streams=2, max_seq_len=32)
    runner, before = Session(model).loop().runner, RecordedGraph.replays
    with torch.inference_mode():
        assert timing.stage_ms(runner, stage) > 0
    replays = {"prefill": 1, "frame": 1 + 16, "batch": 2 + 16, "codec": 1 + 2, "batch codec": 2 + 2}
    assert RecordedGraph.replays - before == replays[stage]
    assert not runner.state.status.any()


def test_tune_needs_a_gpu(capsys):
    assert main(["tune", "--model", "demo", "--torch-device", "cpu"]) == 2
    assert "cannot tune the fused kernels: they need a CUDA device" in capsys.readouterr().err
