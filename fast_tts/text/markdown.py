"""markdown-it, for the small pieces that the normaliser cuts: the start of a line, or a word with markup."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline

from fast_tts.text.items import UNKNOWN_TAGS, Boundary
from fast_tts.text.spoken import CITATION, SpokenText
from fast_tts.text.words import UNSPACED

# These find where a construct ends, so that the text is never cut inside one. All have a bounded length.
_IN_PARAGRAPH = r"(?:[^\n]|\n(?![^\S\n]*\n))"
_LABEL = rf"\[(?:(?![\[\]]){_IN_PARAGRAPH}|\[[^\[\]\n]{{0,200}}\](?:\([^\s()]{{0,2000}}\))?){{0,200}}+\]"
_TARGET = (
    r"\((?:<[^<>\n]{0,2000}>|(?:[^\s()]|\([^\s()]{0,200}\)){0,2000}+)"
    r"(?:\s+(?:\"[^\"\n]{0,200}\"|'[^'\n]{0,200}'))?\)"
)
LINK = regex.compile(rf"(?P<label>{_LABEL})(?P<target>{_TARGET})")
# A second label with a capital letter is more often text, as in "[Fireball][Level 3]".
REFERENCE = regex.compile(
    rf"(?<![\w\])])(?!\[[\^\d, –-]*\])(?P<picture>(?<=!)|(?=\[!))?(?P<text>{_LABEL})"
    r"\[(?!\^)(?(picture)|(?![\p{Lu}\p{Lo}]))(?P<label>[\w .-]{0,50})\]"
)
CODE = regex.compile(rf"(?P<ticks>`++){_IN_PARAGRAPH}{{1,200}}?(?<!`)(?P=ticks)(?!`)")
_VALUE = r"""(?:"[^"<]{0,2000}"|'[^'<]{0,2000}'|[^\s"'<>]{1,2000})"""
_ATTRIBUTE = rf"\s+(?:[\w:-]{{1,40}}\s*=\s*{_VALUE}|hidden|open|controls)"
_GAME_VALUE = rf"(?<=<(?:color|size|font|align|alpha|link|mark|sprite|style|voffset))={_VALUE}"
TAG = regex.compile(
    rf"<(?P<end>/)?(?P<name>[A-Za-z][\w:-]{{0,30}})(?P<more>(?:{_GAME_VALUE})?(?:{_ATTRIBUTE}){{0,20}}\s?/?)>"
)
_OWN = r"(?!</?(?P=name)\b)."
_NESTED = rf"<(?P=name)\b(?:{_OWN}|<(?P=name)\b(?:{_OWN}){{0,2000}}+</(?P=name)>){{0,4000}}+</(?P=name)>"
_CONTENT = rf"(?:{_OWN}|{_NESTED}){{0,20000}}+</(?P=name)>"
_ANY_ELEMENT = regex.compile(rf"(?s)<(?P<name>\w+)[^<>]*+>{_CONTENT}")
# Text that only mentions one of these tags must not hide what follows.
_SPECIAL_ELEMENT = regex.compile(
    r"(?s)<(?P<name>head|math|nav|noscript|ol|pre|script|style|svg|template)(?:\s[^<>]{0,500})?>"
    rf"(?! \p{{Ll}}|[.,;:)]){_CONTENT}"
    rf"|(?i:<(?P<name>code|sup|title|rt|rp)(?: [^<>\n]{{0,200}})?>"
    rf"(?:(?!\n){_OWN}){{0,1000}}+</(?P=name)>[/⁄]?)"
    r"|<!--(?:(?!<!--).){0,20000}?-->|<(?:!(?i:doctype)|\?xml)[^<>]{0,200}>"
    r"|<!\[CDATA\[(?:(?!<!\[).){0,20000}?\]\]>"
)
# Between single dollar signs, two words in a row or the end of a sentence mean prices, and not a formula.
_PROSE = rf"[.!?]\s|[{UNSPACED}]|(?<![\\\p{{L}}])\p{{L}}{{2,}} \p{{L}}{{2}}"
FORMULA = regex.compile(
    rf"\$\$(?P<tex>{_IN_PARAGRAPH}{{1,2000}}?)\$\$"
    rf"|\\\((?P<tex>(?:(?!\\\(){_IN_PARAGRAPH}){{1,2000}}?)\\\)"
    rf"|\\\[(?P<tex>(?:(?!(?<!\\)\\\[){_IN_PARAGRAPH}){{1,2000}}?)\\\]"
    rf"|\\begin\{{(?P<name>[a-z]+\*?)\}}(?P<tex>(?:(?!\\begin\{{(?P=name)){_IN_PARAGRAPH}){{1,2000}}?)\\end\{{(?P=name)\}}"
    r"|(?<![\p{Latin}\d])\$(?![\s$]|[\d.,]+[kKmMbB]?[,;:)]?(?: \p{L}{2}|/\p{L}{2}))"
    rf"(?P<tex>(?:\{{[^{{}}$\n]{{0,80}}\}}|\\\$|(?!{_PROSE})[^$\n]){{1,300}}+)(?<![\s(/–-])\$(?![\p{{Latin}}\d])"
)

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
BLOCK_TAGS = frozenset(
    "article aside blockquote body caption center dd details div dl dt figcaption figure footer header hr "  # noqa: SIM905
    "html li main ol p pre section summary table tbody tfoot thead tr ul".split()
).union(_HEADINGS)
_INLINE_TAGS = frozenset(
    "a abbr b big br cite code del em emphasis font i img ins kbd mark q ruby s samp small span strike "  # noqa: SIM905
    "strong sub sup td th tt u var wbr".split()
)
_WRAPPERS = ("answer", "final", "output", "response", "result", "speak")  # Models put these around a reply.
_WITHOUT_END = ("br", "hr", "li", "p", "td", "th", "tr", "wbr")  # These often have spaces around them.
_IN_SENTENCE = regex.compile(r"\p{L} \0(?: \p{Ll}|[.,;!?)])")
_OPENS_TEXT = regex.compile(rf"[[\p{{L}}\p{{N}}<]--[{UNSPACED}\p{{Hangul}}]]", regex.V1)
_BARE_URL, _REFERENCE_OUTSIDE_CODE, _LINK_OUTSIDE_CODE = (
    regex.compile(f"{CODE.pattern}(*SKIP)(*FAIL)|{pattern}")
    for pattern in (r"(?<=://[^\s/]{1,250})/[^\s\]<>]+", REFERENCE.pattern, LINK.pattern)
)
_ENDS_IN_DIGIT = regex.compile(r"(?r)\d \Z")
_OPERAND = regex.compile(rf"[[\p{{L}}\p{{N}}()]--[{UNSPACED}\p{{Hangul}}]]", regex.V1)


