"""The text of one reply, as the utterances that a server accepts.

A server limits an utterance's length, and how long it waits for the next piece. A reply has neither limit.
"""

import asyncio
from contextlib import suppress
from typing import Any

import regex

from fast_tts.text.items import VOICE
from fast_tts.text.words import CLOSERS

# How long an utterance waits for more text, as during a tool call. A half sentence is worth a longer wait.
_WAIT_AFTER_SENTENCE_SEC, _WAIT_IN_SENTENCE_SEC = 2.0, 10.0
_ENDS_SENTENCE = regex.compile(rf"(?r)(?:(?<!\d)\.|[!?…。！？])[{CLOSERS}]*\s*\Z")
# A full stop after a short word or a number may not end a sentence.
_CLEAR_END = regex.compile(rf"(?:(?<=\p{{Ll}}{{4}})\.|[!?…])[{CLOSERS}]*\s|\n\n|[。！？]")
_LAST_SPACE = regex.compile(r"(?r)\s")
# A block that the server leaves out, from its start to its end or to the end of the text.
BLOCK = regex.compile(
    r"(?sm)^ *(?P<start>(?P<fence>`{3,})[^`\n]*\n).*?(?:(?P=fence)`*|(?P<open>\Z))"
    r"|^ *(?P<start><(?P<name>think|thinking|reasoning|tool_call)>).*?(?:</(?P=name)>|(?P<open>\Z))"
)


class Reply:
    """One side adds text as it comes. The other takes messages, for one utterance after another."""

    def __init__(self, text: str = "") -> None:
        self.has_ended = False
        self.carried = 0  # The length of the markup that this utterance repeats from the one before.
        self._text = text  # From the start of the current utterance.
        self._flushes: list[int] = []
        self._sent = self._flushed = 0
        self._changed = asyncio.Event()

    def add(self, piece: str) -> None:
        self._text += piece
        self._changed.set()

    def flush(self) -> None:
        """Mark the text so far as complete, so that it is spoken at once."""
        self._flushes.append(len(self._text))
        self._changed.set()

    def end(self) -> None:
        self.has_ended = True
        self._changed.set()

    async def wait_for_end(self) -> None:
        while not self.has_ended:
            await self._wait()

    async def has_more(self) -> bool:
        """Wait for the text of another utterance, or for the reply's end."""
        while not (has_text := bool(self._text[self.carried :].strip())) and not self.has_ended:
            await self._wait()
        return has_text

    async def next_messages(self, most_chars: int, most_wait_sec: float) -> list[dict[str, Any]]:
        """Wait for the utterance's next messages. Its last one is `input.done`."""
        is_idle = False
        while not (messages := self._take(most_chars, is_idle or self.has_ended)):
            is_whole = self._flushed == len(self._text) > 0 or _ENDS_SENTENCE.search(self._text)
            seconds = _WAIT_AFTER_SENTENCE_SEC if is_whole else _WAIT_IN_SENTENCE_SEC
            is_idle = not await self._wait(min(seconds, most_wait_sec))
        return messages

    def restart_utterance(self) -> None:
        self._sent = self._flushed = 0

    def finish_utterance(self, has_markup: bool, has_voice_tags: bool) -> None:
        """Drop what was spoken. The next utterance stays in the same voice, and in a block that is open."""
        spoken, rest = self._text[: self._sent], self._text[self._sent :]
        voices = [tag[0] for tag in VOICE.finditer(spoken)] if has_voice_tags else []
        blocks = [block["start"] for block in BLOCK.finditer(spoken) if block["open"] is not None]
        carried = "\n".join(voices[-1:] + blocks * has_markup)
        if rest and self._sent <= self.carried:
            carried = ""  # Each utterance must get further, whatever the server's limit is.
        self._flushes = [at - self._sent + len(carried) for at in self._flushes if at > self._sent]
        self._text, self.carried = carried + rest, len(carried)
        self.restart_utterance()

    def _take(self, most_chars: int, is_complete: bool) -> list[dict[str, Any]]:
        end, is_last = self._choose_end(most_chars, is_complete)
        messages: list[dict[str, Any]] = []
        flushes = [at for at in self._flushes if self._flushed < at <= end]
        for at in dict.fromkeys([*flushes, end]):
            if at > self._sent:
                messages.append({"type": "input.text", "text": self._text[self._sent : at]})
                self._sent = at
            if at in flushes:
                messages.append({"type": "input.flush"})
                self._flushed = at
        return [*messages, {"type": "input.done"}] if is_last else messages

    def _choose_end(self, most_chars: int, is_complete: bool) -> tuple[int, bool]:
        """Return how much can be sent, and whether the utterance ends there."""
        text, nearly_full = self._text, most_chars * 3 // 4
        if len(text) <= (most_chars if is_complete else nearly_full):
            return len(text), is_complete
        if clear_end := _CLEAR_END.search(text, max(nearly_full, self._sent - 1), most_chars):
            return clear_end.end(), True
        space = _LAST_SPACE.search(text, 0, most_chars)
        end = max(self._sent, space.end() if space else 0, *(at for at in self._flushes if at <= most_chars))
        if len(text) <= most_chars:
            return end, False
        return (end if end > most_chars // 2 else most_chars), True

    async def _wait(self, seconds: float | None = None) -> bool:
        self._changed.clear()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._changed.wait(), seconds)
        return self._changed.is_set()
