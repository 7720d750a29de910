"""The pauses between segments and their loudness, on audio that has the published model's faults."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fast_tts import read_document
from fast_tts.audio import PEAK_CEILING, PlaybackClock
from fast_tts.audio.loudness import LoudnessMeter
from tests.support.scripted import RATE, speak_recordings, syllables
from tests.support.speech import FRAME

RECORDINGS = {
    "The first.": syllables(0),
    "A quiet one.": syllables(-6),
    "A loud one.": syllables(4),
    "A slow end.": syllables(-3, after=0.2),
    "A long end.": syllables(0, after=0.5),
    "A whisper.": syllables(-20),
    "A clause,": syllables(0),
    "A bang.": syllables(-6) + 0.7 * (np.arange(40 * FRAME) == 30 * FRAME + 500).astype("f"),
}
FIVE = list(RECORDINGS)[:5]


@pytest.fixture(autouse=True)
def asked(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return speak_recordings(monkeypatch, RECORDINGS)


@pytest.fixture(params=["synthesize", "save", "stream"])
def say(request, tts):
    def say(*texts, **options):
        text = "\n\n".join(texts)
        if request.param == "synthesize":
            return tts.synthesize(text, **options).audio
        if request.param == "stream":
            return np.concatenate([chunk.audio for chunk in tts.stream(text, **options)])
        tts.save(text, "a.wav", **options)
        return read("a.wav")

    say.is_stream = request.param == "stream"
    return say


def read(path):
    return soundfile.read(path, dtype="float32")[0]


def split(audio):
    """Return the sounds, and the seconds of silence between them."""
    sounding = np.flatnonzero(np.abs(audio) > 0.001)
    parts = np.split(sounding, np.flatnonzero(np.diff(sounding) > RATE // 20) + 1)
    return [audio[p[0] : p[-1]] for p in parts], [(b[0] - a[-1]) / RATE for a, b in pairwise(parts)]


def lufs(audio):
    (meter := LoudnessMeter()).add(audio)
    return meter.lufs()


def test_silence_is_topped_up_and_never_added_twice(say):
    assert split(say(*FIVE, FIVE[0]))[1] == pytest.approx([0.4, 0.4, 0.4, 0.4, 0.58], abs=0.015)
    paused = say("The first. [pause 0.4s]", "The first. [pause 0.1s] The first. [pause 0s] The first.")
    assert split(paused)[1] == pytest.approx([0.48, 0.18, 0.08], abs=0.005)
    assert split(say("A clause, The first.", max_chars=12))[1] == pytest.approx([0.2], abs=0.015)
    assert split(say(*FIVE[:2], speed=2))[1] == pytest.approx([0.2], abs=0.03)
    assert len(say(*FIVE, skip_guards="joins")) == 5 * 40 * FRAME


def test_each_voice_keeps_the_level_of_its_first_segment(say):
    levels = np.array([lufs(sound) for sound in split(say(*FIVE))[0]]) - lufs(RECORDINGS[FIVE[0]])
    assert abs(levels[0]) < 0.15
    assert np.abs(levels).max() < (3.5 if say.is_stream else 0.7)
    first, other, again = split(say("The first. [voice Ryan] A quiet one. [voice default] A loud one."))[0]
    assert lufs(first) - lufs(other) == pytest.approx(6, abs=0.1)
    assert lufs(again) - lufs(first) < 2.2
    untouched = [lufs(sound) for sound in split(say(*FIVE[:3], skip_guards="levels"))[0]]
    assert np.diff(untouched) == pytest.approx([-6, 10], abs=0.1)


def test_one_segment_is_not_changed(say):
    assert np.allclose(say("A quiet one."), RECORDINGS["A quiet one."], atol=1e-4)


def test_the_gain_is_bounded_and_does_not_clip(say):
    audio = say("The first.", "A whisper.", "A bang.")
    assert 3 < lufs(audio[round(3.7 * RATE) : round(6.7 * RATE)]) - lufs(RECORDINGS["A whisper."]) < 8.1
    assert 0.7 < np.abs(audio).max() <= PEAK_CEILING + 1e-3


def test_a_listeners_gain_moves_slowly_and_holds_nothing_back(tts):
    text = "The first.\n\nA quiet one."
    even, plain = (
        [c.audio for c in tts.stream(text, skip_guards=skipped) if c.segment == "A quiet one."]
        for skipped in ([], ["levels"])
    )
    assert list(map(len, even)) == list(map(len, plain))
    crests = slice(2 * FRAME, -FRAME, FRAME)  # The hum is at its highest as each frame begins.
    gains = 20 * np.log10(np.concatenate(even)[crests] / np.concatenate(plain)[crests])
    assert np.abs(np.diff(gains)).max() < 0.3
    assert gains[-1] == pytest.approx(5.5, abs=0.5)


@pytest.mark.parametrize(("waited", "added"), [(0, 0.32), (0.2, 0.12), (1, 0)])
def test_what_a_live_listener_has_waited_counts(tts, monkeypatch, waited, added):
    monkeypatch.setattr("fast_tts.pipeline.runner.time.monotonic", lambda: 100 + waited)
    monkeypatch.setattr(PlaybackClock, "add", lambda clock, *_: setattr(clock, "ends_at", 100))
    for text, expected in ((iter(["The first.\n\n", "The first."]), added), ("The first.\n\n" * 2, 0.32)):
        chunks = list(tts.stream(text))
        assert sum(c.duration for c in chunks if c.is_join) == pytest.approx(expected, abs=0.015)
        assert chunks[0].segment


@pytest.mark.parametrize("output", ["a.flac", "chapters/"])
def test_an_edit_leaves_the_other_segments_as_they_were(tts, asked, output):
    def run(first):
        Path("a.md").write_text(f"# {first}\n\nA slow end.\n\n# A quiet one.\n\nA long end.")
        options = {"format": "flac", "title": "A book"} if output == "chapters/" else {"keep_resume": True}
        tts.save(read_document("a.md"), output, resume=True, **options)
        return split(np.concatenate([read(path) for path in sorted(Path().rglob("*.flac"))]))[0]

    before = run("The first.")
    asked.clear()
    after = run("A loud one.")
    assert asked == ["A loud one.", *["A slow end."] * (output == "chapters/")]
    assert all(map(np.array_equal, before[1:], after[1:]))
    assert abs(lufs(after[0]) - lufs(before[0])) < 0.7


@pytest.mark.parametrize("loudness", [None, -20])
@pytest.mark.parametrize("stop_at", FIVE[:3])
def test_a_resumed_book_equals_a_clean_run(tts, stop_at, loudness):
    def stop(chunk):
        if chunk.segment == stop_at:
            raise KeyboardInterrupt

    text = "\n\n".join(FIVE)
    tts.save(text, "clean.wav", loudness=loudness)
    with pytest.raises(KeyboardInterrupt):
        tts.save(text, "a.wav", resume=True, loudness=loudness, on_chunk=stop)
    assert tts.save(text, "a.wav", resume=True).reused_segments
    assert np.array_equal(read("a.wav"), read("clean.wav"))


def test_a_book_with_a_set_loudness_is_even_too(tts):
    tts.save("\n\n".join(FIVE), "a.wav", loudness=-18, keep_resume=True)
    sounds, silences = split(read("a.wav"))
    assert [lufs(sound) for sound in sounds] == pytest.approx([-18] * 5, abs=1)
    assert min(silences) > 0.38


def test_turning_a_guard_off_generates_no_stored_segment_again(tts, asked):
    tts.save("\n\n".join(FIVE), "a.wav", keep_resume=True)
    tts.save("\n\n".join(FIVE), "a.wav", resume=True, skip_guards=["joins", "levels"])
    assert (asked, len(read("a.wav"))) == (FIVE, 5 * 40 * FRAME)


@pytest.mark.parametrize("version", [1, 2])
def test_a_book_of_the_first_release_keeps_its_sound(demo, asked, version):
    shutil.copy(Path(__file__).parents[1] / "stored" / f"journal-{version}.resume", "a.wav.resume")
    for _ in range(2):
        chunks, text = [], "[pause 0.5s] Yes. [pause 0.25s] Stop.\n\nHello.\n\nWelcome."
        with pytest.MonkeyPatch.context() as patch:
            speak_recordings(
                patch, {"Stop.": syllables(0), "Hello.": syllables(4), "Welcome.": syllables(-6)}
            )
            demo.save(text, "a.wav", resume=True, keep_resume=True, on_chunk=chunks.append)
        assert not any(chunk.is_join for chunk in chunks)
        loud, quiet = split(read("a.wav"))[0][-2:]
        assert lufs(loud) - lufs(quiet) == pytest.approx(10, abs=0.3)
