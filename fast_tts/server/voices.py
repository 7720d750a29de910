"""A client's name for a voice to the voice. A name is never a path."""

import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, CheckpointInfo, first_of_kind
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_SPEAKER
from fast_tts.voices import library
from fast_tts.voices.choice import can_speak, choose_voice
from fast_tts.voices.voice import Voice

_CACHED_VOICES = 16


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


def is_alias(name: str) -> bool:
    return _plain(name) in _ALIASES


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().lower())


class Voices:
    """The operator's `speaker` answers to all of OpenAI's names, unless a voice is saved under one.

    With `only_saved`, no other saved voice but the speaker is known.
    """

    def __init__(
        self, infos: Sequence[CheckpointInfo], speaker: str | None, only_saved: Collection[str] | None = None
    ) -> None:
        self._infos, self._speaker = infos, speaker
        named = [*(only_saved or ()), *([] if speaker is None else [speaker])]
        self._only_saved = None if only_saved is None else set(map(_plain, named))
        self.has_default = speaker is not None or any(info.kind != BASE for info in infos)
        # Requests that name one voice at the same time share one copy of its clip.
        self._load = lru_cache(_CACHED_VOICES)(self._load_saved)
        for name in named:
            self._named(name)

    def names(self, with_saved: bool) -> list[str]:
        """Those that the checkpoints can speak as."""
        own = [name for info in self._infos if info.kind == CUSTOM_VOICE for name in info.speakers]
        saved = filter(self._can_use, filter(self._is_offered, library.names())) if with_saved else ()
        aliases = sorted(set(_ALIASES) - {"", "default"}) if self.has_default else []
        return list(dict.fromkeys([*own, *saved, *aliases]))

    def is_preset(self, name: str) -> bool:
        return any(info.has_speaker(name) for info in self._infos)

    def may_read_a_file(self, name: str) -> bool:
        """Whether `find` may load a saved voice, which is too slow for an event loop."""
        saved_default = self._speaker is not None and not self.is_preset(self._speaker)
        return not self.is_preset(name) and (saved_default or library.has(name))

    def find(self, name: str, instructions: str = "", kind: str | None = None) -> Voice | str:
        """`kind` is the checkpoint that the client asked for, if any."""
        plain = _plain(name)
        if self.is_preset(plain) or (self._is_offered(plain) and library.has(plain)):
            return self._named(plain)
        if plain in _ALIASES:
            return self._alias(_ALIASES[plain], instructions, kind)
        first_of_kind(self._infos, CUSTOM_VOICE, otherwise=f"choose a saved voice instead of {name!r}")
        raise InputError(f"unknown voice {name!r}; choose from {', '.join(self.names(with_saved=True))}")

    def checkpoint_of(self, voice: Voice | str) -> int:
        """Return the number of the checkpoint that speaks with a voice."""
        return next((number for number, info in enumerate(self._infos) if can_speak(info, voice)), 0)

    def _is_offered(self, name: str) -> bool:
        return self._only_saved is None or _plain(name) in self._only_saved

    def _alias(self, alias: _Alias, instructions: str, kind: str | None) -> Voice | str:
        if self._speaker is not None and kind in (None, self._infos[0].kind):
            return self._named(self._speaker)
        info = min(self._infos, key=lambda info: (info.kind != kind, info.kind == BASE))
        if kind is None and instructions.strip() and not info.follows_instructions:
            info = next((each for each in self._infos if each.kind == VOICE_DESIGN), info)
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
        return self._load(name, None if self.is_preset(name) else library.version(name))

    def _load_saved(self, name: str, _version: object) -> Voice | str:
        infos = sorted(self._infos, key=lambda info: not info.has_speaker(name))
        return choose_voice(infos, DEFAULT_SPEAKER, {"speaker": name})

    def _can_use(self, name: str) -> bool:
        try:
            self._named(name)
        except InputError:
            return False
        return True
