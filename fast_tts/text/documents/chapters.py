"""Chooses the chapters from a document's outline, or from its headings."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import regex

from fast_tts.errors import InputError
from fast_tts.text.documents.model import Chapter, Document
from fast_tts.text.tags import TAG

_TITLE_PAGE_WORDS = 40  # Less text than this before a first chapter is only a title page.
_PART_WORDS = 3000  # A part is split into its chapters if it is longer than this.
_DEEPEST = 6


def choose_chapters(document: Document) -> list[Chapter]:
    """They cover the whole document, and each has something to say."""
    blocks = document.blocks
    outline = sorted(document.chapters, key=lambda entry: entry.start)
    if len({entry.start for entry in outline}) < 2:
        headings = (
            (i, block) for i, block in enumerate(blocks) if block.kind == "heading" and not block.left_out
        )
        outline = [
            Chapter(TAG.sub("", block.text).strip(), i, block.level) for i, block in headings
        ] or outline
    # The words of the spoken paragraphs before each block.
    before = [0, *accumulate(0 if b.left_out or b.kind != "paragraph" else len(b.words) for b in blocks)]
    chosen = _choose(outline, len(blocks), before, _DEEPEST)
    if not chosen or before[chosen[0].start] > _TITLE_PAGE_WORDS:
        chosen.insert(0, Chapter(document.title, 0))
    chapters, start = list[Chapter](), 0
    for entry, following in pairwise([*chosen, Chapter("", len(blocks))]):
        is_title_page = (
            not chapters
            and entry.title.casefold() == document.title.casefold()
            and before[following.start] <= _TITLE_PAGE_WORDS < before[-1]
        )
        if before[following.start] > before[entry.start] and not is_title_page:  # Others join the next one.
            chapters.append(Chapter(entry.title, start))
            start = following.start
    return chapters or [Chapter(document.title, 0)]


def select_chapters(selection: str | Iterable[int] | None, count: int) -> set[int]:
    """`selection` is numbers from 1, or a string such as "2-5,7" or "3-"."""
    if selection is None:
        return set(range(1, count + 1))
    if isinstance(selection, Iterable) and not isinstance(selection, str):
        selection = ",".join(map(str, selection))
    numbers: set[int] = set()
    for part in str(selection).strip(" ,").split(","):
        if not (match := regex.fullmatch(r" *(\d{1,9})(?: *([-–]) *(\d{1,9})?)? *", part)):
            raise InputError(
                f"write the chapters as numbers and ranges, such as 2-5,7, not {selection!r:.60}"
            )
        first, last = int(match[1]), int(match[3] or (count if match[2] else match[1]))
        if not 1 <= first <= last <= count:
            raise InputError(
                f"cannot select the chapters {part.strip()}: they go from 1 to {count}; see --list-chapters"
            )
        numbers.update(range(first, last + 1))
    return numbers


def _choose(outline: list[Chapter], end: int, before: list[int], depth: int) -> list[Chapter]:
    """The top entries. One that is the only one, or is a part of a book, is followed by its own entries."""
    tops: list[int] = []
    for index, entry in enumerate(outline):
        if not tops or entry.level <= outline[tops[-1]].level:
            tops.append(index)
    chosen = []
    for top, following in pairwise([*tops, len(outline)]):
        entry, children = outline[top], outline[top + 1 : following]
        stop = outline[following].start if following < len(outline) else end
        chosen.append(entry)
        if children and depth:
            own, total = (before[at] - before[entry.start] for at in (children[0].start, stop))
            if len(tops) == 1 or (own <= _TITLE_PAGE_WORDS and total > _PART_WORDS and len(children) > 1):
                chosen += _choose(children, stop, before, depth - 1)
    return chosen
