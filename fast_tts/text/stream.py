"""Segments of a text that may still be arriving. A thread of its own reads the pieces."""

import threading
import time
from collections.abc import Callable, Generator, Iterable

from fast_tts.text.checks import check_string
from fast_tts.text.normalize import Pause
from fast_tts.text.segments import Segment, Segmenter

_POLL_SECONDS = 0.02
_STALLS_TO_GIVE_UP = 3  # By then the last word is taken to be whole.


class TextStream:
    """With no `stall_sec`, segments wait until they are full, and so are those of the whole string."""

    def __init__(
        self, source: Iterable[str | None] | None, segmenter: Segmenter, stall_sec: float | None
    ) -> None:
        self._segmenter, self._stall_sec = segmenter, stall_sec
        self._source = source
        self._changed = threading.Condition()
        self._arrived_at = 0.0
        self._cancelled = False
        self._error: Exception | None = None

    def next(
        self, is_hungry: Callable[[], bool], on_prefix: Callable[[str], bool] | None
    ) -> Segment | Pause | None:
        """Wait for the next item. None means the end; the source's own error is raised after its last text.

        `on_prefix` is told how the segment begins while it is still growing, and returns False to give up.
        """
        with self._changed:
            self._start()
            while not self._cancelled:
                buffer_low, stalls = False, 0.0
                if self._stall_sec is not None and is_hungry():
                    buffer_low, stalls = (
                        True,
                        (time.monotonic() - self._arrived_at) / max(self._stall_sec, 1e-9),
                    )
                item = self._segmenter.take(
                    buffer_low and not on_prefix, stalls >= 1, stalls >= _STALLS_TO_GIVE_UP
                )
                self._changed.notify_all()
                if item is not None:
                    return item
                if self._segmenter.exhausted:
                    if self._error:
                        raise self._error
                    break
                if on_prefix and (start := self._segmenter.stable_prefix()) and not on_prefix(start):
                    break
                self._changed.wait(_POLL_SECONDS)
        return None

    def commit_prefix(self) -> None:
        with self._changed:
            self._segmenter.commit_prefix()

    def cancel(self) -> None:
        self._cancelled = True

    def _start(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            self._arrived_at = time.monotonic()
            # Not a Worker: a source may block for ever, and must not keep the program from ending.
            threading.Thread(target=self._read, args=[source], name="fast-tts-text", daemon=True).start()

    def _read(self, source: Iterable[str | None]) -> None:
        try:
            for piece in source:
                with self._changed:
                    while self._segmenter.has_backlog and not self._cancelled:
                        self._changed.wait(_POLL_SECONDS)
                    if self._cancelled:
                        break
                    if piece is not None:  # As the first and last deltas of a chat completion are.
                        self._segmenter.add(check_string("each piece of text", piece))
                    if piece:
                        self._arrived_at = time.monotonic()
                        self._changed.notify_all()
            if isinstance(source, Generator):  # So that it hangs up on its LLM.
                source.close()
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._segmenter.close()
                self._changed.notify_all()
