"""The settings that a job remembers, so that `resume` and `redo` need not repeat them.

They are JSON. A cover is stored whole. A voice is stored only by its name or its file, because a folder of
outputs gets passed on, and must not carry a person's recording with it.
"""

import base64
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fast_tts._system.writing import replace_file
from fast_tts.errors import InputError
from fast_tts.jobs.fingerprint import as_json
from fast_tts.jobs.store import Store
from fast_tts.options import DEFAULT_SPEAKER, DEFAULT_VOICE, ONCE, SaveOptions, declared
from fast_tts.output.files import FileSettings
from fast_tts.output.subtitles import format_for_folder
from fast_tts.pipeline.dispatcher import Dispatcher, LocalModels
from fast_tts.pipeline.request import Learned
from fast_tts.voices import library
from fast_tts.voices.choice import WHO_SPEAKS, open_voice, overlaid
from fast_tts.voices.voice import Voice, fingerprint_of

Remembered = dict[str, Any]

FOLDER_FILE, _VERSION = ".fast-tts.json", 1
_VOICES_FILE = ".voices.json"
_OF_THE_MODEL = ("model", "extra_models", "dtype", "quantize")
_OPTIONS = [name for name in declared(SaveOptions) if name not in declared(SaveOptions, ONCE)]


def remember(
    dispatcher: Dispatcher, options: Mapping[str, Any], file: FileSettings, folder: Path
) -> Remembered:
    """Return the settings of a run. Paths are relative to `folder`, so that a project can be moved."""
    values = {name: options[name] for name in _OPTIONS if options.get(name) is not None}
    if _has_own_speaker(dispatcher) and not values.keys() & {*WHO_SPEAKS, "instruct"}:
        values["speaker"] = dispatcher.default_speaker
    if isinstance(values.get("ref_audio"), tuple):
        values = overlaid(values, {"voice": dispatcher.request("Hello.", _only_voice(values)).voice})
    if "cover" in values and file.cover:
        values["cover"] = file.cover.data
    if isinstance(dispatcher.models, LocalModels):
        values |= dispatcher.models.choices
    return as_json({name: _stored(name, value, folder) for name, value in values.items()})


def recall(
    dispatcher: Dispatcher, remembered: Remembered, keywords: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """Return the keywords, with the remembered settings for those that were not given."""
    given = {name: value for name, value in keywords.items() if value is not None}
    forgotten = {str(name).lstrip("-").replace("-", "_") for name in as_list(given.get("forget"))}
    if unknown := forgotten - {*_OPTIONS, *_OF_THE_MODEL, "subtitles"}:
        known = ", ".join(sorted((*_OPTIONS, *_OF_THE_MODEL, "subtitles")))
        raise InputError(f"cannot forget {min(unknown)!r}; choose from {known}")
    if _has_own_speaker(dispatcher) or forgotten & {"speaker", "voice", "ref_audio"}:
        forgotten |= set(WHO_SPEAKS)
    stored = {name: value for name, value in remembered.items() if name not in forgotten}
    try:
        recalled = {
            name: _restored(name, stored[name], folder)
            for name in overlaid(stored, given)
            if name not in given and name in (*_OPTIONS, *_OF_THE_MODEL)
        }
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the settings that are stored in {folder} are damaged") from error
    of_the_model = {name: recalled.pop(name) for name in _OF_THE_MODEL if name in recalled}
    if isinstance(dispatcher.models, LocalModels):
        dispatcher.models.choose_unless_given(of_the_model)
    return recalled | given


def subtitle_format(given: object, remembered: Remembered, keywords: Mapping[str, Any]) -> str | None:
    """Return the suffix of a folder's subtitles: the one that is given, or else that of the last run."""
    is_forgotten = "subtitles" in (str(name).lstrip("-") for name in as_list(keywords.get("forget")))
    return format_for_folder(given if given is not None or is_forgotten else remembered.get("subtitles"))


def read_folder(folder: Path) -> Remembered:
    try:
        stored = json.loads((folder / FOLDER_FILE).read_bytes())
        version, settings = stored["version"], dict(stored["settings"])
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"cannot read {folder / FOLDER_FILE}; delete it, and give the settings again"
        ) from error
    if version != _VERSION:
        raise InputError(f"{folder / FOLDER_FILE} was written by a newer fast_tts; upgrade to resume it")
    return settings


