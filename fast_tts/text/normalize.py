"""Text as people and language models write it, to the characters that are spoken. It may come in pieces.

The text is cut into units: the start of a line, a run of plain words, or one word with markup. A unit is read
only when no later text can change where it ends. So the words are the same however the text arrives.
"""

import logging
from collections import Counter
from typing import Literal

import regex

from fast_tts.text import asides, markdown
from fast_tts.text.asides import Skip
from fast_tts.text.cast import Cast
from fast_tts.text.items import (
    BREAK,
    CODE,
    FRONT_MATTER,
    PAUSE,
    READINGS,
    VOICE,
    Boundary,
    IsVoice,
    Item,
    Skipped,
    pause_of,
    voice_of,
)
from fast_tts.text.spoken import CITATION, CSI, SPACES, WRAP_WITHOUT_SPACE, SpokenText, cleaned
from fast_tts.text.words import UNSPACED, written_words

logger = logging.getLogger(__name__)

_LONGEST_UNIT, _LONGEST_DOUBT = 4000, 100_000
_RESCANS = 16  # How often a character that is held back is scanned again, on average. This keeps time linear.

_INCOMPLETE = regex.compile(rf"(?r)(?:{CSI}|\x1b)\Z")
_LINE_END = regex.compile(r"\r\n?|[\x85\u2028]|(\u2029)")

_WIDE = rf"{UNSPACED}，。、！？；：「」『』（）"  # A unit may end before any of these, as before a space.
_PLAIN = rf"[[\p{{L}}\p{{N}}\p{{M}}.,:;!?'\"‘’“”«»()%¿¡…–—-]--[{_WIDE}\ufe0f\u20e3]]"
_PLAIN_RUN = regex.compile(rf"(?:{_PLAIN}{{0,{_LONGEST_UNIT}}}+(?:[^\S\n]|[{_WIDE}]))++", regex.V1)
_PLAIN_WORD = regex.compile(f"{_PLAIN}+", regex.V1)
_UNIT_END = regex.compile(rf"[\s|{_WIDE}]")
_OPENER_OR_END = regex.compile(rf"[\s|{_WIDE}\\$`\[<【《｜［※]")
_OPEN_WORD = regex.compile(r"(?r)\S{0,100}\Z")
_OPENER = regex.compile(r"[\[<$`\\【《｜［]")
_UNFINISHED = regex.compile(r"\d[.,:]?\Z|(?:https?:|ftp:|www\.)[^\s)]*\Z|\A\W*?[*_]+[^*_.!?…]*\Z(?<![*_])")
_ENDS_SENTENCE = regex.compile(r"(?r)[.!?…,;:][\p{P}*_]*\Z")

