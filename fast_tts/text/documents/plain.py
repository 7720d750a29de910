"""Plain text: its paragraphs, its headings, and words that were hyphenated at the end of a line."""

from collections import Counter

import regex

from fast_tts.text.documents.markdown import read_markdown
from fast_tts.text.documents.model import Block, Document
from fast_tts.text.words import usual_seconds

_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n")
_WRAPPED_SEC = 10  # No wrapped line takes longer to say.
_WIDE_INDENT = regex.compile(r"\n(?=\u3000)")  # It starts a paragraph in Chinese and Japanese.
_TILDES = regex.compile(r"(?m)^[^\S\n]*+~{3,}[^\S\n]*$")  # A scene break here, but a code fence in Markdown.
_GUTENBERG_MARK = regex.compile(r"(?m)^\*\*\* ?(?:START|END) OF [^*]{1,300}\*\*\*")
_HYPHENATED = regex.compile(
    r"(?<![\p{L}\p{M}])([\p{L}\p{M}]++)[-‐\u00ad][^\S\n]*+\n[^\S\n]*+(?=([\p{L}\p{M}]++))"
)
_WORD = regex.compile(r"[\p{L}\p{M}]++(?:-[\p{L}\p{M}]++)*+")

_NUMBER = (
    r"(?:\d{1,3}|(?-i:[IVXLC]{1,9})|(?:the )?(?:one|two|three|four|five|six|seven|eight|nine|ten"
    r"|eleven|twelve|\w+teen(?:th)?|(?:twen|thir|for|fif|six)ty(?:[- ]\w+)?|first|second|third|\w+th|last"
    r"|premier|primero?|перв\w+|втор\w+|треть\w+))"
)
_CHAPTER = "chapter|letter|canto|stave|scene|kapitel|chapitre|cap[íi]tulo|capitolo|глава"
_PART = "part|book|volume|act|teil|buch|partie|livre|parte|libro|livro|часть|книга|том"
NUMBERED_HEADING = regex.compile(
    rf"(?i)(?=\p{{Lu}})(?:{_CHAPTER}|(?P<part>{_PART})) {_NUMBER}(?:\Z|[.:—–-]| [—–-]| (?-i:\P{{Ll}}))"
    r"|第[\d一二三四五六七八九十百千零〇两]{1,8}"
    r"(?:[章回話节]|(?P<part>[部卷]))(?![^ ：:]*[，。])|제 ?\d{1,3} ?장(?!\w)"
    r"|(?-i:[IVXLC]{1,9})\.?\Z|(?=\p{Lu})(?:prologue|epilogue|preface|introduction|пролог|эпилог)\.?\Z"
)
_LONGEST_HEADING = 120


def read_plain(text: str, raw: bool = False) -> Document:
    # With no blank line, and lines too long to have been wrapped, each line is a paragraph.
    if not _BLANK_LINE.search(text.strip()) and any(
        usual_seconds(line[:1000]) > _WRAPPED_SEC for line in text.split("\n", 200)[:200]
    ):
        text = text.replace("\n", "\n\n")
    prepared = _GUTENBERG_MARK.sub(r"\n\g<0>\n", _WIDE_INDENT.sub("\n\n", text.replace("\f", "\n")))
    document = read_markdown(prepared if raw else join_hyphenated(_TILDES.sub("\n* * *\n", prepared)), raw)
    mark_numbered_headings(document.blocks)
    document.source = text
    return document


def mark_numbered_headings(blocks: list[Block]) -> None:
    """For formats that do not mark a heading such as "CHAPTER II."."""
    for block in blocks:
        is_short = block.kind == "paragraph" and len(block.text) <= _LONGEST_HEADING
        if is_short and (match := NUMBERED_HEADING.match(block.text)):
            block.kind, block.level = "heading", 1 if match["part"] else 2


def join_hyphenated(text: str) -> str:
    """Remove a hyphen at a line's end, if the rest of the text writes that word without one."""
    if not _HYPHENATED.search(text):
        return text
    counts = Counter(word[0].casefold() for word in _WORD.finditer(text))

    def join(match: regex.Match[str]) -> str:
        first, second = match[1].casefold(), match[2].casefold()
        is_one_word = "\u00ad" in match[0] or counts[first + second] > counts[f"{first}-{second}"]
        if not is_one_word and second in ("and", "or", "und", "oder"):  # As in "pre- and post-war".
            return f"{match[1]}- "
        return match[1] + "-" * (not is_one_word)

    return _HYPHENATED.sub(join, text)
