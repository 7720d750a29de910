"""Collects the items of a text, whatever markup it came from.

It drops what a listener does not want to hear, and keeps the words on either side apart.
"""

import unicodedata
from collections.abc import Callable

import regex

from fast_tts.text.items import CITATIONS, PICTURES, Boundary, IsVoice, Item, Skipped
from fast_tts.text.tex import tex_to_text
from fast_tts.text.words import UNSPACED, is_speakable, with_closing_mark

NO_SPACE = "\b"  # In the output, it removes a space that has already been given out.
CITATION = regex.compile(
    r"\[(?:(?P<numbers>[1-9]\d{0,2}(?:(?:, ?|[-–])\d{1,3}){0,9})|\^[\w-]{1,40}"
    r"|(?:citation|clarification) needed|(?:note|nb|cite:|source:?|doc) ?\d[\d, ]{0,20})\]"
    r"|【(?:(?P<numbers>\d{1,3})|[^】\n†]{0,40}†[^】\n]{0,80})】"
)
CSI = r"\x1b\[[0-9;:?]{0,40}"  # How a terminal's codes for colours and the cursor begin.
_INVISIBLE = regex.compile(rf"{CSI}[@-~]|[\ufeff\u200b\u2060\u00ad\x01-\x08\x0e-\x1b\x7f]")
WRAP_WITHOUT_SPACE = regex.compile(
    rf"(?<=[{UNSPACED}，。、！？])\n[ \t]*+(?=[{UNSPACED}])|(?<=\p{{L}}-)\n[ \t]*+(?=\p{{L}})"
)
SPACES = regex.compile(r"\s{2,}|[^\S ]")  # All but a single plain space.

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
_TWO_SENTENCES = regex.compile(r"\p{Ll}[.!?]\p{Lu}")
_CLOSING = regex.compile(r"[.,;:!?)。，、；：！？]")
_STARTS_SENTENCE = regex.compile(r"(?r)(?:\A|[\n.!?:。！？：])\s*\Z")
_NAME_BEFORE_INDEX = regex.compile(rf"(?r)(?:\p{{L}}\d*|[_\])])(?<![{UNSPACED}\p{{Hangul}}])\Z")
# A clause does not end with one of these words, so a number in brackets after it is no citation.
_LEADS_TO_A_VALUE = """a an the is are was were be has have had got becomes equals returns? gives? gets?
    in of to from by at for on about over under and or with like as than plus minus now then only just still
    exactly first last list array vector range interval shape set input output result options? key button
    number level step room press dial type enter choose select pick say reached gained scored rolled costs?
    prints? sie taste pulse marque sur tapez premi нажмите уровень"""
_BEFORE_A_VALUE = regex.compile(
    rf"(?ir)(?:\A(?:\d+\.)?|[\n=∈→:：+×按为為是到至第]|\b(?:{'|'.join(_LEADS_TO_A_VALUE.split())}))\s*\Z"
)
_AFTER_PUNCTUATION = regex.compile(r"(?r)[.!?,;。！？，\"”]\Z")
_AFTER_SENTENCE = regex.compile(r"(?r)(?:(?P<authors>\bet al)\.|(?<!options?|choice|menu|one)[.!][\"”]?) \Z")
# One or two words are a label, as in "Mana left [7]", and too few for a claim that needs a source.
_LABEL = rf"(?:(?:[^\s.!?,;。！？，、{UNSPACED}]+ ){{1,2}}|[{UNSPACED}]{{1,4}} ?)\Z"
_LABEL_STARTS_SENTENCE, _LABEL_STARTS_CLAUSE = (
    regex.compile(f"(?<={start}){_LABEL}") for start in (r"\A|[.!?] |[。！？\n]", r"[,;.\]】] |[，、\]】]")
)
# Sources are numbered in the order of their first use, or nearly so.
_HIGHEST_FIRST_CITATION, _FURTHEST_CITATION = 4, 9
_ONE_LETTER = regex.compile(
    r"(?i:(?:\w+ )?(?:letter|initial|capital|drop[ -]?cap):? [\"“‘']?(?-i:(?P<letter>\p{Lu}))[\"”’']?)"
    r"|(?P<letter>[\p{Pi}\"'¿¡„]?[\p{Lu}\p{Lo}]\p{M}*)"
)
_NO_TITLE = regex.compile(
    r"(?i).*\.(?:png|jpe?g|gif|svg|webp)|\S*_\S*|(?:\w+ )?(?:image|img|picture|photo|illustration|logo|icon"
    r"|banner|ornament|decoration|decorative|divider|badge)\W*\d*"
)
_BEFORE_A_TITLE = regex.compile(r"\P{L}*|\W*\w+ (?:\d+|[IVXLC]+)\W*")  # Nothing, or such as "Chapter 3".
# PDF files and some fonts have these in place of the characters that they look like.
_RADICAL = regex.compile(r"[\u2e80-\u2fd5]")
_NOT_IN_NFKC = (
    "⺠民⻁虎⻄西⻅见⻆角⻉贝⻋车⻑長⻓长⻔门⻗雨⻘青⻙韦⻚页⻛风⻜飞⻝食"
    "⻡首⻢马⻣骨⻤鬼⻥鱼⻦鸟⻧卤⻨麦⻩黄⻫斉⻬齐⻭歯⻮齿⻯竜⻰龙⻱龜⻲亀"
)
_RADICALS = dict(zip(_NOT_IN_NFKC[::2], _NOT_IN_NFKC[1::2], strict=True))
_ORDINAL = regex.compile(r"(?i)st|nd|rd|th|e|er|re|ère|ème|o|a|[ºª]|[lm]{1,2}e|r|d")
_BASE = regex.compile(r"(?r)(?:(?<![\p{L}'’])\p{L}{1,2}|(?<![\d])(?!1\d{3}\Z|20\d\d\Z)\d+|1000|\))\Z")
_NOTE_MARK = regex.compile(r"[\[(]?(?:[\d,– -]+|[a-z]|[*†‡§]+)[\])]?")