_HEAD = regex.compile(r"[^\p{L}\p{N}\n]{0,400}+[^\p{L}\n]{0,12}+")
SCENE_BREAK = regex.compile(r"(?:[-*_=~#•·⁂+]\s*){3,}|⁂")
_TABLE_RULE = regex.compile(r"(?=.*\|)(?=.*-)[\s|:+-]+")
_CHECKBOX = regex.compile(r"\[[ xX]\] |\[\^[\w-]{1,40}\]:|\[!(?=[A-Z]{3})[A-Z]{3,9}\]")
_PROSE = r"[^\S\n]{0,9}(?:\n|…|\.{3}|[\p{Pi}\p{Pd}\"'*_¿¡„「『( ]{0,4}[\p{Lu}\p{Lo}\d])"
# Stories separate their scenes with tildes, so those are a fence only before what may be code.
_FENCE = regex.compile(
    r"(?P<fence>`{3,20})[^`\n]{0,100}\n|(?P<fence>~{3,4})(?P<language>[a-z][\w+-]{0,20}) {0,9}\n(?=.)"
    rf"|(?P<fence>~{{3,4}}) ?(?P<language>[A-Za-z][\w+-]{{0,20}})? {{0,9}}\n(?=.{{16}}|.*\n)(?!{_PROSE})"
)
_TILDES = regex.compile(r"~{3,80}[^\S\n]")
_DEFINITION = regex.compile(  # Of a link's label. "[Time]: 12:30" and "[HP]: 5/10" are text.
    r"\[(?!\^)[^\[\]\n]{1,200}\]: +(?=<?(?:[a-z]{1,20}:\S|\.{0,2}/|#\D|[\w./-]{1,200}\.[a-z]{2}))"
    r"\S{1,2000}(?: +[\"'(][^\n]{0,200})? *\n"
)
_COMMENTS = r"(?:(?:#[^\n]{0,200})?\n){1,30}+"
_FRONT_MATTER = regex.compile(
    rf"---[^\S\n]*\n(?=[\w-]+:|(?:#[^\n]{{0,200}}\n){{1,30}}[\w-]+:|{_COMMENTS}[a-z_][\w-]*:)"
    r"(?:(?:[\w.-]+:|[\"'][^\n]{1,80}[\"']:|[ \t#]|- )[^\n]{0,2000}\n|\n){1,300}?(?:---|\.\.\.)[^\S\n]*\n"
    rf"|\+\+\+[^\S\n]*\n(?=(?:{_COMMENTS})?(?:[\w.]+ *=|\[))(?:[^\n]{{0,2000}}\n){{1,300}}?\+\+\+[^\S\n]*\n"
)
# Japanese novels give readings as 漢字《かんじ》. A bar may mark the word's start. Notes are in brackets.
_READING = regex.compile(
    r"(?:｜|\|(?=\p{Han}))(?P<base>[^\s|｜《》]{1,30})《(?P<text>[^\n《》]{1,60})》"
    r"|(?<=[\p{Han}々〆ヶ０-９Ａ-Ｚａ-ｚ])《(?P<text>[\p{Hira}ー]{1,30})》|※?［＃(?P<text>[^\n［］]{1,200})］"
)
# Katakana in those brackets is as often a name, unless the text has other readings.
_KATAKANA_READING = regex.compile(r"(?<=[\p{Han}々〆ヶ])《(?P<text>[\p{Hira}\p{Kana}ー・]{1,30})》")
_EMBEDDED_IMAGE = regex.compile(r"(?<=!)\[[^\[\]\n]{0,200}\]\(data:|<img [^<>]{0,200}?src=[\"']data:")
_FENCE_IN_LINE = regex.compile(r"(?P<fence>`{3,20})[\w+-]{0,20}\n")
# By first character: constructs that are a unit of their own, and those that continue a word.
_ALONE = {
    **dict.fromkeys("《｜|［※", (_READING,)),
    "[": (PAUSE, VOICE, asides.START, _EMBEDDED_IMAGE),
    "<": (BREAK, asides.START, asides.SPECIAL_TOKEN, _EMBEDDED_IMAGE),
    "`": (_FENCE_IN_LINE,),
}
_SPANS = {
    "[": (markdown.LINK, markdown.REFERENCE, CITATION),
    "【": (CITATION,),
    "<": (markdown.TAG,),
    "`": (markdown.CODE, regex.compile("`++")),
    "$": (markdown.FORMULA,),
    "\\": (markdown.FORMULA, regex.compile(r"\\[[:punct:]]")),
}


class _Incomplete(Exception):
    """More text is needed to decide."""


class _InMarkup(_Incomplete):
    """The text ends inside what may be a link, a tag or the like."""


