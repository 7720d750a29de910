"""Puts the spans of a page in reading order.

The page is cut at its gutters, again and again. Where the layout allows two orders, as it does for a table
and for two columns, the order of storage decides.
"""

from itertools import accumulate, chain, pairwise
from statistics import median, median_low

import numpy as np
import regex

from fast_tts.text.documents.pdf.spans import WIDEST_SPACE, Span

Rows = list[list[Span]]

_DEEPEST = 24  # It keeps the time linear for a page of scattered labels.
_NARROWEST_COLUMN = 9  # In font sizes.
CONTINUES = regex.compile(r"[\p{Ll}\p{Lo}]")  # How a line begins in the middle of a sentence.


def rows_of(spans: list[Span]) -> Rows:
    """Group the spans that stand side by side, from the top of the page."""
    rows, bottom = Rows(), 0.0
    for span in sorted(spans, key=lambda span: -span.baseline - span.size / 2):
        if not rows or span.baseline + span.size / 2 < bottom:
            rows.append([])
            bottom = span.baseline
        rows[-1].append(span)
        bottom = min(bottom, span.baseline)
    return rows


def lines_in_reading_order(spans: list[Span]) -> list[Span]:
    """Return the page's lines. In them, a tab stands for a gap as wide as that between two cells."""
    lines = _join_lines(_in_order(rows_of(spans)))
    # Lines that are stored one under the other stay together, whatever stands beside them.
    runs: list[list[int]] = []
    for at in sorted(range(len(lines)), key=lambda at: lines[at].position):
        candidates = runs[:-4:-1] if lines[at].text[0].islower() else runs[-1:]
        run = next((run for run in candidates if _is_next(lines[run[-1]], lines[at])), [])
        runs += [] if run else [run]
        run.append(at)
    return [lines[at] for run in sorted(runs) for at in run]


def _is_next(above: Span, line: Span) -> bool:
    return (
        0 < above.baseline - line.baseline < 2 * line.size
        and abs(above.size - line.size) < line.size / 10
        and abs(above.left - line.left) < 3 * line.size
        and _is_wide(above)
    )


def _is_wide(span: Span) -> bool:
    return span.right - span.left > _NARROWEST_COLUMN * span.size


def _join_lines(spans: list[Span]) -> list[Span]:
    groups: list[list[Span]] = []
    for span in spans:
        last = groups[-1][-1] if groups else span
        gap, size = (span.left - last.right) / span.size, max(span.size, last.size)
        is_level = abs(span.baseline - last.baseline) < 0.6 * size and span.left > last.left
        is_aside = abs(span.size - last.size) > size / 10 and min(len(span.text), len(last.text)) > 5
        is_other_column = _is_wide(span) and _is_wide(last) and abs(span.position - last.position) > 3
        if is_level and not (gap > 0.5 and is_aside) and not is_other_column:
            groups[-1].append(span._replace(text=("\t" if gap > 2.5 else " " * (gap > 0.15)) + span.text))
        else:
            groups.append([span])
    return [
        max(group, key=lambda span: len(span.text))._replace(
            text="".join(span.text for span in group), left=group[0].left, right=group[-1].right
        )
        for group in groups
    ]


def _in_order(rows: Rows, depth: int = _DEEPEST) -> list[Span]:
    gutter = _find_gutter(rows) if depth and not (len(rows) == 1 and _is_one_line(rows[0])) else None
    if gutter is None:
        return [span for row in rows for span in _along(row)]
    x, start, end = gutter
    parts = [rows[:start], *_split(rows[start:end], x), rows[end:]]
    return [span for part in parts if part for span in _in_order(part, depth - 1)]


def _is_one_line(row: list[Span]) -> bool:
    baselines = [span.baseline for span in row]
    return max(baselines) - min(baselines) < 0.6 * max(span.size for span in row)


def _along(row: list[Span]) -> list[Span]:
    is_one_line = _is_one_line(row)
    return sorted(row, key=lambda span: span.left if is_one_line else span.position)


