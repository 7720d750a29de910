"""Text as people and language models write it, to the characters that are spoken. It may come in pieces.

The text is cut into units: the start of a line, a run of plain words, or one word with markup. A unit is read
only when no later text can change where it ends. So the words are the same however the text arrives.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import regex

from fast_tts.text import markdown
from fast_tts.text.cast import Cast
from fast_tts.text.items import (
    CODE,
    PAUSE,
    REASONING,
    VOICE,
    Boundary,
    Item,
    Skipped,
    pause_of,
    voice_of,
)
from fast_tts.text.spoken import CITATION, CSI, INVISIBLE, WRAP_WITHOUT_SPACE, SpokenText, joined
from fast_tts.text.words import UNSPACED, written_words

logger = logging.getLogger(__name__)

_LONGEST_UNIT = 4000

_INCOMPLETE = regex.compile(rf"(?r)(?:{CSI}|\x1b)\Z")
_LINE_END = regex.compile(r"\r\n?|[\x85\u2028]|(\u2029)")
_SPACE = regex.compile(r"\s{2,}|[^\S ]")  # All but a single plain space.

_WIDE = rf"{UNSPACED}，。、！？；：「」『』（）"  # A unit may end before any of these, as before a space.
_PLAIN = rf"[[\p{{L}}\p{{N}}\p{{M}}.,:;!?'\"‘’“”«»()%¿¡…–—-]--[{_WIDE}\ufe0f\u20e3]]"
_PLAIN_RUN = regex.compile(rf"(?:{_PLAIN}{{0,{_LONGEST_UNIT}}}+(?:[^\S\n]|[{_WIDE}]))++", regex.V1)
_PLAIN_WORD = regex.compile(f"{_PLAIN}+", regex.V1)
_UNIT_END = regex.compile(rf"[\s|{_WIDE}]")
_OPENER_OR_END = regex.compile(rf"[\s|{_WIDE}\\$`\[<【]")
_OPEN_WORD = regex.compile(r"(?r)\S{0,100}\Z")
_ENDS_SENTENCE = regex.compile(r"(?r)[.!?…,;:][\p{P}*_]*\Z")

_HEAD = regex.compile(r"[^\p{L}\p{N}\n]{0,400}+[^\p{L}\n]{0,12}+")
SCENE_BREAK = regex.compile(r"(?:[-*_=~#•·⁂+]\s*){3,}|⁂")
_TABLE_RULE = regex.compile(r"(?=.*\|)(?=.*-)[\s|:+-]+")
_CHECKBOX = regex.compile(r"\[[ xX]\] |\[\^[\w-]{1,40}\]:|\[!(?=[A-Z]{3})[A-Z]{3,9}\]")
_FENCE = regex.compile(r"(?P<fence>`{3,20})[^`\n]{0,100}\n|(?P<fence>~{3,4})[\w +-]{0,30}\n")
_DEFINITION = regex.compile(
    r"\[(?!\^)[^\[\]\n]{1,200}\]: +(?=<?[\w.-]*[:/#]|\w+\.\w)\S{1,2000}(?: +[\"'(][^\n]{0,200})? *\n"
)
_FRONT_MATTER = regex.compile(
    r"---[^\S\n]*\n(?=[\w-]+:)(?:(?:[\w-]+:|[ \t#]|- )[^\n]{0,2000}\n|\n){1,300}?(?:---|\.\.\.)[^\S\n]*\n"
    r"|\+\+\+[^\S\n]*\n(?=[\w.]+ *=|\[)(?:[^\n]{0,2000}\n){1,300}?\+\+\+[^\S\n]*\n"
)

_THINK = "(?P<name>think|thinking|thought|reasoning)"
# Text that only mentions one of these tags must not hide what follows it.
_STARTS_REASONING = regex.compile(rf"(?<!\p{{L}} ?)<{_THINK}>(?=[^ ]| \P{{Ll}})")
_SHORT_REASONING = regex.compile(rf"<{_THINK}>(?P<text>(?:(?!<(?P=name)>)[^\n]){{0,1000}}?)</(?P=name)>")
_EMBEDDED_IMAGE = regex.compile(r"(?<=!)\[[^\[\]\n]{0,200}\]\(data:|<img [^<>]{0,200}?src=[\"']data:")
_FENCE_IN_LINE = regex.compile(r"(?P<fence>`{3,20})[\w+-]{0,20}\n")
# By first character: constructs that are a unit of their own, and those that continue a word.
_ALONE = {
    "[": (PAUSE, VOICE, _EMBEDDED_IMAGE),
    "<": (_STARTS_REASONING, _EMBEDDED_IMAGE, _SHORT_REASONING),
    "`": (_FENCE_IN_LINE,),
}
_SPANS = {
    "[": (markdown.LINK, markdown.REFERENCE, CITATION),
    "【": (CITATION,),
    "<": (markdown.ELEMENT, markdown.TAG),
    "`": (markdown.CODE, regex.compile("`++")),
    "$": (markdown.FORMULA,),
    "\\": (markdown.FORMULA, regex.compile(r"\\[[:punct:]]")),
}


class _Incomplete(Exception):
    """More text is needed to decide."""


def spoken_text(text: Iterable[Item], raw: bool = False, cast: Cast | None = None) -> str:
    """A whole text on one line, without its tags."""
    parts = TextNormalizer(raw, cast).flush(text) if isinstance(text, str) else text
    return joined(
        "".join(part if isinstance(part, str) else " " * (type(part) is not Skipped) for part in parts)
    )


class TextNormalizer:
    """Reads Markdown, with the HTML and TeX in it. If `raw`, it only joins wrapped lines and finds tags."""

    def __init__(self, raw: bool = False, cast: Cast | None = None) -> None:
        self._raw, self._cast, self._spoken = raw, cast, SpokenText()
        self._inline = markdown.InlineReader(self._spoken)
        # `_text[_at:]` has not been read. The characters before it are there for patterns that look back.
        self._text, self._at, self._incomplete = "\n", 1, ""
        self._is_final = self._has_started = False
        self._at_line_start = True
        self._line: Literal["none", "text", "quote", "heading", "row"] = "none"
        self._in_table = False
        self.left_out: Counter[str] = Counter()
        self._skip: tuple[regex.Pattern[str], str] | None = None  # Its end, and its reason.

    def add(self, piece: str) -> list[Item]:
        text = self._incomplete + piece
        escape = _INCOMPLETE.search(text)
        text, incomplete = (
            INVISIBLE.sub("", text[: escape.start()] if escape else text),
            escape[0] if escape else "",
        )
        self._incomplete = "\r" * text.endswith("\r") + incomplete
        return self._read(text.removesuffix("\r"), is_final=False)

    def flush(self, piece: str = "") -> list[Item]:
        text, self._incomplete = INVISIBLE.sub("", self._incomplete + piece), ""
        return self._read(text, is_final=True)

    def flush_on_stall(self) -> list[Item]:
        """Also read a last word that ends in punctuation, unless it is inside a link or the like."""
        if self._skip or not _ENDS_SENTENCE.search(self._text, self._at):
            return []
        held = self._text[self._at :]
        return [] if regex.search(r"[\[<$`\\]|://|https?:", held) else self.flush()

    def close(self, piece: str = "") -> list[Item]:
        """Read the last piece, and all that was held back."""
        items = self.flush(piece)
        if self._skip and self._skip[1] and not self._skip[0].search(self._text + "\n", self._at):
            logger.warning("the text ends inside a block of %s, which was not spoken", self._skip[1])
        return items

    def _read(self, text: str, is_final: bool) -> list[Item]:
        kept = max(0, self._at - 2)
        self._text = self._text[kept:] + _LINE_END.sub(lambda end: "\n\n" if end[1] else "\n", text)
        self._at, self._is_final = self._at - kept, is_final
        try:
            while self._at < len(self._text):
                if self._skip:
                    self._read_skipped(*self._skip)
                elif self._at_line_start:
                    self._read_line_start()
                else:
                    self._read_unit()
        except _Incomplete:
            pass
        items = self._spoken.take()
        for item in items:
            if isinstance(item, Skipped):
                self.left_out[item.reason] += len(written_words(item.text))
        return [_SPACE.sub(" ", item) if isinstance(item, str) else item for item in items]

    def _match(self, at: int, *patterns: regex.Pattern[str]) -> regex.Match[str] | None:
        for pattern in patterns:
            if match := pattern.match(self._text, at, partial=not self._is_final):
                if match.partial:
                    raise _Incomplete
                self._need(match.end() if pattern is VOICE else 0)  # A link's target may follow.
                return match
        return None

    def _need(self, position: int) -> None:
        if position >= len(self._text) and not self._is_final:
            raise _Incomplete

    def _read_skipped(self, end: regex.Pattern[str], reason: str) -> None:
        match = end.search(self._text, self._at, partial=True)
        start = match.start() if match else len(self._text)
        if not (self._is_final or (match and not match.partial)):  # A word is counted when it is whole.
            start = _OPEN_WORD.search(self._text, self._at, start).start()
        if reason:
            self._spoken.skip(reason, self._text[self._at : start])
        if not match or match.partial:
            self._at = start
            raise _Incomplete
        self._at, self._skip = match.end(), None
        self._spoken.drop()

    def _read_line_start(self) -> None:
        text, at = self._text, self._at
        if not (self._raw or self._has_started) and (front_matter := self._match(at, _FRONT_MATTER)):
            self._at = front_matter.end()
            return
        end = _HEAD.match(text, at).end()
        self._need(end)
        head, is_whole_line = text[at:end], text[end : end + 1] in ("\n", "")
        marks = head.strip() if self._raw else head.strip().lstrip("> ")
        if is_whole_line and (not marks or (not self._raw and self._read_rule(marks))):
            if not marks:
                self._end_block()
                self._in_table = False
            self._at = min(end + 1, len(text))
            self._at_line_start = end < len(text) or bool(marks) or at == end
            return
        start = markdown.parse_line_start("" if self._raw else head.lstrip())
        if len(start.number) > 2 and self._line == "text":  # A wrapped line that starts with a year.
            start = markdown.parse_line_start("")
        at += len(head) - len(head.lstrip()) + start.length
        if self._cast and (speaker := self._match(at, self._cast.pattern)):
            self._end_block()
            self._spoken.emit(self._cast.voice_of(speaker))
            self._at, self._line, self._has_started, self._at_line_start = speaker.end(), "text", True, False
            return
        whole = None if self._raw else self._match(at, _FENCE, _DEFINITION, _CHECKBOX)
        is_row = not self._raw and (self._in_table or text.startswith("|", at))

        kind: Literal["text", "quote", "heading", "row"] = "quote" if start.is_quote else "text"
        kind = "heading" if start.heading_level else "row" if is_row and not start.is_item else kind
        if kind == "heading":
            self._end_block(Boundary("heading", start.heading_level))
        elif start.is_item or (whole and whole.re is not _CHECKBOX) or kind not in ("text", self._line):
            self._end_block()
        elif self._spoken.tail and not WRAP_WITHOUT_SPACE.search(
            f"{self._spoken.tail[-2:]}\n{text[at : at + 1]}"
        ):
            self._spoken.add_exactly(" ")
        self._spoken.add_exactly(f"{start.number}. " if start.number else "")
        self._at, self._line, self._has_started = whole.end() if whole else at, kind, True
        self._at_line_start = whole is not None and whole.re is _DEFINITION
        if whole and whole.re is _FENCE:
            self._start_code(whole["fence"])

    def _read_rule(self, marks: str) -> bool:
        if _TABLE_RULE.fullmatch(marks):
            self._end_block()
            self._in_table = True
        elif self._line == "text" and len(marks) > 1 and set(marks) in ({"="}, {"-"}):
            self._end_block(Boundary("underline", 1 if "=" in marks else 2))
        elif SCENE_BREAK.fullmatch(marks) and not _FENCE.fullmatch(marks + "\n"):
            self._end_block(Boundary("break"))
        else:
            return False
        return True

    def _end_block(self, boundary: Boundary | None = None) -> None:
        if boundary or self._line != "none":
            self._spoken.emit(boundary or Boundary())
            self._inline.open_markers.clear()
        self._line = "none"

    def _start_code(self, fence: str) -> None:
        self._end_block()
        self._skip = regex.compile(rf"{fence}{fence[0]}{{0,20}}[^\S\n]{{0,40}}\n"), CODE
        self._at_line_start = True

    def _read_unit(self) -> None:
        text, at, spoken = self._text, self._at, self._spoken
        if plain := _PLAIN_RUN.match(text, at):
            spoken.add_exactly(plain[0])
            self._at = plain.end()
        elif text[at] == "\n":
            if self._line in ("heading", "row"):
                self._end_block()
            self._at, self._at_line_start = at + 1, True
        elif text[at] == "|":
            self._read_bar()
        elif alone := self._match(at, *self._alone(text[at])):
            self._read_alone(alone)
        else:
            self._at = end = self._unit_end()
            unit, after = text[at:end], text[end : end + 1] or "\n"
            if not self._raw and unit[-1] + after == "![" and _EMBEDDED_IMAGE.match(text, end):
                unit = unit[:-1]
            if self._raw or not unit or _PLAIN_WORD.fullmatch(unit):
                spoken.add_exactly(unit)
            elif not (self._line == "heading" and after == "\n" and not unit.strip("#")):
                is_cut = unit[-1] + after == "\\\n"
                self._inline.read(unit[:-1] if is_cut else unit, text[at - 1], after)

    def _alone(self, character: str) -> tuple[regex.Pattern[str], ...]:
        return (PAUSE, VOICE) * (character == "[") if self._raw else _ALONE.get(character, ())

    def _unit_end(self) -> int:
        text, start = self._text, self._at
        at, limit = start, start + _LONGEST_UNIT
        while at < limit and (stop := _OPENER_OR_END.search(text, at, limit)):
            at, character = stop.start(), stop[0]
            if _UNIT_END.match(character) or (at > start and self._match(at, *self._alone(character))):
                return at
            span = None if self._raw else self._match(at, *_SPANS[character])
            at = span.end() if span else at + 1
        self._need(at := max(at, limit))
        return min(at, len(text))

    def _read_bar(self) -> None:
        """In a table it ends a cell. Elsewhere, only between spaces or after a line's first word."""
        self._need(self._at + 1)
        before, after, tail = (
            self._text[self._at - 1],
            self._text[self._at + 1 : self._at + 2],
            self._spoken.tail,
        )
        if not self._raw and tail.isalnum() and after.isalnum() and self._line == "text":
            self._line = "row"
        if not self._raw and (self._line == "row" or (before.isspace() and after.isspace())):
            self._spoken.drop("cell")
        else:
            self._spoken.add_exactly("|")
        self._at += 1

    def _read_alone(self, match: regex.Match[str]) -> None:
        self._at = match.end()
        if match.re is PAUSE:
            self._spoken.emit(pause_of(match))
        elif match.re is VOICE:
            self._spoken.emit(voice_of(match[1]))
        elif match.re is _FENCE_IN_LINE:
            self._start_code(match["fence"])
        elif match.re is _STARTS_REASONING:
            self._skip = regex.compile(f"</{match['name']}>"), REASONING
        elif match.re is _EMBEDDED_IMAGE:
            self._skip = regex.compile(">" if match[0][0] == "<" else r"\)"), ""
        else:
            self._spoken.skip(REASONING, match["text"])
