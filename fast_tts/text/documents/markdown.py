"""Markdown files. They go through the same normaliser as a string does, so the words are the same."""

import regex

from fast_tts.text.documents.model import NEW_SPEAKER, Block, Document, add_paragraph
from fast_tts.text.items import FRONT_MATTER, Boundary, Item, Skipped
from fast_tts.text.normalize import TextNormalizer


def read_markdown(text: str, raw: bool = False) -> Document:
    blocks, inside, level = list[Block](), list[Item](), 0
    items = [*TextNormalizer(raw).close(NEW_SPEAKER.sub("\n\n", text)), Boundary()]
    for item in items:
        if isinstance(item, Boundary):
            add_paragraph(blocks, inside, item.level if item.kind == "underline" else level)
            blocks += [Block("", "break")] * (item.kind == "break")
            inside, level = [], item.level * (item.kind == "heading")
        else:
            inside.append(item)
    fields = items[0].text if isinstance(items[0], Skipped) and items[0].reason == FRONT_MATTER else ""
    return Document(blocks, text, title=_field(fields, "title"), author=_field(fields, "author"))


def _field(front_matter: str, name: str) -> str:
    line = regex.search(rf"(?m)^{name} *[:=] *(\S.*)", front_matter)
    return line[1].strip().strip("\"'") if line else ""
