"""Collects the items of a text, whatever markup it came from.

It drops what a listener does not want to hear, and keeps the words on either side apart.
"""

import regex

from fast_tts.text.items import Item, Skipped
from fast_tts.text.tex import tex_to_text
from fast_tts.text.words import UNSPACED, with_closing_mark

NO_SPACE = "\b"  # In the output, it removes a space that has already been given out.
CITATION = regex.compile(
    r"\[(?:(?P<numbers>[1-9]\d{0,2}(?:(?:, ?|[-–])\d{1,3}){0,9})|\^[\w-]{1,40}"
    r"|(?:citation|clarification) needed|(?:note|nb|cite:|source:?|doc) ?\d[\d, ]{0,20})\]"
    r"|【(?:\d{1,3}|[^】\n†]{0,40}†[^】\n]{0,80})】"
)
CSI = r"\x1b\[[0-9;:?]{0,40}"  # How a terminal's codes for colours and the cursor begin.
INVISIBLE = regex.compile(rf"{CSI}[@-~]|[\ufeff\u200b\u2060\u00ad\x01-\x08\x0e-\x1b\x7f]")
WRAP_WITHOUT_SPACE = regex.compile(
    rf"(?<=[{UNSPACED}，。、！？])\n[ \t]*+(?=[{UNSPACED}])|(?<=\p{{L}}-)\n[ \t]*+(?=\p{{L}})"
)

_BEFORE_NO_SPACE = regex.compile(rf"(?r)\s*{NO_SPACE}")
_REMEMBERED = 24  # Characters of earlier text that a decision may depend on.
_PICTOGRAPH = r"[[\p{Emoji_Presentation}\p{ExtPict}]--[©®™‼⁉↔]]"
_EMOJI = regex.compile(
    r"(?P<key>[\d#*])\ufe0f?\u20e3"
    rf"|(?:{_PICTOGRAPH}|\p{{ExtPict}}\ufe0f)(?:{_PICTOGRAPH}|[\u200d\ufe0f\U000e0020-\U000e007f])*+|\ufe0f",
    regex.V1,
)
_URL = regex.compile(
    r"(?i)(?<![a-z\d])(?:(?:https?|ftp)://(?:[^\s/@]{1,80}@)?(?:www\.)?|www\.(?=[\w.-]{1,250}/))"
    rf"([\w-]+(?:\.[\w-]+)*)(?::\d+)?(?:[/?#](?:[^\s()<>\"“”«»{UNSPACED}，。]|\([^\s()]*\))*(?<![.,;:!?'’*_\]]))?"
)
_IN_A_WORD = regex.compile(rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]", regex.V1)
_CLOSING = regex.compile(r"[.,;:!?)。，、；：！？]")
_STARTS_SENTENCE = regex.compile(r"(?r)(?:\A|[\n.!?:。！？：])\s*\Z")
_NAME_BEFORE_INDEX = regex.compile(rf"(?r)(?:\p{{L}}\d*|[_\])])(?<![{UNSPACED}\p{{Hangul}}])\Z")
_WORD_BEFORE_A_VALUE = regex.compile(
    r"(?ir)(?:[=∈→]|\b(?:is|are|be|becomes|equals|returns?|gives?|gets?|prints?|in|of|to|and|or|with|like|as"
    r"|list|array|vector|range|interval|shape|set|input|output|result)):? \Z"
)
_ORDINAL = regex.compile(r"(?i)st|nd|rd|th|e|er|re|ère|ème|o|a|[ºª]|[lm]{1,2}e|r|d")
_BASE = regex.compile(r"(?r)(?:(?<![\p{L}'’])\p{L}{1,2}|(?<![\d])(?!1\d{3}\Z|20\d\d\Z)\d+|1000|\))\Z")
_NOTE_MARK = regex.compile(r"[\[(]?(?:[\d,– -]+|[a-z]|[*†‡§]+)[\])]?")


def join_lines(text: str) -> str:
    """Wrapped lines as one, with single spaces and no invisible characters."""
    return regex.sub(r"\s{2,}|[^\S ]", " ", WRAP_WITHOUT_SPACE.sub("", INVISIBLE.sub("", text)))


