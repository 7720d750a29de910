"""Plays a runner's chunks. Any thread can cancel it."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import regex

from fast_tts._threads import Worker, delay_exit
from fast_tts.alignment.words import SegmentWords
from fast_tts.errors import AudioDeviceError
from fast_tts.options import check_number
from fast_tts.output.buffering import PlaybackBuffer
from fast_tts.pipeline.collecting import Tally
from fast_tts.pipeline.dispatcher import Dispatcher
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.player import StreamingAudioPlayer
from fast_tts.results import Chunk, Result
from fast_tts.text.words import UNSPACED, word_spans

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_EXIT_WAIT_FOR_TEXT_SEC = 5.0
_JOIN_WITHOUT_SPACE = regex.compile(rf"(?<=[{UNSPACED}，。！？、；：”」])\n(?=[{UNSPACED}“「])")


class Playback:
    """Speech that is playing. `FastTTS.speak` returns it.

    Example:
        >>> playback = tts.speak(llm_tokens())
        >>> playback.cancel()  # The user has started to talk.
        >>> history.append(playback.spoken_text)
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        request: SynthesisRequest,
        device_id: int | str | None,
        min_start_sec: float,
    ) -> None:
        check_number("min_start_sec", min_start_sec, float, 0)
        self._runner = dispatcher.for_listener(request)
        self._runner.has_player = True
        self._player = StreamingAudioPlayer(device_id=device_id)
        self._buffer = PlaybackBuffer(self._player, min_start_sec, request.speed)
        self._tally = Tally(dispatcher.backend)
        self._segments: list[tuple[SegmentWords, float]] = []  # With their starts, in the player's seconds.
        self._added_sec = 0.0
        self._heard_at_end: float | None = None
        self._cancelled, self._busy_at = False, 0.0
        self._ended = threading.Event()
        self._result: Result | None = None
        self._error: Exception | None = None
        dispatcher.track(self)

    def cancel(self) -> None:
        """Stop the sound and the generation. Any thread may call this, at any time."""
        self._cancelled = self._cancelled or not self.done
        self._stop_audio()
        self._runner.cancel()

    def wait(self, timeout: float | None = None) -> Result | None:
        """Block until all has been heard, or until it is cancelled.

        Args:
            timeout: Return None after so many seconds.

        Raises:
            GenerationError: The model failed.
            AudioDeviceError: The audio output stopped working.
            Exception: Whatever the source of the text raised.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self._ended.wait(max(0, min(_POLL_SECONDS, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                return None
        if self._error:
            raise self._error
        return self._result

    @property
    def done(self) -> bool:
        """Whether the speech has ended, for any reason."""
        return self._ended.is_set()

    @property
    def spoken_text(self) -> str:
        """The text that has been heard so far. A word counts once half of it has been played."""
        heard = self._player._heard_seconds() if self._heard_at_end is None else self._heard_at_end
        parts = [_heard_of(words, heard - start) for words, start in list(self._segments) if start < heard]
        return _JOIN_WITHOUT_SPACE.sub("", "\n".join(filter(None, parts))).replace("\n", " ")

    def _start(self) -> None:
        """Play on a thread of its own. The output opens here, so that a failure raises in the caller."""
        self._player.start()

        def play() -> None:
            try:
                self._result = self._play()
            except Exception as error:
                self._error = error
                logger.warning("speech stopped: %s", error)  # Nobody may be waiting for it.
            finally:
                self._ended.set()

        Worker("playback", play, self.cancel).start()
        delay_exit(self._ended, self._has_more_to_say)

    def _has_more_to_say(self) -> bool:
        """A source that is blocked may stay so for ever, once the program that fed it has ended."""
        if self._runner.unread() or self._player._queue.playable_sec or not self._busy_at:
            self._busy_at = time.monotonic()
        return time.monotonic() - self._busy_at < _EXIT_WAIT_FOR_TEXT_SEC

    def _play(self, on_chunk: Callable[[Chunk], None] | None = None, has_file: bool = False) -> Result:
        """On this thread. With `has_file`, the speech goes on without its audio output."""

        @contextmanager
        def output() -> Iterator[None]:
            try:
                yield
            except AudioDeviceError as error:
                if not has_file:
                    raise
                logger.warning("only writing the file: %s", error)
                self._player.stop()

        def deliver(chunk: Chunk) -> None:
            if on_chunk:
                on_chunk(chunk)
            chunk = self._buffer.without_wait(chunk) if chunk.is_join else chunk
            self._note(chunk)
            if not self._player.is_finished():
                with output():
                    self._buffer.add(chunk)

        try:
            with output():
                self._player._start_unless_stopped()
            try:
                self._tally.listen(self._runner, deliver)
            except Exception as error:
                if not self._cancelled:
                    if error is self._runner.error:  # What was made before it is still worth hearing.
                        with output():
                            self._buffer.finish()
                    raise
            with output():
                self._buffer.finish()
        finally:
            self._stop_audio()
        return replace(
            self._tally.result(self._runner), underruns=self._buffer.underruns, cancelled=self._cancelled
        )

    def _note(self, chunk: Chunk) -> None:
        if chunk.timer and chunk.index == 0:
            self._segments.append((chunk.timer, self._added_sec))
        self._added_sec += chunk.duration

    def _stop_audio(self) -> None:
        if self._heard_at_end is None:
            self._heard_at_end = self._player._heard_seconds()
        self._player.stop()


def _heard_of(words: SegmentWords, seconds: float) -> str:
    text = words.wording.text
    if words.finish_reason and seconds >= words.duration - 1e-3:
        return text
    timed = zip(word_spans(text), words.all(0.0), strict=False)
    return text[: max((end for (_, end), word in timed if word.start + word.end < 2 * seconds), default=0)]
