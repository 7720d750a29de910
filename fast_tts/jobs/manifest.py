"""The record of the files that a job has written to a folder: which are current, and which are its own."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fast_tts._system.paths import make_folder
from fast_tts._system.writing import replace_file, signals_held, unfinished_path, write_errors
from fast_tts.audio.files import seconds_of
from fast_tts.errors import InputError, OutputError
from fast_tts.jobs import folder_subtitles
from fast_tts.jobs.fingerprint import WORDS, Fingerprint, differences
from fast_tts.pipeline.tasks import Task
from fast_tts.results import CUT_OFF_MESSAGES

logger = logging.getLogger(__name__)

OF_A_BATCH, OF_CHAPTERS, VERSION = "manifest.jsonl", ".chapters.jsonl", 2
Entry = dict[str, Any]

_SAME_LENGTH_SEC = 0.2  # An encoder adds a little silence.


class Manifest(ExitStack):
    """Locks its folder. A line is added before and after each file is written, so a kill loses nothing.

    At the end of its `with` block, it writes the lines again: one for each file, in order.
    """

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__()
        self.folder, self.path = folder, folder / name
        self.entries: dict[str, Entry] = {}  # By file.
        self.failures: list[Entry] = []
        with signals_held(), ExitStack() as stack:
            if not folder.exists():
                make_folder(folder)
                stack.callback(_remove_if_empty, folder)
            with write_errors(self.path):
                try:
                    (lock := FileLock(folder / ".lock")).acquire(timeout=0)
                except Timeout:
                    raise OutputError(f"cannot write {folder}: another run is writing it") from None
                stack.callback(_unlock, lock)
                self._read(self.path.read_bytes().splitlines() if self.path.exists() else [])
            stack.callback(self._rewrite)
            self.push(stack.pop_all())

    def entry(self, file: str) -> Entry:
        """Return what is known of a file. Where names ignore case, it may have another spelling."""
        if file not in self.entries and (path := self.folder / file).exists():
            for other in self.entries:
                if other.casefold() == file.casefold() and _is_same_file(self.folder / other, path):
                    self.entries[file] = self.entries.pop(other) | {"file": file}
                    break
        return self.entries.get(file, {})

    def changes(self, file: str, wanted: Fingerprint) -> list[str]:
        """Describe what a listed file has that is no longer wanted."""
        if "settings" not in (entry := self.entry(file)):
            return []
        if "sound" not in entry:
            return ["the words or the settings"]
        return [WORDS] * (entry["settings"] != wanted.words) + differences(entry["sound"], wanted.sound)

    def is_current(self, file: str, wanted: Fingerprint) -> bool:
        """Whether the file is there, whole, and as wanted. It may have been given new tags since."""
        entry, path = self.entry(file), self.folder / file
        if "settings" not in entry or entry.get("redo") or entry.get("finish_reason") in CUT_OFF_MESSAGES:
            return False
        if self.changes(file, wanted) or not path.is_file():
            return False
        if entry.get("writing"):  # The run may have been killed before the swap, or after it.
            return self._is_untouched(entry)
        return path.stat().st_size == entry.get("bytes") or _has_length(path, entry)

    def is_ours(self, file: str) -> bool:
        """Whether the name is free, or holds just what a job wrote there."""
        entry, path = self.entry(file), self.folder / file
        if not (path.is_file() and path.stat().st_size) or entry.get("writing") or self._is_untouched(entry):
            return True
        return "seconds" in entry and "sha256" not in entry and _has_length(path, entry)

    def note(self, file: str, fields: Mapping[str, Any], at_once: bool = False) -> None:
        """Change a file's entry. Unless `at_once`, that reaches the disk only at the end."""
        entry = {"version": VERSION} | self.entry(file) | {"file": file, **fields}
        if at_once:
            with write_errors(self.path), self.path.open("ab") as lines:
                lines.write(b"\n" + _line(entry))
        self.entries[file] = entry

    def keep(self, file: str, wanted: Fingerprint, fields: Mapping[str, Any]) -> None:
        """Update the entry of a current file. It gains the keys that its sound lacked."""
        entry = self.entry(file)
        entry.pop("writing", None)
        self.note(file, {**fields, "sound": wanted.sound | entry["sound"]})
        self.note(file, {} if "sha256" in entry else _content(self.folder / file))

    @contextmanager
    def finishing(self, file: str, made: Fingerprint, fields: Mapping[str, Any]) -> Iterator[None]:
        """Around the swap of a file that `begin` announced."""
        with signals_held():
            yield
            described = {name: value for name, value in fields.items() if name != "subtitles"}
            described |= {"settings": made.words, "sound": made.sound}
            if subtitles := self.entries.pop(file, {}).get("subtitles"):  # They belong to the name.
                described["subtitles"] = subtitles
            self.note(file, described | _content(self.folder / file), at_once=True)

    def write_subtitles(self, file: str, tasks: Sequence[Task], suffix: str | None) -> None:
        """Bring the subtitles beside a current file up to date."""
        entry = self.entry(file)
        with signals_held():
            hashes = folder_subtitles.update(self.folder / file, entry, tasks, suffix)
            if hashes != entry.get("subtitles", {}):
                self.note(file, {"subtitles": hashes}, at_once=True)

    def begin(self, file: str, fields: Mapping[str, Any]) -> Path:
        """Announce that a file will be written, so that a later run knows whose it is. Return its path."""
        self.note(file, {**fields, **self.entry(file), "writing": True}, at_once=True)
        make_folder((self.folder / file).parent)
        return self.folder / file

    def remove_stale(self, wanted: Set[str], suffix: str, origin: Mapping[str, str | None]) -> None:
        """Remove the files of this format and origin that are not wanted, unless someone changed them."""
        for file in wanted:
            if self.entry(file) and not self.entry(file).get("writing"):
                unfinished_path(self.folder / file).unlink(missing_ok=True)
        for file, entry in list(self.entries.items()):
            is_related = any(value is not None and entry.get(key) == value for key, value in origin.items())
            if file in wanted or not file.endswith(suffix) or not is_related:
                continue
            path = self.folder / file
            if not self.is_ours(file):
                logger.warning("%s is no longer needed, but it has been changed, so it stays", path)
                del self.entries[file]
                continue
            with signals_held(), write_errors(path):
                unfinished_path(path).unlink(missing_ok=True)
                path.unlink(missing_ok=True)
                folder_subtitles.remove(path, entry)
                del self.entries[file]
            logger.warning("removed %s, which is no longer in the text", path)
            for parent in list(Path(file).parents)[:-1]:
                _remove_if_empty(self.folder / parent)

    def _is_untouched(self, entry: Entry) -> bool:
        return "sha256" in entry and _content(self.folder / entry["file"]).items() <= entry.items()

    def _read(self, lines: list[bytes]) -> None:
        versions = set()
        for line in lines:
            with suppress(ValueError, AttributeError, TypeError):  # A kill may have cut the last line.
                versions.add((entry := json.loads(line)).get("version"))
                if (file := entry.get("file")) and not Path(file).anchor and ".." not in Path(file).parts:
                    self.entries[file] = entry
        if versions - {1, VERSION} or (not versions and lines and lines[0]):
            raise InputError(
                f"{self.path} is not a manifest of this release of fast_tts; choose another folder"
            )

    def _rewrite(self) -> None:
        kept = [entry for file, entry in self.entries.items() if (self.folder / file).exists()]
        entries = sorted([*kept, *self.failures], key=lambda entry: entry.get("line") or 0)
        if entries:
            with suppress(OutputError):  # The disk is full. The lines that were added still say it all.
                replace_file(self.path, b"".join(map(_line, entries)))
        else:
            self.path.unlink(missing_ok=True)


def _content(path: Path) -> Entry:
    digest, size = hashlib.sha256(), 0
    if path.is_file():
        with write_errors(path), path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
                size += len(block)
    return {"bytes": size, "sha256": digest.hexdigest()}


def _has_length(path: Path, entry: Entry) -> bool:
    seconds = seconds_of(path)
    return seconds is not None and -0.01 < seconds - entry["seconds"] < _SAME_LENGTH_SEC


def _is_same_file(one: Path, other: Path) -> bool:
    return one.exists() and one.samefile(other)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _unlock(lock: Any) -> None:
    lock.release()
    with suppress(OSError):
        os.unlink(lock.lock_file)  # noqa: PTH108


def _line(entry: Entry) -> bytes:
    # Some readers also end a line at these characters.
    text = json.dumps(entry, ensure_ascii=False).translate({c: f"\\u{c:04x}" for c in (0x85, 0x2028, 0x2029)})
    return f"{text}\n".encode(errors="backslashreplace")
