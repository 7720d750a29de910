"""A document as the items to speak, and as a string that shows them."""

from collections.abc import Container, Iterator
from copy import copy
from pathlib import Path
from typing import NamedTuple

import regex

from fast_tts.errors import InputError
from fast_tts.text.cast import Cast
from fast_tts.text.documents.model import Block, Document, blocks_of_prose, count_spoken
from fast_tts.text.items import NOT_PROSE, Boundary, ChapterStart, IsVoice, Item, Pause, VoiceChange
from fast_tts.text.markdown import FORMULA
from fast_tts.text.words import is_speakable, is_tiny, usual_seconds

_AFTER_PARAGRAPH, _BEFORE_HEADING, _AFTER_HEADING, _SCENE_BREAK = map(Pause, (0.4, 1.0, 0.7, 1.5))
_LATEST_CUE_SEC = 24 * 3600
_ITEM_MARK = regex.compile(r"\A(?:• +|(\d{1,9})[.)] )")
_MARKUP = regex.compile(
    r"\\(?!\w)|\\(?=begin|_)|[`|]|(?<!\d)\*|\*(?!\d)|(?<![A-Za-z\d])_|_(?![A-Za-z\d])|~(?=~)|(?<=~)~|<(?=\S)"
    rf"|&(?=#?\w+;)|\A[#>+=-]|(?<![A-Za-z])\[|\[(?!\d+\](?![(\[]))|(?=\$)(?=(?:{FORMULA.pattern}))\$"
)


class ChapterInfo(NamedTuple):
    """A chapter of a document. `seconds` is an estimate of its length as speech."""

    number: int
    title: str
    words: int
    seconds: float


class DocumentText(str):
    """The string that `read_document` returns. `FastTTS.save` takes the chapters, title and cover from it.

    Attributes:
        chapters: Those that the string holds. Each has a `number`, a `title`, `words` and `seconds`.

    Example:
        >>> for chapter in read_document("book.epub").chapters:
        ...     print(chapter.number, chapter.title)
    """

    chapters: tuple[ChapterInfo, ...]
    document: Document
    is_raw: bool
    source: Path
    title: str  # type: ignore[assignment]
    author: str
    language: str
    cover: bytes | None
    chapter_count: int
    _items: list[Item]

    def whole(self) -> "DocumentText":
        """Return the same document with all its chapters selected."""
        if len(self.chapters) == self.chapter_count:
            return self
        return render(self.document, self.source, self.is_raw, range(1, self.chapter_count + 1))

    def with_cue_times(self) -> "DocumentText":
        """Return the same subtitle file cue by cue, in the order of their times."""
        if not self.document.cues or len(self.chapters) < self.chapter_count:
            raise InputError("keep_timing needs a whole .srt or .vtt file as the text")
        timed, items = copy(self), list[Item]([ChapterStart(1)])
        for time, lines in sorted(self.document.cues, key=lambda cue: cue[0].start):
            if time.start > _LATEST_CUE_SEC or time.end > _LATEST_CUE_SEC:
                raise InputError(
                    f"cannot keep the timing of {self.source}: a cue ends after more than 24 hours"
                )
            items.append(time)
            for block in blocks_of_prose(lines, self.is_raw):
                items += [] if block.left_out else [Boundary(), *block.items]
        timed._items = items
        return timed

    def spoken_items(self, cast: Cast | None, is_voice: IsVoice | None = None) -> Iterator[Item]:
        """Yield what is spoken. A name of the cast at the start of a block becomes its voice."""
        previous: Item = Boundary()
        for item in self._items:
            if isinstance(item, VoiceChange) and is_voice and not is_voice(item.name or "default"):
                item = f" {_written(item, raw=True)} "
            elif cast and isinstance(item, str) and isinstance(previous, Boundary | ChapterStart):
                number = _ITEM_MARK.match(item)
                if speaker := cast.pattern.match(item + "\n", number.end() if number else 0):
                    yield cast.voice_of(speaker)
                    item = item[speaker.end() :]
            yield (previous := item)


def render(document: Document, source: Path, raw: bool, selected: Container[int]) -> DocumentText:
    items, chapters, voice = list[Item](), [], list[Item]()
    ends = [*(chapter.start for chapter in document.chapters[1:]), len(document.blocks)]
    for number, (chapter, end) in enumerate(zip(document.chapters, ends, strict=True), 1):
        blocks = [block for block in document.blocks[chapter.start : end] if not block.left_out]
        own = _with_pauses(blocks, raw)
        if number not in selected:  # Its last voice still holds for the next chapter.
            voice = next(([item, Boundary()] for item in own[::-1] if isinstance(item, VoiceChange)), voice)
            continue
        if items:
            earlier = (document.blocks[at] for at in reversed(range(chapter.start)))
            follows_break = (
                next(block.kind for block in earlier if block.left_out not in NOT_PROSE) == "break"
            )
            items += _between(items, _SCENE_BREAK if follows_break else _BEFORE_HEADING, own)
        seconds = sum(usual_seconds(item) for item in own if isinstance(item, str))
        seconds += sum(item.seconds for item in own if isinstance(item, Pause))
        chapters.append(
            ChapterInfo(number, chapter.title or f"Chapter {number}", count_spoken(blocks), seconds)
        )
        items += [ChapterStart(number), *voice, *own]
        voice = []
    paragraphs = " ".join(filter(None, (_written(item, raw) for item in items))).split(" \n ")
    text = DocumentText("\n\n".join(paragraphs))
    text.chapters, text.document, text.is_raw, text._items = tuple(chapters), document, raw, items
    text.source, text.chapter_count = source, len(document.chapters)
    text.title, text.author, text.cover = document.title, document.author, document.cover
    text.language = document.language
    return text


def _with_pauses(blocks: list[Block], raw: bool) -> list[Item]:
    """A tiny paragraph gets no pause, and so joins the next."""
    items, previous, after_break = list[Item](), None, False
    for block in blocks:
        after_break |= block.kind == "break"
        if not (block.tags or is_speakable(block.text)):
            continue
        own = block.items
        if isinstance(own[0], str) and not raw:  # A typed bullet or number is read as in a string.
            own[0] = _ITEM_MARK.sub(lambda mark: f"{mark[1]}. " if mark[1] else "", own[0])
        if previous:
            pause = _AFTER_HEADING if previous.kind == "heading" else _AFTER_PARAGRAPH
            pause = _SCENE_BREAK if after_break else _BEFORE_HEADING if block.kind == "heading" else pause
            is_small = pause == _AFTER_PARAGRAPH and not previous.tags and is_tiny(previous.text[:200])
            items += [Boundary()] if is_small or not previous.text else _between(items, pause, own)
        items += own
        previous, after_break = block, False
    return items


def _between(before: list[Item], pause: Pause, after: list[Item]) -> list[Item]:
    """The author's own pause takes the place of ours."""
    has_own = any(isinstance(item, Pause) for item in before[-1:] + after[:1])
    return [Boundary()] if has_own else [pause, Boundary()]


def _written(item: Item, raw: bool) -> str:
    """A program may edit the string and speak that, so what would be read as Markdown gets a backslash."""
    if isinstance(item, str):
        return item if raw else _MARKUP.sub(lambda mark: "&#92;" if mark[0] == "\\" else f"\\{mark[0]}", item)
    if isinstance(item, Pause):
        return f"[pause {round(item.seconds, 3):g}s]"
    if isinstance(item, VoiceChange):
        return f"[voice {item.name or 'default'}]"
    return "\n" if isinstance(item, Boundary) else ""
