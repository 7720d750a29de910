"""Front and back matter that has no markup to say what it is."""

import regex

from fast_tts.text.documents.model import (
    CAPTIONS,
    CONTENTS,
    GUTENBERG,
    IMPRINT,
    NAVIGATION,
    NOTES,
    OUTSIDE_ARTICLE,
    Block,
    Document,
    leave_out,
)

_GUTENBERG_START = regex.compile(r"\W*START OF TH(?:E|IS) PROJECT GUTENBERG|\W*END\W+THE SMALL PRINT")
_GUTENBERG_END = regex.compile(
    r"\W*(?:END OF TH(?:E|IS) PROJECT GUTENBERG|End of (?:the |this )?Project Gutenberg)"
)
_GUTENBERG_CREDIT = regex.compile(
    r"(?i)(?:this )?(?:e-?(?:text|book) (?:was )?)?(?:produced|prepared|transcribed) (?:by|from) "
)
_ILLUSTRATION = regex.compile(r"\[Illustration(?::.{0,500})?\]")
_CONTENTS_TITLE = regex.compile(
    r"(?i)(?:(?:table of )?contents|inhalt(?:sverzeichnis)?|table des matières|sommaire|[íi]ndice|sumário"
    r"|содержание|оглавление|目 ?[录錄次]|목차|차례)[.:]?"
)
_NUMBERING = regex.compile(r"chapter|page|\d+|[ivxlc]+")
_PAGE_AFTER_DOTS = regex.compile(r"(?r)(?:\.{3}|\. \. \.|…) ?\d+\Z")
_DOTS_TO_A_PAGE = regex.compile(r"(?r)(?:\. ){8}\d{1,4}\Z")
_LONGEST_ENTRY = 25  # Words.
_IMPRINT = regex.compile(
    r"(?i)\A(?:copyright (?:©|\(c\)|\d{4}(?! (?!by |von |par )(?-i:\p{Ll})))|© ?\S|e?ISBN[\s:-]*\d"
    r"|printed (?:and bound )?in (?:the )?(?-i:\p{Lu})[^.]{0,40}\.?\Z"
    r"|library of congress catalog|no part of this (?:book|publication|work) may)"
    r"|(?:\A|\. )(?:all rights reserved|alle rechte vorbehalten|tous droits réservés"
    r"|все права защищены)(?:\.|\Z)"
)
_SENTENCE_GAP = regex.compile(r"(?<=[.!?][\"”’]?) ")
_LEGAL = regex.compile(
    r"(?i)©|copyright|publi[sc]|permission|reproduc|licen[cs]|trademark|edition|print|author|fiction|resemblance"
    r"|isbn|congress|verlag|genehmigung|éditeur|reproduction|издат|разрешени"
)
_IMPRINT_TITLE = regex.compile(r"(?i)colophon|imprint|impressum|copyright(?: page)?|uncopyright")
_LONGEST_MARK = 12  # Characters. The mark of a note in a heading is no section under it.
_OUTER_BLOCKS, _LONGEST_IMPRINT = 40, 120


def leave_out_matter(document: Document, has_imprint: bool) -> None:
    _leave_out_gutenberg(document)
    blocks = [block for block in document.blocks if not block.left_out and block.text]
    _leave_out_contents(blocks)
    leave_out([block for block in blocks if _DOTS_TO_A_PAGE.search(block.text)], CONTENTS)
    leave_out([block for block in blocks if _ILLUSTRATION.fullmatch(block.text)], CAPTIONS)
    for at, block in enumerate(blocks if has_imprint else ()):
        is_outer = not _OUTER_BLOCKS <= at < len(blocks) - _OUTER_BLOCKS
        if is_outer and len(block.text) < 10 * _LONGEST_IMPRINT and _is_imprint(block):
            # "All rights reserved" alone may be a sign in a story.
            is_legal = any(_LEGAL.search(near.text) for near in blocks[max(0, at - 1) : at + 2])
            leave_out([block] * is_legal, IMPRINT)
    _leave_out_empty_sections(document.blocks)


