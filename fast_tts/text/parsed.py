"""A whole text, parsed once. The checks and every segmenter read the same items."""

import threading
from collections.abc import Callable, Iterator
from itertools import count

from fast_tts.errors import InputError
from fast_tts.text.cast import Cast
from fast_tts.text.documents import DocumentText
from fast_tts.text.documents.model import Document
from fast_tts.text.documents.plain import read_markdown
from fast_tts.text.items import (
    BREAK,
    PAUSE,
    VOICE,
    IsVoice,
    Item,
    Skipped,
    VoiceChange,
    describe_left_out,
    pause_of,
    voice_of,
)
from fast_tts.text.normalize import TextNormalizer
from fast_tts.text.spoken import joined
from fast_tts.text.words import NothingToSay, check_string, is_speakable

PIECE = 1000  # The characters that are parsed at a time.


class ParsedText:
    """Parses only as far as someone has read, so that a long text starts as soon as a short one."""

    def __init__(
        self, text: str, raw: bool = False, cast: Cast | None = None, is_voice: IsVoice | None = None
    ) -> None:
        self.text, self._cast, self._is_voice = check_string("text", text), cast, is_voice
        self.raw = text.is_raw if isinstance(text, DocumentText) else raw
        self._normalizer, self._lock = TextNormalizer(self.raw, cast, is_voice), threading.Lock()
        self._items: list[Item] = []
        self._error: BaseException | None = None
        self._unread = text.spoken_items(cast, is_voice) if isinstance(text, DocumentText) else self._parse()

    @classmethod
    def plain(cls, text: str) -> "ParsedText":
        """Return a text in which nothing is markup or a tag, such as a segment that is already normalised."""
        parsed = cls(text, raw=True)
        parsed._unread = iter([" ".join(text.split())])
        return parsed

    def __iter__(self) -> Iterator[Item]:
        for index in count():
            with self._lock:
                if index == len(self._items) and not self._read_next():
                    return
            yield self._items[index]

    def check(self, find_voice: Callable[[str], object] = str) -> None:
        """Raise `InputError` if there is nothing to say, a pause is too long, or `find_voice` raises it."""
        if not any(isinstance(item, str) and is_speakable(item) for item in self):
            rest = f" but those {self.left_out}" if self.left_out else ""
            raise NothingToSay(f"nothing to say: the text has no letters or digits{rest}")
        try:  # If all that looks like a tag is right, the rest need not be parsed yet.
            for tag in (*PAUSE.finditer(self.text), *BREAK.finditer(self.text)):
                pause_of(tag)
            for name in sorted(self._names_in_cast() | self._names_as_written()):
                find_voice(name)
        except InputError:
            self._read_all()  # It raises for a real pause that is too long.
            for name in self.voice_names:
                find_voice(name)

    @property
    def voice_names(self) -> list[str]:
        """The voices of its tags, and all those of the cast. It is parsed until each name has been seen."""
        names, unseen, items = list[str](), self._names_as_written(), iter(self)
        while unseen and (item := next(items, None)) is not None:
            if isinstance(item, VoiceChange) and item.name in unseen:
                unseen.remove(item.name)
                names.append(item.name)
        return names + sorted(self._names_in_cast().difference(names))

    @property
    def spoken_text(self) -> str:
        """All that is spoken, on one line."""
        spoken = (item for item in self if not isinstance(item, Skipped))
        return joined("".join(item if isinstance(item, str) else " " for item in spoken))

    @property
    def left_out(self) -> str:
        """A warning about what is not spoken, or an empty string. `read_document` gives a file's warning."""
        self._read_all()
        return describe_left_out(self._normalizer.left_out)

    def as_document(self) -> Document:
        """Return its blocks, with those that are left out."""
        text = self.text
        return text.document if isinstance(text, DocumentText) else read_markdown(text, self.raw)

    def _parse(self) -> Iterator[Item]:
        last = max(0, len(self.text) - 1) // PIECE * PIECE
        for start in range(0, last, PIECE):
            yield from self._normalizer.add(self.text[start : start + PIECE])
        yield from self._normalizer.close(self.text[last:])

    def _read_all(self) -> None:
        for _ in self:
            pass

    def _read_next(self) -> bool:
        if self._error:
            raise self._error
        try:
            self._items.append(next(self._unread))
        except StopIteration:
            return False
        except BaseException as error:  # The next reader must not take this for the end of the text.
            self._error = error
            raise
        return True

    def _names_as_written(self) -> set[str]:
        names = {name for tag in VOICE.findall(self.text) if (name := voice_of(tag).name)}
        return set(filter(self._is_voice, names))

    def _names_in_cast(self) -> set[str]:
        return {voice.name for voice in self._cast.voices.values() if voice.name} if self._cast else set()
