from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from fast_tts import ModelError, Voice
from fast_tts.demo import REFERENCE_CLIP, REFERENCE_TEXT
from fast_tts.text.words import words_of
from tests.support.speech import clip

SHORT = ("--max-new-tokens", "3", "--seed", "1")
BASE = "Qwen/Qwen3-TTS-12Hz-0.6B-Base"


@pytest.fixture(autouse=True)
def recorded(run, saved_voices):
    soundfile.write("me.wav", *clip(), "FLOAT")


def test_add_list_speak_and_remove(run, checkpoint, saved_voices):
    assert run("voices", "add", "Мама", "--ref-audio", "me.wav", "--ref-text", "Hello world")[0] == 0
    assert run("voices", "list")[1].decode() == f"мама\ta clone of 1.0 s, for {BASE}\n"
    speak = ("Hello", "-o", "-", "--model", checkpoint("base"), *SHORT)
    expected = run(*speak, "--ref-audio", "me.wav", "--ref-text", "Hello world")[:2]
    assert (
        run(*speak, "--speaker", "МАМА")[:2]
        == run(*speak, "--voice", saved_voices / "мама.safetensors")[:2]
        == expected
    )
    assert run("Hello", "--speaker", "papa")[2][0].endswith("vivian")  # This checkpoint cannot clone.
    assert BASE in run("Hello", "--speaker", "мама")[2][0]

    assert "already" in run("voices", "add", "мама", "--ref-audio", "me.wav")[2][0]
    assert [run("voices", "remove", "мама")[0] for _ in range(2)] == [0, 2]
    assert run("voices", "list")[:2] == (0, b"")


def test_show_rename_export_and_replace(run, saved_voices, tmp_path):
    def shown(name):
        return run("voices", "show", name)[1].decode()

    add = ("voices", "add", "me", "--ref-audio", "me.wav", "--ref-text")
    run(*add, "Hello word")
    assert run(*add, "Hello world", "--replace")[0] == 0
    assert run(*add, "Hello " * 99, "--replace")[0] == 2
    assert "kind: a clone of 1.0 s\ntranscript: Hello world\n" in shown("ME")

    Voice.described("A deep\nvoice.\x1b").save("deep.safetensors")
    run("voices", "add", "deep", "--voice", "deep.safetensors")
    assert run("voices", "list")[1].decode().splitlines()[0].endswith("VoiceDesign: A deep voice.")
    assert [run("voices", "rename", "me", name)[0] for name in ("deep", "Ryan", "../x", "you")] == [
        2,
        2,
        2,
        0,
    ]
    assert (shown("me"), "Hello world" in shown("you")) == ("", True)

    assert [run("voices", "export", "you", *to)[0] for to in ([], [], ["copy.safetensors"])] == [0, 2, 0]
    run("voices", "export", "you", "new/")
    assert (tmp_path / "new" / "you.safetensors").is_file()
    assert run("voices", "export", "you", "you.txt")[0] != 0
    assert (
        Voice.load("you.safetensors").transcript == Voice.load("copy.safetensors").transcript == "Hello world"
    )


def test_a_designed_voice_is_frozen_when_it_is_added(run, checkpoint, saved_voices):
    flags = ("--model", checkpoint("voice_design", stops=True), "--torch-device", "cpu", "--seed", "2")
    assert run("voices", "add", "deep", "--design", "A deep voice.", *flags)[0] == 0
    voice = Voice.load(saved_voices / "deep.safetensors")
    assert (voice.checkpoint, voice.description, voice.clip[1]) == (BASE, "A deep voice.", 24_000)


@pytest.mark.parametrize("name", ["../escape", "a/b", "", "x" * 51, "Ryan", "uncle-fu"])
def test_names_that_are_refused(run, tmp_path, name):
    assert run("voices", "add", name, "--ref-audio", "me.wav")[0] == 2
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("--ref-audio me.wav", "0.6B-Base"),
        ("--speaker me", "0.6B-Base"),
        ("--design Deep", "1.7B-VoiceDesign"),
        ("--speaker Ryan", "0.6B-CustomVoice"),
        ("--speaker Ryan --instruct Slowly", "1.7B-CustomVoice"),
        ("--batch a.csv -o out/", "1.7B-CustomVoice"),
    ],
)
def test_with_no_model_the_voice_picks_the_checkpoint(run, monkeypatch, flags, model):
    def read_info(name):
        raise ModelError(name)

    run("voices", "add", "me", "--ref-audio", "me.wav")
    monkeypatch.delenv("MODEL_PATH")
    monkeypatch.setattr("fast_tts.pipeline.dispatcher.read_info", read_info)
    Path("a.csv").write_text("text,instruct\nHello,\nHello,Slowly")
    text = () if "--batch" in flags else ("Hello",)
    assert run(*text, *flags.split())[2] == [f"fast-tts: error: Qwen/Qwen3-TTS-12Hz-{model}"]


@pytest.mark.slow
def test_a_part_of_a_recording_is_transcribed(run, hear, saved_voices, checkpoint):
    speech, rate = soundfile.read(REFERENCE_CLIP, dtype="float32")
    soundfile.write("long.flac", np.pad(soxr.resample(speech, rate, 16_000), 16_000 * 125), 16_000)
    part = ("--ref-audio", "long.flac", "--ref-start", "2:04.5", "--ref-end", "130")
    status, out, _ = run("voices", "add", "me", *part, "--transcribe")
    voice = Voice.load(saved_voices / "me.safetensors")
    assert (status, out.decode().strip(), len(voice.clip[0])) == (0, voice.transcript, 5.5 * 16_000)
    assert words_of(voice.transcript) == words_of(REFERENCE_TEXT)
    speak = ("Hello", "-o", "-", "--model", checkpoint("base"), *SHORT)
    assert run(*speak, *part, "--ref-text", voice.transcript)[:2] == run(*speak, "--speaker", "me")[:2]


def test_with_no_transcript_it_says_that_only_the_timbre_is_cloned(run, checkpoint):
    for arguments in (("voices", "add", "me"), ("Hello", "-o", "-", "--model", checkpoint("base"), *SHORT)):
        status, _, (warning, _) = run(*arguments, "--ref-audio", "me.wav")
        assert (status, "only the timbre is cloned" in warning) == (0, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ref-audio me.wav --ref-start 1:75", "'1:75' is not a time"),
        ("--ref-audio me.wav --ref-start 5 --ref-end 3", "must be later"),
        ("--design Deep --ref-end 3", "--ref-audio, which is missing"),
        ("--ref-audio me.wav --transcribe --ref-text Hi", "takes the place of --ref-text"),
        ("--ref-audio me.wav --transcribe --language xx", "unknown language"),
    ],
)
def test_flags_of_a_clip_that_are_refused(run, flags, message):
    status, _, (line,) = run("voices", "add", "me", *flags.split())
    assert (status, message in line) == (2, True)
