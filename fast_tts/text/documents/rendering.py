"""A document as one string to speak, with `[pause]` tags between its blocks."""

from collections.abc import Iterable, Iterator

import regex

from fast_tts.text.checks import is_speakable
from fast_tts.text.documents.model import Block, Document
from fast_tts.text.normalize import PAUSE, spoken_text
from fast_tts.text.writing_systems import is_tiny

_AFTER_PARAGRAPH, _BEFORE_HEADING, _AFTER_HEADING, _SCENE_BREAK = 0.4, 1.0, 0.7, 1.5
_ENDS_IN_PAUSE = regex.compile(rf"(?r){PAUSE.pattern}\Z")
_MARKUP = regex.compile(rf"{PAUSE.pattern}(*SKIP)(*FAIL)|[\\`*_\[<&$|~]|\A[#>+=-]")
_MAY_SPAN_BLOCKS = regex.compile(r"<[A-Za-z!]")


class DocumentText(str):
    """The string that `read_document` returns. It also carries the document, for its chapters and title."""

    document: Document
    is_raw: bool


def render(document: Document, raw: bool) -> DocumentText:
    text = DocumentText("".join(_with_pauses(document.blocks, raw)))
    text.document, text.is_raw = document, raw
    return text


def _with_pauses(blocks: Iterable[Block], raw: bool) -> Iterator[str]:
    """The author's own pause takes the place of ours. A tiny paragraph gets none, and joins the next."""
    previous, after_break = None, False
    for block in (block for block in blocks if not block.left_out):
        after_break |= block.kind == "break"
        if not is_speakable(block.text):
            continue
        if previous:
            seconds = _AFTER_HEADING if previous.kind == "heading" else _AFTER_PARAGRAPH
            seconds = _SCENE_BREAK if after_break else _BEFORE_HEADING if block.kind == "heading" else seconds
            has_own = _ENDS_IN_PAUSE.search(previous.text) or PAUSE.match(block.text)
            joins = seconds == _AFTER_PARAGRAPH and is_tiny(previous.text[:200])
            yield "\n\n" if has_own or joins else f" [pause {seconds}s]\n\n"
        yield block.text if raw else _escaped(block.text)
        previous, after_break = block, False


def _escaped(text: str) -> str:
    """The string is read as Markdown when it is spoken. What would be lost then gets a backslash."""
    if not _MARKUP.search(text):
        return text
    if not _MAY_SPAN_BLOCKS.search(text) and spoken_text(text + "\n") == " ".join(
        PAUSE.sub(" ", text).split()
    ):
        return text
    return _MARKUP.sub(lambda mark: "&#92;" if mark[0] == "\\" else f"\\{mark[0]}", text)
