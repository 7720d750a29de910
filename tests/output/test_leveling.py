"""Loudness, as FFmpeg's EBU R 128 meter measures it."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from fast_tts import Chunk
from fast_tts.output.leveling import Leveler
from tests.conftest import skip_outside_ci
from tests.support.demo import SAMPLES


def measure(path):
    """LUFS, and the true peak in dB."""
    if not shutil.which("ffmpeg"):
        skip_outside_ci("needs the ffmpeg package")
    command = ["ffmpeg", "-i", path, "-af", "ebur128=peak=true", "-f", "null", "-"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return [float(re.findall(rf"{name}:\s+(\S+)", log)[-1]) for name in ("I", "Peak")]


@pytest.mark.parametrize(("name", "lufs"), [("a.wav", -23), ("a.mp3", -18), ("a.m4b", -16), ("a.opus", -16)])
def test_a_file_has_the_loudness_and_no_high_peak(demo, tmp_path, name, lufs):
    demo.save(
        "Hello world. [pause 2s] Good morning, please stop. One two three four.",
        tmp_path / name,
        loudness=lufs,
    )
    loudness, peak = measure(tmp_path / name)
    assert loudness == pytest.approx(lufs, abs=1)
    assert peak < -1


def test_each_voice_is_leveled_by_itself_and_a_click_is_limited(tmp_path):
    quiet, leveled = SAMPLES / 20, []
    quiet[50_000] = 0.9
    leveler = Leveler(-20, tmp_path, leveled.append)
    for voice, audio in (("a", SAMPLES), ("b", quiet), ("silent", np.zeros(9999, np.float32))):
        leveler.write(Chunk(audio=audio, segment="x", finish_reason="stop", voice=voice))
    leveler.close()
    for chunk in leveled[:2]:
        soundfile.write(tmp_path / "a.wav", chunk.audio, 24_000)
        loudness, peak = measure(tmp_path / "a.wav")
        assert (loudness, peak < -1) == (pytest.approx(-20, abs=0.5), True)
    assert not leveled[2].audio.any()
