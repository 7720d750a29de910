"""Who speaks the lines that start with a name, such as `Anna: Hello.`"""

import unicodedata
from collections.abc import Mapping
from difflib import get_close_matches

import regex

from fast_tts.errors import InputError
from fast_tts.text.items import VoiceChange, voice_of
from fast_tts.text.pairs import Pairs, read_pairs
from fast_tts.text.words import check_speakable

_MOST_NAMES = 1000
_DIRECTION = (
    r"(?:[*_]{0,2}+[^\S\n]?[*_]?[(（][^()（）\n]{1,60}[)）])?"  # Such as "(softly)". It is not spoken.
)
_ANY_NAME = regex.compile(
    rf"(?m)^(?:[^\S\n]|[>*_\\•-]|\d{{1,9}}[.)] ){{0,9}}+"
    rf"(\w[\w .'’-]{{0,40}}?){_DIRECTION}[*_\\]{{0,4}}+ ?[:：](?!\d|//)"
)
_NEAR_MISS = 0.8


class Cast:
    """Names match in any case. `pattern` matches a name and its colon, with any emphasis around them."""

    def __init__(self, voices: Mapping[str, str]) -> None:
        if not 0 < len(voices) <= _MOST_NAMES:
            raise InputError(f"a cast has 1 to {_MOST_NAMES:,} names")
        self.voices = {
            _comparable(check_speakable(name, "name in the cast")): voice_of(
                check_speakable(voice, "voice in the cast"), True
            )
            for name, voice in voices.items()
        }
        forms = {unicodedata.normalize(form, name) for name in self.voices for form in ("NFC", "NFD")}
        names = "|".join(
            regex.escape(name, literal_spaces=True).replace(" ", r"[^\S\n]").replace("'", "['’]")
            for name in forms
        )
        self.pattern = regex.compile(
            rf"(?i)[*_]{{0,2}}+(?P<name>{names}){_DIRECTION}[*_]{{0,2}}+[^\S\n]?[:：]"
            r"(?:\*\*|__|[*_](?=\s))?+(?=[^*_]|[*_]\w)"
        )

    def check_names(self, text: str) -> None:
        """Refuse a name that is nearly one of the cast. Its lines would get the wrong voice."""
        for name in dict.fromkeys(_ANY_NAME.findall(text)):
            if (own := _comparable(name)) in self.voices:
                continue
            swapped = (own[:at] + own[at + 1] + own[at] + own[at + 2 :] for at in range(1, len(own) - 1))
            meant = get_close_matches(own, self.voices, 1, _NEAR_MISS) or self.voices.keys() & set(swapped)
            if meant:
                raise InputError(
                    f"{name!r} is not in the cast; did you mean {min(meant).title()}? "
                    f"If it is someone else, add the line '{name} = default' to the cast"
                )

    def voice_of(self, match: regex.Match[str]) -> VoiceChange:
        return self.voices.get(_comparable(match["name"]), VoiceChange(None, True))


def open_cast(source: Pairs | None) -> Cast | None:
    return None if source is None else Cast(read_pairs(source, "cast", "name = voice"))


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.rstrip(":").lower().split())).replace("’", "'")
