"""Chooses the player's preroll: as short as possible, with no underrun inside a segment."""

import logging
import math
import time
from dataclasses import replace

from fast_tts.options import DEFAULT_PREROLL_SEC
from fast_tts.player import StreamingAudioPlayer
from fast_tts.results import Chunk
from fast_tts.text.words import usual_seconds

logger = logging.getLogger(__name__)

# Chunks double, so twice real time only just keeps up from the first frame.
_CLEARLY_FASTER = 3.0
_SPEED_MARGIN = 0.9
_SECONDS_TO_JUDGE = 0.5
_MOST_BUFFERED_SEC = 30.0
_LENGTH_MARGIN = 1.5  # An estimate that is too long causes a wait. One that is too short causes a gap.


class PlaybackBuffer:
    """Gives chunks to a player, each with the preroll that the speed of generation needs."""

    def __init__(self, player: StreamingAudioPlayer, min_start_sec: float, tempo: float = 1.0) -> None:
        self._player, self._min_start_sec, self._tempo = player, min_start_sec, tempo
        self._warned = False
        self._audio_sec = self._work_sec = self._segment_sec = self._segment_work_sec = 0.0
        self.underruns = 0

    @property
    def _started(self) -> bool:
        return self._player._queue.released > 0

    def without_wait(self, join: Chunk) -> Chunk:
        """Shorten a join by the silence that the listener has already had."""
        queue = self._player._queue
        waited_sec = 0.0 if queue.buffered_sec else queue.silence_since / queue.rate
        return replace(join, audio=join.audio[round(waited_sec * join.sample_rate) :])

    def add(self, chunk: Chunk) -> None:
        if chunk.is_pause:  # It cannot start playback, since it says nothing about the speed.
            plays_now = self._started and not self._player._queue.is_holding
            self._player._add(chunk.audio, 0 if plays_now else math.inf)
            return
        starts_segment = chunk.index == 0  # A wait before it is not an underrun.
        self._segment_sec = chunk.duration + (0 if starts_segment else self._segment_sec)
        self._audio_sec += chunk.duration
        self._work_sec += chunk.decode_ms / 1000
        self._segment_work_sec = chunk.decode_ms / 1000 + (0 if starts_segment else self._segment_work_sec)

        speed = self._audio_sec / max(self._work_sec, 1e-6)
        if speed < 1 and self._audio_sec >= _SECONDS_TO_JUDGE and not self._warned:
            self._warned = True
            logger.warning("generation is slower than real time (%.2fx), so playback waits to buffer", speed)
        if speed < 1:  # Later segments then run side by side, and each of them is slower.
            speed = min(speed, self._segment_sec / max(self._segment_work_sec, 1e-6))
        self.underruns += self._player._add(chunk.audio, self._seconds_needed(chunk, speed), starts_segment)
        while self._player._queue.playable_sec > _MOST_BUFFERED_SEC and not self._player.is_finished():
            self._player._check_device()
            time.sleep(0.05)

    def finish(self) -> None:
        """Play all that is left, and wait until it has been heard."""
        self._player.add_chunk(None)
        self._player.wait()

    def _seconds_needed(self, chunk: Chunk, speed: float) -> float:
        least = 0.0 if self._started else self._min_start_sec
        if speed >= _CLEARLY_FASTER:
            return least
        if not self._started:
            least = max(least, DEFAULT_PREROLL_SEC)
        if chunk.is_final:
            return least
        cost = 1 / (_SPEED_MARGIN * speed)  # Seconds of work for a second of audio.
        to_come = max(
            _LENGTH_MARGIN * usual_seconds(chunk.segment) / self._tempo - self._segment_sec,
            self._segment_sec / 2,
        )
        # Enough to last until the next chunk, and to cover all that generation will fall behind.
        return max(least, 2 * chunk.duration * cost + max(0, to_come * (cost - 1)))
