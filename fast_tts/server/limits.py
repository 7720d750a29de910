"""How much one request or utterance may ask for."""

import asyncio

from fast_tts.server.errors import APIError, param_errors
from fast_tts.text.items import Pause
from fast_tts.text.normalize import TextNormalizer

_MOST_PAUSE_SEC = 600  # Ten characters can ask for a minute of audio.


class InputLimits:
    """Counts the characters and the pauses of one text."""

    def __init__(self, param: str, most_characters: int) -> None:
        self._param, self._most_characters = param, most_characters
        self._characters, self.pause_sec, self.is_blank = 0, 0.0, True
        self._normalizer = TextNormalizer(raw=True)  # It finds every tag, wherever it starts reading.
        self._may_have_pauses = False

    def add(self, piece: str) -> None:
        self._characters += len(piece)
        self.is_blank &= not piece.strip()
        if self._characters > self._most_characters:
            raise self._refusal(f"is longer than {self._most_characters} characters")
        # Normalising is slow, and most texts have no pause tag.
        self._may_have_pauses |= "[" in piece
        if not self._may_have_pauses:
            return
        with param_errors(self._param):
            self.pause_sec += sum(
                part.seconds for part in self._normalizer.add(piece) if isinstance(part, Pause)
            )
        if self.pause_sec > _MOST_PAUSE_SEC:
            raise self._refusal(f"has more than {_MOST_PAUSE_SEC} s of pauses")

    def _refusal(self, reason: str) -> APIError:
        return APIError(413, "text_too_long", f"{self._param} {reason}", self._param)


class ClipPermit:
    """A request takes one before it holds a clip, and keeps it to its end. That bounds their memory."""

    def __init__(self, permits: asyncio.Semaphore) -> None:
        self._permits, self._is_held = permits, False

    async def take(self) -> None:
        if not self._is_held:
            self._is_held = await self._permits.acquire()

    def __enter__(self) -> "ClipPermit":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_held:
            self._permits.release()
