"""Finds a checkpoint, and reads from its config what it can do. Nothing here loads weights."""

import hashlib
import json
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fast_tts._system import cache
from fast_tts._threads import in_background
from fast_tts.checkpoint.hub import download as download
from fast_tts.checkpoint.hub import find_cached
from fast_tts.demo import DEMO, DEMO_FILES
from fast_tts.demo.build import demo_folder
from fast_tts.demo.vocabulary import Vocabulary
from fast_tts.errors import InputError, ModelError, first_line
from fast_tts.options import DEFAULT_MODEL
from fast_tts.text.languages import AUTO, language_name
from fast_tts.text.rules import TextRules

CUSTOM_VOICE, BASE, VOICE_DESIGN = "custom_voice", "base", "voice_design"

# For each kind of checkpoint: its published name, its job, and one to point users to.
_KINDS = {
    CUSTOM_VOICE: ("CustomVoice", "speak as a preset speaker", DEFAULT_MODEL),
    BASE: ("Base", "clone a voice", "Qwen/Qwen3-TTS-12Hz-0.6B-Base"),
    VOICE_DESIGN: ("VoiceDesign", "design a voice", "Qwen/Qwen3-TTS-12Hz-1.7B-VoiceDesign"),
}
KIND_OF_TASK = {name: kind for kind, (name, *_) in _KINDS.items()}  # By the names in the server's API.
# What the configs of the published checkpoints say, so that it is known without a download.
_PUBLISHED = {
    f"Qwen/Qwen3-TTS-12Hz-{size}-{_KINDS[kind][0]}": (kind, in_config)
    for size, in_config, kinds in (("0.6B", "0b6", (CUSTOM_VOICE, BASE)), ("1.7B", "1b7", tuple(_KINDS)))
    for kind in kinds
}
PUBLISHED_SPEAKERS = ("aiden", "dylan", "eric", "ono_anna", "ryan", "serena", "sohee", "uncle_fu", "vivian")
_PUBLISHED_LANGUAGES = (
    "chinese", "english", "french", "german", "italian",
    "japanese", "korean", "portuguese", "russian", "spanish",
)  # fmt: skip
_CONFIGS = "config.json", "speech_tokenizer/config.json"
_TALKER_WEIGHTS, _CODEC_WEIGHTS = "model.safetensors", "speech_tokenizer/model.safetensors"
_READ_BYTES = 1 << 24
_WITHOUT_A_DOWNLOAD = f', give the folder of a downloaded copy, or test with the model "{DEMO}"'
# A checkpoint needs one file of each group, and the talker's weights.
_REQUIRED_FILES = (
    ("config.json",),
    ("generation_config.json",),
    ("tokenizer_config.json",),
    ("vocab.json", "tokenizer.json"),
    ("merges.txt", "tokenizer.json"),
    ("speech_tokenizer/config.json",),
    ("speech_tokenizer/preprocessor_config.json",),
    (_CODEC_WEIGHTS,),
)


