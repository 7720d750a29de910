"""The guards and the speed, on a talker that follows a script, since no checkpoint fails on demand."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest

from fast_tts import GenerationError
from fast_tts._patch.session import Session
from fast_tts.backend import RawChunk
from fast_tts.options import GUARDS
from fast_tts.pipeline.guards import OutputGuard
from tests.support.speech import FRAME, TEXT, clip

LEVELS = {
    "s": 0.3,
    "o": 0.007,
    ".": 0.0032,
    "L": 0.3,
    "M": 0.3,
}  # Speech, a soft onset, a real clone's silence (-50 dB), and two looping codes.
TONE = np.sin(2 * np.pi * 200 * np.arange(FRAME) / 24_000).astype(np.float32)


class Scripted:
    """Stands in for a handle. Each attempt plays the next script."""

    def __init__(self, scripts):
        self.seed, self.seeds, self._scripts = 1, set(), iter(scripts)

    def start(self, receiver, is_followed, seed):
        self.seeds.add(seed)
        self._current = seed
        script, _, ending = next(self._scripts).partition("|")
        for start in range(0, len(script), 8):
            part, is_final = script[start : start + 8], start + 8 >= len(script)
            timing = {"chunk_steps": len(part), "prefill_ms": 0, "decode_ms": 1, "total_steps_so_far": 0}
            timing |= {"finish_reason": ending or "stop"} if is_final else {}
            codes = [ord(mark) if mark in "LM" else 500 + start + at for at, mark in enumerate(part)]
            peaks = [LEVELS[mark] for mark in part]
            chunk = RawChunk(np.concatenate([peak * TONE for peak in peaks]), timing, codes, peaks)
            if self._current == seed:
                receiver.receive(GenerationError("NaN") if is_final and ending == "error" else chunk)

    def close(self):
        self._current = None

    def resume(self):
        pass


@pytest.fixture
def perform(tts, monkeypatch):
    """Each script is one attempt. Returns the frames that were heard, as a script, and what was reported."""

    def run(*scripts, whole=False, **options):
        handle = Scripted(scripts)
        monkeypatch.setattr(Session, "open", lambda *_, **__: handle)
        chunks = []
        if whole:
            result = tts.synthesize(TEXT, **options)
            audio, reason, guards = (
                result.audio,
                result.finish_reasons[0],
                tuple(name for _, name in result.guards),
            )
        else:
            chunks = list(tts.stream(TEXT, **options))
            audio = np.concatenate([chunk.audio for chunk in chunks])
            reason, guards = chunks[-1].timing["finish_reason"], chunks[-1].timing["guards"]
            assert [chunk.timing["chunk_index"] for chunk in chunks] == list(range(len(chunks)))
        assert len(handle.seeds) == len(scripts)
        peaks = np.abs(audio[: len(audio) // FRAME * FRAME]).reshape(-1, FRAME).max(1)
        script = "".join("s" if peak > 0.1 else "o" if peak > 0.005 else "." for peak in peaks)
        return SimpleNamespace(told=(script, reason, guards), audio=audio, chunks=chunks)

    return run


def test_a_long_pause_inside_speech_survives(perform, caplog):
    for frames in (23, 49):  # 1.8 s, and just under the limit.
        script = "sss" + "." * frames + "sss" + "." * 20
        assert perform(script).told == (script, "stop", ())
    assert not caplog.messages


def test_leading_silence_is_trimmed_and_a_soft_onset_is_kept(perform, caplog):
    caplog.set_level(logging.INFO)
    assert perform(".....oosss").told == ("..oosss", "stop", ("leading_silence",))
    assert "trimmed" in caplog.text
    assert perform("..osss").told == ("..osss", "stop", ())
    assert perform(".....oosss", skip_guards="leading_silence").told == (".....oosss", "stop", ())


@pytest.mark.parametrize(
    ("tail", "reason", "guard"),
    [(".", "silence", "endless_silence"), ("L", "loop", "loop"), ("LM", "loop", "loop")],
)
def test_an_endless_tail_is_dropped_and_reported(perform, caplog, tail, reason, guard):
    script = "sssss" + tail * 200 + "|budget"
    heard, *reported = perform(script).told
    assert (heard[:5], len(heard) <= 5 + 15, reported) == ("sssss", True, [reason, (guard,)])
    assert "cut off" in caplog.text
    heard, *reported = perform(script, skip_guards=[guard]).told
    assert (len(heard), reported) == (5 + 200 * len(tail), ["budget", ()])


@pytest.mark.parametrize("failure", ["." * 99, "...", "s|error"])
def test_a_failure_that_nobody_heard_is_tried_again_with_another_seed(perform, caplog, failure):
    assert perform(failure, failure, "ssss", seed=1).told == ("ssss", "stop", ("retry", "retry"))
    assert caplog.text.count("trying it again") == 2


def test_a_file_gets_whole_segments_so_that_any_failure_can_be_tried_again(perform):
    runaway = "s" * 30 + "|budget"
    assert perform(runaway).told == ("s" * 30, "budget", ())
    assert perform(runaway, "s" * 30 + "|error", "ssss", whole=True).told == (
        "ssss",
        "stop",
        ("retry", "retry"),
    )
    assert perform(runaway, runaway, runaway, whole=True).told == ("s" * 30, "budget", ("retry", "retry"))
    assert perform(runaway, whole=True, skip_guards="all").told == ("s" * 30, "budget", ())
    assert perform("ss|max_new_tokens", whole=True).told == ("ss", "max_new_tokens", ())
    with pytest.raises(GenerationError):
        perform("s" * 30 + "|error")


def test_an_utterance_of_no_frames():
    assert len(OutputGuard(GUARDS, True).filter(TONE[:0], [], [], "stop")) == 0


def test_the_guards_see_each_frames_first_code_and_peak(cloning, made_codes, monkeypatch):
    seen, filter = [], OutputGuard.filter
    monkeypatch.setattr(
        OutputGuard, "filter", lambda guard, *chunk: seen.append(chunk) or filter(guard, *chunk)
    )
    cloning.synthesize(TEXT, ref_audio=clip(), ref_text="Hello world", max_new_tokens=30, chunk_size=12)
    audio, codes, peaks = (np.concatenate([chunk[part] for chunk in seen]) for part in range(3))
    assert codes.tolist() == made_codes[0][:, 0].tolist()
    assert np.array_equal(peaks, np.abs(audio).reshape(-1, FRAME).max(1))


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_speed_keeps_the_pitch_and_streams(perform, speed):
    spoken = perform("s" * 50, speed=speed)
    assert len(spoken.audio) / 24_000 == pytest.approx(4 / speed, rel=0.05)
    spectrum = np.abs(np.fft.rfft(spoken.audio))
    assert spectrum.argmax() * 24_000 / len(spoken.audio) == pytest.approx(200, abs=2)
    assert len(spoken.chunks) == 7
    assert perform("s", speed=speed).chunks[-1].timing["is_final"]


def test_the_callers_limit_inside_leading_silence_is_not_a_failure(perform, caplog):
    for whole in (False, True):
        assert perform("..|max_new_tokens", whole=whole).told == ("..", "max_new_tokens", ())
    assert not caplog.messages
