"""Chooses the chapters from a document's outline, or from its headings."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import regex

from fast_tts.errors import InputError
from fast_tts.text.documents.model import Block, Chapter, Document

_TITLE_PAGE_WORDS = 40  # Less text than this before a first chapter is only a title page.
_PART_WORDS = 3000  # A part is split into its chapters if it is longer than this.
_TITLE_PAGE = regex.compile(r"(?i)(?:half[ -]?)?title ?page|cover|by(?-i: \p{Lu}\S+){2,4}")
_DEEPEST = 6

_NUMBER = (
    r"(?:\d{1,3}|(?-i:[IVXLC]{1,9})|(?:the )?(?:one|two|three|four|five|six|seven|eight|nine|ten"
    r"|eleven|twelve|\w+teen(?:th)?|(?:twen|thir|for|fif|six)ty(?:[- ]\w+)?|first|second|third|\w+th|last"
    r"|premier|primero?|перв\w+|втор\w+|треть\w+))"
)
_CHAPTER = "chapter|letter|canto|stave|scene|kapitel|chapitre|cap[íi]tulo|capitolo|глава"
_PART = "part|book|volume|act|teil|buch|partie|livre|parte|libro|livro|часть|книга|том"
_COUNT = r" ?[\d一二三四五六七八九十百千零〇两兩壹贰貳叁參叄肆伍陆陸柒捌玖拾佰仟廿卅]{1,9} ?"
# Its title has no full stop. A sentence such as "第三章讲的是…。" or "1화를 봤다." is no heading.
_EAST_ASIAN = (
    rf"[【\[<〈#]?(?:正文 )?(?:(?P<part>卷){_COUNT}(?<![^ ](?=\p{{L}}))"
    rf"|第{_COUNT}(?:[章回話话节節幕]|(?P<part>[部卷巻篇](?![分队隊])))(?![^ 　：:\n]*[，。、])"
    r"|(?:제 ?\d{1,4} ?(?:[장화회편]|(?P<part>[부권]))|\d{1,4}화|\d{1,4}장(?=[.:]|$))(?!\w)"
    r"|(?:序章|楔子|尾声|尾聲|終章|终章|番外|プロローグ|エピローグ|프롤로그|에필로그)(?![\p{L}，。、]))"
    r"(?!.*(?:。|[다요]\.)[\p{Pe}\p{Pf}\" ]*$)"
)
NUMBERED_HEADING = regex.compile(
    rf"(?i)(?=\p{{Lu}})(?:{_CHAPTER}|(?P<part>{_PART})) {_NUMBER}(?:\Z|[.:—–-]| [—–-]| (?-i:\P{{Ll}}))"
    rf"|{_EAST_ASIAN}"
    r"|(?-i:[IVXLC]{1,9})\.?\Z|(?=\p{Lu})(?:prologue|epilogue|preface|introduction|пролог|эпилог)\.?\Z"
)
_LONGEST_HEADING = 120
# A line that follows an unfinished one may be wrapped text.
_CHAPTER_LINE = regex.compile(
    rf"(?m)^[^\S\n]*+(?=.{{1,50}}$)(?={_EAST_ASIAN})"
    r"(?<=(?:\A|[^\p{L}\p{N}，、,\s][^\S\n]*\n|^.{0,25}\n)[^\S\n]*)(?P<line>.+)"
)
_ONLY_A_NUMBER = regex.compile(
    rf"(?i)\W*(?:part )?(?:\d{{1,3}}|(?-i:[IVXL]{{1,7}})|{_COUNT}|(?<=part ){_NUMBER})\W*"
)


def mark_numbered_headings(blocks: list[Block]) -> None:
    """Make headings of lines such as "CHAPTER II.", in formats that do not mark them."""
    for block in blocks:
        is_short = block.kind == "paragraph" and len(block.text) <= _LONGEST_HEADING
        if is_short and (match := NUMBERED_HEADING.match(block.text)):
            block.kind, block.level = "heading", 1 if match["part"] else 2


def separate_chapter_lines(text: str) -> str:
    """Put blank lines around Chinese, Japanese and Korean chapter lines, which often have none."""
    return _CHAPTER_LINE.sub(r"\n\g<line>\n", text)


def choose_chapters(document: Document) -> list[Chapter]:
    """They cover the whole document, and each has something to say."""
    blocks = document.blocks
    outline = sorted(document.chapters, key=lambda entry: entry.start)
    if len({entry.start for entry in outline}) < 2:
        headings = (
            (i, block) for i, block in enumerate(blocks) if block.kind == "heading" and not block.left_out
        )
        outline = [Chapter(block.text, i, block.level) for i, block in headings] or outline
    # The words of the spoken paragraphs before each block.
    before = [0, *accumulate(0 if b.left_out or b.kind != "paragraph" else len(b.words) for b in blocks)]
    chosen = _choose(outline, len(blocks), before, _DEEPEST)
    if not chosen or before[chosen[0].start] > _TITLE_PAGE_WORDS:
        chosen.insert(0, Chapter(document.title, 0))
    chapters, start, story = list[Chapter](), 0, ""
    for entry, following in pairwise([*chosen, Chapter("", len(blocks))]):
        own, words = blocks[entry.start : following.start], before[following.start] - before[entry.start]
        is_parent = following.level > entry.level
        is_byline = not any(block.ends_sentence for block in own if block.kind == "paragraph")
        has_books_title = entry.title.casefold() == document.title.casefold()
        is_title_page = (
            not chapters
            and before[following.start] <= _TITLE_PAGE_WORDS < before[-1]
            and not NUMBERED_HEADING.match(entry.title)
            and (_TITLE_PAGE.fullmatch(entry.title) or (has_books_title and (is_parent or is_byline)))
        )
        title = entry.title
        if _ONLY_A_NUMBER.fullmatch(title):  # The parts of a story are named after it.
            title = f"{story.rstrip('.:')}: {title}" if story else title
        else:
            is_bare_title = not words and any(block.level and not block.left_out for block in own)
            story = title if is_parent or is_bare_title else ""
        if words and not is_title_page:  # Others join the next one.
            chapters.append(Chapter(title, start))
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
