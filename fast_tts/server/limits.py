"""How much one request or utterance may ask for."""

import asyncio

from fast_tts.server.errors import APIError

_MOST_PAUSE_SEC = 600  # Ten characters can ask for a minute of audio.


class CharacterCount:
    """Counts the characters of one text, and refuses the piece that makes it too long."""

    def __init__(self, param: str, most_characters: int) -> None:
        self._param, self._most_characters, self._characters = param, most_characters, 0

    def add(self, piece: str) -> None:
        self._characters += len(piece)
        if self._characters > self._most_characters:
            raise _too_long(self._param, f"is longer than {self._most_characters} characters")


def check_pauses(param: str, total_sec: float) -> None:
    if total_sec > _MOST_PAUSE_SEC:
        raise _too_long(param, f"has more than {_MOST_PAUSE_SEC} s of pauses")


def _too_long(param: str, reason: str) -> APIError:
    return APIError(413, "text_too_long", f"{param} {reason}", param)


class MemoryPermit:
    """A request takes one before it holds a clip or a whole file, and keeps it to its end."""

    def __init__(self, permits: asyncio.Semaphore) -> None:
        self._permits, self._is_held = permits, False

    async def take(self) -> None:
        if not self._is_held:
            self._is_held = await self._permits.acquire()

    def __enter__(self) -> "MemoryPermit":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_held:
            self._permits.release()
