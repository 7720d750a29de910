"""Whisper listens to the demo voice: no word may be lost, repeated or moved."""

import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile

from fast_tts.asr import word_error_rate
from fast_tts.cli import main
from fast_tts.demo import REFERENCE_CLIP, REFERENCE_TEXT
from fast_tts.text.words import words_of
from tests.support.sound_card import sound_of
from tests.support.speech import eventually

# Three segments, none of which was in the training data.
TEXT = """Hello world, good morning, welcome, please stop.

Seven three nine five zero eight six.

Left, orange, yes, good evening, no thanks."""
MARKDOWN = """# Welcome

**Hello** world, good morning,
welcome, [please stop](https://example.com).

> Seven three nine five zero eight six.

- Left, orange, yes, *good* evening, no thanks. 🎉
"""


def say(*flags, model="demo"):
    assert (
        main(
            ["--model", str(model), "--torch-device", "cpu", "--seed", "0", "--text", TEXT, *map(str, flags)]
        )
        == 0
    )


def test_to_a_file_in_int8_which_is_the_default(hear, tmp_path, capsys):
    say("--output", tmp_path / "out.wav")
    assert "cpu, int8" in capsys.readouterr().err
    assert hear(soundfile.read(tmp_path / "out.wav", dtype="float32")[0]) == words_of(TEXT)


def test_through_a_real_output(hear, speakers):
    with speakers.recording() as heard:
        say("--min-start-sec", "4")  # Room for a busy machine.
    assert hear(sound_of(heard())) == words_of(TEXT)


def test_a_clone(hear, base_twin, tmp_path):
    say(
        "--ref-audio",
        REFERENCE_CLIP,
        "--ref-text",
        REFERENCE_TEXT,
        "-o",
        tmp_path / "out.flac",
        model=base_twin,
    )
    assert hear(soundfile.read(tmp_path / "out.flac", dtype="float32")[0]) == words_of(TEXT)


def test_a_token_stream_cut_inside_words(hear, demo):
    def tokens():
        for start in range(0, len(TEXT), 3):
            time.sleep(0.005)
            yield TEXT[start : start + 3]

    chunks = demo.stream(tokens(), seed=0, stall_sec=60)
    assert hear(np.concatenate([chunk.audio for chunk in chunks])) == words_of(TEXT)


@pytest.mark.slow
def test_a_markdown_file_in_a_run_that_is_killed_and_resumed(hear, tmp_path):
    (tmp_path / "book.md").write_text(MARKDOWN, "utf-8")
    flags = ["--model=demo", "--torch-device=cpu", "--seed=0", f"--file={tmp_path / 'book.md'}"]
    flags += [f"--output={tmp_path / 'book.ogg'}", f"--subtitles={tmp_path / 'book.srt'}"]
    with subprocess.Popen([sys.executable, "-m", "fast_tts", *flags]) as child:
        eventually(lambda: any(file.stat().st_size for file in tmp_path.glob("*.srt")), seconds=200)
        child.kill()
    assert (tmp_path / "book.ogg.resume").exists()
    assert main([*flags, "--resume"]) == 0
    assert hear(soundfile.read(tmp_path / "book.ogg", dtype="float32")[0]) == words_of(f"Welcome. {TEXT}")


def test_the_built_in_reference_says_its_transcript(hear):
    assert hear(soundfile.read(REFERENCE_CLIP, dtype="float32")[0]) == words_of(REFERENCE_TEXT)


@pytest.mark.parametrize(
    ("text", "transcript", "rate"),
    [
        ("Hello, world 4 2.", "hello WORLD four two", 0),
        ("one two three four", "one three four", 0.25),
        ("one two three four", "one two two three four", 0.25),
        ("one two three four", "two one three four", 0.5),
        ("今天天气。", "今天天器", 0.25),
    ],
)
def test_word_error_rate(text, transcript, rate):
    assert word_error_rate(text, transcript) == rate
