"""When to let audio through to the player: as early as possible without a gap inside a segment."""

import logging
import time

from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.options import DEFAULT_PREROLL_SEC
from fast_tts.player import StreamingAudioPlayer
from fast_tts.results import Chunk
from fast_tts.text.writing_systems import usual_seconds

logger = logging.getLogger(__name__)

# Chunks double, so twice real time only just keeps up from the first frame.
_CLEARLY_FASTER = 3.0
_SPEED_MARGIN = 0.9
_SECONDS_TO_JUDGE = 0.5
_MOST_BUFFERED_SEC = 30.0
_LENGTH_MARGIN = 1.5  # Guessing a length high costs a wait, and guessing low a gap.


class PlaybackBuffer:
    """Holds chunks back for a player that has no preroll of its own."""

    def __init__(self, player: StreamingAudioPlayer, min_start_sec: float, tempo: float = 1.0) -> None:
        self._tempo = tempo
        self._player = player
        self._min_start_sec = min_start_sec
        self._held: list[Samples] = []
        self._started = self._flowing = self._warned = False
        self._audio_sec = self._work_sec = self._segment_sec = 0.0
        self.underruns = 0

    def add(self, chunk: Chunk) -> None:
        if not chunk.segment:  # A pause cost no work, so it says nothing of the speed.
            self._held.append(chunk.audio)
            if len(self._held) == 1 and self._started:
                self._release()
            return
        if chunk.timing["chunk_index"] == 0:  # A wait between segments is a pause, not a gap.
            self._flowing, self._segment_sec = False, 0.0
        elif self._flowing and self._player.buffered_seconds() == 0:
            self._flowing = False
            self.underruns += 1
        self._held.append(chunk.audio)
        self._audio_sec += chunk.duration
        self._segment_sec += chunk.duration
        self._work_sec += chunk.timing["decode_ms"] / 1000

        speed = self._audio_sec / max(self._work_sec, 1e-6)
        if speed < 1 and self._audio_sec >= _SECONDS_TO_JUDGE and not self._warned:
            self._warned = True
            logger.warning("generation is slower than real time (%.2fx), so playback waits to buffer", speed)
        buffered = self._player.buffered_seconds() + sum(map(len, self._held)) / SAMPLE_RATE
        if self._flowing or buffered >= self._seconds_needed(chunk, speed):
            self._release()
        while self._player.buffered_seconds() > _MOST_BUFFERED_SEC:
            time.sleep(0.05)

    def finish(self) -> None:
        """Play all that is left, and wait until it has been heard."""
        self._release()
        self._player.add_chunk(None)
        self._player.wait()

    def _seconds_needed(self, chunk: Chunk, speed: float) -> float:
        least = 0.0 if self._started else self._min_start_sec
        if speed >= _CLEARLY_FASTER:
            return least
        if not self._started:
            least = max(least, DEFAULT_PREROLL_SEC)
        if chunk.timing["is_final"]:
            return least
        cost = 1 / (_SPEED_MARGIN * speed)  # Seconds of work for a second of audio.
        to_come = max(
            _LENGTH_MARGIN * usual_seconds(chunk.segment) / self._tempo - self._segment_sec,
            self._segment_sec / 2,
        )
        # Enough to last until the next chunk, and to cover all that generation will fall behind.
        return max(least, 2 * chunk.duration * cost + max(0, to_come * (cost - 1)))

    def _release(self) -> None:
        for audio in self._held:
            self._player.add_chunk(audio)
        self._held.clear()
        self._started = self._flowing = True
