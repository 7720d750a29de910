"""Finding a checkpoint, and what its config says it can do. Nothing here loads weights."""

import errno
import json
import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub  # Its parts are imported late, because `--server` needs none of them.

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
_HUB_TIMEOUT_SEC = 8
_WITHOUT_A_DOWNLOAD = f', give the folder of a downloaded copy, or test with the model "{DEMO}"'
# A checkpoint needs one file of each group.
_REQUIRED_FILES = (
    ("config.json",),
    ("generation_config.json",),
    ("model.safetensors", "model.safetensors.index.json"),
    ("tokenizer_config.json",),
    ("vocab.json", "tokenizer.json"),
    ("merges.txt", "tokenizer.json"),
    ("speech_tokenizer/config.json",),
    ("speech_tokenizer/preprocessor_config.json",),
    ("speech_tokenizer/model.safetensors",),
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
        return self.kind == CUSTOM_VOICE and _plain(speaker) in map(_plain, self.speakers)

    def speaker(self, speaker: object) -> str:
        """The config's spelling of a preset speaker. None means a fine-tuned checkpoint's only one."""
        self.require(CUSTOM_VOICE)
        if speaker is None and len(self.speakers) == 1:
            return self.speakers[0]
        # Two names may differ only in case, so the exact spelling comes first.
        for name in sorted(self.speakers, key=lambda name: name != speaker):
            if _plain(name) == _plain(speaker):
                return name
        problem = "name a speaker" if speaker is None else f"unknown speaker {speaker!r}"
        raise InputError(f"{problem}; choose from {', '.join(self.speakers)}")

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
    """Read the config of a folder or a hub name, downloading nothing else."""
    return CheckpointInfo.from_config(_read_json(model, "config.json"))


def read_configs(model: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's and the codec's config, downloading nothing else."""
    return _read_json(model, "config.json"), _read_json(model, "speech_tokenizer/config.json")


def _read_json(model: str | os.PathLike[str], name: str) -> dict[str, Any]:
    if folder := DEMO_FILES if model == DEMO else _local_folder(model):
        path = folder / name
    elif isinstance(cached := huggingface_hub.try_to_load_from_cache(str(model), name), str):
        path = Path(cached)
    else:
        with _hub(str(model), _WITHOUT_A_DOWNLOAD):
            path = Path(huggingface_hub.hf_hub_download(str(model), name))
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        reason = first_line(error)
        raise ModelError(f"{model} is not a checkpoint: cannot read its {name} ({reason})") from error


def find_checkpoint(model: str | os.PathLike[str]) -> Path:
    """The folder of a whole checkpoint, downloaded first if `model` is a hub name that is not cached."""
    if model == DEMO:
        return demo_folder()
    read_info(model)  # Fails within seconds, and before gigabytes of the wrong model arrive.
    folder = _local_folder(model) or download(
        str(model), lambda folder: not missing_files(folder), otherwise=_WITHOUT_A_DOWNLOAD
    )
    if missing := missing_files(folder):
        raise ModelError(f"{model} lacks {', '.join(missing)}; download the whole checkpoint")
    return folder


def download(
    name: str, is_whole: Callable[[Path], bool], files: list[str] | None = None, otherwise: str = ""
) -> Path:
    """A hub model's folder in the cache. The network is used only if it is not whole there."""
    from huggingface_hub.errors import EntryNotFoundError

    with suppress(EntryNotFoundError):
        cached = Path(huggingface_hub.snapshot_download(name, local_files_only=True))
        if is_whole(cached):
            return cached
    with _hub(name, otherwise):
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))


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
    return [names[0] for names in _REQUIRED_FILES if not any((folder / name).is_file() for name in names)]


@contextmanager
def _hub(name: str, otherwise: str) -> Iterator[None]:
    """Around a download: fails quickly, and in one line."""
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        # A download retries for half a minute, or takes a partly cached model for done. This does not.
        huggingface_hub.model_info(name, revision="main", timeout=_HUB_TIMEOUT_SEC)
        yield
    except RepositoryNotFoundError as error:
        raise ModelError(f"{name} is neither a folder nor a public model on Hugging Face") from error
    except (OSError, RuntimeError, ValueError) as error:
        reason, advice = _explain(error)
        message = f"cannot download {name} from Hugging Face ({reason}) and it is not cached"
        raise ModelError(f"{message}; {advice}{otherwise}") from error


def _explain(error: BaseException) -> tuple[str, str]:
    """Why a download failed, and what to do."""
    # The hub reports every failed request as a cache miss, with the real error as its cause.
    cause = error.__cause__ or error
    code = getattr(cause, "errno", None)
    if code in (errno.EACCES, errno.EROFS, errno.ENOSPC) or "No space left" in str(cause):
        return os.strerror(code or errno.ENOSPC), "set HF_HOME to a writable folder with enough space"
    # hf_xet, which downloads the large files, has only text in its errors.
    if any(frame.f_code.co_name == "xet_get" for frame, _ in traceback.walk_tb(error.__traceback__)):
        match = re.search(r"\((\d{3}) [A-Z]", str(error))
        reason = f"HTTP {match[1]} from its storage" if match else f"{first_line(error):.150}"
        return reason, "try again with the variable HF_HUB_DISABLE_XET=1"
    status = getattr(getattr(cause, "response", None), "status_code", None)
    return f"HTTP {status}" if status else getattr(
        cause, "strerror", None
    ) or "no connection", "check the network"
