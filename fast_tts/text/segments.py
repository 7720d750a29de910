"""Splits text into segments. The model speaks each one as a separate utterance."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from itertools import chain
from typing import Literal, NamedTuple

import regex

from fast_tts.options import DEFAULT_MAX_CHARS, check_number
from fast_tts.text.cast import Cast
from fast_tts.text.documents import DocumentText
from fast_tts.text.items import (
    Boundary,
    ChapterStart,
    CueTime,
    IsVoice,
    Item,
    Pause,
    Skipped,
    VoiceChange,
    describe_left_out,
)
from fast_tts.text.languages import language_name
from fast_tts.text.lexicon import NO_LEXICON, Lexicon
from fast_tts.text.normalize import TextNormalizer
from fast_tts.text.parsed import PIECE, ParsedText
from fast_tts.text.rules import TextRules
from fast_tts.text.sentences import CONTEXT, LOOKAHEAD, sentence_ends
from fast_tts.text.spoken import NO_SPACE
from fast_tts.text.words import (
    CLOSERS,
    SENTENCE_END,
    UNSPACED,
    check_string,
    is_speakable,
    is_tiny,
    letters_of,
    with_closing_mark,
)

logger = logging.getLogger(__name__)

_MOST_WAITING_PIECES = 1000
# Where to cut a sentence that is too long, best first. Each pattern finds its last match first.
_CLAUSE_END = regex.compile(rf"(?r)[.!?…,;:—–][{CLOSERS}]*(?= )|[。！？，、；：][\p{{Pe}}\p{{Pf}}]*")
_WORD_END = regex.compile(r"(?r)\S(?= )")
_AFTER_ABBREVIATION = regex.compile(r"(?<=(?<!\p{L})\p{L}{1,6}\.) [\p{Lu}\d№+]")
_CLEAR_END = regex.compile(rf"(?r)(?:[!?。！？]|(?<![\d.]|(?<!\p{{L}})\p{{L}})\.)[{CLOSERS}]*\Z")
_GRAPHEME = regex.compile(r"\X")
_OPEN_WORD = regex.compile(
    rf"(?r)(?<=\A|[ {UNSPACED}])[^ {UNSPACED}]*(?:\d[.,:]|[\p{{L}}\p{{N}}\p{{M}}'’$-])(?<![{UNSPACED}])\Z"
)
# No token of the model's spans these points, whatever comes after.
_TOKEN_END = regex.compile(rf"(?r)\S(?= )|[{UNSPACED}](?=\p{{P}})")
_SPACES = regex.compile(rf"[\s{NO_SPACE}]{{2,}}|{NO_SPACE}")


class Flush(Enum):
    """Stands between pieces of text, and says that all before it is complete."""

    FLUSH = "flush"


class Segment(NamedTuple):
    """Normalised text, for one utterance."""

    text: str
    ends_sentence: bool = True
    is_last: bool = False
    voice: str | None = None  # The name in the tag before it.
    chapter: int | None = None
    cue: CueTime | None = None

    @property
    def utterance(self) -> str:
        return with_closing_mark(self.text, self.ends_sentence)


def split_segments(text: str, max_chars: int = DEFAULT_MAX_CHARS, language: str | None = None) -> list[str]:
    """Return the segments that `FastTTS` would speak.

    Whole sentences are packed together, since pitch and mood can jump between segments. A paragraph
    ends a segment. Pieces with no letter or digit are left out.

    Args:
        text: Plain text or Markdown.
        max_chars: The longest segment.
        language: A name or a code, for its abbreviations. It is detected by default.

    Raises:
        InputError: An argument is not valid.

    Example:
        >>> split_segments("Dr. Lee is here. Come in.", max_chars=20)
        ['Dr. Lee is here.', 'Come in.']
    """
    return [item.text for item in Segmenter(max_chars, language).of(text) if isinstance(item, Segment)]


class Segmenter:
    """Takes text in pieces, and normalises only as much as the next segment needs."""

    def __init__(
        self,
        max_chars: int,
        language: str | None,
        rules: TextRules | None = None,
        raw: bool = False,
        lexicon: Lexicon = NO_LEXICON,
        cast: Cast | None = None,
        is_voice: IsVoice | None = None,
    ) -> None:
        check_number("max_chars", max_chars, int, 1)
        self.max_chars, self._language = max_chars, language_name(language)
        # The voice of a tag may be on another checkpoint.
        self.rules_of: Callable[[str | None], TextRules] = lambda _: rules or TextRules()
        self._normalizer, self._lexicon = TextNormalizer(raw, cast, is_voice), lexicon
        self._cast, self._is_voice = cast, is_voice
        self._raw: deque[str | Flush | Iterator[Item]] = deque()
        self._normalized: deque[str | Pause | VoiceChange | ChapterStart | CueTime | Flush] = deque()
        self._before = self._text = ""  # The end of what was taken, and what is next, up to any pause.
        self._gap = ""  # The space between those two.
        self._stable_chars = 0
        self._tagged_voice = VoiceChange(None)
        self._cast_line: Literal["none", "named", "begun"] = "none"
        self.voice: str | None = None  # Of the next segment.
        self.chapter: int | None = None
        self._cue: CueTime | None = None
        self.closed = False

    @property
    def exhausted(self) -> bool:
        return self.closed and not (self._raw or self._normalized or self._text)

    @property
    def has_backlog(self) -> bool:
        return len(self._raw) > _MOST_WAITING_PIECES

    @property
    def left_out(self) -> str:
        """A warning about what was not spoken of the pieces so far, or an empty string."""
        return describe_left_out(self._normalizer.left_out)

    @property
    def ends_sentence(self) -> bool:
        """Whether the pieces so far end with a mark that would end a sentence before a capital letter."""
        word = None if self._raw or self._normalized else self._normalizer.last_word
        return word is not None and self._is_whole_sentence(self._text + word.rstrip("*_"))

    def add(self, piece: str | Flush) -> None:
        self._raw += [piece] if isinstance(piece, Flush) else _in_pieces(piece)

    def close(self) -> None:
        self.closed = True
        self._raw.append("")  # An empty piece flushes the normaliser.

    def of(self, text: ParsedText | str) -> Iterator[Segment | Pause]:
        """Take a whole text in place of pieces, and return its segments and pauses."""
        if isinstance(text, DocumentText):
            text = ParsedText(text, cast=self._cast, is_voice=self._is_voice)
        if isinstance(text, ParsedText):
            self._raw.append(iter(text))
            self.closed = True
        else:
            self.add(check_string("text", text))
            self.close()
        return iter(self.take, None)

    def take(
        self, buffer_low: bool = False, stalled: bool = False, given_up: bool = False
    ) -> Segment | Pause | None:
        """The next item, or None until more text comes.

        If `buffer_low`, one whole sentence is enough. If `stalled` too, one whole word is enough.
        If `given_up` too, the last word is taken, unless it is a number or open markup.
        """
        if given_up and not self._raw:
            self._queue(self._normalizer.flush_on_stall(given_up=True))
        while True:
            ended = self._fill(stalled)
            if not self._text:
                item = self._normalized.popleft() if self._normalized else None
                if not isinstance(item, VoiceChange | ChapterStart | CueTime | Flush):
                    return item if isinstance(item, Pause) else None
                self.voice = item.name if isinstance(item, VoiceChange) else self.voice
                self.chapter = item.number if isinstance(item, ChapterStart) else self.chapter
                self._cue = item if isinstance(item, CueTime) else self._cue
                continue
            if (cut := self._choose_cut(ended or (given_up and not self._raw), buffer_low, stalled)) is None:
                return None
            end, ends_sentence = cut
            text, rest = self._text[:end], self._text[end:]
            self._text, self._stable_chars = rest.lstrip(), 0
            self._gap = rest[:1] if rest[:1].isspace() else ""
            self._before = (self._before + text + self._gap)[-CONTEXT:]
            if is_speakable(text):
                self._fill(False)
                if self._cue and not self.exhausted:  # A sentence often goes on in the next cue.
                    ends_sentence = bool(SENTENCE_END.search(text))
                return Segment(
                    text.strip(), ends_sentence, self.exhausted, self.voice, self.chapter, self._cue
                )

    def skip(self, spoken: Iterable[str]) -> bool:
        """Skip segments that were spoken before, however they were cut. False if the text differs."""
        letters, done = "".join(map(letters_of, spoken)), 0
        while done < len(letters):
            if (item := self.take()) is None:
                return False
            if isinstance(item, Pause):
                continue
            own, left = letters_of(item.text), len(letters) - done
            if not letters.startswith(own[:left], done):
                return False
            if len(own) > left:  # The rest of it goes back.
                spoken_at = [at for at, character in enumerate(item.text) if is_speakable(character)]
                # From the start of the word, with any sign or quotation mark.
                first_unspoken = (
                    item.text.rfind(" ", spoken_at[left - 1], spoken_at[left]) + 1 or spoken_at[left]
                )
                self._text = item.text[first_unspoken:] + self._gap + self._text
            done += len(own)
        return True

    def stable_prefix(self) -> str:
        """As much as is sure to begin the next segment, after `take` has found none. It ends with a token."""
        head = self._text.partition("\n")[0]
        if match := _TOKEN_END.search(head, endpos=self._limit()):
            self._stable_chars = max(
                self._stable_chars, len(head[: self._outside_entries(match.end())].rstrip())
            )
        return self._text[: self._stable_chars] if is_speakable(self._text[: self._stable_chars]) else ""

    def commit_prefix(self) -> None:
        """Drop the stable prefix, because it has been spoken."""
        self._text, self._stable_chars = self._text[self._stable_chars :].lstrip(), 0

    def _fill(self, stalled: bool) -> bool:
        """Normalise enough to choose a cut. Returns whether nothing can follow `_text` without a pause."""
        while len(self._text) <= self.max_chars + LOOKAHEAD:
            if self._normalized:
                part = self._normalized[0]
                if not isinstance(part, str):
                    break
                self._normalized.popleft()
                joined = _SPACES.sub(_one_space, self._text[-1:] + part)
                self._text = (self._text[:-1] + joined).lstrip()
            elif self._raw:
                self._normalize(self._raw.popleft())
            elif stalled:
                self._queue(self._normalizer.flush_on_stall())
                stalled = False
            else:
                break
        ended = (
            not isinstance(self._normalized[0], str) if self._normalized else self.closed and not self._raw
        )
        if ended:
            self._text = self._text.rstrip()
        return ended and len(self._text) <= self.max_chars + LOOKAHEAD

    def _normalize(self, source: str | Flush | Iterator[Item]) -> None:
        if isinstance(source, str):
            self._queue(self._normalizer.add(source) if source else self._normalizer.close())
        elif isinstance(source, Flush):
            self._queue(self._normalizer.flush())
            self._normalized.append(source)
        elif (item := next(source, None)) is not None:
            self._queue([item])
            self._raw.appendleft(source)

    def _is_whole_sentence(self, text: str) -> bool:
        text = text.rstrip()
        if not _CLEAR_END.search(text):
            return False
        return len(text) == next(sentence_ends(self._before, f"{text} Smith\n", len(text), self._language), 0)

    def _queue(self, parts: list[Item]) -> None:
        for part in parts:
            if isinstance(part, str) and len(part) > PIECE:
                self._normalized += _in_pieces(part)
            elif not isinstance(part, Skipped):
                self._normalized.append("\n" if isinstance(part, Boundary) else part)
            if isinstance(part, VoiceChange):
                self._tagged_voice = self._tagged_voice if part.is_for_one_line else part
                self._cast_line = "named" if part.is_for_one_line else "none"
            elif self._cast_line == "named" and isinstance(part, str) and is_speakable(part):
                self._cast_line = "begun"
            elif self._cast_line == "begun" and isinstance(part, Boundary):
                self._normalized.append(self._tagged_voice)
                self._cast_line = "none"

    def _limit(self) -> int:
        window, rules = self._text[: self.max_chars + 1], self.rules_of(self.voice)
        limit = min(rules.longest_segment(window), self.max_chars)
        if self._lexicon is not NO_LEXICON:  # Its spoken forms may have more words than the rules allow.
            for end in (limit, *(word.end() for word in _WORD_END.finditer(window, endpos=limit))):
                spoken = self._lexicon.apply(window[:end])
                if rules.longest_segment(spoken) >= len(spoken):
                    return end
        return limit

    def _outside_entries(self, end: int, ended: bool = False) -> int:
        """`end`, or else the start of the lexicon's entry that a cut there would split."""
        window = self._text[: end + self.max_chars]
        return next((a for a, b, _ in self._lexicon.matches(window, not ended) if a < end < b), end)

    def _choose_cut(self, ended: bool, buffer_low: bool, stalled: bool) -> tuple[int, bool] | None:
        """Where the segment ends, and whether a sentence does."""
        limit = self._limit()
        while (end := self._text.find("\n", 0, limit + 1)) >= 0:
            head, rest = self._text[:end], self._text[end + 1 :]
            joined = f"{with_closing_mark(head)} {rest}"
            leaves_tiny_rest = ended and is_tiny(rest) and is_speakable(rest) and len(joined) <= limit
            if not (is_speakable(head) and (leaves_tiny_rest or is_tiny(head))):
                return end, True
            if not rest:
                return (end, True) if stalled else None
            self._text = joined
            self._fill(False)
            limit = self._limit()

        text = self._text.rstrip(" ")
        if ended and len(text) <= limit:
            return len(text), True
        is_full = len(text) > limit and (ended or stalled or len(self._text) > limit + LOOKAHEAD)
        if is_full and not is_speakable(text[:limit]):
            return limit, False
        if stalled and not is_full:
            open_word = _OPEN_WORD.search(self._text)
            end = max(
                self._outside_entries(open_word.start() if open_word else len(text)), self._stable_chars
            )
            return (end, self._is_whole_sentence(text[:end])) if is_speakable(text[:end]) else None
        if not (is_full or (buffer_low and not self._stable_chars) or self._stable_chars > limit // 2):
            return None

        sentences = sentence_ends(self._before, self._text + "\n" * ended, limit, self._language)
        cuts: Iterator[tuple[int, bool]] = ((end, True) for end in sentences)
        if is_full:
            cuts = chain(cuts, ((end, False) for end in _lesser_cuts(text, limit)))
        fallback = None
        for end, ends_sentence in cuts:
            if end >= self._stable_chars and self._outside_entries(end, ended) == end:
                remainder, newline, _ = text[end:].partition("\n")
                if not (is_tiny(text[:end]) or ((ended or newline) and is_tiny(remainder))):
                    return end, ends_sentence
                fallback = fallback or (end, ends_sentence)
        return (fallback or (limit, False)) if is_full else None


def _in_pieces(text: str) -> Iterator[str]:
    return (text[start : start + PIECE] for start in range(0, len(text), PIECE))


def _one_space(run: regex.Match[str]) -> str:
    return "\n" if "\n" in run[0] else "" if run[0].endswith(NO_SPACE) else " "


def _lesser_cuts(text: str, limit: int) -> Iterator[int]:
    """Yield the places up to `limit` where a sentence can be cut, best first."""
    window, later = text[: limit + 1], list[int]()
    for pattern, earliest in ((_CLAUSE_END, limit // 3), (_WORD_END, 0)):
        for end in (match.end() for match in pattern.finditer(window) if earliest < match.end() <= limit):
            if _AFTER_ABBREVIATION.match(text, end):  # The full stop of a sentence has been tried already.
                later.append(end)
            else:
                yield end
    yield from later
    if " " not in window:
        yield from reversed([match.start() for match in _GRAPHEME.finditer(window)][1:])
