"""Decides whether audio is current: it must have the same words, and the same sound.

A sound is a dict of all that a listener could hear change. Two sounds are compared only in the keys that both
have. So audio from an earlier release, which recorded fewer of them, stays current.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fast_tts.backend import Models
from fast_tts.options import SOUND, SpeechOptions, declared
from fast_tts.output.files import FileSettings
from fast_tts.pipeline.request import SMOOTHING, SynthesisRequest
from fast_tts.pipeline.segment import spoken_form
from fast_tts.pipeline.tasks import Task
from fast_tts.voices.voice import Voice

Sound = dict[str, Any]

WORDS = "the words"
_NOUNS = {"model": "the model's weights", "size": "the model's size", "transcript": "the voice's transcript"}
_HASHED = ("model", "transcript", "tags", "other voices")


class Fingerprint(NamedTuple):
    """What a whole file was made from."""

    words: str  # A hash of the spoken words, the pauses, and who speaks when.
    sound: Sound


class Fingerprinter:
    """`as_made` adds what was not asked for, but may be asked for later, such as int8."""

    def __init__(self, models: Models, verify: bool) -> None:
        self._models, self._verify = models, verify
        self._voices: dict[object, Sound] = {}

    def sound(self, request: SynthesisRequest, voice: Voice | str, as_made: bool = False) -> Sound:
        if (key := (voice, as_made)) not in self._voices:
            self._voices[key] = self._models.fingerprint(voice, as_made)
        own: Any = {name: request.options.get(name) for name in declared(SpeechOptions, SOUND)}
        own |= {"language": request.language, "guards": sorted(request.guards - {"retry"} - SMOOTHING)}
        own["edition"] = request.edition
        own["word_by_word"] = bool(own["word_by_word"])
        return as_json(self._voices[key] | own)

    def name_of(self, request: SynthesisRequest, voice: Voice | str) -> str:
        """Return the name under which a voice's level is stored."""
        sound = self.sound(request, voice)
        keys = ("voice", "transcript", "model", "instruct", "language", "seed")
        return short_hash([sound[key] for key in keys])

    def of_file(self, tasks: Iterable[Task], settings: FileSettings, as_made: bool = False) -> Fingerprint:
        words: list[object] = []
        sounds: dict[Voice | str, Sound] = {}
        smoothing: list[str] = []  # It is not in a segment's sound, because segments are stored without it.
        for task in tasks:
            if task.request and task.segment:
                smoothing = sorted(task.request.guards & SMOOTHING) if task.index else smoothing
                if (voice := task.request.voice_of(task.segment)[0]) not in sounds:
                    sounds[voice] = self.sound(task.request, voice, as_made)
                words.append((spoken_form(task.request, task.segment), list(sounds).index(voice)))
            elif task.pause_sec:
                words.append(task.pause_sec)
        first, *others = sounds.values() or [{}]
        cover = settings.cover and hashlib.sha256(settings.cover.data).hexdigest()
        return Fingerprint(
            short_hash(words),
            as_json(
                {
                    **first,
                    "other voices": short_hash([(s["voice"], s["transcript"], s["model"]) for s in others]),
                    "guards between segments": smoothing,
                    "loudness": settings.loudness,
                    "sample_rate": settings.sample_rate,
                    "tags": short_hash((settings.title, settings.author, cover)),
                    **({"verify": self._verify} if self._verify or as_made else {}),
                }
            ),
        )


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Describe what has changed. The list is empty if the stored sound is current."""
    return [
        _NOUNS.get(key, key) + ("" if key in _HASHED else f" (from {_shown(stored[key])} to {_shown(value)})")
        for key, value in wanted.items()
        if stored.get(key, value) != value
    ]


def as_json(value: Any) -> Any:
    """Return a value as it will be after it has been stored and read again."""
    return json.loads(json.dumps(value, default=lambda number: number.item()))


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _shown(value: object) -> str:
    return "the default" if value is None else f"{value!s:.40}"
