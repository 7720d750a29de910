"""The command as a process of its own."""

import os
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest
import soundfile
from hatchling.builders.wheel import WheelBuilder

from fast_tts.demo import DEMO_FILES
from tests.support.sound_card import sound_of
from tests.support.speech import FRAME, TEXT, eventually

COMMAND = [sys.executable, "-m", "fast_tts"]


def test_help_loads_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert (run.returncode, "--list-speakers" in run.stdout) == (0, True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "fast_tts" in imported
    assert not imported & {"torch", "numpy", "huggingface_hub", "sounddevice"}


def test_the_default_model_with_no_cache_and_no_network(tmp_path):
    run = subprocess.run(
        [*COMMAND, "Hello"], env=os.environ | {"HF_HUB_CACHE": str(tmp_path)}, capture_output=True
    )
    (line,) = run.stderr.splitlines()
    assert (run.returncode, run.stdout) == (1, b"")
    assert line.startswith(b"fast-tts: error: cannot download Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice")


@pytest.mark.slow
def test_the_wheel_speaks_outside_the_checkout_without_banners_on_a_cp1252_console(checkpoint, tmp_path):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[2])).build(
        directory=str(tmp_path), versions=["standard"]
    )
    zipfile.ZipFile(wheel).extractall(tmp_path)  # The working folder comes first on the path.
    assert (tmp_path / "fast_tts" / "py.typed").exists()
    shipped = list((tmp_path / "fast_tts" / "demo" / "voice").rglob("*"))
    assert {path.name for path in shipped} == {path.name for path in DEMO_FILES.rglob("*")}
    assert sum(path.stat().st_size for path in shipped) <= 3_000_000
    (entry_points,) = tmp_path.glob("qwen3_fast_tts-*.dist-info/entry_points.txt")
    assert "fast-tts = fast_tts.cli:main" in entry_points.read_text()

    arguments = ["--text", "Привет, 世界", "--model", checkpoint(stops=True), "--seed", "1", "-o", "世界.wav"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    run = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, env=environment, capture_output=True)
    lines = [line for line in run.stderr.splitlines() if b"slower than real time" not in line]
    assert (run.returncode, run.stdout, len(lines)) == (0, b"", 1), run.stderr
    assert soundfile.info(tmp_path / "世界.wav").frames >= 2 * FRAME


def test_a_closed_pipe_ends_quietly(checkpoint):
    with subprocess.Popen(
        [*COMMAND, TEXT * 8, "--model", checkpoint(), "-o", "-"], stdout=PIPE, stderr=PIPE
    ) as child:
        assert child.stdout.read(1000).startswith(b"RIFF")
        child.stdout.close()
        assert (child.wait(30), child.stderr.read()) == (141, b"")


def test_ctrl_c_is_silent_at_once_and_leaves_a_valid_file(checkpoint, speakers, tmp_path):
    arguments = ["Hello world.\n\n" * 99, "--model", checkpoint(), "--max-new-tokens", "40", "--play"]
    with (
        speakers.recording() as heard,
        subprocess.Popen(
            [*COMMAND, *arguments, "-o", tmp_path / "out.wav"],
            stderr=PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs ignore it.
        ) as child,
    ):
        eventually(lambda: len(sound_of(heard())) > 12_000, seconds=120)
        child.send_signal(signal.SIGINT)
        before = len(sound_of(heard()))
        assert child.wait(30) == 130
        assert b"Traceback" not in child.stderr.read()
    assert len(sound_of(heard())) - before < 0.2 * 24_000
    frames = soundfile.info(tmp_path / "out.wav").frames
    assert frames >= before
    assert int.from_bytes((tmp_path / "out.wav").read_bytes()[40:44], "little") == 2 * frames


@pytest.mark.slow
def test_it_speaks_while_the_pipe_on_stdin_is_still_open(checkpoint):
    arguments = ["--model", checkpoint(), "-o", "-", "--max-new-tokens", "3"]
    with subprocess.Popen([*COMMAND, *arguments], stdin=PIPE, stdout=PIPE, stderr=PIPE) as child:
        child.stdin.write(b"Hello world. It is")
        child.stdin.flush()
        with ThreadPoolExecutor(1) as reader:
            try:
                assert reader.submit(child.stdout.read, 1000).result(240).startswith(b"RIFF")
            finally:
                child.stdin.close()
        child.stdout.read()
        assert child.wait(60) == 0
