"""A document as one string to speak, with `[pause]` tags between its blocks."""

from collections.abc import Container, Iterable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import regex

from fast_tts.text.cast import Cast
from fast_tts.text.documents.model import Block, Document, count_spoken
from fast_tts.text.items import PAUSE, TAG, VOICE, ChapterStart, Item, pause_of
from fast_tts.text.normalize import TextNormalizer, spoken_text
from fast_tts.text.words import is_speakable, is_tiny, usual_seconds

_AFTER_PARAGRAPH, _BEFORE_HEADING, _AFTER_HEADING, _SCENE_BREAK = 0.4, 1.0, 0.7, 1.5
_ENDS_IN_PAUSE = regex.compile(rf"(?r){PAUSE.pattern}\Z")
_MARKUP = regex.compile(rf"{TAG.pattern}(*SKIP)(*FAIL)|[\\`*_\[<&$|~]|\A[#>+=-]")
_MAY_SPAN_BLOCKS = regex.compile(r"<[A-Za-z!]")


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
    cover: bytes | None
    chapter_count: int
    _starts: list[int]

    def whole(self) -> "DocumentText":
        """Return the same document with all its chapters selected."""
        numbers = range(1, self.chapter_count + 1)
        return (
            self
            if len(self.chapters) == len(numbers)
            else render(self.document, self.source, self.is_raw, numbers)
        )

    def items(self, cast: Cast | None) -> Iterator[Item]:
        normalizer = TextNormalizer(self.is_raw, cast)
        for number, part in self.parts():
            yield ChapterStart(number)
            for start in range(0, len(part), 1000):
                yield from normalizer.add(part[start : start + 1000])
        yield from normalizer.flush()

    def parts(self) -> Iterator[tuple[int, str]]:
        """Each chapter's number and text."""
        for chapter, (start, end) in zip(self.chapters, pairwise([*self._starts, len(self)]), strict=True):
            yield chapter.number, self[start:end]


def render(document: Document, source: Path, raw: bool, selected: Container[int]) -> DocumentText:
    texts, chapters, voice_tag = list[str](), [], ""
    ends = [*(chapter.start for chapter in document.chapters[1:]), len(document.blocks)]
    for number, (chapter, end) in enumerate(zip(document.chapters, ends, strict=True), 1):
        blocks = [block for block in document.blocks[chapter.start : end] if not block.left_out]
        text = "".join(_with_pauses(blocks, raw))
        if number not in selected:  # Its last voice still holds for the next chapter.
            voice_tag = next((f"{tag[0]} " for tag in reversed(list(VOICE.finditer(text)))), voice_tag)
            continue
        if texts:
            has_own = _ENDS_IN_PAUSE.search(texts[-1]) or PAUSE.match(text)
            follows_break = document.blocks[chapter.start - 1].kind == "break"
            texts[-1] += (
                "\n\n" if has_own else f" [pause {_SCENE_BREAK if follows_break else _BEFORE_HEADING}s]\n\n"
            )
        seconds = usual_seconds(TAG.sub("", text)) + sum(
            pause_of(tag).seconds for tag in PAUSE.finditer(text)
        )
        chapters.append(
            ChapterInfo(number, chapter.title or f"Chapter {number}", count_spoken(blocks), seconds)
        )
        texts.append(voice_tag + text)
        voice_tag = ""
    whole = DocumentText("".join(texts))
    whole.chapters, whole.document, whole.is_raw = tuple(chapters), document, raw
    whole.source, whole.chapter_count = source, len(document.chapters)
    whole.title, whole.author, whole.cover = document.title, document.author, document.cover
    whole._starts = [0, *accumulate(map(len, texts[:-1]))]
    return whole


def _with_pauses(blocks: Iterable[Block], raw: bool) -> Iterator[str]:
    """The author's own pause takes the place of ours. A tiny paragraph gets none, and joins the next."""
    previous, after_break = None, False
    for block in blocks:
        after_break |= block.kind == "break"
        if not is_speakable(block.text):
            continue
        if previous:
            seconds = _AFTER_HEADING if previous.kind == "heading" else _AFTER_PARAGRAPH
            seconds = _SCENE_BREAK if after_break else _BEFORE_HEADING if block.kind == "heading" else seconds
            has_own = _ENDS_IN_PAUSE.search(previous.text) or PAUSE.match(block.text)
            joins = (seconds == _AFTER_PARAGRAPH and is_tiny(previous.text[:200])) or VOICE.fullmatch(
                previous.text
            )
            yield "\n\n" if has_own or joins else f" [pause {seconds}s]\n\n"
        yield block.text if raw else _escaped(block.text)
        previous, after_break = block, False


def _escaped(text: str) -> str:
    """The string is read as Markdown when it is spoken. What would be lost then gets a backslash."""
    if not _MARKUP.search(text):
        return text
    if not _MAY_SPAN_BLOCKS.search(text) and spoken_text(text + "\n") == " ".join(TAG.sub(" ", text).split()):
        return text
    return _MARKUP.sub(lambda mark: "&#92;" if mark[0] == "\\" else f"\\{mark[0]}", text)