class LineStart(NamedTuple):
    """What the markers at the start of a line mean."""

    length: int
    heading_level: int
    is_item: bool
    is_quote: bool
    number: str  # Of an item in an ordered list. It is spoken.


@lru_cache(256)
def parse_line_start(head: str) -> LineStart:
    """`head` has no letters. One is added, so that the parser sees a line with content."""
    parsed = _LINES.parse(head.replace("•", "-") + "x")
    tokens = {token.type: token for token in parsed}
    heading, item, content = map(tokens.get, ("heading_open", "list_item_open", "inline"))
    return LineStart(
        len(head) + 1 - len(content.content) if content else 0,
        int(heading.tag[1]) if heading else 0,
        item is not None,
        "blockquote_open" in tokens,
        ". ".join(token.info for token in parsed if token.type == "list_item_open" and token.info),
    )


def match_element(
    text: str, pos: int, endpos: int | None = None, partial: bool = False
) -> regex.Match[str] | None:
    """Match an element that the HTML reader must see whole. Of the others, only the tags are dropped."""
    tag = TAG.match(text, pos, endpos, partial=partial)
    if tag and not tag.partial and tag["more"].strip() and not tag["end"] and tag["name"] != "img":
        from fast_tts.text.documents.html import is_left_out

        if is_left_out(tag[0]):
            return _ANY_ELEMENT.match(text, pos, endpos, partial=partial)
    return _SPECIAL_ELEMENT.match(text, pos, endpos, partial=partial)


