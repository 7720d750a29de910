import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from safetensors.numpy import save_file

from fast_tts import FastTTS, InputError, OutputError, Voice
from tests.support.platforms import needs_posix
from tests.support.speech import FRAME, TEXT, clip, joined, snr_db

SHORT = {"seed": 1, "max_new_tokens": 5}
STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("transcript", ["Hello world", None])
def test_a_clone_gets_its_whole_text_first_and_speaks_the_same_from_its_file(
    cloning, shared_model, tmp_path, transcript
):
    samples, rate = clip(rate=44_100)
    soundfile.write(tmp_path / "me.wav", np.stack([samples * 1.5, samples * 0.5], 1), rate, "FLOAT")
    voice = cloning.clone_voice(tmp_path / "me.wav", transcript)
    voice.save(tmp_path / "me.safetensors")

    # A transcript's clip is followed by half a second of silence.
    reference = np.pad(voice.clip[0], (0, rate // 2 if transcript else 0)), rate
    assert np.allclose(voice.clip[0], samples, atol=1e-6)
    arguments = (TEXT, None, reference, transcript, transcript is None, None, True)
    expected = joined(shared_model("base").generate_voice_clone_streaming(*arguments, **SHORT))
    for options in (
        {"voice": voice},
        {"voice": str(tmp_path / "me.safetensors")},
        {"ref_audio": tmp_path / "me.wav", "ref_text": transcript},
    ):
        assert snr_db(expected, cloning.synthesize(TEXT, **options, **SHORT).audio) > 80


def test_a_clip_that_is_recorded_over_is_a_new_voice(cloning, checkpoint, tmp_path):
    def speak_as(tts, seed):
        soundfile.write(tmp_path / "me.wav", *clip(seed=seed))
        return tts.synthesize(TEXT, ref_audio=tmp_path / "me.wav", ref_text="Hello world", **SHORT).audio

    first, second = speak_as(cloning, 11), speak_as(cloning, 12)
    assert snr_db(first, second) < 20
    with FastTTS(checkpoint("base"), "cpu") as fresh:
        assert snr_db(speak_as(fresh, 12), second) > 80


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        ((np.zeros(24_000, "f"), 24_000), "silent"),
        ((clip()[0] / 2000, 24_000), "silent"),
        (clip(121, rate=800), "not 0.25 to 120 s"),
    ],
)
def test_a_clip_that_cannot_be_cloned(cloning, audio, message):
    with pytest.raises(InputError, match=message):
        cloning.clone_voice(audio)


@pytest.mark.parametrize(("seconds", "transcript"), [(12, "Hello world"), (1, TEXT * 9)])
def test_a_transcript_that_cannot_be_the_clips_is_refused(cloning, seconds, transcript):
    with pytest.raises(InputError, match=r"exactly the words.*--transcribe"):
        cloning.stream(TEXT, ref_audio=clip(seconds), ref_text=transcript)


def test_silence_does_not_count_against_a_transcript(cloning):
    cloning.stream(TEXT, ref_audio=(np.pad(clip()[0], 240_000), 24_000), ref_text="Hello world").close()


@needs_posix
def test_only_its_owner_may_read_a_clones_file(tmp_path):
    (path := tmp_path / "me.safetensors").touch(0o644)
    Voice.load(STORED / "clone-1.safetensors").save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_frozen_voice_is_one_clone(designing, cloning, caplog):
    frozen = designing.design_voice("Deep.", freeze=True, language="de", seed=1, max_new_tokens=21)
    assert (frozen.checkpoint, frozen.description) == ("Qwen/Qwen3-TTS-12Hz-1.7B-Base", "Deep.")
    assert (len(frozen.clip[0]), frozen.transcript[:10]) == (20 * FRAME, "Der Morgen")
    caplog.clear()
    assert len(cloning.synthesize(f"{TEXT}\n\n" * 3, voice=frozen, max_new_tokens=2).finish_reasons) == 3
    assert not caplog.messages
    with pytest.raises(InputError, match=re.escape("use Qwen/Qwen3-TTS-12Hz-1.7B-Base")):
        designing.stream(TEXT, voice=frozen)


def test_each_job_names_the_checkpoint_that_can_do_it(tts):
    with pytest.raises(InputError, match="Base"):
        tts.clone_voice(clip())
    with pytest.raises(InputError, match="VoiceDesign"):
        tts.design_voice("Deep.")
    assert np.array_equal(
        *(tts.synthesize(TEXT, **{key: "Ryan"}, **SHORT).audio for key in ("voice", "speaker"))
    )


def test_version_1_files_open():
    clone, designed = (Voice.load(STORED / f"{name}-1.safetensors") for name in ("clone", "designed"))
    assert (clone.checkpoint, clone.transcript, clone.clip[1]) == (
        "Qwen/Qwen3-TTS-12Hz-0.6B-Base",
        "Да.",
        8000,
    )
    assert np.allclose(clone.clip[0], clip(0.3, 8000)[0], atol=1e-6)
    assert (designed.description, designed.clip) == ("A deep voice.", None)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file|File not found"),
        (lambda path: torch.save({"a": 1}, path), "damaged, or is not a saved voice"),
        (lambda path: path.write_bytes((STORED / "clone-1.safetensors").read_bytes()[:-9]), "damaged"),
        (lambda path: save_file({"a": np.zeros(1)}, path), "not a voice that fast_tts saved"),
        (lambda path: save_file({}, path, {"format": "fast_tts.voice", "version": "2"}), "newer fast_tts"),
        (lambda path: save_file({}, path, {"format": "fast_tts.voice", "version": "1"}), "damaged"),
    ],
)
def test_a_file_that_is_no_voice(tmp_path, write, message):
    write(tmp_path / "a.safetensors")
    with pytest.raises(InputError, match=message):
        Voice.load(tmp_path / "a.safetensors")


@pytest.mark.parametrize("name", ["me.wav", "missing/me.safetensors"])
def test_a_voice_that_cannot_be_saved_leaves_nothing(tmp_path, name):
    with pytest.raises(OutputError):
        Voice.load(STORED / "clone-1.safetensors").save(tmp_path / name)
    assert not list(tmp_path.iterdir())
