"""Who speaks the lines that start with a name, such as `Anna: Hello.`"""

import unicodedata
from collections.abc import Mapping

import regex

from fast_tts.errors import InputError
from fast_tts.text.items import VoiceChange, voice_of
from fast_tts.text.pairs import Pairs, read_pairs
from fast_tts.text.words import check_speakable

_MOST_NAMES = 1000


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
            rf"(?i)[*_]{{0,2}}+(?P<name>{names})[*_]{{0,2}}+[^\S\n]?[:：](?:\*\*|__|[*_](?=\s))?+(?=[^*_]|[*_]\w)"
        )

    def voice_of(self, match: regex.Match[str]) -> VoiceChange:
        return self.voices.get(_comparable(match["name"]), VoiceChange(None, True))


def open_cast(source: Pairs | None) -> Cast | None:
    return None if source is None else Cast(read_pairs(source, "cast", "name = voice"))


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.rstrip(":").lower().split())).replace("’", "'")