def _find_gutter(rows: Rows) -> tuple[float, int, int] | None:
    """Find the empty strip that has the most text on both sides. Return its place and its rows."""
    if all(len(row) == 1 for row in rows) and all(
        a[0].left < b[0].right and b[0].left < a[0].right for a, b in pairwise(rows)
    ):
        return None
    margin = 0.4 * WIDEST_SPACE * median(span.size for span in chain(*rows))
    xs = np.linspace(min(span.left for span in chain(*rows)), max(span.right for span in chain(*rows)), 400)
    sides, starts = np.zeros((2, len(xs))), np.zeros(len(xs), int)
    most, best = 0, None
    for index, row in enumerate([*rows, [Span("", -np.inf, np.inf, 0, 0)]]):  # The last row ends each strip.
        is_crossed, added = np.zeros(len(xs), bool), np.zeros_like(sides)
        for span in row:
            first, last = xs.searchsorted((span.left - margin, span.right + margin))
            is_crossed[first:last] = True
            added[0, last:] += len(span.text)
            added[1, :first] += len(span.text)
        scores = sides.min(0) * is_crossed * (1 + (index - starts) / 1e6)  # Of equal ones, the longest wins.
        if scores[at := scores.argmax()] > most:
            most, best = scores[at], (float(xs[at]), int(starts[at]), index)
        sides = (sides + added) * ~is_crossed
        starts[is_crossed] = index + 1
    return best


def _split(rows: Rows, x: float) -> list[Rows]:
    """Cut rows that have a gutter at `x` into two columns, or into the rows of a table."""
    left, right = ([span for span in chain(*rows) if (span.left < x) == side] for side in (True, False))
    columns = [rows_of(left), rows_of(right)]
    stored = sorted(chain(*rows), key=lambda span: span.position)
    crossings = sum((a.left < x) != (b.left < x) for a, b in pairwise(stored))
    if crossings > min(map(len, columns)) and all(map(_is_prose, columns)):  # They were stored row by row.
        return columns
    if cuts := _cuts_in_storage(rows):
        return [rows[start:end] for start, end in pairwise([0, *cuts, len(rows)])]
    if len(rows) > 1 and any(_are_labels(side, rows) for side in (left, right)):
        return [[row] for row in rows]
    return columns


def _cuts_in_storage(rows: Rows) -> list[int]:
    """Find where all that is above was stored before all that is below, or all of it after."""
    positions = [[span.position for span in row] for row in rows]
    lows, highs = list(map(min, positions)), list(map(max, positions))
    low_above, high_above = list(accumulate(lows, min)), list(accumulate(highs, max))
    low_below, high_below = list(accumulate(lows[::-1], min))[::-1], list(accumulate(highs[::-1], max))[::-1]
    gaps = [a[0].baseline - b[0].baseline > 2 * min(a[0].size, b[0].size) for a, b in pairwise(rows)]
    return [
        at
        for at in range(1, len(rows))
        if high_above[at - 1] < low_below[at] or (gaps[at - 1] and low_above[at - 1] > high_below[at])
    ]


def _is_prose(rows: Rows) -> bool:
    """Say whether the rows are wrapped lines, with a straight left edge and sentences that run on."""
    firsts = [min(row, key=lambda span: span.left) for row in rows]
    edge = median_low(span.left for span in firsts)
    lines = [span for span in firsts if abs(span.left - edge) < span.size / 10]
    ends = sorted(span.right - edge for span in lines)
    return (
        len(lines) >= max(3, len(rows) / 3)
        and median(ends) > max(_NARROWEST_COLUMN * lines[0].size, 0.7 * ends[-1])
        and sum(CONTINUES.match(span.text) is not None for span in lines) > len(lines) / 3
    )


def _are_labels(side: list[Span], rows: Rows) -> bool:
    """Say whether one side has only short texts that are level with the other's, such as prices."""
    own = set(side)
    level = sum(_is_one_line(row) and not own.issuperset(row) for row in rows if not own.isdisjoint(row))
    return median(len(span.text) for span in side) < 14 and level > 0.9 * len(rows_of(side))
