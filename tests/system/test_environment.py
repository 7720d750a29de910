import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import librosa
import numba
import pytest
import soundfile

import fast_tts
from fast_tts import FastTTS, ModelError
from fast_tts._system import environment
from tests.support.demo import RECORDINGS
from tests.support.platforms import needs_linux, needs_posix


def test_telemetry_is_off_before_onnxruntime_is_imported_unless_the_user_chose():
    program = (
        "import fast_tts, os, sys; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    unset = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    for variables, expected in ((unset, "1"), (unset | {"ORT_DISABLE_TELEMETRY": "0"}, "0")):
        printed = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
        assert printed.split() == [expected, "False"]


@needs_posix
def test_the_temporary_cache_is_found_again_unless_others_can_write_it(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first = environment.temporary_cache("numba")
    assert environment.temporary_cache("numba") == first
    first.parent.chmod(0o777)
    assert environment.temporary_cache("numba").parent.stat().st_mode & 0o777 == 0o700


@needs_posix
@pytest.mark.parametrize(
    ("writable", "is_moved"), [("nothing", True), ("numba", False), ("__pycache__", False)]
)
def test_numbas_cache_moves_only_if_it_has_no_writable_folder(tmp_path, monkeypatch, writable, is_moved):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(environment, "is_writable", lambda folder: Path(folder).name == writable)
    environment.set_defaults()
    assert os.environ["NUMBA_CACHE_DIR"] == numba.config.CACHE_DIR
    assert numba.config.CACHE_DIR.startswith(str(tmp_path)) == is_moved


@needs_posix
@pytest.mark.slow
def test_it_speaks_with_a_read_only_home_and_installation(tmp_path):
    # Permissions do not stop root. So the home is not a folder, and each __pycache__ is a file.
    for package in (fast_tts, librosa):
        copy = tmp_path / package.__name__
        shutil.copytree(Path(package.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
        for source in copy.rglob("__init__.py"):
            source.with_name("__pycache__").touch()
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "XDG_", "NUMBA_"))}
    variables |= {"HOME": os.devnull, "TMPDIR": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "fast_tts", "--model", "demo", "Hello world", "-o", "out.wav"]
    run = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (run.returncode, "compiled CPU kernels failed" in run.stderr) == (0, False), run.stderr
    assert soundfile.info(tmp_path / "out.wav").frames == len(RECORDINGS["hello"]) + len(RECORDINGS["world"])


def load(folder):
    try:
        FastTTS(folder, "cpu")
    except ModelError as error:
        return str(error)


@needs_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_that_loads_its_own_model_is_told_to_use_spawn(tts, checkpoint):
    assert numba.threading_layer() == "omp"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert '"spawn"' in pool.apply_async(load, [checkpoint()]).get(60)
