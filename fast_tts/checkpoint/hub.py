"""Finds a model in the Hugging Face cache, and downloads it if it is not whole there."""

import errno
import logging
import os
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub  # Its parts are imported late, because `--server` needs none of them.

from fast_tts.errors import ModelError, first_line

logger = logging.getLogger(__name__)

_TIMEOUT_SEC = 8
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def find_cached(name: str, is_whole: Callable[[Path], bool]) -> Path | None:
    """Return the cached folder of the model's latest known revision, if it is whole."""
    from huggingface_hub.errors import EntryNotFoundError

    with suppress(EntryNotFoundError):
        if is_whole(folder := Path(huggingface_hub.snapshot_download(name, local_files_only=True))):
            return folder
    return None


def download(
    name: str, is_whole: Callable[[Path], bool], files: list[str] | None = None, otherwise: str = ""
) -> Path:
    """Return a model's folder in the cache. The network is used only if it is not whole there.

    `files` are patterns of the files to download. `otherwise` is more advice for when that fails.
    """
    if folder := find_cached(name, is_whole):
        return folder
    try:
        with _download_errors(name, otherwise):
            # A download retries for half a minute, or takes a partly cached model for done. This does not.
            huggingface_hub.model_info(name, revision="main", timeout=_TIMEOUT_SEC)
            return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except ModelError:
        # Any program that fetches one file of a new revision moves "main" away from the whole copy.
        if folder := next(filter(is_whole, _earlier_revisions(name)), None):
            logger.info("cannot download the latest %s; using the revision %s", name, folder.name)
            return folder
        raise


def _earlier_revisions(name: str) -> list[Path]:
    """List the cached snapshots, newest first. Other branches may hold other models, and are left out."""
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    root = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model"))
    try:
        refs = [ref for ref in (root / "refs").rglob("*") if ref.is_file() and ref != root / "refs" / "main"]
        others = {ref.read_text(errors="replace").strip() for ref in refs}
        snapshots = (folder for folder in (root / "snapshots").iterdir() if folder.name not in others)
        return sorted(snapshots, key=lambda folder: -folder.stat().st_mtime)
    except OSError:
        return []


@contextmanager
def _download_errors(name: str, otherwise: str) -> Iterator[None]:
    """Turn the errors of a download into one line each."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    try:
        yield
    except GatedRepoError as error:
        raise ModelError(
            f"{name} is gated; ask for access at https://huggingface.co/{name}, and then {_LOG_IN}"
        ) from error
    except RepositoryNotFoundError as error:
        raise ModelError(
            f"{name} is neither a folder nor a public model on Hugging Face; if it is private, {_LOG_IN}"
        ) from error
    except (OSError, RuntimeError, ValueError) as error:
        reason, advice = _explain(error)
        message = f"cannot download {name} from Hugging Face ({reason}) and it is not cached"
        raise ModelError(f"{message}; {advice}{otherwise}") from error


def _explain(error: BaseException) -> tuple[str, str]:
    """Return why a download failed, and what to do."""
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
    if status == 401:  # A token that has expired is refused even for a public model.
        return "the token was refused", _LOG_IN
    reason = f"HTTP {status}" if status else getattr(cause, "strerror", None) or "no connection"
    return reason, "check the network"