class TextNormalizer:
    """Reads Markdown, with the HTML and TeX in it. If `raw`, it only joins wrapped lines and finds tags."""

    def __init__(self, raw: bool = False, cast: Cast | None = None, is_voice: IsVoice | None = None) -> None:
        self._raw, self._cast, self._spoken = raw, cast, SpokenText(is_voice)
        self._inline = markdown.InlineReader(self._spoken)
        # `_text[_at:]` has not been read. The characters before it are there for patterns that look back.
        self._text, self._at, self._incomplete = "\n", 1, ""
        self._is_final = self._is_closed = self._in_markup = self._has_started = False
        self._at_line_start = True
        self._line: Literal["none", "text", "quote", "heading", "row"] = "none"
        self._in_table = self._has_readings = False
        self.left_out: Counter[str] = Counter()
        self._skip: Skip | None = None
        self._scanned = 0  # How many characters after `_at` are known not to end the unit or the skip.
        self._credit = 1000 * _RESCANS  # How many characters may still be scanned again.

    def add(self, piece: str) -> list[Item]:
        text = self._incomplete + piece
        escape = _INCOMPLETE.search(text)
        text, incomplete = cleaned(text[: escape.start()] if escape else text), escape[0] if escape else ""
        self._incomplete = "\r" * text.endswith("\r") + incomplete
        held = 0 if self._skip else len(self._text) - self._at - self._scanned
        self._append(text.removesuffix("\r"))
        self._credit += _RESCANS * len(piece)
        if held > self._credit:
            return []
        self._credit -= held
        return self._read(is_final=False)

    def flush(self, piece: str = "") -> list[Item]:
        """Read all that was held back, although more may come."""
        self._append(cleaned(self._incomplete + piece))
        self._incomplete = ""
        return self._read(is_final=True)

    @property
    def last_word(self) -> str | None:
        """What is held back. It is None if that is unfinished: a number, an address or open markup."""
        held = self._text[self._at :]
        is_open = self._in_markup and _OPENER.search(held)
        return None if self._skip or is_open or _UNFINISHED.search(held) else held

    def flush_on_stall(self, given_up: bool = False) -> list[Item]:
        """Also read a last word that ends in punctuation. If `given_up`, it needs none."""
        items, word = self._read(is_final=False), self.last_word
        is_whole = word and _ENDS_SENTENCE.search(word)
        return items + self.flush() if is_whole or (given_up and word is not None) else items

    def close(self, piece: str = "") -> list[Item]:
        """Read the last piece, and all that was held back."""
        self._is_closed = True
        items = self.flush(piece + "\n")
        if self._skip and self._skip.reason:
            logger.warning("the text ends inside a block of %s, which was not spoken", self._skip.reason)
        return items

    def _append(self, text: str) -> None:
        kept = max(0, self._at - 2)
        self._text = self._text[kept:] + _LINE_END.sub(lambda end: "\n\n" if end[1] else "\n", text)
        self._at -= kept

    def _read(self, is_final: bool) -> list[Item]:
        self._is_final, self._in_markup = is_final, False
        try:
            while self._at < len(self._text):
                if self._skip:
                    self._read_skipped(self._skip)
                elif self._at_line_start:
                    self._read_line_start()
                else:
                    self._read_unit()
                self._scanned = 0
        except _Incomplete as reason:
            self._in_markup = isinstance(reason, _InMarkup)
        if is_final:
            self._spoken.settle()
        items = self._spoken.take()
        for item in items:
            if isinstance(item, Skipped):
                self.left_out[item.reason] += len(written_words(item.text))
        return [SPACES.sub(" ", item) if isinstance(item, str) else item for item in items]

    def _match(self, at: int, *patterns: regex.Pattern[str]) -> regex.Match[str] | None:
        for pattern in patterns:
            if match := pattern.match(self._text, at, partial=not self._is_final):
                if match.partial:
                    raise _InMarkup
                if pattern is VOICE or pattern is asides.START:  # What follows may change its meaning.
                    self._need(match.end() + (pattern is not VOICE))
                is_voice = self._spoken.is_voice
                if pattern is not VOICE or not is_voice or is_voice(match[1].strip()):
                    return match
        return None

    def _need(self, position: int) -> None:
        if position >= len(self._text) and not self._is_final:
            raise _Incomplete

    def _read_skipped(self, skip: Skip) -> None:
        text, limit = self._text, self._at + _LONGEST_DOUBT if skip.otherwise else len(self._text)
        match = skip.end.search(text, self._at + self._scanned, limit, partial=True)
        end, is_found = match.start() if match else min(limit, len(text)), match and not match.partial
        if skip.otherwise and not (is_found and not match["again"]):
            if not (is_found or self._is_closed or len(text) >= limit):
                self._scanned = end - self._at
                raise _Incomplete
            self._skip = None
            for item in skip.otherwise:
                if isinstance(item, str):
                    self._spoken.add_exactly(item)
                else:
                    self._spoken.emit(item)
            return
        if not (is_found or self._is_closed):  # A word is counted when it is whole.
            end = _OPEN_WORD.search(text, self._at, end).start()
        self._spoken.skip(skip.reason, text[self._at : end] if skip.reason else "")
        self._at, self._skip = (match.end(), None) if is_found else (end, skip)
        if not is_found:
            raise _Incomplete

    def _read_line_start(self) -> None:
        text, at = self._text, self._at
        if not (self._raw or self._has_started) and (front_matter := self._match(at, _FRONT_MATTER)):
            self._spoken.skip(FRONT_MATTER, front_matter[0])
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
        whole = None if self._raw else self._match(at, _FENCE, _TILDES, _DEFINITION, _CHECKBOX)
        is_row = not self._raw and (self._in_table or text.startswith("|", at))

        kind: Literal["text", "quote", "heading", "row"] = "quote" if start.is_quote else "text"
        kind = "heading" if start.heading_level else "row" if is_row and not start.is_item else kind
        if kind == "heading":
            self._end_block(Boundary("heading", start.heading_level))
        elif whole and whole.re is _TILDES:
            self._end_block(Boundary("break"))
        elif start.is_item or (whole and whole.re is not _CHECKBOX) or kind not in ("text", self._line):
            self._end_block()
        elif (self._spoken.tail or self._spoken.is_waiting) and not WRAP_WITHOUT_SPACE.search(
            f"{self._spoken.tail[-2:]}\n{text[at : at + 1]}"
        ):
            self._spoken.add_exactly(" ")
        self._spoken.add_exactly(f"{start.number}. " if start.number else "")
        self._at, self._line, self._has_started = whole.end() if whole else at, kind, True
        self._at_line_start = whole is not None and whole.re is _DEFINITION
        if whole and whole.re is _FENCE:
            self._start_code(whole)

    def _read_rule(self, marks: str) -> bool:
        if _TABLE_RULE.fullmatch(marks):
            self._end_block()
            self._in_table = True
        elif self._line == "text" and len(marks) > 1 and set(marks) in ({"="}, {"-"}):
            self._end_block(Boundary("underline", 1 if "=" in marks else 2))
        elif SCENE_BREAK.fullmatch(marks) and not self._match(self._text.index(marks, self._at), _FENCE):
            self._end_block(Boundary("break"))
        else:
            return False
        return True

    def _end_block(self, boundary: Boundary | None = None) -> None:
        if boundary or self._line != "none":
            self._spoken.emit(boundary or Boundary())
            self._inline.open_markers.clear()
        self._line = "none"

    def _start_code(self, start: regex.Match[str]) -> None:
        self._end_block()
        fence, self._at_line_start = start["fence"], True
        end = rf"{fence}{fence[0]}{{0,20}}[^\S\n]{{0,40}}\n"
        otherwise = (Boundary("break"), start["language"] or "", Boundary()) if fence[0] == "~" else ()
        self._skip = Skip(regex.compile(end + r"|(?P<again>~~~ ?\w)" * bool(otherwise)), CODE, otherwise)

    def _read_unit(self) -> None:
        text, at, spoken = self._text, self._at, self._spoken
        if plain := _PLAIN_RUN.match(text, at):
            spoken.add_exactly(plain[0])
            self._at = plain.end()
        elif text[at] == "\n":
            if self._line in ("heading", "row"):
                self._end_block()
            self._at, self._at_line_start = at + 1, True
        elif alone := self._match(at, *self._alone(text[at])):
            self._read_alone(alone)
        elif text[at] == "|":
            self._read_bar()
        else:
            end = self._unit_end()
            self._need(end + 1 if text[end - 1] == ">" else 0)
            self._at, unit, after = end, text[at:end], text[end : end + 1] or "\n"
            if not self._raw and unit[-1] + after == "![" and _EMBEDDED_IMAGE.match(text, end):
                unit = unit[:-1]
            if self._raw or not unit or _PLAIN_WORD.fullmatch(unit):
                spoken.add_exactly(unit)
            elif not (self._line == "heading" and after == "\n" and not unit.strip("#")):
                is_cut = unit[-1] + after == "\\\n"
                self._inline.read(unit[:-1] if is_cut else unit, text[at - 1], text[end : end + 2] or "\n")

    def _alone(self, character: str) -> tuple[regex.Pattern[str], ...]:
        if self._raw:
            return (PAUSE, VOICE) if character == "[" else ()
        if character == "《" and self._has_readings:
            return (_KATAKANA_READING,)
        return _ALONE.get(character, ())

    def _unit_end(self) -> int:
        text, start = self._text, self._at
        at, limit = start + self._scanned, start + _LONGEST_UNIT
        while at < limit and (stop := _OPENER_OR_END.search(text, at, limit)):
            at, character = stop.start(), stop[0]
            self._scanned = at - start
            if _UNIT_END.match(character) or (at > start and self._match(at, *self._alone(character))):
                return at
            at = at + 1 if self._raw else self._span_end(at)
        self._need(at := max(at, limit))
        return min(at, len(text))

    def _span_end(self, at: int) -> int:
        character = self._text[at]
        span = (
            markdown.match_element(self._text, at, partial=not self._is_final) if character == "<" else None
        )
        if span and span.partial:
            raise _InMarkup
        span = span or self._match(at, *_SPANS.get(character, ()))
        return span.end() if span else at + 1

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
        if match.re is PAUSE or match.re is BREAK:
            self._spoken.emit(pause_of(match))
        elif match.re is VOICE:
            self._spoken.emit(voice_of(match[1]))
        elif match.re is _FENCE_IN_LINE:
            self._start_code(match)
        elif match.re is asides.START:
            self._skip = asides.skip_after(match)
        elif match.re is asides.SPECIAL_TOKEN:
            self._spoken.drop()
        elif match.re is _EMBEDDED_IMAGE:
            self._skip = Skip(regex.compile(">" if match[0][0] == "<" else r"\)"), "")
        else:
            self._spoken.add(match.groupdict().get("base") or "")
            self._spoken.skip(READINGS, match["text"])
            self._has_readings = True
