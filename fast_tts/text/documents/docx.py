"""Reads Word documents. anydoc works out their styles, numbers and equations.

It has no notion of hidden or raised text, and skips a few elements, so the XML is prepared for it first.
"""

import html
import io
import logging
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import anydoc
import regex
from lxml import etree

from fast_tts.errors import InputError, first_line
from fast_tts.text.decoding import LARGEST_TEXT, check_unreadable
from fast_tts.text.documents.archive import Archive, open_archive, text_of
from fast_tts.text.documents.chapters import mark_numbered_headings
from fast_tts.text.documents.html import HtmlReader, parse_html
from fast_tts.text.documents.model import Document

logger = logging.getLogger(__name__)

_LARGEST_XML = 2 * LARGEST_TEXT  # Most of it is formatting.
_MOST_PARAGRAPHS, _MOST_TAGS = 100_000, 2_000_000  # Time and memory grow with these.
# Unicode keeps these characters for a program's own use. They carry our marks through anydoc.
_HIDDEN, _RAISED, _CONTENTS, _KEPT = "\ufdd0\ufdd1", "\ufdd2\ufdd3", "\ufdd4", "\ufdd5"
_TAGS = dict(zip(map(ord, _HIDDEN + _RAISED), ("<span hidden>", "</span>", "<sup>", "</sup>"), strict=True))
_UNUSED_MARKS = regex.compile(f"{_HIDDEN[::-1]}|{_RAISED[::-1]}|[{_CONTENTS}{_KEPT}]")
_SYMBOL_FONT = dict(
    zip(
        "abcdefghijklmnopqrstuvwxyzDFGLPQSWXY£¥®°±³´¸¹»",
        "αβχδεφγηιϕκλμνοπθρστυϖωξψζΔΦΓΛΠΘΣΩΞΨ≤∞→°±≥×÷≠≈",
        strict=True,
    )
)
_LIST_TYPES = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}
_LANGUAGE = regex.compile(rb'<w:lang [^<>]{0,99}?w:val="([\w-]{2,35})"')
_OTHER_PARTS = regex.compile(r"word/(?:(header|footer)\d*|comments)\.xml")


def read_docx(file: Path, raw: bool = False, skip_unreadable: bool = False) -> Document:
    with open_archive(file, "Word document, or has a password") as archive:
        parts = [name for name in archive.sizes if name.lower().endswith((".xml", ".rels"))]
        if sum(archive.sizes[name] for name in parts) > _LARGEST_XML:
            raise InputError(f"{file} holds over {_LARGEST_XML // 10**6} MB of text and formatting; split it")
        try:
            parsed = anydoc.to_document(_prepared(archive, parts, skip_unreadable), "docx")
            source = _blocks(parsed.blocks) + "".join(_left_out(parsed, archive))
        except anydoc.ResourceLimitError as error:
            raise InputError(f"{file} is too large or too deeply nested ({error.limit}); split it") from error
        except (anydoc.ConvertError, etree.XMLSyntaxError, RecursionError) as error:
            raise InputError(f"{file} is not a whole Word document ({first_line(error)})") from error
        del parsed
        source = _UNUSED_MARKS.sub("", source).translate(_TAGS)
        document = Document(HtmlReader(parse_html(source, str(file)), raw).blocks, source)
        if archive.find("word/styles.xml"):  # The language of its default style.
            stated = _LANGUAGE.search(archive.read("word/styles.xml"))
            document.language = stated[1].decode() if stated else ""
        if archive.find("docProps/core.xml"):
            properties = archive.xml("docProps/core.xml")
            document.title, document.author = (text_of(properties, f"{{*}}{n}") for n in ("title", "creator"))
    mark_numbered_headings(document.blocks)
    return document


