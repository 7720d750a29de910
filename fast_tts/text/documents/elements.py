"""Which HTML elements are not spoken, and why."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from posixpath import basename
from urllib.parse import unquote

import regex
from selectolax.lexbor import LexborHTMLParser, LexborNode

from fast_tts.text.documents import model
from fast_tts.text.documents.stylesheets import styles_of
from fast_tts.text.items import CODE

Attributes = Mapping[str, str | None]

# These hold no text that a reader of the page sees as prose.
NOT_TEXT = frozenset(
    "head title script style template rt rp audio video iframe canvas select textarea datalist "  # noqa: SIM905
    "noembed noframes epub:case".split()
)
_BY_TYPE = {  # EPUB's `epub:type`, and the same names as ARIA roles after "doc-".
    name: reason
    for reason, names in {
        model.NOTES: "note footnote footnotes endnote endnotes rearnote rearnotes annotation",
        model.CONTENTS: "toc toc-brief loi lot landmarks page-list pagelist",
        model.IMPRINT: "copyright-page imprint colophon",
        model.NAVIGATION: "navigation",
        model.PAGE_MARKS: "pageheader pagefooter",
    }.items()
    for name in names.split()
}
_BY_CLASS = {
    name: reason
    for reason, names in {
        model.NOTES: "footnote footnotes endnotes references reflist mw-references-wrap refbegin",
        model.CONTENTS: "toc table-of-contents",
        model.GUTENBERG: "pg-boilerplate pg-header pg-footer",
        model.HIDDEN: "sr-only visually-hidden visuallyhidden screen-reader-text",
    }.items()
    for name in names.split()
}
_MARK_TYPES = frozenset(("noteref", "annoref", "backlink"))
_MARK_CLASSES = frozenset(("fnanchor", "footnote-ref", "footnote-backref", "headerlink", "mw-editsection"))
_PAGE_CLASS = regex.compile(r"(?:\w+[-_])?(?:page|line|l|verse?)[-_]?(?:n[or]?|num|number)|pagebreak")
_MARK = regex.compile(
    r"(?i)\W*(?:(?:p|pg|page|note|seite|стр)\W*)?(?:\d[\d,– -]*[a-z]?|[ivxlcdm]+|[a-z]|edit.*)?\W*"
)
_NOTE_ID = regex.compile(r"(?:footnote|endnote)-\d+")
_HIDING_STYLE = regex.compile(r"(?i)(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden)")
_IN_MARGIN = regex.compile(r"float\s*:\s*(?:left|right)|(?<![a-z])(?:sidenote|margin|num)(?![\w:-])")
_NOTE_TAGS = ("p", "li", "dd", "div", "aside")
_NOTE_MARK = regex.compile(r"[\[(（〔【]?(?:[※＊*注]?\d{1,4}|[a-z①-⑳注]|[ivx]{1,5}|[*†‡§※↩↑]{1,3})\W{0,2}")
_ASKS_FOR_SCRIPTS = regex.compile(r"(?i)script|browser|cookie|\bjs\b|navigateur|navegador|браузер")

_AROUND_TAGS = frozenset(("aside", "button", "dialog", "footer", "form", "menu"))
_NAMED_AFTER_TEXT = frozenset("html body main h1 h2 h3 h4 h5 h6 a span em strong code".split())  # noqa: SIM905
_AROUND_ROLES = frozenset("alertdialog banner complementary contentinfo dialog menu menubar search".split())  # noqa: SIM905
_AROUND_NAME = regex.compile(
    r"(?<![a-z])(?<!(?:has|with|no)[-_])(?:nav|navbar|navigation|navbox|menu|breadcrumbs?|sidebar|footer|masthead"
    r"|cookies?|consent|newsletter|subscribe|share|sharing|sharedaddy|addtoany|addthis|social|related|recommended|promo|advert|advertisement"
    r"|ads?|sponsored|comments|respond|comment-?(?:form|list)|pagination|skip|modal|popup|toolbar|noprint|infobox|hatnote|catlinks|printfooter"
    r"|sitesub|mw-jump|mw-indicators|sistersitebox|ambox|thumb)(?![a-z])"
)
_CAPTION = regex.compile(r"(?<![a-z])(?<!(?:has|with|no)[-_])(?:caption|credits?|copyright)(?![a-z])")
_OWN_SUBJECT = regex.compile(r"(?:tag|category|topic)-")  # A blog names a post's subjects in its classes.


class ElementRules:
    """The rules for one file. Those for menus and the like apply only to a web page."""

    def __init__(self, body: LexborNode, css: str, is_web_page: bool) -> None:
        self._body, self._is_web_page = body, is_web_page
        self.styles = styles_of(body, css, is_web_page)
        self._half = _prose_length(body) / 2 if is_web_page else 0

    def reason(self, node: LexborNode, tag: str, attributes: Attributes) -> str:
        """Why the element is left out, or an empty string."""
        if tag == "nav":
            return model.NAVIGATION
        if tag == "noscript" and not self._is_only_copy(" ".join(node.text().split())):
            return model.HIDDEN
        if tag == "pre" and ((node.first_child and node.first_child.tag == "code") or _is_highlighted(node)):
            return CODE
        if not (attributes or tag in _AROUND_TAGS or tag == "figcaption" or node.mem_id in self.styles):
            return ""
        identifier, classes = attributes.get("id") or "", (attributes.get("class") or "").split()
        is_hidden = attributes.get("hidden", "until-found") != "until-found"
        if tag not in ("html", "body") and (is_hidden or _HIDING_STYLE.search(attributes.get("style") or "")):
            return model.HIDDEN
        types = f"{attributes.get('epub:type') or ''} {attributes.get('role') or ''}".replace(
            "doc-", ""
        ).split()
        names = [name.lower() for name in classes]
        is_page_mark = "pagebreak" in types or any(map(_PAGE_CLASS.fullmatch, names))
        is_page_mark |= tag == "span" and not self._is_web_page and self._is_in_margin(node, attributes)
        is_mark = is_page_mark or not (_MARK_TYPES.isdisjoint(types) and _MARK_CLASSES.isdisjoint(names))
        # A mark that was never closed, or that links whole words, holds prose.
        if is_mark and (_MARK.fullmatch(node.text()[:100].strip()) or "mw-editsection" in names):
            return model.PAGE_MARKS if is_page_mark else model.NOTES
        if attributes.get("role") == "note":  # In ARIA, this is any remark beside the text.
            types.remove("note")
        if reason := next(filter(None, map(_BY_TYPE.get, types)), ""):
            return reason
        if tag == "li" and _NOTE_ID.fullmatch(identifier):
            return model.NOTES

        # The rest are guesses from names, so they never apply to most of a page.
        reason = next(filter(None, map(_BY_CLASS.get, names)), "") or _BY_CLASS.get(identifier, "") * (
            tag == "div"
        )
        if attributes.get("aria-hidden") == "true" or _HIDING_STYLE.search(self.styles.get(node.mem_id, "")):
            reason = model.HIDDEN
        elif not reason and self._is_web_page and (tag == "figcaption" or _CAPTION.search(" ".join(names))):
            reason = model.CAPTIONS
        elif not reason and self._is_web_page and _is_around_article(node, tag, types, names, identifier):
            reason = model.OUTSIDE_ARTICLE
        return "" if reason and self._is_web_page and _prose_length(node) > self._half > 0 else reason

    def style(self, node: LexborNode, attributes: Attributes) -> str:
        """Return an element's classes and declarations. Those that count most come first."""
        parts = attributes.get("style"), self.styles.get(node.mem_id), attributes.get("class")
        return ";".join(filter(None, parts))

    def _is_in_margin(self, node: LexborNode, attributes: Attributes) -> bool:
        """Say whether an element is a number beside its line. Verse is numbered in steps of five."""
        style = self.style(node, attributes)
        if not (
            _IN_MARGIN.search(style) and regex.fullmatch(r"\s*[1-9]\d{0,3}[05]\s*|\s*5\s*", node.text()[:20])
        ):
            return False
        following = node.next
        return "float" in style or not following or following.tag == "br" or following.html == "\n"

    def _is_only_copy(self, text: str) -> bool:
        """Say whether the text of a `<noscript>` is prose that the page has nowhere else."""
        is_prose = len(text) > 400 or (len(text) > 40 and not _ASKS_FOR_SCRIPTS.search(text))
        return is_prose and self._openings[text[:40]] <= 1

    @cached_property
    def _openings(self) -> Counter[str]:
        return Counter(" ".join(paragraph.text().split())[:40] for paragraph in self._body.css("p"))