def _is_imprint(block: Block) -> bool:
    """Say whether a paragraph is a legal notice. A story may quote one, or begin with the same words."""
    if not _IMPRINT.search(block.text) or len(block.words) > _LONGEST_IMPRINT:
        return False
    others = [
        part
        for part in _SENTENCE_GAP.split(block.text)
        if not _IMPRINT.search(part) and not _LEGAL.search(part)
    ]
    return not any(len(regex.findall(r"\b\p{Ll}", part)) > 2 for part in others)


def is_imprint_page(blocks: list[Block]) -> bool:
    """For one file of a book."""
    texts = [block.text for block in blocks if block.text]
    if not texts or sum(map(len, texts)) > 4000:
        return False
    signs = sum(len(_IMPRINT.findall(block.text)) for block in blocks if _is_imprint(block))
    return signs >= max(2, len(texts) / 6) or _IMPRINT_TITLE.fullmatch(texts[0]) is not None


def _leave_out_gutenberg(document: Document) -> None:
    blocks, header_start, in_licence = document.blocks, 0, False
    for index, block in enumerate(blocks):
        if _GUTENBERG_START.match(block.text):
            header = "\n".join(block.text for block in blocks[header_start:index])
            title, author = (regex.search(rf"(?m)^{name} ?: (.+)", header) for name in ("Title", "Author"))
            document.title = title[1] if title else document.title
            document.author = author[1] if author else document.author
            credits = [
                block for block in blocks[index + 1 : index + 3] if _GUTENBERG_CREDIT.match(block.text)
            ]
            leave_out(blocks[header_start : index + 1] + credits, GUTENBERG)
            header_start, in_licence = index, False
        elif in_licence or _GUTENBERG_END.match(block.text):
            leave_out([block], GUTENBERG)
            header_start, in_licence = index, True


def _leave_out_contents(blocks: list[Block]) -> None:
    """A title such as "Contents", and its entries. An entry is a link, or names a later heading."""
    titles = [index for index, block in enumerate(blocks) if _CONTENTS_TITLE.fullmatch(block.text)]
    if not titles:
        return
    last_use = {
        key: index for index, block in enumerate(blocks) if _may_be_heading(block) for key in _keys(block)
    }
    for title, limit in zip(titles, [*titles[1:], len(blocks)], strict=True):
        seen, end, entries = set[tuple[str, ...]](), title, 0
        for index in range(title + 1, limit):
            block, keys = blocks[index], _keys(blocks[index])
            words = [word.casefold() for word in block.words]
            runs = (tuple(words[at : at + size]) for size in (2, 3) for at in range(len(words)))
            named = {last_use[run] for run in runs if last_use.get(run, 0) > index and len(run) > 1}
            if index == title + 1 and len(named) >= max(
                2, len(words) / _LONGEST_ENTRY
            ):  # All in one paragraph.
                end, entries = index, len(named)
            elif (
                len(words) > _LONGEST_ENTRY
                or index > end + 3
                or (not block.is_link and keys and keys[0] in seen)
            ):
                break
            elif (
                block.is_link
                or _PAGE_AFTER_DOTS.search(block.text)
                or any(last_use.get(key, 0) > index for key in keys)
            ):
                end, entries = index, entries + 1
            elif block.kind == "heading":
                break
            seen.update(keys[:1])
        if entries >= 2:
            leave_out(blocks[title : end + 1], CONTENTS)


def _may_be_heading(block: Block) -> bool:
    is_short = len(block.text) < 120
    return is_short and (block.kind == "heading" or block.text.isupper() or not block.ends_sentence)


def _keys(block: Block) -> list[tuple[str, ...]]:
    """What an entry and its heading have in common: their first words, or the title's first or last words."""
    words = [word.casefold() for word in block.words]
    title = [word for word in words if not _NUMBERING.fullmatch(word)]
    return [tuple(key) for key in (words[:2], title[:3], title[-2:]) if key]


def _leave_out_empty_sections(blocks: list[Block]) -> None:
    """A heading such as "References" goes when all that is under it has gone."""
    reason, next_level = "", 0  # Of the blocks up to the next spoken one, and that one's level as a heading.
    for block in reversed(blocks):
        if block.left_out in (NOTES, NAVIGATION, OUTSIDE_ARTICLE) and len(block.text) > _LONGEST_MARK:
            reason = block.left_out
        elif not block.left_out and block.text:
            if reason and block.level > 1 and next_level <= block.level:
                block.left_out = reason
            reason, next_level = "", block.level or 7
