"""A client's name for a voice to the voice. A name is never a path."""

from typing import NamedTuple

from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, CheckpointInfo
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_SPEAKER
from fast_tts.server.errors import param_errors
from fast_tts.voices import library
from fast_tts.voices.choice import choose_voice
from fast_tts.voices.voice import Voice


class _Alias(NamedTuple):
    """What one of OpenAI's voice names means on a CustomVoice and on a VoiceDesign checkpoint."""

    preset: str
    description: str


_RYAN = _Alias("ryan", "A lively man's voice, clear and confident.")
_AIDEN = _Alias("aiden", "A friendly young man's voice, relaxed and clear.")
_SERENA = _Alias("serena", "A gentle woman's voice, warm and calm.")
_VIVIAN = _Alias("vivian", "A bright young woman's voice, cheerful and clear.")
_DEFAULT = _Alias(DEFAULT_SPEAKER, "An even, natural woman's voice, reading clearly.")
# Some clients accept only OpenAI's names.
_ALIASES = {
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
        has_aliases = self._speaker is not None or self._info.kind != BASE
        aliases = sorted(set(_ALIASES) - {"", "default"}) if has_aliases else []
        return list(dict.fromkeys([*own, *saved, *aliases]))

    def may_read_a_file(self, name: str) -> bool:
        """Whether `find` may load a saved voice, which is too slow for an event loop."""
        saved_default = self._speaker is not None and not self._info.has_speaker(self._speaker)
        return not self._info.has_speaker(name) and (saved_default or library.has(name))

    def find(self, name: str, instructions: str) -> Voice | str:
        plain = name.strip().lower()
        with param_errors("voice"):
            if self._info.has_speaker(plain) or library.has(plain):
                return self._named(plain)
            if plain in _ALIASES:
                return self._alias(_ALIASES[plain], instructions)
            self._info.require(CUSTOM_VOICE, otherwise=f"choose a saved voice instead of {name!r}")
            raise InputError(f"unknown voice {name!r}; choose from {', '.join(self.names(with_saved=True))}")

    def _alias(self, alias: _Alias, instructions: str) -> Voice | str:
        info = self._info
        if self._speaker is not None:
            return self._named(self._speaker)
        if info.kind == VOICE_DESIGN:
            description = instructions if instructions.strip() else alias.description
            return Voice(checkpoint=info.published_name(VOICE_DESIGN), description=description)
        if info.kind == BASE:
            raise InputError(
                "a Base checkpoint has no voice of its own; send ref_audio, name a saved voice, "
                "or start the server with --speaker"
            )
        return next(filter(info.has_speaker, (alias.preset, DEFAULT_SPEAKER, *info.speakers)), "")

    def _named(self, name: str) -> Voice | str:
        return choose_voice(self._info, DEFAULT_SPEAKER, None, name, None, None, None)

    def _can_use(self, name: str) -> bool:
        try:
            self._named(name)
        except InputError:
            return False
        return True
