"""The items that every text is parsed into: strings to speak, and the types below."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import regex

from fast_tts.errors import InputError

LONGEST_PAUSE_SEC = 60
_PLAIN_PAUSE_SEC = 1.0
_BREAK_SEC = {"none": 0.0, "x-weak": 0.1, "weak": 0.25, "medium": 0.5, "strong": 0.75, "x-strong": 1.25}

# Why something is skipped. The user sees these names.
CODE, REASONING, TOOL_CALLS = "code", "reasoning", "tool calls"
CITATIONS, PICTURES, READINGS = "citation marks", "descriptions of pictures", "readings and editors' notes"
FRONT_MATTER, UNKNOWN_TAGS = "front matter", "unknown tags"
NOT_PROSE = (CITATIONS, PICTURES, READINGS, FRONT_MATTER, UNKNOWN_TAGS)

PAUSE = regex.compile(r"(?i:\[pause(?::?\s{0,9}(\d{0,9}[.,]?\d{1,9})\s{0,9}(ms|s|sec|seconds?)?)?\])")
BREAK = regex.compile(  # SSML's pause.
    r"(?i)<break(?:\s{1,9}(?:time=[\"']? ?(\d{0,9}[.,]?\d{1,9}) ?(ms|s|sec|seconds?)?[\"']?"
    r"|strength=.(?P<strength>[a-z-]{1,9}).)){0,2}"
    r"\s{0,9}(?:/>|>(?<!break>)|(?-i:(?<=break)>(?=[^ ]| \P{Ll})))"
)
# Not a screenplay's "[voice over]", and not the label of a link.
VOICE = regex.compile(r"(?i:\[voice(?: {1,9}| ?[:=] {0,9})(?!(?:over|off)\])(\w[\w -]{0,49})\](?!\())")
TAG = regex.compile(f"(?:{PAUSE.pattern}|{VOICE.pattern})")


class Pause(NamedTuple):
    """A `[pause]` tag."""

    seconds: float


class VoiceChange(NamedTuple):
    """A `[voice]` tag, or a name of the cast. None is the request's own voice."""

    name: str | None
    is_for_one_line: bool = False


class ChapterStart(NamedTuple):
    """Where a document's chapter begins. It has no written form."""

    number: int


class CueTime(NamedTuple):
    """Where a cue of a subtitle file begins, if its times are kept. They are in seconds."""

    start: float
    end: float
    number: int  # Two cues may have the same times.


class Boundary(NamedTuple):
    """Starts a block. An "underline" makes the text before it a heading, and a "break" separates scenes."""

    kind: Literal["paragraph", "heading", "underline", "break"] = "paragraph"
    level: int = 0


class Skipped(NamedTuple):
    """Something that is not spoken. A long one may come as several, each of whole words."""

    reason: str
    text: str


Item = str | Pause | VoiceChange | ChapterStart | CueTime | Boundary | Skipped
IsVoice = Callable[[str], bool]  # Whether a `[voice]` tag with this name counts. If not, it is text.


def describe_left_out(counts: Counter[str]) -> str:
    """Say how many words were left out for each reason. With none, the result is empty."""
    parts = [f"{reason} ({count:,} word{'s' * (count > 1)})" for reason, count in (+counts).most_common()]
    return f"left out: {', '.join(parts)}" if parts else ""


def pause_of(tag: regex.Match[str]) -> Pause:
    """`tag` matches `PAUSE` or `BREAK`."""
    number, unit = tag[1], tag[2]
    if tag.re is BREAK and not number:
        return Pause(_BREAK_SEC.get(tag["strength"], _BREAK_SEC["medium"]))
    seconds = float(number.replace(",", ".")) if number else _PLAIN_PAUSE_SEC
    seconds /= 1000 if unit and unit.lower() == "ms" else 1
    if seconds > LONGEST_PAUSE_SEC:
        raise InputError(f"{tag[0]} is too long; a pause lasts at most {LONGEST_PAUSE_SEC} s")
    return Pause(seconds)


def split_tags(text: str, is_voice: IsVoice | None = None) -> Iterator[str | Pause | VoiceChange]:
    """Yield the tags of a text that has no other markup, and the strings between them."""
    done = 0
    for tag in TAG.finditer(text) if "[" in text else ():
        if tag[3] and is_voice and not is_voice(tag[3].strip()):
            continue
        yield text[done : tag.start()]
        yield voice_of(tag[3]) if tag[3] else pause_of(tag)
        done = tag.end()
    yield text[done:]


def voice_of(name: str, is_for_one_line: bool = False) -> VoiceChange:
    return VoiceChange(None if name.strip().lower() == "default" else name.strip(), is_for_one_line)