def joined(text: str) -> str:
    """Collapse the spaces where the strings of a `SpokenText` were joined."""
    return " ".join((_BEFORE_NO_SPACE.sub("", text) if NO_SPACE in text else text).split())


class SpokenText:
    """`take` returns what was added since the last call. Only the last few characters are remembered."""

    def __init__(self) -> None:
        self.tail = ""
        self.label = ""  # Of a list's item. It goes before the next text.
        self._items: list[Item] = []
        self._gap = ""  # What was dropped last: nothing, "markup", "content" or "cell".

    def take(self) -> list[Item]:
        items, self._items = self._items, []
        return items

    def emit(self, item: Item) -> None:
        """Add a tag or a boundary. The text after it starts afresh."""
        self._items.append(item)
        self.tail = self._gap = ""

    def skip(self, reason: str, text: str) -> None:
        self._items.append(Skipped(reason, text))
        self.drop()

    def add(self, text: str) -> None:
        """Text with no markup. URLs are shortened, and emoji dropped."""
        if not text.isascii():
            *parts, text = _EMOJI.split(text)
            for before, key in zip(parts[::2], parts[1::2], strict=True):
                self.add(before)
                self.drop()
                if key and not _STARTS_SENTENCE.search(self.tail):  # At the start, it is only a bullet.
                    self.add_exactly(key)
                    self.drop()
        self.add_exactly(_URL.sub(r"\1", text) if "/" in text else text)

    def add_exactly(self, text: str) -> None:
        if self._gap == "cell":
            text = text.lstrip()
        if not text:
            return
        gap, self._gap, last = self._gap, "", self.tail[-1:]
        if gap == "cell" and (row := self.tail.rstrip()):
            text = f"{NO_SPACE}{with_closing_mark(row, ends_sentence=False)[len(row) :]} {text}"
        elif gap == "content" and last == " " and _CLOSING.match(text):
            text = NO_SPACE + text
        elif (gap and last.isdecimal() and text[0].isdecimal()) or (
            gap == "content" and _IN_A_WORD.match(last) and _IN_A_WORD.match(text)
        ):
            text = " " + text
        if self.label and text.strip():
            self._items.append(f"{self.label}. ")
            self.label = ""
        self._items.append(text)
        tail = self.tail.rstrip() + text[1:] if text[0] == NO_SPACE else self.tail + text
        self.tail = tail[-_REMEMBERED:]

    def drop(self, kind: str = "content") -> None:
        """Something was left out here. After "markup", such as a tag, a word may continue."""
        order = ("", "markup", "content", "cell")
        self._gap = max(self._gap, kind, key=order.index)

    def add_citation(self, mark: str) -> None:
        """`mark` matches `CITATION`. It is kept if it looks like an index or a list of values."""
        match = CITATION.fullmatch(mark)
        is_data = _NAME_BEFORE_INDEX.search(self.tail) or _WORD_BEFORE_A_VALUE.search(self.tail)
        if match and match["numbers"] and is_data and self._gap != "content":
            self.add_exactly(mark)
        else:
            self.drop()

    def add_formula(self, tex: str) -> None:
        self.drop("markup")
        self.add(tex_to_text(tex))
        self.drop("markup")

    def add_superscript(self, text: str, has_link: bool, is_numerator: bool) -> bool:
        """Returns False if it was dropped as the mark of a note."""
        text, is_attached = text.strip(), self.tail[-1:].strip() != ""
        is_power = is_attached and _BASE.search(self.tail) and text[:1] not in "[*†‡§"
        if is_numerator:
            self.drop()
        elif text.startswith("[") or has_link or not text:
            self.drop()
            return False
        elif is_attached and _ORDINAL.fullmatch(text) and _IN_A_WORD.match(self.tail[-1]) and text.islower():
            text = text if self.tail[-1].isdecimal() or len(text) > 1 or not is_power else f"^{text}"
        elif is_power and self.tail[-1].isalpha() and text in ("2", "3"):
            text = "²³"[int(text) - 2]
        elif is_power:
            text = f"^{text}" if regex.fullmatch(r"[-−]?[\w.]+|[+−-]", text) else f"^({text})"
        elif is_attached and _NOTE_MARK.fullmatch(text):
            self.drop()
            return False
        else:
            self.drop()
        self.add(text)
        self.drop("markup" if is_numerator else "content")
        return True
