"""Markdown files. They go through the same normaliser as a string does, so the words are the same."""

from dataclasses import replace
from itertools import groupby

import regex

from fast_tts.text.documents.model import NEW_SPEAKER, Block, Document
from fast_tts.text.items import Boundary, Pause, Skipped, VoiceChange
from fast_tts.text.normalize import TextNormalizer, joined

_FRONT_MATTER = regex.compile(r"(?s)\s*(---|\+\+\+)[^\S\n]*\n(.{0,20000}?)\n\1")


def read_markdown(text: str, raw: bool = False) -> Document:
    blocks, block, pieces = [], Block(""), list[str]()

    def end_block() -> None:
        if words := joined("".join(pieces)):
            blocks.append(replace(block, text=words))
        pieces.clear()

    parts = TextNormalizer(raw).whole(NEW_SPEAKER.sub("\n\n", text))
    for reason, run in groupby(parts, lambda part: part.reason if isinstance(part, Skipped) else ""):
        if reason:
            end_block()
            skipped = "".join(part.text for part in run if isinstance(part, Skipped))
            blocks.append(Block(joined(skipped), left_out=reason))
            continue
        for part in run:
            if isinstance(part, Boundary):
                if part.kind == "underline":
                    block = Block("", "heading", part.level)
                end_block()
                blocks += [Block("", "break")] * (part.kind == "break")
                block = Block("", "heading", part.level) if part.kind == "heading" else Block("")
            elif isinstance(part, VoiceChange):
                pieces.append(f" [voice {part.name or 'default'}] ")
            else:
                pieces.append(f" [pause {part.seconds:g}s] " if isinstance(part, Pause) else str(part))
    end_block()
    return Document(blocks, text, title=_field(text, "title"), author=_field(text, "author"))


def _field(text: str, name: str) -> str:
    front_matter = _FRONT_MATTER.match(text)
    line = front_matter and regex.search(rf"(?m)^{name} *[:=] *(\S.*)", front_matter[2])
    return line[1].strip().strip("\"'") if line else ""
