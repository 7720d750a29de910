"""The demo voice as a checkpoint folder. The codec's weights are large, so they are built, not shipped."""

import hashlib
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import huggingface_hub

from fast_tts import _compat
from fast_tts._system.environment import is_writable, temporary_cache
from fast_tts.demo import DEMO, DEMO_FILES
from fast_tts.errors import ModelError, first_line

_CODEC_WEIGHTS = Path("speech_tokenizer", "model.safetensors")


def demo_folder() -> Path:
    """Return the demo voice as a folder that qwen-tts can load. It is built in the cache on first use.

    Raises:
        ModelError: Neither the Hugging Face cache nor the temporary folder is writable.

    Example:
        >>> model = Qwen3TTSModel.from_pretrained(str(demo_folder()))
    """
    shipped = sorted(path for path in DEMO_FILES.rglob("*") if path.is_file())
    sources = [*shipped, Path(__file__).with_name("codec.py")]
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    names = [*(path.relative_to(DEMO_FILES) for path in shipped), _CODEC_WEIGHTS]
    try:
        folder = _cache() / version
        if not all((folder / name).is_file() for name in names):
            shutil.rmtree(folder, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                built = write_demo(Path(scratch) / DEMO)
                with suppress(OSError):  # Another process built it first.
                    built.rename(folder)
    except OSError as error:
        reason = first_line(error)
        raise ModelError(
            f"cannot build the demo voice ({reason}); set HF_HOME to a writable folder"
        ) from error
    return folder


def _cache() -> Path:
    with suppress(OSError, ValueError):
        if is_writable(folder := huggingface_hub.cached_assets_path("fast_tts", DEMO)):
            return folder
    (folder := temporary_cache(DEMO)).mkdir(exist_ok=True)
    return folder


def write_demo(folder: Path) -> Path:
    _compat.import_qwen_tts()
    from fast_tts.demo.codec import write_codec  # Late, because it imports torch.

    (folder / _CODEC_WEIGHTS).parent.mkdir(parents=True, exist_ok=True)
    # Not `copytree`, which would make the copy of a read-only installation read-only too.
    for path in DEMO_FILES.rglob("*"):
        if path.is_file():
            shutil.copyfile(path, folder / path.relative_to(DEMO_FILES))
    write_codec(folder / _CODEC_WEIGHTS)
    return folder