def boundary_of(tag: str) -> Boundary:
    """Return the kind of block that an HTML element starts."""
    if tag in _HEADINGS:
        return Boundary("heading", int(tag[1]))
    return Boundary("break" if tag == "hr" else "paragraph")


class InlineReader:
    """Adds the words of inline Markdown to `spoken`."""

    def __init__(self, spoken: SpokenText) -> None:
        self._spoken = spoken
        self.open_markers: dict[str, int] = {}  # Of emphasis: how many of each are not closed yet.

    def read(self, source: str, before: str, after: str) -> None:
        """`before` is the character before `source`, and `after` one or two that follow it."""
        spoken = self._spoken
        if "://" in source:  # The marks in a URL are not emphasis.
            source = _BARE_URL.sub(lambda url: regex.sub(r"[_~*]+(?=[\w(/])", "-", url[0]), source)
        if "【" in source:  # markdown-it tries its rules only at ASCII punctuation.
            source = CITATION.sub(lambda mark: "&" * (mark[0][0] == "【") + mark[0], source)
        if "]" in source:
            source = _LINK_OUTSIDE_CODE.sub(_unless_call, _REFERENCE_OUTSIDE_CODE.sub(_as_link, source))
        (inline,) = _INLINE.parseInline(source, {"before": before, "after": after})
        for token in inline.children or ():
            kind, content, meta = token.type, token.content, token.meta
            if kind in ("text", "code_inline"):
                spoken.add(content.replace("&【", "【"))
            elif kind in ("softbreak", "hardbreak"):
                spoken.add_exactly(" ")
            elif kind == "marker":
                self._add_marker(content, meta["before"], meta["after"][0])
            elif kind == "citation":
                spoken.add_citation(content.lstrip("&"))
            elif kind == "formula":
                spoken.add_formula(meta["match"]["tex"])
            elif kind == "element":
                self._add_element(content)
            elif kind == "tag":
                self._add_tag(**meta)
            elif kind == "image":
                spoken.add_picture(" ".join(content.split()))
            else:
                spoken.drop("markup")

    def _add_element(self, source: str) -> None:
        from fast_tts.text.documents.html import read_element  # Late, because few strings have HTML.

        read_element(source, self._spoken, self._read_in_element)

    def _read_in_element(self, text: str) -> None:
        """The HTML parser has decoded the entities, so what looks like a tag or an entity now is text."""
        self.read(regex.sub(r"[<&](?=[\w/#!])", r"\\\g<0>", text), " ", " ")

    def _add_tag(self, match: regex.Match[str], before: str, after: str) -> None:
        name, spoken = match["name"].lower(), self._spoken
        is_known = name in BLOCK_TAGS or name in _INLINE_TAGS or name in _WRAPPERS
        has_markup = match["end"] or (
            match["more"].strip() if is_known else regex.search("[=/]", match["more"])
        )
        if not has_markup and _is_word(match, is_known, spoken.tail[-2:-1] + before, after):
            spoken.add_exactly(match[0])
        elif name in BLOCK_TAGS:
            spoken.emit(Boundary() if match["end"] else boundary_of(name))
            self.open_markers.clear()
        elif name == "br" or (name == "s" and match["end"] and after[0] == "<"):  # In SSML, it is a sentence.
            spoken.add_exactly(" ")
        elif name == "img":
            self._add_element(match[0])
        elif is_known or has_markup:
            is_empty = not is_known and match["more"].endswith("/")
            spoken.drop("cell" if name in ("td", "th") else "content" if is_empty else "markup")
        else:
            spoken.skip(UNKNOWN_TAGS, name)

    def _add_marker(self, run: str, before: str, after: str) -> None:
        """Emphasis is judged without waiting for its end. Unlike in CommonMark, `2*3*4` keeps its stars."""
        marker, is_open, is_double = run[0], self.open_markers.get(run[0], 0) > 0, len(run) > 1
        is_inside = bool(_OPERAND.match(before) and _OPERAND.match(after)) and before != "(" and after != ")"
        if marker in "`~":
            is_text = run == "~"
        elif is_inside and (marker == "_" or (before + after).isdecimal()):
            is_text = not (is_open and is_double and marker == "*")
        elif is_inside:
            is_text = not is_open and (not is_double or after.isdecimal())
        elif is_open and not before.isspace():
            is_text = False
        elif _ENDS_IN_DIGIT.search(self._spoken.tail) and (after.isdecimal() or after.isspace()):
            is_text = marker == "*" and after.isspace()
        elif _OPERAND.match(before) and before != "(":  # Nothing is open, as in "A*".
            is_text = marker == "*" and not is_double
        else:
            is_text = after.isspace() and before.isspace() and not is_double
        if is_text:
            self._spoken.add_exactly(run)
            return
        self._spoken.drop("markup")
        closes = is_open and not before.isspace() and not (before in "([“«" and after.isalnum())
        count = self.open_markers.get(marker, 0) + (-len(run) if closes else len(run) * (not after.isspace()))
        self.open_markers[marker] = max(0, count)


