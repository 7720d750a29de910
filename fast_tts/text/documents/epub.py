"""EPUB 2 and 3: the pages in reading order, the table of contents and the metadata."""

import logging
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

import regex

from fast_tts.errors import InputError
from fast_tts.text.decoding import LARGEST_TEXT, check_unreadable, too_large
from fast_tts.text.documents import model
from fast_tts.text.documents.archive import Archive, open_archive, text_of
from fast_tts.text.documents.elements import mark_notes
from fast_tts.text.documents.html import HtmlReader, parse_html
from fast_tts.text.documents.matter import is_imprint_page
from fast_tts.text.documents.model import Block, Chapter, Document, leave_out

logger = logging.getLogger(__name__)

_MOST_PAGES = 20_000
_LARGEST_CSS = 500_000
_IMPORT = regex.compile(r"""@import\s*+(?:url\()?["']?([^"'();\s]++)["']?\)?\s*+;""")
_BY_GUIDE_TYPE = {"toc": model.CONTENTS, "copyright-page": model.IMPRINT, "colophon": model.IMPRINT}


def read_epub(file: Path, encoding: str | None, raw: bool = False, skip_unreadable: bool = False) -> Document:
    with open_archive(file, "EPUB") as archive:
        return _Book(archive, encoding).read(raw, skip_unreadable)


