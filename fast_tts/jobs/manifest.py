"""The manifest of a batch: one JSON line for each row. It also says which rows are done."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fast_tts._system.writing import write_errors
from fast_tts.errors import InputError, OutputError

NAME, _VERSION = "manifest.jsonl", 1
Entry = dict[str, Any]


class Manifest:
    """A line is added as each file is finished, so a kill loses nothing. `close` puts the lines in order."""

    def __init__(self, folder: Path) -> None:
        self.path, self._lock = folder / NAME, FileLock(folder / ".lock")
        self.earlier: dict[str, Entry] = {}  # By file.
        self._entries: list[Entry] = []
        with write_errors(self.path):
            try:
                self._lock.acquire(timeout=0)
            except Timeout:
                raise OutputError(f"cannot write {folder}: another run is writing it") from None
            lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        versions = set()
        for line in lines:
            with suppress(ValueError, AttributeError):  # A kill may have cut the last line.
                versions.add((entry := json.loads(line)).get("version"))
                self.earlier |= {entry["file"]: entry} if entry.get("file") else {}
        if versions - {_VERSION} or (len(lines) > 1 and not versions):
            self._lock.release()
            raise InputError(
                f"{self.path} is not a manifest of this release of fast_tts; choose another folder"
            )

    def add(self, entry: Entry, is_new: bool = True) -> None:
        self._entries.append(entry := {"version": _VERSION} | entry)
        if is_new:
            with write_errors(self.path), self.path.open("ab") as file:
                file.write(b"\n" + _line(entry))

    def close(self) -> None:
        """Files that this run did not reach stay listed."""
        written = {entry.get("file") for entry in self._entries}
        others = [
            entry
            for file, entry in self.earlier.items()
            if file not in written and self.path.with_name(Path(file).name).exists()
        ]
        entries = sorted(self._entries, key=lambda entry: entry["line"]) + others
        try:
            with write_errors(self.path):
                if entries:
                    (unfinished := self.path.with_name(f".{NAME}")).write_bytes(b"".join(map(_line, entries)))
                    unfinished.replace(self.path)
        finally:
            self._lock.release()
            with suppress(OSError):
                Path(self._lock.lock_file).unlink()


def _line(entry: Entry) -> bytes:
    # Some readers also end a line at these characters.
    text = json.dumps(entry, ensure_ascii=False).translate({c: f"\\u{c:04x}" for c in (0x85, 0x2028, 0x2029)})
    return f"{text}\n".encode(errors="backslashreplace")
