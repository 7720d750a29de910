"""A PDF's lines to paragraphs and headings, as HTML. Running heads, page numbers and notes are marked."""

from collections import Counter
from itertools import pairwise
from statistics import median, quantiles
from typing import NamedTuple

import regex

from fast_tts.text.documents.model import NEW_SPEAKER, Block
from fast_tts.text.documents.plain import NUMBERED_HEADING, join_hyphenated

_PAGE_NUMBER = regex.compile(
    r"(?i)\W*(?:(?:page|seite|página|стр)\W*)?(?:\d{1,4}|[ivx]{1,6})(?: ?(?:of|von|de|из|/) ?\d+)?\W*"
)
_DIGITS = regex.compile(r"\d{1,9}")
_BULLET = regex.compile(r"[•▪◦●■\uf0b7\uf0a7] ?")
_ITEM = regex.compile(r"\d{1,2}[.)] |[-–—] ")
_NOTE_START = regex.compile(r"\d{1,3}(?!\d)|[*†‡∗]")
_LARGER = 1.15


class Line(NamedTuple):
    """Its text is HTML. Places are in points, from the page's lower left corner."""

    text: str
    left: float
    right: float
    bottom: float
    height: float
    is_in_margin: bool


class _Body(NamedTuple):
    """What a usual line of the document is like."""

    height: float
    spacing: float
    width: float


def lines_to_html(pages: list[list[Line]]) -> str:
    body = _measure(pages)
    edges = [_edge_lines(page, body) for page in pages]
    parts, previous, after_paragraph = ["<p>"], None, list[str]()
    for number, page in enumerate(pages):
        marks = {line for line in edges[number] if _is_running(line, number, edges)}
        lines = [line for line in page if line not in marks]
        notes = _notes(lines, body)
        anchor = f'<a id="page-{number}"></a>'
        for line in lines[: len(lines) - len(notes)]:
            if previous is None or _starts_block(previous, line, body):
                is_heading = line.height > _LARGER * body.height
                level = 1 if line.height > 1.7 * body.height else 2 if line.height > 1.3 * body.height else 3
                parts += ["</p></h1>", *after_paragraph, f"<h{level}>" if is_heading else "<p>"]
                after_paragraph = []
            else:
                touches = abs(line.left - previous.right) < line.height / 8  # After a raised character.
                parts.append("" if touches and abs(line.bottom - previous.bottom) < line.height else "\n")
            # The anchor comes after the first word, which may be the end of a hyphenated one.
            first, space, rest = (
                line.text[bullet.end() :] if (bullet := _BULLET.match(line.text)) else line.text
            ).partition(" ")
            parts.append(first + (anchor + space + rest if space else ""))
            previous, anchor = line, "" if space else anchor
            if anchor and not line.text.endswith("-"):
                parts.append(anchor)
                anchor = ""
        for role, left_out in (("pageheader", sorted(marks)), ("footnote", notes)):
            after_paragraph += [
                f'<p role="doc-{role}">{" ".join(line.text for line in left_out)}</p>'
            ] * bool(left_out)
    return join_hyphenated("".join([*parts, "</p></h1>", *after_paragraph]))


def _measure(pages: list[list[Line]]) -> _Body:
    heights: Counter[float] = Counter()
    for line in (line for page in pages for line in page):
        heights[round(line.height, 1)] += len(line.text)
    height = heights.most_common(1)[0][0] or 1
    steps = [a.bottom - b.bottom for page in pages for a, b in pairwise(page) if abs(a.height - height) < 0.5]
    steps = sorted(step for step in steps if 0.7 * height < step < 2.6 * height) or [1.2 * height]
    widths = [line.right - line.left for page in pages for line in page]
    return _Body(height, median(steps[: len(steps) // 2 + 1]), quantiles(widths * 2, n=4)[-1])


def _edge_lines(page: list[Line], body: _Body) -> list[Line]:
    """The lines at the top and the bottom that are in the margin, or stand apart from the rest."""
    found: list[Line] = []
    for lines in (by_height := sorted(page, key=lambda line: line.bottom), by_height[::-1]):
        gaps = (
            i
            for i, (a, b) in enumerate(pairwise(lines[:4]), 1)
            if abs(a.bottom - b.bottom) > 1.5 * body.spacing
        )
        count = next(gaps, len(lines) == 1)
        found += [line for i, line in enumerate(lines[:3]) if i < count or line.is_in_margin]
    return [line for line in found if line.height <= _LARGER * body.height or line.is_in_margin]


def _is_running(line: Line, number: int, edges: list[list[Line]]) -> bool:
    """Whether a nearby page has the same line at the same height, apart from the page's number."""
    own = [int(digits) for digits in _DIGITS.findall(line.text)]
    if _PAGE_NUMBER.fullmatch(line.text) and (own[:1] == [number + 1] or (not own and line.text.islower())):
        return True
    for other_number in range(max(0, number - 2), min(len(edges), number + 3)):
        for other in edges[other_number] if other_number != number else ():
            if _DIGITS.sub("0", other.text) != _DIGITS.sub("0", line.text):
                continue
            steps = {
                int(digits) - value for digits, value in zip(_DIGITS.findall(other.text), own, strict=True)
            }
            is_text = NUMBERED_HEADING.match(line.text) or Block(line.text).ends_sentence
            if is_text and not line.is_in_margin:
                continue
            is_level = abs(other.bottom - line.bottom) < line.height
            if steps <= {0, other_number - number} and (is_level or _PAGE_NUMBER.fullmatch(line.text)):
                return True
    return False


def _notes(lines: list[Line], body: _Body) -> list[Line]:
    """Small lines at the end of a page, from the first that starts with a note's mark."""
    start = len(lines)
    while start and lines[start - 1].height < 0.9 * body.height:
        start -= 1
    is_below = 0 < start < len(lines) and lines[start].bottom < lines[start - 1].bottom
    return lines[start:] if is_below and _NOTE_START.match(lines[start].text) else []


def _starts_block(previous: Line, line: Line, body: _Body) -> bool:
    step, scale = previous.bottom - line.bottom, max(1, line.height / body.height)
    if abs(step) < line.height / 2:  # The same line continues.
        return False
    is_heading, was_heading = (each.height > _LARGER * body.height for each in (line, previous))
    if (
        is_heading != was_heading
        or (is_heading and abs(line.height - previous.height) > 1)
        or _BULLET.match(line.text)
    ):
        return True
    if NEW_SPEAKER.search(f"{previous.text}\n{line.text}"):
        return True
    if line.text[0].islower() and not Block(previous.text).ends_sentence:
        return False
    if step > 1.3 * body.spacing * scale or (is_heading and step < 0):
        return True
    width = (previous.right - previous.left) / (body.width or 1)
    if Block(regex.sub(r"(?r)<sup>[^<]*</sup>\Z", "", previous.text)).ends_sentence or previous.text.endswith(
        ":"
    ):
        is_indented = 0.6 * line.height < line.left - previous.left < 5 * line.height
        return width < 0.8 or is_indented or _ITEM.match(line.text) is not None
    return not is_heading and width < 0.5 and not previous.text.endswith((",", ";", "-"))
