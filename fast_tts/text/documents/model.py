"""The document that every reader produces."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

import regex

from fast_tts.text.items import NOT_PROSE, CueTime, Item, Pause, Skipped, VoiceChange, split_tags
from fast_tts.text.spoken import SpokenText, join_lines, joined
from fast_tts.text.words import written_words

# Why a block is left out. The user sees these names.
CONTENTS, IMPRINT, GUTENBERG = (
    "table of contents",
    "imprint or colophon",
    "Project Gutenberg's header and licence",
)
NOTES, PAGE_MARKS, NON_LINEAR = (
    "notes and references",
    "page and line numbers, headers and stamps",
    "pages outside the reading order",
)
OUTSIDE_ARTICLE, CAPTIONS = "text around the article", "illustrations"
HIDDEN, NAVIGATION, NAVIGATION_PAGE = "hidden text", "navigation", "navigation page"
SOUNDS = "descriptions of sounds"
NEVER_SPOKEN = (*NOT_PROSE, HIDDEN, NAVIGATION, NAVIGATION_PAGE, SOUNDS)

_NAME = r"[^\S\n]*+[*_]{0,2}\p{L}[\p{L}\p{M}\d'’.-]{0,30}(?: [\p{L}\p{M}\d'’.-]{1,30}){0,2}[*_]{0,2} ?[:：]"
# A line break before "Anna:" is not one of wrapped text, if a sentence or another such line has just ended.
NEW_SPEAKER = regex.compile(rf"(?m)\n(?={_NAME})(?<=(?:[.!?…。！？][\p{{Pe}}\p{{Pf}}\"' ]*|^{_NAME}.*)\n)")
_ENDS_SENTENCE = regex.compile(r"(?r)[.!?…。！？][\p{Pe}\p{Pf}\"']*\Z")


@dataclass(slots=True)
class Block:
    """A paragraph, a heading or a scene break. Its text is ready to speak, and is not parsed again."""

    text: str
    kind: Literal["paragraph", "heading", "break"] = "paragraph"
    level: int = 0
    left_out: str = ""
    is_link: bool = False  # Nearly all of its text is in links.
    tags: tuple[tuple[int, Pause | VoiceChange], ...] = ()  # Each with its place in the text.

    @property
    def items(self) -> list[Item]:
        items, done = list[Item](), 0
        for place, tag in self.tags:
            items += [self.text[done:place].strip(), tag]
            done = place
        return [item for item in (*items, self.text[done:].strip()) if item]

    @property
    def words(self) -> list[str]:
        return written_words(self.text)

    @property
    def ends_sentence(self) -> bool:
        return ends_sentence(self.text)


class Chapter(NamedTuple):
    """An entry of a document's outline. `start` is the index of its first block."""

    title: str
    start: int
    level: int = 1


@dataclass
class Document:
    """Blocks that are left out stay in the list, so that they can be counted."""

    blocks: list[Block]
    source: str = ""  # The text with its markup.
    chapters: list[Chapter] = field(default_factory=list)
    title: str = ""
    author: str = ""
    language: str = ""  # The tag that the file states, such as "en-GB".
    cover: bytes | None = None
    cues: list[tuple[CueTime, str]] = field(default_factory=list)  # Of a subtitle file, with their lines.

    def left_out(self) -> Counter[str]:
        """The number of words for each reason."""
        counts: Counter[str] = Counter()
        for block in self.blocks:
            if block.left_out:
                counts[block.left_out] += len(block.words)
        return +counts


def add_paragraph(blocks: list[Block], items: Iterable[Item], level: int = 0, left_out: str = "") -> None:
    """Add the blocks for the items between two boundaries. What was skipped among them follows."""
    spoken, skipped = list[Item](), list[Block]()
    for item in items:
        if isinstance(item, Skipped):
            (skipped if spoken else blocks).append(Block(joined(item.text), left_out=item.reason))
        elif spoken or not (isinstance(item, str) and item.isspace()):
            spoken.append(item)
    texts, length, tags = list[str](), 0, list[tuple[int, Pause | VoiceChange]]()
    for is_text, run in groupby(spoken, lambda item: isinstance(item, str)):
        if not is_text:
            tags += [(length, tag) for tag in run if isinstance(tag, Pause | VoiceChange)]
        elif text := joined(unicodedata.normalize("NFC", "".join(map(str, run)))):
            texts.append(text)
            length += len(text) + 1
    if texts or tags:
        blocks.append(
            Block(" ".join(texts), "heading" if level else "paragraph", level, left_out, tags=tuple(tags))
        )
    blocks += skipped


def blocks_of_prose(text: str, raw: bool) -> list[Block]:
    """Return the block, if any, for a paragraph whose only markup is its tags."""
    blocks, spoken = list[Block](), SpokenText()
    for item in split_tags(join_lines(text)):
        if isinstance(item, str) and not raw:
            spoken.add(item)
        else:
            spoken.emit(item)
    add_paragraph(blocks, spoken.take())
    return blocks


def ends_sentence(text: str) -> bool:
    return _ENDS_SENTENCE.search(text) is not None


def leave_out(blocks: list[Block], reason: str) -> None:
    for block in blocks:
        block.left_out = block.left_out or reason


def count_spoken(blocks: list[Block]) -> int:
    return sum(len(block.words) for block in blocks if not block.left_out)