def cleaned(text: str) -> str:
    """Remove invisible characters, and replace look-alike radicals."""
    text = _INVISIBLE.sub("", text)
    if text.isascii():
        return text
    return _RADICAL.sub(
        lambda match: _RADICALS.get(match[0]) or unicodedata.normalize("NFKC", match[0]), text
    )


def letter_in_picture(alt: str) -> str:
    """Return the character that a picture shows, such as an initial, or else an empty string."""
    return match["letter"] if (match := _ONE_LETTER.fullmatch(alt.strip())) else ""


def join_lines(text: str) -> str:
    """Wrapped lines as one, with single spaces and no invisible characters."""
    return SPACES.sub(" ", WRAP_WITHOUT_SPACE.sub("", cleaned(text)))


def joined(text: str) -> str:
    """Collapse the spaces where the strings of a `SpokenText` were joined."""
    return " ".join((_BEFORE_NO_SPACE.sub("", text) if NO_SPACE in text else text).split())


class SpokenText:
    """`take` returns what was added since the last call. Only the last few characters are remembered."""

    def __init__(self, is_voice: IsVoice | None = None) -> None:
        self.tail, self.is_voice = "", is_voice
        self.label = ""  # Of a list's item. It goes before the next text.
        self._items: list[Item] = []
        self._gap = ""  # What was dropped last: nothing, "markup", "content" or "cell".
        self._in_heading = self._has_values = self._after_citation = False
        self._last_citation = 0
        # What waits for the next character: its text, the reason to skip it, and the test for speaking it.
        self._held: tuple[str, str, Callable[[str], bool]] | None = None
        self._held_space = ""

    @property
    def is_waiting(self) -> bool:
        """Whether something after `tail` is held back until the next character."""
        return self._held is not None

    def take(self) -> list[Item]:
        items, self._items = self._items, []
        return items

    def emit(self, item: Item) -> None:
        """Add a tag or a boundary. The text after it starts afresh."""
        self.settle()
        self._items.append(item)
        self.tail, self._gap, self._has_values, self._after_citation = "", "", False, False
        self._in_heading = item.kind == "heading" if isinstance(item, Boundary) else self._in_heading

    def settle(self, following: str = "") -> None:
        """Speak or skip what was held back. `following` is the next character, or empty at the end."""
        if self._held:
            (text, reason, is_spoken), self._held = self._held, None
            if is_spoken(following):
                self.add_exactly(text)
            else:
                self.skip(reason, text)
            space, self._held_space = self._held_space, ""
            self.add_exactly(space)

    def skip(self, reason: str, text: str) -> None:
        if text.strip():
            self._items.append(Skipped(reason, text))
        self._after_citation |= reason == CITATIONS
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
        if self._held and text != "\n" and not text.strip():
            self._held_space = self._held_space or text[:1]
            return
        if self._held:
            self.settle(text.lstrip()[:1])
        if self._after_citation and is_speakable(text):
            self._after_citation = False
        if self._gap == "cell":
            text = text.lstrip()
        if not text:
            return
        gap, self._gap, last = self._gap, "", self.tail[-1:]
        if gap == "cell" and (row := self.tail.rstrip()):
            text = f"{NO_SPACE}{with_closing_mark(row, ends_sentence=False)[len(row) :]} {text}"
        elif gap == "content" and last == " " and _CLOSING.match(text):
            text = NO_SPACE + text
        elif (
            (gap and last.isdecimal() and text[0].isdecimal())
            or (gap == "content" and _IN_A_WORD.match(last) and _IN_A_WORD.match(text))
            or (gap and _TWO_SENTENCES.fullmatch(self.tail[-2:] + text[0]))
        ):
            text = " " + text
        if self.label and text.strip():
            self._items.append(f"{self.label}. ")
            self.label = ""
        self._items.append(text)
        tail = self.tail.rstrip() + text[1:] if text[0] == NO_SPACE else self.tail + text
        self.tail = tail[-_REMEMBERED:].replace("\xa0", " ")

    def drop(self, kind: str = "content") -> None:
        """Something was left out here. After "markup", such as a tag, a word may continue."""
        order = ("", "markup", "content", "cell")
        if kind == "cell":
            self.settle()
        if not self._held:
            self._gap = max(self._gap, kind, key=order.index)

    def add_citation(self, mark: str) -> None:
        """`mark` matches `CITATION`. A number in brackets is spoken unless it stands where citations do."""
        self.settle("[")
        numbers, tail = CITATION.fullmatch(mark)["numbers"], self.tail
        number = int(regex.match(r"\d+", numbers)[0]) if numbers else 0
        highest = self._last_citation + _FURTHEST_CITATION if self._last_citation else _HIGHEST_FIRST_CITATION
        is_far = numbers and numbers.isdecimal() and number > highest
        label = _LABEL_STARTS_SENTENCE.search(tail, int(len(tail) == _REMEMBERED))
        is_label = label or (self._has_values and _LABEL_STARTS_CLAUSE.search(tail))
        continues_list = self._has_values and tail.endswith((". ", ", ", "; ", "… ", "，", "、"))

        def is_value(following: str) -> bool:
            if sentence := _AFTER_SENTENCE.search(tail):
                is_spoken = following.islower() and not sentence["authors"]
            elif _AFTER_PUNCTUATION.search(tail):
                is_spoken = False
            else:
                is_doubtful = is_far or (is_label and not self._last_citation)
                is_spoken = following.isalnum() or bool(is_doubtful and following != "[")
                is_spoken |= bool(label and not following)
            self._has_values |= is_spoken and bool(is_label or not following.isalnum())
            self._last_citation = self._last_citation if is_spoken else max(self._last_citation, number)
            return is_spoken

        if not numbers or self._after_citation:
            self.skip(CITATIONS, mark)
        elif _NAME_BEFORE_INDEX.search(tail) and self._gap != "content" and mark[0] == "[":
            self.add_exactly(mark)
        elif self._gap == "cell" or _BEFORE_A_VALUE.search(tail) or continues_list:
            self.add_exactly(mark)
            self._has_values = True
        else:
            self._held = mark, CITATIONS, is_value

    def add_picture(self, alt: str, is_title: bool = False) -> None:
        """Speak a picture's description if it is a character, a sentence's first word or a heading."""
        self.settle("[")
        is_in_text = len(alt) == 1 and (alt.isalnum() or alt == "&") and is_speakable(self.tail)
        if letter := alt if is_in_text else letter_in_picture(alt):
            self.add_exactly(letter)
        elif _NO_TITLE.fullmatch(alt):
            self.skip(PICTURES, alt)
        elif (is_title or self._in_heading) and _BEFORE_A_TITLE.fullmatch(self.tail):
            self.drop()
            self._held = alt, PICTURES, lambda following: following in ("", "[")
        elif not is_speakable(self.tail) and regex.fullmatch(r"\p{L}{1,12}['’]?", alt):
            self._held = alt + " " * (len(alt) > 2), PICTURES, str.islower
        else:
            self.skip(PICTURES, alt)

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