@dataclass(frozen=True)
class CheckpointInfo:
    """What a checkpoint can do, from its config."""

    kind: str
    size: str
    speakers: tuple[str, ...]
    languages: tuple[str, ...]
    text_rules: TextRules

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "CheckpointInfo":
        kind, talker = config.get("tts_model_type"), config.get("talker_config") or {}
        if kind not in _KINDS or config.get("tokenizer_type") != "qwen3_tts_tokenizer_12hz":
            raise ModelError(f"this is not a Qwen3-TTS 12Hz checkpoint; try {DEFAULT_MODEL}")
        languages = (name for name in talker.get("codec_language_id") or () if "dialect" not in name)
        speakers = tuple(sorted(talker.get("spk_id") or ()))
        rules = Vocabulary(**config[DEMO]) if DEMO in config else TextRules()
        return cls(kind, str(config.get("tts_model_size")), speakers, (AUTO, *sorted(languages)), rules)

    @property
    def task_type(self) -> str:
        return _KINDS[self.kind][0]

    @property
    def follows_instructions(self) -> bool:
        return self.kind == VOICE_DESIGN or (self.kind == CUSTOM_VOICE and self.size != "0b6")

    def require(self, kind: str, otherwise: str = "", example: str | None = None) -> None:
        if kind != self.kind:
            job, example = _KINDS[kind][1], example or example_of(kind)
            fix = f"{otherwise}, or use {example}" if otherwise else f"use {example}"
            raise InputError(f"a {_KINDS[self.kind][0]} checkpoint cannot {job}; {fix}")

    def published_name(self, kind: str) -> str:
        """The published checkpoint of that kind which is nearest to this one in size."""
        return example_of(kind).replace("0.6B", "1.7B") if self.size == "1b7" else example_of(kind)

    def has_speaker(self, speaker: object) -> bool:
        return self.kind == CUSTOM_VOICE and _plain(speaker) in self._by_plain_name

    def speaker(self, speaker: object) -> str:
        """The config's spelling of a preset speaker. None means a fine-tuned checkpoint's only one."""
        self.require(CUSTOM_VOICE)
        if speaker is None and len(self.speakers) == 1:
            return self.speakers[0]
        # Two names may differ only in case, so the exact spelling comes first.
        if isinstance(speaker, str) and speaker in self.speakers:
            return speaker
        if name := self._by_plain_name.get(_plain(speaker)):
            return name
        problem = "name a speaker" if speaker is None else f"unknown speaker {speaker!r}"
        raise InputError(f"{problem}; choose from {', '.join(self.speakers)}")

    @cached_property
    def _by_plain_name(self) -> dict[str, str]:
        return {_plain(name): name for name in reversed(self.speakers)}

    def language(self, language: str | None) -> str:
        """The config's spelling of a language."""
        name = language_name(language)
        if name not in self.languages:
            raise InputError(f"unknown language {language!r}; choose from {', '.join(self.languages)}")
        return name


def first_of_kind(infos: Sequence[CheckpointInfo], kind: str, otherwise: str = "") -> CheckpointInfo:
    """If there is none, the error says which checkpoint to use."""
    info = next((info for info in infos if info.kind == kind), infos[0])
    info.require(kind, otherwise)
    return info


def example_of(kind: str) -> str:
    return _KINDS[kind][2]


def _plain(speaker: object) -> str:
    return str(speaker).strip().casefold().replace(" ", "_").replace("-", "_")


def read_info(model: str | os.PathLike[str]) -> CheckpointInfo:
    """Read the config of a folder or a hub name, downloading nothing else. The published ones are known."""
    if str(model) in _PUBLISHED and not (_local_folder(model) or find_cached(str(model), _is_whole)):
        kind, size = _PUBLISHED[str(model)]
        speakers = PUBLISHED_SPEAKERS if kind == CUSTOM_VOICE else ()
        return CheckpointInfo(kind, size, speakers, (AUTO, *_PUBLISHED_LANGUAGES), TextRules())
    return CheckpointInfo.from_config(_read_json(model, _CONFIGS[0]))


