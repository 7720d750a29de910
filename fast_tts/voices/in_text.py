"""The voices that a text asks for, by `[voice]` tags or through a cast."""

from collections.abc import Callable, Sequence

from fast_tts.checkpoint import CheckpointInfo
from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_SPEAKER
from fast_tts.text.cast import Cast
from fast_tts.text.tags import VOICE, voice_of
from fast_tts.voices.choice import choose_voice_among
from fast_tts.voices.voice import Voice

FindVoice = Callable[[str], Voice | str]


class TextVoices:
    """Finds each name once. A name is never a path, because the text may come from anyone."""

    def __init__(self, infos: Sequence[CheckpointInfo], find: FindVoice | None = None) -> None:
        self._find = find or (
            lambda name: choose_voice_among(infos, DEFAULT_SPEAKER, None, name, None, None, None)
        )
        self._found: dict[str, Voice | str] = {}

    def get(self, name: str) -> Voice | str:
        if name not in self._found:
            try:
                self._found[name] = self._find(name)
            except InputError as error:
                raise InputError(f"[voice {name}]: {error}") from error
        return self._found[name]


def voice_names(text: str, cast: Cast | None) -> list[str]:
    changes = [voice_of(name) for name in VOICE.findall(text)] + list(cast.voices.values() if cast else ())
    return list(dict.fromkeys(change.name for change in changes if change.name))