def _prepared(archive: Archive, parts: list[str], skip_unreadable: bool) -> bytes:
    """Return a copy of the file with its text prepared, and without its pictures."""
    parser, copy = etree.XMLParser(resolve_entities=False), io.BytesIO()
    style_parts = (archive.read(name) for name in parts if regex.match(r"word/styles\d*\.xml", name))
    styles = next((etree.fromstring(part, parser) for part in style_parts), None)
    with zipfile.ZipFile(copy, "w") as zipped:
        for name in parts:
            data = archive.read(name, _LARGEST_XML)
            if regex.search(r"(?i)(?:^|/)document\d*\.xml$", name) and "glossary" not in name:
                if data.count(b"</w:p>") > _MOST_PARAGRAPHS or data.count(b"<") > _MOST_TAGS:
                    limits = f"{_MOST_PARAGRAPHS:,} paragraphs or {_MOST_TAGS:,} XML tags"
                    raise InputError(f"{archive.file} has over {limits}; split it")
                root = etree.fromstring(data, parser)
                inserted = [f"number {n}" for n, _ in enumerate(root.iter("{*}altChunk"), 1)]
                check_unreadable(
                    archive.file, "has inserted files that Word has yet to convert", inserted, skip_unreadable
                )
                if count := len(root.xpath("//*[starts-with(@ProgID, 'Equation')]")):
                    logger.warning("%s has equations that are only pictures (%d)", archive.file, count)
                _Preparer(root, styles).prepare()
                data = etree.tostring(root, encoding="utf-8")
            zipped.writestr(name, data)
    return copy.getvalue()


class _Preparer:
    """Rewrites the XML of a document's body in place."""

    def __init__(self, root: etree._Element, styles: etree._Element | None) -> None:
        self._root, self._w = root, f"{{{etree.QName(root).namespace or ''}}}"
        found = () if styles is None else styles.iter("{*}style")
        self._styles = {style.get(f"{self._w}styleId"): style for style in found}

    def prepare(self) -> None:
        w, root = self._w, self._root
        etree.strip_elements(root, f"{w}rt", f"{w}rubyPr")
        for ruby in list(root.iter(f"{w}ruby")):
            base = "".join(text.text or "" for text in ruby.iter(f"{w}t"))
            ruby.tag, ruby.text, ruby[:] = f"{w}t", base, []
        for sign in list(root.iter(f"{w}noBreakHyphen", f"{w}sym")):
            sign.tag, sign.text = f"{w}t", self._symbol(sign) if sign.tag == f"{w}sym" else "-"
        for box in list(root.iter(f"{w}txbxContent")):  # A text box follows its paragraph.
            run, paragraph = (next(box.iterancestors(w + name), None) for name in "rp")
            if run is not None and paragraph is not None and run.find(f"{w}t") is None:
                paragraph.append(run)
        # Few runs have these properties, so it is quickest to start from the properties.
        runs = dict.fromkeys(_owners(root, f"{w}vanish", f"{w}vertAlign", f"{w}rStyle"))
        for paragraph in _owners(root, f"{w}pStyle"):
            style = self._value(paragraph, "pPr", "pStyle")
            runs |= dict.fromkeys(paragraph.iter(f"{w}r") if self._inherited(style, "vanish") else ())
            name = self._value(self._styles.get(style), "name").lower()
            first = next(paragraph.iter(f"{w}t"), None)
            if name.startswith("toc ") and first is not None:
                first.text = _CONTENTS + (first.text or "")
            elif name.startswith("heading") and first is None:  # Its number may be all that it says.
                etree.SubElement(etree.SubElement(paragraph, f"{w}r"), f"{w}t").text = _KEPT
        for run in runs:
            self._mark(run)
        for frame in root.findall(f".//{w}p/{w}pPr/{w}framePr[@{w}dropCap]"):
            following = (paragraph := frame.getparent().getparent()).getnext()
            if frame.get(f"{w}dropCap") != "none" and following is not None and following.tag == f"{w}p":
                at = int(following.find(f"{w}pPr") is not None)
                following[at:at] = paragraph.findall(f"{w}r") if paragraph.find(f"{w}r[9]") is None else []

    def _mark(self, run: etree._Element) -> None:
        """Put our marks around the text of a run that is hidden or raised."""
        paragraph = next(run.iterancestors(f"{self._w}p"), None)
        own, outer = self._value(run, "rPr", "rStyle"), self._value(paragraph, "pPr", "pStyle")
        hidden, align = (
            self._value(run, "rPr", name) or self._inherited(own, name) or self._inherited(outer, name)
            for name in ("vanish", "vertAlign")
        )
        marks = _HIDDEN if hidden in ("1", "true", "on") else _RAISED * (align == "superscript")
        if marks == _HIDDEN and (equation := next(run.iterancestors("{*}oMath"), None)) is not None:
            equation.addprevious(run)  # An equation cannot carry our marks.
            for each in (run, *run.findall("{*}t")):
                each.tag = self._w + etree.QName(each).localname
        for text in run.findall(f"{self._w}t") if marks else ():
            text.text = f"{marks[0]}{text.text or ''}{marks[1]}"

    def _symbol(self, sign: etree._Element) -> str:
        code = regex.fullmatch(r"(?i)(?:f0|00)?([2-9a-f][\da-f])", sign.get(f"{self._w}char", ""))
        character = chr(int(code[1], 16)) if code and sign.get(f"{self._w}font") == "Symbol" else " "
        return _SYMBOL_FONT.get(character, character if " " <= character <= "?" else " ")

    def _value(self, element: etree._Element | None, *path: str) -> str:
        """Return a property's value. One that is present without a value is switched on."""
        for name in path:
            element = None if element is None else next(element.iterchildren(self._w + name), None)
        return "" if element is None else element.get(f"{self._w}val", "on")

    def _inherited(self, style: str, name: str) -> str:
        for _ in range(20):  # The chain may be a circle.
            if (element := self._styles.get(style)) is None or (value := self._value(element, "rPr", name)):
                return "" if element is None else value
            style = self._value(element, "basedOn")
        return ""


