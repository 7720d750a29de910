"""Whisper listens to the demo voice: no word may be lost, repeated or moved."""

import pytest
import soundfile

from fast_tts.cli import main
from fast_tts.testing.demo import REFERENCE_CLIP, REFERENCE_TEXT
from fast_tts.testing.transcription import word_error_rate
from fast_tts.text.words import words_of
from tests.support.sound_card import sound_of

# Three segments, none of which training drew.
TEXT = """Hello world, good morning, welcome, please stop.

Seven three nine five zero eight six.

Left, orange, yes, good evening, no thanks."""


def say(*flags, model="demo"):
    assert (
        main(
            ["--model", str(model), "--torch-device", "cpu", "--seed", "0", "--text", TEXT, *map(str, flags)]
        )
        == 0
    )


@pytest.mark.parametrize("flags", [[], ["--quantize", "int8"]])
def test_to_a_file(hear, tmp_path, flags):
    say("--output", tmp_path / "out.wav", *flags)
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
