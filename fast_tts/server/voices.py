"""A client's name for a voice to the voice. A name is never a path."""

from typing import NamedTuple

from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, CheckpointInfo
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_SPEAKER
from fast_tts.server.failures import blaming
from fast_tts.voices import library
from fast_tts.voices.choice import choose_voice
from fast_tts.voices.voice import Voice


class _StandIn(NamedTuple):
    preset: str
    description: str


_RYAN = _StandIn("ryan", "A lively man's voice, clear and confident.")
_AIDEN = _StandIn("aiden", "A friendly young man's voice, relaxed and clear.")
_SERENA = _StandIn("serena", "A gentle woman's voice, warm and calm.")
_VIVIAN = _StandIn("vivian", "A bright young woman's voice, cheerful and clear.")
_DEFAULT = _StandIn(DEFAULT_SPEAKER, "An even, natural woman's voice, reading clearly.")
# Some clients accept only OpenAI's names.
_STAND_INS = {
    **dict.fromkeys(("", "default", "alloy"), _DEFAULT),
    **dict.fromkeys(("ash", "onyx", "verse"), _RYAN),
    **dict.fromkeys(("ballad", "cedar", "echo", "fable"), _AIDEN),
    **dict.fromkeys(("marin", "sage", "shimmer"), _SERENA),
    **dict.fromkeys(("coral", "nova"), _VIVIAN),
}


class Voices:
    """The operator's `speaker` answers to all of OpenAI's names, unless a voice is saved under one."""

    def __init__(self, info: CheckpointInfo, speaker: str | None) -> None:
        self._info, self._speaker = info, speaker
        if speaker is not None:
            self._named(speaker)

    def names(self, with_saved: bool) -> list[str]:
        """Those that this checkpoint can speak as."""
        own = list(self._info.speakers) if self._info.kind == CUSTOM_VOICE else []
        saved = [name for name in library.names() if self._can_use(name)] if with_saved else []
        has_stand_ins = self._speaker is not None or self._info.kind != BASE
        stand_ins = sorted(set(_STAND_INS) - {"", "default"}) if has_stand_ins else []
        return list(dict.fromkeys([*own, *saved, *stand_ins]))

    def find(self, name: str, instructions: str) -> Voice | str:
        plain = name.strip().lower()
        with blaming("voice"):
            if self._info.has_speaker(plain) or library.has(plain):
                return self._named(plain)
            if plain in _STAND_INS:
                return self._stand_in(_STAND_INS[plain], instructions)
            self._info.require(CUSTOM_VOICE, otherwise=f"choose a saved voice instead of {name!r}")
            raise InputError(f"unknown voice {name!r}; choose from {', '.join(self.names(with_saved=True))}")

    def _stand_in(self, stand_in: _StandIn, instructions: str) -> Voice | str:
        info = self._info
        if self._speaker is not None:
            return self._named(self._speaker)
        if info.kind == VOICE_DESIGN:
            description = instructions if instructions.strip() else stand_in.description
            return Voice(checkpoint=info.published_name(VOICE_DESIGN), description=description)
        if info.kind == BASE:
            raise InputError(
                "a Base checkpoint has no voice of its own; send ref_audio, name a saved voice, "
                "or start the server with --speaker"
            )
        return next(filter(info.has_speaker, (stand_in.preset, DEFAULT_SPEAKER, *info.speakers)), "")

    def _named(self, name: str) -> Voice | str:
        return choose_voice(self._info, DEFAULT_SPEAKER, None, name, None, None, None)

    def _can_use(self, name: str) -> bool:
        try:
            self._named(name)
        except InputError:
            return False
        return True