class _Book:
    """The package file, and what it points to."""

    def __init__(self, archive: Archive, encoding: str | None) -> None:
        self._archive, self._encoding = archive, encoding
        root = archive.xml("META-INF/container.xml").find(".//{*}rootfile")
        self._package_name = "" if root is None else root.get("full-path", "")
        self._package = archive.xml(self._package_name, encoding)
        self._stylesheets: dict[str, str] = {}
        self._items = {item.get("id", ""): item for item in self._package.iterfind(".//{*}item")}

    def read(self, raw: bool, skip_unreadable: bool) -> Document:
        (pages, missing), package, outline = self._pages(), self._package, []
        with suppress(InputError, KeyError, ParseError):  # The book can be read without it.
            outline = [(" ".join(title.split()), target, level) for title, target, level in self._outline()]
        for title, (name, _), _ in outline:
            if name not in self._archive.sizes and ":" not in name:
                missing[name] = missing.get(name) or title
        names = [f"{name} ({title})" if title else name for name, title in missing.items()]
        check_unreadable(self._archive.file, "lacks pages", names, skip_unreadable)
        authors = [" ".join((creator.text or "").split()) for creator in package.iterfind(".//{*}creator")]
        document = Document([], title=text_of(package, ".//{*}title"), author=", ".join(authors))
        document.language = text_of(package, ".//{*}language")
        guide = {
            self._resolve(reference.get("href", ""))[0]: _BY_GUIDE_TYPE.get(reference.get("type", ""), "")
            for reference in package.iterfind(".//{*}reference")
        }
        starts, sources, references = dict[tuple[str, str], int](), [], set[tuple[str, str]]()
        for name, reason in pages.items():
            sources.append(self._archive.text(name, self._encoding))
            tree = parse_html(sources[-1], f"{name} in {self._archive.file}")
            mark_notes(tree, name, references)
            links = (
                link.attributes
                for link in tree.css("link[rel=stylesheet i]")
                if link.attributes.get("media") in (None, "all", "screen")
            )
            reader = HtmlReader(
                tree,
                raw,
                "".join(self._css(self._resolve(link.get("href") or "", name)[0]) for link in links),
            )
            if reason == model.NAVIGATION_PAGE:  # It may hold other text beside its `<nav>`.
                for block in reader.blocks:
                    block.left_out = reason
            leave_out(reader.blocks, reason or _matter(reader.blocks, guide.get(name, "")))
            starts |= {(name, id): len(document.blocks) + at for id, at in (reader.anchors | {"": 0}).items()}
            document.blocks += reader.blocks
        document.source = "\n".join(sources)
        with suppress(InputError, KeyError, ParseError):  # The book can be read without it.
            document.cover = self._cover()
        document.chapters = [
            Chapter(title, starts.get(target, starts[target[0], ""]), level)
            for title, target, level in outline
            if (target[0], "") in starts
        ]
        return document

    def _css(self, name: str) -> str:
        """Return a stylesheet after those that it imports. One that is missing hides nothing."""
        if name not in self._stylesheets:
            self._stylesheets[name] = ""  # The imports may form a circle.
            if self._archive.sizes.get(name, _LARGEST_CSS) < _LARGEST_CSS and len(self._stylesheets) < 100:
                css = self._archive.read(name).decode("utf-8-sig", "replace")
                imported = {self._resolve(href, name)[0]: None for href in _IMPORT.findall(css)}
                self._stylesheets[name] = "".join([*map(self._css, imported), css, "\n"])[-_LARGEST_CSS:]
        return self._stylesheets[name]

    def _resolve(self, href: str, base: str | None = None) -> tuple[str, str]:
        """The stored name of a link's file, and its fragment."""
        path, _, fragment = href.partition("#")
        base = base or self._package_name
        name = posixpath.normpath(posixpath.join(posixpath.dirname(base), unquote(path))) if path else base
        return self._archive.find(name) or name, unquote(fragment)

    def _pages(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return each file of the reading order with why it is left out, and those that are missing."""
        archive, pages = self._archive, dict[str, str]()
        references, missing, in_other_case = self._package.findall(".//{*}itemref"), dict[str, str](), []
        if len(references) > _MOST_PAGES:
            raise InputError(f"{archive.file} has over {_MOST_PAGES:,} pages; split it")
        for reference in references:
            if (item := self._items.get(reference.get("idref", ""))) is None:
                missing[reference.get("idref", "")] = ""
            elif (item := self._as_html(item)) is not None:
                name, written = self._resolve(item.get("href", ""))[0], unquote(item.get("href", ""))
                if name not in archive.sizes:
                    is_spoken = reference.get("linear") != "no" and not _has(item, "nav")
                    missing |= {name: ""} if is_spoken else {}
                    continue
                in_other_case += [name] * (not name.endswith(posixpath.normpath(written).lstrip("./")))
                reason = model.NON_LINEAR if reference.get("linear") == "no" else ""
                pages.setdefault(name, model.NAVIGATION_PAGE if _has(item, "nav") else reason)
        if sum(map(archive.sizes.__getitem__, pages)) > LARGEST_TEXT:
            raise too_large(archive.file)
        if not self._encrypted().isdisjoint(pages):
            raise InputError(f"{archive.file} is locked by DRM, and cannot be read")
        if not pages:
            raise InputError(f"{archive.file} is not a whole EPUB (it has no page of text)")
        if names := in_other_case:
            logger.warning(
                "%s names pages in another case (%d): %.200s", archive.file, len(names), ", ".join(names)
            )
        return pages, missing

    def _as_html(self, item: Element) -> Element | None:
        """The item, or the first of its fallbacks that is HTML."""
        for _ in range(10):  # The chain may be a circle.
            if "html" in item.get("media-type", "html"):
                return item
            item = self._items.get(item.get("fallback", ""), item)
        return None

    def _encrypted(self) -> set[str]:
        if not self._archive.find("META-INF/encryption.xml"):
            return set()
        references = self._archive.xml("META-INF/encryption.xml").iterfind(".//{*}CipherReference")
        return {self._resolve(reference.get("URI", ""), "root")[0] for reference in references}

    def _cover(self) -> bytes | None:
        named = [meta.get("content") for meta in self._package.iterfind(".//{*}meta[@name='cover']")]
        for id, item in self._items.items():
            if (_has(item, "cover-image") or id in named) and item.get("media-type", "").startswith("image/"):
                return self._archive.read(self._resolve(item.get("href", ""))[0])
        return None

    def _outline(self) -> Iterator[tuple[str, tuple[str, str], int]]:
        """Title, target and level, from EPUB 3's navigation page or else from EPUB 2's NCX."""
        for item in sorted(self._items.values(), key=lambda item: not _has(item, "nav")):
            name = self._resolve(item.get("href", ""))[0]
            if _has(item, "nav"):
                lists = parse_html(self._archive.text(name, self._encoding), name).css("nav")
                lists.sort(key=lambda nav: "toc" not in (nav.attributes.get("epub:type") or "").split())
                for link in lists[0].css("a[href]") if lists else ():
                    level, parent = 0, link.parent
                    while parent:  # An entry with no link only groups the others.
                        level += parent.tag == "li" and any(child.tag == "a" for child in parent.iter())
                        parent = parent.parent
                    yield link.text(), self._resolve(link.attributes["href"] or "", name), level
                return
            if item.get("media-type") == "application/x-dtbncx+xml":
                top = self._archive.xml(name, self._encoding).findall("{*}navMap/{*}navPoint")
                points = [(point, 1) for point in reversed(top)]
                while points:
                    point, level = points.pop()
                    points += [(child, level + 1) for child in reversed(point.findall("{*}navPoint"))]
                    for content in point.findall("{*}content"):
                        yield (
                            text_of(point, "{*}navLabel/{*}text"),
                            self._resolve(content.get("src", ""), name),
                            level,
                        )
                return


def _has(item: Element, property: str) -> bool:
    return property in item.get("properties", "").split()


def _matter(blocks: list[Block], by_guide: str) -> str:
    """Why a whole page is left out. The guide may point into a page that has the story too."""
    texts = [block for block in blocks if block.text and not block.left_out]
    links = sum(block.is_link for block in texts)
    has_prose = any(len(block.text) > 200 for block in texts)
    if not has_prose and (by_guide == model.CONTENTS or (links >= 3 and links >= len(texts) - 2)):
        return model.CONTENTS if links or not any(block.ends_sentence for block in texts[-1:]) else ""
    is_short = sum(len(block.text) for block in texts) < 4000
    return model.IMPRINT if (by_guide == model.IMPRINT and is_short) or is_imprint_page(texts) else ""