def _is_around_article(
    node: LexborNode, tag: str, roles: list[str], classes: list[str], identifier: str
) -> bool:
    if tag in _AROUND_TAGS:
        return not (node.parent and node.parent.tag in ("blockquote", "h1", "h2", "h3", "h4", "p"))
    if tag in _NAMED_AFTER_TEXT:
        return "noprint" in classes
    names = [name for name in classes if not _OWN_SUBJECT.match(name)]
    if (name := _AROUND_NAME.search(identifier.lower())) and not _is_section(node, name[0], classes):
        names.append(name[0])
    is_named = _AROUND_NAME.search(" ".join(names)) or not _AROUND_ROLES.isdisjoint(roles)
    is_picture = (node.attributes.get("typeof") or "").startswith("mw:File")
    return bool(is_named or is_picture) and node.css_first("h1, main") is None


def _is_section(node: LexborNode, name: str, classes: list[str]) -> bool:
    """Say whether an element's id, which holds `name`, is made from its heading, as "social-history" is."""
    if node.css_first("form, textarea, .comment"):
        return False
    heading = node.css_first("h2, h3, h4")
    is_titled = node.tag == "p" or "section" in classes or (heading and name in heading.text().lower())
    is_prose = _prose_length(node) > 0.7 * len(" ".join(node.text().split()))
    return node.tag == "section" or bool(is_titled and is_prose)


