"""Settings for our dependencies, which they read when they are imported."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import platformdirs


def set_defaults() -> None:
    # qwen-tts imports onnxruntime, which the 12 Hz models never use. hf_xet is the hub's downloader.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_XET_TELEMETRY_ENABLED", "false")
    with suppress(OSError, ValueError):
        if not _numba_has_a_cache():  # librosa, and so qwen-tts, would not import.
            os.environ["NUMBA_CACHE_DIR"] = folder = str(temporary_cache("numba"))
            if numba := sys.modules.get("numba"):
                numba.config.CACHE_DIR = folder


def is_writable(folder: str | os.PathLike[str]) -> bool:
    """Whether files can be made in it, after creating it if necessary."""
    path = Path(folder).absolute()
    nearest = next(filter(os.path.exists, (path, *path.parents)), path)
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def temporary_cache(name: str) -> Path:
    """A folder in place of a cache that is read-only. Later runs find it again.

    Caches hold code, so a folder that another user could have written is never used.
    """
    user = getattr(os, "getuid", lambda: None)()  # On Windows, the temporary folder is the user's own.
    folder = Path(tempfile.gettempdir(), f"fast-tts-{user or 0}")
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    status = folder.lstat()
    if user is not None and (status.st_uid, status.st_mode & 0o170777) != (user, stat.S_IFDIR | 0o700):
        folder = Path(tempfile.mkdtemp(prefix="fast-tts-"))
    return folder / name


def _numba_has_a_cache() -> bool:
    """Numba tries its variable, then the folder of the source file, and then the user's cache."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if any(map(is_writable, filter(None, (chosen, platformdirs.user_cache_dir("numba", appauthor=False))))):
        return True
    sources = (spec.origin for name in ("librosa", "fast_tts") if (spec := find_spec(name)))
    return all(is_writable(Path(source).with_name("__pycache__")) for source in sources if source)