def _owners(root: etree._Element, *properties: str) -> list[etree._Element]:
    """Return the run or paragraph of each of these properties."""
    return [owner for each in root.iter(*properties) for owner in islice(each.iterancestors(), 1, 2)]


def _blocks(blocks: "list[anydoc.Block]", label: str = "") -> str:
    """Return the blocks as HTML. `label` goes in front of the first."""
    parts = []
    for block in blocks:
        if block.list:
            items, kind = block.list.items, _LIST_TYPES.get(block.list.marker, "1")
            tag = "ul" if block.list.marker == "bullet" or any(item.marker_label for item in items) else "ol"
            inner = "".join(f"<li>{_blocks(item.blocks, item.marker_label or '')}</li>" for item in items)
            parts.append(f'<{tag} type="{kind}" start="{block.list.start}">{inner}</{tag}>')
        elif block.table:
            rows = (
                "".join(f"<td>{_blocks(slot.cell.blocks)}</td>" for slot in row if slot.cell)
                for row in block.table.grid
            )
            parts.append(f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>")
        elif block.kind in ("block_quote", "rule"):
            parts.append(_blocks(block.blocks) if block.blocks else "<hr>")
        else:
            text = _inlines(block.content or []) or html.escape(block.text or "")
            text = _math(block.text) if block.kind == "math" else text
            tag = f"h{min(block.level, 6)}" if block.level else "p"
            role = ' role="doc-toc"' * (_CONTENTS in text)
            start = html.escape(label) + " " if label and not parts else ""
            parts.append(f"<{tag}{role}>{start}{text}</{tag}>")
    return "".join(parts)


def _inlines(inlines: "list[anydoc.Inline]") -> str:
    parts = []
    for inline in inlines:
        if inline.kind == "link":
            parts.append(f'<a href="">{_inlines(inline.content or [])}</a>')
        elif inline.kind == "math":
            parts.append(_math(inline.text))
        elif inline.kind == "image":
            parts.append(f'<img alt="{html.escape(inline.alt or "")}">')
        else:
            parts.append("<br>" if inline.kind == "line_break" else html.escape(inline.text or "", False))
    return "".join(parts)


def _math(tex: str | None) -> str:
    return f'<math alttext="{html.escape(tex or "")}"></math>'


def _left_out(parsed: anydoc.Document, archive: Archive) -> Iterator[str]:
    """Yield the notes, headers, footers and comments, so that they are counted."""
    for note in parsed.notes:
        yield f'<div role="doc-footnote">{_blocks(note.blocks)}</div>'
    for name in archive.sizes:
        if part := _OTHER_PARTS.fullmatch(name):
            paragraphs = archive.xml(name).iterfind(".//{*}p")
            text = " ".join("".join(t.text or "" for t in p.iterfind("{*}r/{*}t")) for p in paragraphs)
            yield f"<p {'role=doc-pageheader' if part[1] else 'hidden'}>{html.escape(text)}</p>"