def _is_highlighted(node: LexborNode) -> bool:
    classes = " ".join(element.attributes.get("class") or "" for element in (node, node.parent) if element)
    return regex.search(r"highlight|code|lang", classes) is not None


def _prose_length(node: LexborNode) -> int:
    return len(" ".join(node.text().split())) - sum(len(link.text().strip()) for link in node.css("a[href]"))


def mark_notes(tree: LexborHTMLParser, name: str, references: set[tuple[str, str]]) -> None:
    """Give the role of a note to each paragraph whose mark links back to an earlier mark in the text.

    `references` holds the file and the id of each such mark, and grows from one page of a book to the next.
    """
    notes = {}
    for link in tree.css("a[href*='#']"):
        path, _, fragment = unquote(link.attributes["href"] or "").partition("#")
        links_back = (basename(path or name), fragment) in references
        if not ((mark := _NOTE_MARK.fullmatch(link.text().strip())) or links_back):
            continue
        outer, is_first = link, True
        for _level in range(3):  # The link may be in a `<sup>` or a `<span>`.
            if outer.parent and outer.tag not in _NOTE_TAGS:
                before = [each for each in (outer.prev, outer.prev and outer.prev.prev) if each]
                is_first &= not any(
                    each.text(deep=False)[-9:].strip(" \n\t[(") or (each.child and each.child.child)
                    for each in before
                )
                outer = outer.parent
        if links_back and (is_first or not mark or mark[0][0] in "↩↑"):
            notes[outer.mem_id] = outer
        elif not is_first:
            for near in (link, link.parent, link.prev, link.first_child):
                attributes = near.attributes if near and near.tag in ("a", "sup", "span") else {}
                references.add((basename(name), attributes.get("id") or attributes.get("name") or "#"))
    for note in notes.values():
        if note.tag in _NOTE_TAGS and (note.tag != "div" or not note.css_first("p")):
            note.attrs["role"] = "doc-footnote"