def read_configs(model: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read the model's and the codec's config, downloading nothing else."""
    return _read_json(model, _CONFIGS[0]), _read_json(model, _CONFIGS[1])


def _read_json(model: str | os.PathLike[str], name: str, folder: Path | None = None) -> dict[str, Any]:
    folder = folder or (DEMO_FILES if model == DEMO else _local_folder(model))
    folder = folder or download(
        str(model), lambda cached: (cached / name).is_file(), [name], _WITHOUT_A_DOWNLOAD
    )
    try:
        return {**json.loads((folder / name).read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        reason = first_line(error)
        raise ModelError(f"{model} is not a checkpoint: cannot read its {name} ({reason})") from error


def find_without_download(model: str | os.PathLike[str]) -> Path | None:
    """Return a whole checkpoint's folder, or None if it can be downloaded. Only its configs are fetched.

    Anything else raises `ModelError` within seconds, and before gigabytes of the wrong model arrive.
    """
    if model == DEMO:
        return demo_folder()
    folder = _local_folder(model) or download(str(model), _is_whole, list(_CONFIGS), _WITHOUT_A_DOWNLOAD)
    CheckpointInfo.from_config(_read_json(model, _CONFIGS[0], folder))
    if _local_folder(model):
        _check_whole(model, folder)
    return folder if _is_whole(folder) else None


def find_checkpoint(model: str | os.PathLike[str]) -> Path:
    """Return the folder of a whole checkpoint. A hub name that is not cached is downloaded first."""
    folder = find_without_download(model) or download(str(model), _is_whole, otherwise=_WITHOUT_A_DOWNLOAD)
    _check_whole(model, folder)
    return folder


def _check_whole(model: str | os.PathLike[str], folder: Path) -> None:
    if missing := missing_files(folder):
        raise ModelError(f"{model} lacks {', '.join(missing)}; download the whole checkpoint")


def weights_id(model: str | os.PathLike[str]) -> str:
    """Return a short id of the content of a checkpoint's weights. It is downloaded first if necessary."""
    return id_of_digests(start_digests(find_checkpoint(model)).result())


def id_of_digests(digests: Sequence[str]) -> str:
    # Resume files store this id, so it must be the same in every release.
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]


def start_digests(folder: Path) -> Future[list[str]]:
    """Find the SHA-256 of each of the talker's files, and last of the codec's, in the background.

    The cache keeps each, so a file is read again only after it has changed.
    """
    stop = threading.Event()

    def digests() -> list[str]:
        try:
            return [_digest(folder / name, stop) for name in (*_talker_files(folder), _CODEC_WEIGHTS)]
        except OSError as error:
            raise ModelError(f"cannot read the weights in {folder}: {first_line(error)}") from error

    return in_background("digests", digests, stop.set)


def _digest(path: Path, stop: threading.Event) -> str:
    def read() -> str:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(_READ_BYTES):
                if stop.is_set():
                    raise InterruptedError("the program is ending")
                digest.update(block)
        return digest.hexdigest()

    def state() -> str:
        # Unlike the time of modification, the time of change cannot be set back.
        status = path.stat()
        return cache.key(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)

    if path.stat().st_size < _READ_BYTES:  # It could be written twice within one tick of the file's clock.
        return read()
    before = state()
    entry = cache.path_of("digests", cache.key(str(path.resolve())), before)
    return cache.remember(entry, read, keeps=lambda _: state() == before)


def _local_folder(model: str | os.PathLike[str]) -> Path | None:
    """The folder that `model` names, or None if it is a hub name."""
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    path = Path(os.path.expanduser(model))
    if str(model) and os.path.isdir(path):  # noqa: PTH112 (Path's own raises for an overlong name)
        if (path / "adapter_config.json").is_file() and missing_files(path):
            raise ModelError(
                f"{model} holds a LoRA adapter, and not a whole checkpoint; merge it into its base model "
                "(with PEFT: merge_and_unload), save that with the base's other files, and give that folder"
            )
        return path.resolve()
    with suppress(HFValidationError):
        validate_repo_id(model)  # type: ignore[arg-type]
        if "/" in str(model) and not path.is_file():
            return None
    raise ModelError(f"no model folder at {str(model)!r}; give a folder, or a name such as {DEFAULT_MODEL}")


def missing_files(folder: Path) -> list[str]:
    groups = (*_REQUIRED_FILES, *((name,) for name in _talker_files(folder)))
    return [names[0] for names in groups if not any((folder / name).is_file() for name in names)]


def _is_whole(folder: Path) -> bool:
    return not missing_files(folder)


def _talker_files(folder: Path) -> list[str]:
    """Name the files that transformers would load: the one file if it is there, or else every shard."""
    if not (folder / _TALKER_WEIGHTS).is_file():
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            shards = json.loads((folder / f"{_TALKER_WEIGHTS}.index.json").read_bytes())[
                "weight_map"
            ].values()
            return sorted(set(map(str, shards))) or [_TALKER_WEIGHTS]
    return [_TALKER_WEIGHTS]
