"""Markdown files. They go through the same normaliser as a string does, so the words are the same."""

import regex

from fast_tts.text.documents.model import NEW_SPEAKER, Block, Document, add_paragraph
from fast_tts.text.items import Boundary, Item
from fast_tts.text.normalize import TextNormalizer

_FRONT_MATTER = regex.compile(r"(?s)\s*(---|\+\+\+)[^\S\n]*\n(.{0,20000}?)\n\1")


def read_markdown(text: str, raw: bool = False) -> Document:
    blocks, inside, level = list[Block](), list[Item](), 0
    for item in (*TextNormalizer(raw).flush(NEW_SPEAKER.sub("\n\n", text)), Boundary()):
        if isinstance(item, Boundary):
            add_paragraph(blocks, inside, item.level if item.kind == "underline" else level)
            blocks += [Block("", "break")] * (item.kind == "break")
            inside, level = [], item.level * (item.kind == "heading")
        else:
            inside.append(item)
    return Document(blocks, text, title=_field(text, "title"), author=_field(text, "author"))


def _field(text: str, name: str) -> str:
    front_matter = _FRONT_MATTER.match(text)
    line = front_matter and regex.search(rf"(?m)^{name} *[:=] *(\S.*)", front_matter[2])
    return line[1].strip().strip("\"'") if line else ""
