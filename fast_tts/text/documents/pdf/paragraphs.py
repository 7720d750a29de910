"""Turns the spans of a PDF into paragraphs and headings, as HTML. Marks and notes are labelled as such."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, pairwise
from statistics import median, quantiles
from typing import NamedTuple

import regex

from fast_tts.text.documents.chapters import NUMBERED_HEADING
from fast_tts.text.documents.hyphens import count_words, join_hyphenated
from fast_tts.text.documents.model import NEW_SPEAKER, ends_sentence
from fast_tts.text.documents.pdf.marks import LARGER, find_marks
from fast_tts.text.documents.pdf.order import CONTINUES, lines_in_reading_order
from fast_tts.text.documents.pdf.spans import Span

_BULLET = regex.compile(r"[•▪◦●■\uf0b7\uf0a7] ?")
_ITEM = regex.compile(r"\d{1,2}[.)] |[-–—] ")
_NOTE_START = regex.compile(r"(?:<sup>)?(\d{1,3}(?![\d,]|\.\d)|[*†‡∗])(?:</sup>)?.{0,4}\p{L}")
_FINAL_MARK = regex.compile(r"(?r)<sup>[^<]*</sup>\Z")
_INITIAL = regex.compile(r"[\p{Pi}\"'¿¡]?\p{Lu}['’]?")
_WORDS_OF_ONE_LETTER = "AIOEYÀÈÉАВИКОСУЯ"
_CAPTION = regex.compile(
    r"(?i)(?=[\p{Lu}\p{Lo}])(?:fig(?:ure|ura)?|tab(?:le|la|ela|ella|elle|leau)?|abb(?:ildung)?|plate|photo"
    r"|chart|exhibit|listing|algorithm|рис(?:унок)?|таблица|[图圖図表]|그림|표)"
    r"\.? ?[\dIVX][\d.-]{0,6}(?:[.:：]|\Z|\s(?-i:\P{Ll}))"
)
_LEADER = regex.compile(r"(?r)(?:\. ?){5}\s*\d+\Z")
_SMALLER = 0.92
_SMALLEST_PICTURE = 4  # Lines.
_LONGEST_INTERRUPTION = 80  # Paragraphs. Each row of a table is one.


class _Body(NamedTuple):
    """What a usual line of the document is like."""

    size: float
    spacing: float
    width: float


@dataclass
class _Paragraph:
    """Its lines, the page where it starts, and the HTML that comes after it."""

    lines: list[Span]
    page: int
    starts_column: bool
    after: list[str] = field(default_factory=list)


def pages_to_html(pages: list[list[Span]]) -> str:
    size, spacing = _measure(pages)
    words = count_words("\n".join(span.text for span in chain(*pages)))
    marks = find_marks(pages, size, spacing)
    lines = []
    for page, found in zip(pages, marks, strict=True):
        spans = _join_initials(
            [span for span in page if not span.is_turned and span not in found], size, words
        )
        lines.append(lines_in_reading_order(spans))
    widths = [line.right - line.left for line in chain(*lines)] or [1]
    body = _Body(size, spacing, quantiles(widths * 2, n=4)[-1] or 1)

    paragraphs, open_size = [_Paragraph([], 0, False)], 0.0
    for number, (page, found) in enumerate(zip(pages, marks, strict=True)):
        cited = set(regex.findall(r"(?<=\S)<sup>([^<]*)", "\n".join(span.text for span in page)))
        for column in _columns(lines[number]):
            notes = _notes(column, body, cited, open_size)
            for at, line in enumerate(column[: len(column) - len(notes)]):
                if not paragraphs[-1].lines or _starts_paragraph(paragraphs[-1].lines, line, not at, body):
                    paragraphs.append(_Paragraph([], number, not at))
                paragraphs[-1].lines.append(line)
            open_size = notes[-1].size if notes and not _ends_sentence(notes[-1]) else 0
            paragraphs[-1].after.append(_element(notes, "p", ' role="doc-footnote"'))
        turned = [span for span in page if span.is_turned and span not in found]
        paragraphs[-1].after += [
            _element(turned, "p"),
            _element(sorted(found), "p", ' role="doc-pageheader"'),
        ]

    parts, anchored = [], 0
    for paragraph in _join_interrupted(paragraphs, body):
        if paragraph.lines:
            parts += [f'<p id="page-{number}"></p>' for number in range(anchored, paragraph.page + 1)]
            anchored, scale = (
                max(anchored, paragraph.page + 1),
                median(line.size for line in paragraph.lines) / size,
            )
            is_heading = scale > LARGER and len(paragraph.lines) <= 5
            parts.append(
                _element(paragraph.lines, f"h{3 - (scale > 1.3) - (scale > 1.7)}" if is_heading else "p")
            )
        parts += paragraph.after
    return join_hyphenated("".join(parts), is_typeset=True)


def _element(lines: list[Span], tag: str, attributes: str = "") -> str:
    text = "\n".join(
        line.text[bullet.end() :] if (bullet := _BULLET.match(line.text)) else line.text for line in lines
    )
    text = regex.sub(r"(?<=\S[–—/]|\d-|\w-(?=\n\d))\n", "", text)
    return f"<{tag}{attributes}>{text}</{tag}>" if lines else ""


def _measure(pages: list[list[Span]]) -> tuple[float, float]:
    """Return the usual size of the font, and the usual step from one line to the next."""
    sizes: Counter[float] = Counter()
    for span in chain(*pages):
        sizes[span.size] += len(span.text)
    size = sizes.most_common(1)[0][0]
    steps = [
        abs(a.baseline - b.baseline) for page in pages for a, b in pairwise(page) if abs(a.size - size) < 0.5
    ]
    steps = sorted(step for step in steps if 0.8 * size < step < 3 * size) or [1.2 * size]
    return size, median(steps[: len(steps) // 2 + 1])


def _join_initials(spans: list[Span], size: float, words: Counter[str]) -> list[Span]:
    """Put each drop cap in front of the first line that stands beside it."""
    for initial in [span for span in spans if span.size > 1.7 * size and _INITIAL.fullmatch(span.text)][:20]:
        beside = [
            span
            for span in spans
            if -0.3 < (span.left - initial.right) / initial.size < 0.6
            and -0.2 < (span.baseline - initial.baseline) / initial.size < 0.9
            and span.size < initial.size / 1.5
        ]
        if (line := max(beside, key=lambda span: span.baseline, default=None)) and (
            rest := count_words(line.text[:40])
        ):
            letter, word = initial.text[-1], next(iter(rest))
            is_word = letter in _WORDS_OF_ONE_LETTER and words[word] - 1 > words[letter.casefold() + word]
            joined = line._replace(text=initial.text + " " * is_word + line.text, left=initial.left)
            spans = [joined if span is line else span for span in spans if span is not initial]
    return spans


def _columns(lines: list[Span]) -> list[list[Span]]:
    starts = [at for at, (a, b) in enumerate(pairwise(lines), 1) if b.baseline > a.baseline + a.size]
    return [lines[start:end] for start, end in pairwise([0, *starts, len(lines)]) if lines]


def _notes(column: list[Span], body: _Body, cited: set[str], open_size: float) -> list[Span]:
    """Return the footnotes of a column. `open_size` is the font size of one that has yet to end."""
    start = len(column) - 1
    while start and column[start - 1].size * _SMALLER < column[-1].size:
        start -= 1
    is_small = column[-1].size < _SMALLER * body.size
    for at in range(max(start, 1), len(column)):
        above, line = column[at - 1 : at + 1]
        is_apart = above.baseline - line.baseline > 1.3 * body.spacing
        if at == start and is_small and is_apart and line.size == open_size and CONTINUES.match(line.text):
            return column[at:]
        if (mark := _NOTE_START.match(line.text)) and "\t" not in line.text[mark.end() :]:
            is_cited = mark[1] in cited and (start or mark[0].startswith("<sup>")) and (is_small or is_apart)
            if is_cited or (at == start and is_small and above.size <= LARGER * body.size):
                return column[at:]
    return []


def _ends_sentence(line: Span) -> bool:
    return ends_sentence(_FINAL_MARK.sub("", line.text))


def _starts_paragraph(lines: list[Span], line: Span, starts_column: bool, body: _Body) -> bool:
    previous = lines[-1]
    step, scale = previous.baseline - line.baseline, max(1, line.size / body.size)
    is_apart = starts_column or step > 1.3 * body.spacing * scale
    is_heading, was_heading = (each.size > LARGER * body.size for each in (line, previous))
    is_other_size = not _SMALLER < line.size / previous.size < 1 / _SMALLER
    runs_on = line.text[0].islower() and not _ends_sentence(previous)
    if (
        _BULLET.match(line.text)
        or NEW_SPEAKER.search(f"{previous.text}\n{line.text}")
        or ("\t" in previous.text and "\t" in line.text)
    ):
        return True
    if _LEADER.search(previous.text) or (
        NUMBERED_HEADING.match(previous.text) and NUMBERED_HEADING.match(line.text)
    ):
        return True
    if is_apart and (
        is_other_size or "\t" in previous.text or _CAPTION.match(line.text) or _CAPTION.match(lines[0].text)
    ):
        return True
    if runs_on:
        return False
    if is_heading != was_heading or (is_heading and (is_other_size or starts_column)):
        return True
    if is_apart and not starts_column:
        return True
    width = (previous.right - previous.left) / body.width
    if _ends_sentence(previous) or previous.text.endswith(":"):
        is_indented = 0.6 * line.size < line.left - previous.left < 5 * line.size
        return width < 0.8 or is_indented or _ITEM.match(line.text) is not None
    is_short = width < 0.5 and previous.right - previous.left < 0.8 * (line.right - line.left)
    return not is_heading and (is_short or width < 0.3) and not previous.text.endswith((",", ";", "-"))


def _join_interrupted(paragraphs: list[_Paragraph], body: _Body) -> list[_Paragraph]:
    """Finish each sentence that a figure, a table or a side box interrupts. These then come after it."""

    def is_prose(paragraph: _Paragraph, line: Span) -> bool:
        is_usual = _SMALLER < line.size / body.size < 1 / _SMALLER and "\t" not in line.text
        return is_usual and not _CAPTION.match(paragraph.lines[0].text)

    def is_full(line: Span) -> bool:
        return line.right - line.left > 0.7 * body.width

    for at, paragraph in enumerate(paragraphs):
        has_caption = has_break = False
        is_small = True
        for other in paragraphs[at + 1 : at + _LONGEST_INTERRUPTION] if paragraph.lines else ():
            last = paragraph.lines[-1]
            if (
                not (is_prose(paragraph, last) and is_full(last))
                or _ends_sentence(last)
                or last.text.endswith(":")
            ):
                break
            if not other.lines:
                continue
            first = other.lines[0]
            is_under_picture = last.baseline - first.baseline > _SMALLEST_PICTURE * body.spacing
            has_break |= other.starts_column or (is_under_picture and other is paragraphs[at + 1])
            if not is_prose(other, first) or not (is_full(first) or _ends_sentence(first)):
                has_caption |= _CAPTION.match(first.text) is not None
                is_small &= not _SMALLER < first.size / body.size < 1 / _SMALLER
                continue
            is_indented = len(other.lines) > 1 and first.left > other.lines[1].left + first.size / 2
            runs_on = CONTINUES.match(first.text) and not is_indented
            if other is paragraphs[at + 1] or not (runs_on and (has_caption or (has_break and is_small))):
                break
            paragraph.lines, other.lines = paragraph.lines + other.lines, []
            has_caption = has_break = False
            is_small = True
    return paragraphs