def write_folder(folder: Path, settings: Remembered) -> None:
    replace_file(folder / FOLDER_FILE, json.dumps({"version": _VERSION, "settings": settings}).encode())


class VoiceMemory:
    """Keeps the voices' levels and samples: in a folder's own file, or else in the resume file."""

    def __init__(self, folder: Path | None, store: Store | None = None) -> None:
        self._folder, self._store = folder, store
        stored = store.settings.get("voices", {}) if store else {}
        self.learned = Learned()
        try:
            if folder and (folder / _VOICES_FILE).is_file():
                stored = json.loads((folder / _VOICES_FILE).read_bytes())
            if stored.get("version", _VERSION) != _VERSION:
                raise ValueError
            self.learned.levels |= {name: float(lufs) for name, lufs in stored.get("levels", {}).items()}
            for key, codes in stored.get("samples", {}).items():
                self.learned.samples[key] = np.array(codes, np.int16).tolist()
        except (OSError, ValueError, AttributeError, TypeError, OverflowError) as error:
            path = folder / _VOICES_FILE if folder else store and store.path
            raise InputError(f"cannot read {path}; upgrade fast_tts, or delete that file") from error
        self._saved = len(self.learned.levels), len(self.learned.samples)

    def save(self) -> None:
        """Write what is new."""
        levels, samples = dict(self.learned.levels), dict(self.learned.samples)
        if (counts := (len(levels), len(samples))) == self._saved:
            return
        stored = {"version": _VERSION, "levels": levels, "samples": samples}
        if self._folder:
            replace_file(self._folder / _VOICES_FILE, json.dumps(stored).encode())
        elif self._store:
            self._store.start({"voices": stored}, {})
        self._saved = counts


def as_list(value: Any) -> list[Any]:
    return (
        [] if value is None else list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    )


def relative(path: Any, folder: Path) -> str:
    """Return a path as seen from a folder."""
    real = os.path.realpath(os.path.expanduser(path))
    with suppress(ValueError):  # On Windows, it may be on another drive.
        real = os.path.relpath(real, os.path.realpath(folder))
    return Path(real).as_posix()


def _has_own_speaker(dispatcher: Dispatcher) -> bool:
    return dispatcher.default_speaker not in (DEFAULT_SPEAKER, DEFAULT_VOICE)


def _only_voice(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options.get(name) for name in WHO_SPEAKS}


def _stored(name: str, value: Any, folder: Path) -> Any:
    if isinstance(value, Voice):
        return {"clone": fingerprint_of(value)} if value.clip else {"description": value.description}
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {"dict": dict(value)}
    if isinstance(value, list | tuple | set | frozenset):
        return [_stored(name, each, folder) for each in value]
    if name in ("model", "extra_models"):
        is_path = os.path.isdir(os.path.expanduser(value))  # noqa: PTH112  It never raises.
    else:
        is_name = name == "voice" and isinstance(open_voice(value), str)
        is_path = name in _OPTIONS and declared(SaveOptions)[name].kind == "FILE" and not is_name
    return {"path": relative(value, folder)} if is_path else value


def _restored(name: str, value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_restored(name, each, folder) for each in value]
    if not isinstance(value, dict):
        return value
    if "path" in value:
        if not (path := Path(os.path.realpath(folder / value["path"]))).exists():
            raise InputError(
                f"the last run's {name} was {path}, which is gone; give it again, or --forget {name}"
            )
        return path
    if "clone" in value:
        for saved in library.names():
            with suppress(InputError):
                if (voice := library.find(saved)) and value["clone"].items() <= fingerprint_of(voice).items():
                    return voice
        raise InputError("the last run spoke with a clone that is not a saved voice; give that voice again")
    if "description" in value:
        return Voice.described(value["description"])
    return base64.b64decode(value["base64"]) if "base64" in value else value["dict"]
