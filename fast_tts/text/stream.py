"""Segments of a text that may still be arriving."""

import math
import threading
from collections.abc import AsyncIterable, Callable, Generator, Iterable
from time import monotonic

from fast_tts._threads.channel import Channel, Signal
from fast_tts.audio import PlaybackClock
from fast_tts.text.items import Pause
from fast_tts.text.segments import Flush, Segment, Segmenter
from fast_tts.text.words import check_string

FLUSH = Flush.FLUSH  # A source may yield it in place of a string.
Piece = str | Flush | None

_QUEUED_PIECES = 1000
_LOW_BUFFER_SEC = 1.0  # With less audio than this left to play, a short segment is better than a gap.
_AFTER_SENTENCE_SEC = 0.15  # After the clear end of a sentence, a wait this long counts as a stall.
_STALLS_TO_GIVE_UP = 3  # By then the last word is assumed to be complete.
_LONGEST_HOLD_SEC = 10  # This much later, so is a number or open markup.


class TextStream:
    """A reader puts pieces in a bounded queue, and `next` makes segments of them on another thread.

    `clock` is the listener's. With none, a segment waits until it is full, as for a whole string.
    """

    def __init__(self, segmenter: Segmenter, stall_sec: float, clock: PlaybackClock | None) -> None:
        self.error: Exception | None = None  # The source's. It is set before the text ends.
        self._segmenter, self._clock = segmenter, clock
        self._waits = min(_AFTER_SENTENCE_SEC, stall_sec), stall_sec, _STALLS_TO_GIVE_UP * stall_sec
        self._pieces: Channel[Piece] = Channel(_QUEUED_PIECES)  # None ends the text.
        self._emptied = Signal()
        self._arrived_at = monotonic()
        self._cancelled = False

    def read_in_background(self, source: Iterable[Piece]) -> None:
        # Not a Worker: a source may block for ever, and must not keep the program from ending.
        threading.Thread(target=self._read, args=[source], name="fast-tts-text", daemon=True).start()

    async def read_async(self, source: AsyncIterable[Piece]) -> None:
        try:
            async for piece in source:
                await self._emptied.until(self._has_room)
                if self._cancelled:
                    break
                self._add(piece)
        except Exception as error:
            self.error = error
        finally:
            self._pieces.put(None)

    def next(self, on_prefix: Callable[[str], bool] | None = None) -> Segment | Pause | None:
        """Wait for the next item. None means the end.

        `on_prefix` gets the stable prefix of a segment that is still growing. It can end the wait,
        by returning False.
        """
        segmenter = self._segmenter
        while not self._cancelled:
            self._move_pieces()
            now = monotonic()
            low_at = self._clock.ends_at - _LOW_BUFFER_SEC if self._clock else math.inf
            after_sentence_at, stalled_at, given_up_at = (
                math.inf if self._pieces else max(low_at, self._arrived_at + wait) for wait in self._waits
            )
            if now >= (flush_at := given_up_at + _LONGEST_HOLD_SEC) and not segmenter.closed:
                segmenter.add(FLUSH)
            item = segmenter.take(now >= low_at and not on_prefix, now >= stalled_at, now >= given_up_at)
            if item is None and now >= after_sentence_at and segmenter.ends_sentence:
                item = segmenter.take(not on_prefix, stalled=True)
            if item is not None or segmenter.exhausted:
                return item
            if on_prefix and (prefix := segmenter.stable_prefix()) and not on_prefix(prefix):
                break
            times = (low_at, after_sentence_at, stalled_at, given_up_at, flush_at)
            deadline = min((at for at in times if at > now), default=math.inf)
            self._pieces.filled.wait_for(lambda: self._pieces, deadline)
        return None

    def wake(self) -> None:
        """Make `next` call its `on_prefix` again."""
        self._pieces.put("")

    def cancel(self) -> None:
        self._cancelled = True
        self._emptied.notify()
        self.wake()

    def _read(self, source: Iterable[Piece]) -> None:
        try:
            for piece in source:
                self._emptied.wait_for(self._has_room)
                if self._cancelled:
                    break
                self._add(piece)
            if isinstance(source, Generator):  # So that it closes its connection to an LLM.
                source.close()
        except Exception as error:
            self.error = error
        finally:
            self._pieces.put(None)

    def _has_room(self) -> bool:
        return self._cancelled or not self._pieces.is_full()

    def _add(self, piece: Piece) -> None:
        # The first and last deltas of a chat completion are None.
        if piece is FLUSH or (piece is not None and check_string("each piece of text", piece)):
            self._arrived_at = monotonic()
            self._pieces.put(piece)

    def _move_pieces(self) -> None:
        while self._pieces and not self._segmenter.has_backlog:
            if (piece := self._pieces.get()) is None:
                self._segmenter.close()
            else:
                self._segmenter.add(piece)
        self._emptied.notify()
