"""Finds what is printed on a PDF's pages beside the text: running heads, stamps and line numbers."""

from itertools import chain, pairwise
from typing import NamedTuple

import regex

from fast_tts.text.documents.chapters import NUMBERED_HEADING
from fast_tts.text.documents.model import ends_sentence
from fast_tts.text.documents.pdf.order import rows_of
from fast_tts.text.documents.pdf.spans import Span

LARGER = 1.15  # A heading's size is at least this many times that of the text.
_PAGE_NUMBER = regex.compile(
    r"(?i)\W*(?:(?:page|seite|página|стр)\W*)?(?:\d{1,4}|[ivx]{1,6})(?: ?(?:of|von|de|из|/) ?\d+)?\W*"
)
_DIGITS = regex.compile(r"\d{1,9}")
_READING = regex.compile(r"[\p{Hira}\p{Kana}ー ]+")


class _Edge(NamedTuple):
    """A row at the top or the bottom of a page."""

    text: str
    spans: list[Span]


def find_marks(pages: list[list[Span]], size: float, spacing: float) -> list[set[Span]]:
    """Return the marks of each page. `size` and `spacing` are those of the document's usual lines."""
    marks = [_stamps(page, size) for page in pages]
    turned = [{span.text for span in page if span.is_turned} for page in pages]
    edges = []
    for number, (page, found) in enumerate(zip(pages, marks, strict=True)):
        if len(turned[number]) <= 3:  # With more, they are the labels of a chart or a table.
            nearby = set(chain(*turned[max(0, number - 1) : number], *turned[number + 1 : number + 2]))
            found.update(span for span in page if span.is_turned and span.text in nearby)
        found.update(span for span in page if span.size < 0.6 * size and _READING.fullmatch(span.text))
        found.update(_line_numbers([span for span in page if not span.is_turned and span not in found]))
        edges.append(
            _edges([span for span in page if not span.is_turned and span not in found], size, spacing)
        )
    for number, found in enumerate(marks):
        found.update(
            span for edge in edges[number] if _is_running(edge, number, edges) for span in edge.spans
        )
    return marks


def _stamps(page: list[Span], size: float) -> set[Span]:
    """Find turned text that is large or in the margin, and large text that is printed over other text."""
    stamps = {span for span in page if span.is_turned and (span.is_in_margin or span.size > 2 * size)}
    for large in [span for span in page if span.size > 2 * size and not span.is_turned][:50]:
        covered = sum(
            large.baseline < span.baseline + span.size / 2 < large.baseline + 0.7 * large.size
            and min(span.right, large.right) - max(span.left, large.left) > large.size
            for span in page
            if span.size < large.size / 2 and not span.is_turned
        )
        stamps.update([large] * (covered > 0 and len(large.text) < 40))
    return stamps


def _line_numbers(page: list[Span]) -> list[Span]:
    """Find numbers that count the lines. Those of a list or a table have a new item beside each."""
    numbers = sorted((span for span in page if _DIGITS.fullmatch(span.text)), key=lambda span: span.left)
    columns: list[list[Span]] = []
    for number in numbers:
        if not columns or number.left > columns[-1][-1].right:
            columns.append([])
        columns[-1].append(number)
    found: list[Span] = []
    for column in sorted(columns, key=len)[-4:]:
        column.sort(key=lambda span: -span.baseline)
        pairs = [(a, b) for a, b in pairwise(column) if int(b.text) - int(a.text) in (1, 5, 10)]
        counted = set(chain(*pairs))
        if len(pairs) < max(2, 0.7 * (len(column) - 1)):
            continue
        top, bottom, size = pairs[0][0].baseline, pairs[-1][1].baseline, column[0].size
        text = [span for span in page if bottom - size < span.baseline < top + size and span not in counted]
        if (
            sum(span.left < pairs[0][0].right and span.right > pairs[0][0].left for span in text)
            > len(text) / 10
        ):
            continue
        rows = rows_of([*text, *counted])
        beside = [
            [span for span in row if span not in counted] for row in rows if not counted.isdisjoint(row)
        ]
        run_on = sum(
            any(span.text[0].islower() and span.text.count(" ") > 3 for span in row[:2]) and len(row) <= 2
            for row in beside
        )
        is_sparse = int(pairs[0][1].text) - int(pairs[0][0].text) > 1 and len(rows) > 3.5 * len(pairs)
        is_ruler = len(pairs) > 15 and sum(span.size > LARGER * size for span in text) > len(text) / 2
        if text and (
            is_sparse or is_ruler or run_on > len(beside) / 4 or beside.count([]) > max(1, len(beside) / 10)
        ):
            found += counted
    return found


def _edges(page: list[Span], size: float, spacing: float) -> list[_Edge]:
    """Return the rows at the top and the bottom that are in the margin, or stand apart from the rest."""
    rows, found = rows_of(page), []
    for outer in (rows[:4], rows[:-5:-1]):
        gaps = (abs(a[0].baseline - b[0].baseline) > 1.5 * spacing for a, b in pairwise(outer))
        count = next((at for at, is_gap in enumerate(gaps, 1) if is_gap), len(rows) == 1)
        for at, row in enumerate(outer[:3]):
            if row[0].is_in_margin or (at < count and row[0].size <= LARGER * size):
                row.sort(key=lambda span: span.left)
                found.append(_Edge(" ".join(span.text for span in row), row))
    return found


def _is_running(edge: _Edge, number: int, edges: list[list[_Edge]]) -> bool:
    """Say whether a nearby page has the same row at the same height, apart from the page's number."""
    own, first = [int(digits) for digits in _DIGITS.findall(edge.text)], edge.spans[0]
    is_number = _PAGE_NUMBER.fullmatch(edge.text)
    if is_number and (own[:1] == [number + 1] or (not own and edge.text.islower())):
        return True
    if (
        not first.is_in_margin
        and len(edge.spans) == 1
        and (NUMBERED_HEADING.match(edge.text) or ends_sentence(edge.text))
    ):
        return False
    for step in (step for step in (-2, -1, 1, 2) if 0 <= number + step < len(edges)):
        for other in edges[number + step]:
            is_level = abs(other.spans[0].baseline - first.baseline) < first.size
            if _DIGITS.sub("0", other.text) == _DIGITS.sub("0", edge.text) and (is_level or is_number):
                theirs = map(int, _DIGITS.findall(other.text))
                if {b - a for a, b in zip(own, theirs, strict=True)} <= {0, step}:
                    return True
            # A head that names the section changes, but the page's number stands apart in it.
            if is_level and {value + step for value in _lone_numbers(edge)} & _lone_numbers(other):
                return True
    return False


def _lone_numbers(edge: _Edge) -> set[int]:
    ends = (edge.spans[:2], edge.spans[:-3:-1]) if 1 < len(edge.spans) < 5 else ()
    return {
        int(end.text)
        for end, inner in ends
        if _DIGITS.fullmatch(end.text) and max(inner.left - end.right, end.left - inner.right) > 3 * end.size
    }
