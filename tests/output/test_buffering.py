"""The choice of preroll, on a simulated clock."""

import numpy as np
import pytest

from fast_tts import Chunk, StreamingAudioPlayer
from fast_tts.output.buffering import PlaybackBuffer
from tests.support.speech import FRAME


class SimulatedPlayer(StreamingAudioPlayer):
    """The real player's queue, with a callback that runs on a simulated clock."""

    def __init__(self):
        super().__init__()
        self.now, self.starts = 0.0, []  # Each time that sound begins after silence.

    def sleep(self, seconds):
        queue = self._queue
        if queue.playable_sec and (queue.silence_since or not queue.taken):
            self.starts.append(self.now)
        queue.fill(np.zeros((round(seconds * 24_000), 1), np.float32))
        self.now += seconds

    def wait(self):
        self.sleep(self.buffered_seconds())


def simulate(monkeypatch, speed_at, segment="x" * 160, frames=120, segments=1, min_start_sec=0):
    player = SimulatedPlayer()
    buffer = PlaybackBuffer(player, min_start_sec)
    monkeypatch.setattr("fast_tts.output.buffering.time.sleep", player.sleep)
    for _ in range(segments):
        made = index = 0
        while made < frames:
            size = min(2**index, 8, frames - made)
            seconds = 0.08 * size / speed_at(made)
            player.sleep(seconds)
            made += size
            timing = {
                "index": index,
                "decode_ms": 1000 * seconds,
                "finish_reason": "stop" if made == frames else None,
            }
            buffer.add(Chunk(audio=np.zeros(size * FRAME), sample_rate=24_000, segment=segment, **timing))
            assert player.buffered_seconds() <= 30
            index += 1
    buffer.finish()
    assert player._queue.taken / 24_000 == pytest.approx(0.08 * frames * segments)
    return player.starts, buffer.underruns


@pytest.mark.parametrize(("segment", "frames"), [("x" * 160, 120), ("x" * 160, 170), ("好" * 60, 150)])
@pytest.mark.parametrize("speed", [0.1, 0.5, 0.8, 0.95, 1.0, 1.1, 1.5, 2.0, 2.9, 3.1, 20])
def test_no_gap_inside_a_segment_at_any_steady_speed(monkeypatch, caplog, speed, segment, frames):
    starts, underruns = simulate(monkeypatch, lambda _: speed, segment, frames)
    assert (len(starts), underruns) == (1, 0)
    assert len(caplog.messages) == (speed < 1) or speed == 1


@pytest.mark.parametrize(("speed", "min_start_sec", "frames_held"), [(10, 0, 1), (2.5, 0, 7), (10, 1.0, 15)])
def test_when_playback_starts(monkeypatch, speed, min_start_sec, frames_held):
    starts, _ = simulate(monkeypatch, lambda _: speed, segments=6, min_start_sec=min_start_sec)
    assert starts == [pytest.approx(0.08 * frames_held / speed)]


def test_a_nearly_fast_enough_model_does_not_wait_for_the_whole_segment(monkeypatch):
    (start,), _ = simulate(monkeypatch, lambda _: 0.9)
    assert start < 0.5 * 120 * 0.08 / 0.9


def test_a_slow_model_pauses_only_between_segments(monkeypatch):
    starts, underruns = simulate(monkeypatch, lambda _: 0.3, segments=3)
    assert (len(starts), underruns) == (3, 0)


def test_a_sudden_slowdown_is_counted_and_buffered(monkeypatch):
    starts, underruns = simulate(monkeypatch, lambda made: 10 if made < 7 else 0.3)
    assert (len(starts), underruns) == (2, 1)


@pytest.mark.parametrize(("elapsed", "left"), [(0.5, 0.3), (1.1, 0.2), (2, 0)])
def test_a_join_is_shortened_by_the_silence_that_was_heard(elapsed, left):
    player = SimulatedPlayer()
    buffer = PlaybackBuffer(player, 0)
    buffer.add(Chunk(audio=np.zeros(24_000), segment="Hello.", finish_reason="stop", decode_ms=1))
    player.sleep(elapsed)
    assert buffer.without_wait(Chunk(audio=np.zeros(7200), is_join=True)).duration == pytest.approx(left)
