"""Where the command's text comes from: its arguments, a document, or stdin as it arrives."""

import argparse
import io
import os
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from queue import Empty, Queue
from typing import Any

from fast_tts.errors import InputError
from fast_tts.pipeline.request import Text
from fast_tts.text.decoding import LARGEST_TEXT, decode, decoder_for, too_large
from fast_tts.text.documents import read_document
from fast_tts.text.words import check_speakable

_READ_AT_ONCE, _QUEUED_READS = 1 << 16, 16
_POLL_SEC = 0.005
_WHOLE_WITHIN_SEC = 0.25  # Input that has ended by then is checked before the model loads.


def read_text(arguments: argparse.Namespace) -> Text:
    words = arguments.text or arguments.words
    if arguments.file not in (None, "-"):
        return read_document(
            arguments.file,
            arguments.encoding,
            read_all=arguments.read_all,
            raw_text=arguments.raw_text,
            chapters=arguments.chapters,
            skip_unreadable=arguments.skip_unreadable,
        )
    if words and words != ["-"]:
        return check_speakable(" ".join(words))
    if sys.stdin is None or (not (words or arguments.file) and sys.stdin.isatty()):
        raise InputError('no text to speak; try: fast-tts --text "Hello world"')

    # The unbuffered file gives what has come, and holds no lock that would abort Python's exit.
    stdin = _StdinReader(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), arguments.encoding)
    deadline = (
        None
        if arguments.resume or arguments.keep_resume or arguments.redo
        else time.monotonic() + _WHOLE_WITHIN_SEC
    )
    early, size = [], 0
    with suppress(Empty):
        for piece in stdin.pieces(deadline):
            early.append(piece)
            if (size := size + len(piece)) > LARGEST_TEXT:
                raise too_large("stdin")
        return check_speakable("".join(early))
    return chain(early, stdin.pieces())


class _StdinReader:
    """Reads on a thread, so that waiting for text can have a deadline."""

    def __init__(self, file: Any, encoding: str | None) -> None:
        self._encoding, self._decoder = encoding, decoder_for(encoding)
        self._queue: Queue[bytes | OSError] = Queue(_QUEUED_READS)
        threading.Thread(target=self._read, args=[file], name="fast-tts-stdin", daemon=True).start()

    def pieces(self, deadline: float | None = None) -> Iterator[str]:
        """Raises `Empty` at the deadline."""
        while True:
            data = self._queue.get(timeout=None if deadline is None else max(0, deadline - time.monotonic()))
            if isinstance(data, OSError):
                raise InputError(f"cannot read stdin: {data.strerror}")
            yield decode(data, self._encoding, "stdin", self._decoder)
            if not data:
                return

    def _read(self, file: Any) -> None:
        try:
            while _wait_for_input(file) and (data := file.read(_READ_AT_ONCE)):
                self._queue.put(data)
            self._queue.put(b"")
        except OSError as error:
            self._queue.put(error)


def _wait_for_input(file: Any) -> bool:
    """Returns False at the end. On Windows, a read that is blocked on a pipe keeps some DLLs from loading."""
    if (
        sys.platform == "win32"
        and isinstance(file, io.FileIO)
        and stat.S_ISFIFO(os.fstat(file.fileno()).st_mode)
    ):
        import _winapi
        import msvcrt

        try:
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(file.fileno()))[0]:
                time.sleep(_POLL_SEC)
        except BrokenPipeError:
            return False
    return True