def _is_word(tag: regex.Match[str], is_known: bool, before: str, after: str) -> bool:
    """Whether a start tag with no attributes is text, as in `List<String>`, `Press <A>` or a line `<Run>`."""
    name, starts_line = tag["name"], before[-1] == "\n"
    if not is_known:  # Models wrap text in tags of their own.
        is_alone = after[0] == " " or (after in ("\n", "\n\n") and "_" not in name)
        return not (starts_line and name.islower()) or is_alone or bool(tag["more"].strip())
    if len(name) == 1 and name != "p" and after[0] == " " and after[1:].islower():  # As in "<P> pauses".
        return True
    if name.istitle() and not (starts_line and name.lower() in (*_WRAPPERS, *_WITHOUT_END)):
        return name.lower() not in ("br", "hr", *_HEADINGS) and not _OPENS_TEXT.match(after)
    return name.lower() not in _WITHOUT_END and _IN_SENTENCE.match(f"{before}\0{after}") is not None


def _as_link(reference: regex.Match[str]) -> str:
    """A number as the label is counted as a citation."""
    label = reference["label"]
    return f"{reference['text']}(#)" + f"[^{label}]" * label.isdecimal()


def _unless_call(link: regex.Match[str]) -> str:
    """`items[0](twice)` is code, and not a link."""
    is_call = (
        link.start() > 0
        and link.string[link.start() - 1].isalnum()
        and not regex.search("[./:#]", link["target"])
    )
    return f"{link['label']}\\{link['target']}" if is_call else link[0]


def _rule(kind: str, matcher: Callable[..., regex.Match[str] | None]) -> Callable[[StateInline, bool], bool]:
    def rule(state: StateInline, silent: bool) -> bool:
        if not (match := matcher(state.src, state.pos, state.posMax)):
            return False
        if silent and kind == "citation":  # The link rule is looking for the end of its label.
            return False
        if not silent:
            token = state.push(kind, "", 0)
            before = state.src[state.pos - 1] if state.pos else state.env["before"]
            after = (state.src[match.end() : match.end() + 2] + state.env["after"])[:2]
            token.content, token.meta = match[0], {"match": match, "before": before, "after": after}
        state.pos = match.end()
        return True

    return rule


class _Parser(MarkdownIt):
    """Links are only dropped, so every target is valid, and none needs encoding."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url


_LINES = MarkdownIt("zero").enable(["blockquote", "heading", "list"])
_INLINE = _Parser("zero").enable(["autolink", "backticks", "entity", "escape", "image", "link", "newline"])
_MARKER = regex.compile(rf"\*+|_+|~+|(?!{CODE.pattern})`+")
_MARKED_CITATION = regex.compile(f"(?:&(?=【))?(?:{CITATION.pattern})")
_INLINE.inline.ruler.before("escape", "formula", _rule("formula", FORMULA.match))
_INLINE.inline.ruler.before("backticks", "marker", _rule("marker", _MARKER.match))
_INLINE.inline.ruler.after("link", "citation", _rule("citation", _MARKED_CITATION.match))
_INLINE.inline.ruler.after("autolink", "tag", _rule("tag", TAG.match))
_INLINE.inline.ruler.after("autolink", "element", _rule("element", match_element))
