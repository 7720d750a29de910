"""Many texts to a folder: a file for each row, and a manifest."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fast_tts._system.paths import check_distinct, safe_name
from fast_tts._system.writing import UNFINISHED, OutputFile, signals_held, write_errors
from fast_tts.audio.files import FORMATS
from fast_tts.errors import FastTTSError, InputError, OutputError
from fast_tts.jobs import memory, migrations, verify
from fast_tts.jobs.fingerprint import Fingerprint, Fingerprinter
from fast_tts.jobs.folder_subtitles import times_to_json
from fast_tts.jobs.manifest import OF_A_BATCH, VERSION, Entry, Manifest
from fast_tts.options import FilePath, SaveOptions, SpeechOptions, checked, only
from fast_tts.output.files import FileSettings, OutputFiles, check_outputs, input_files
from fast_tts.pipeline.collecting import collect, gather
from fast_tts.pipeline.dispatcher import Dispatcher
from fast_tts.pipeline.request import EDITION, SynthesisRequest
from fast_tts.pipeline.tasks import Task, tasks_of
from fast_tts.results import CUT_OFF_MESSAGES, Chunk, Result, worst_reason
from fast_tts.text.batch_file import Row, read_batch_file, rows_of
from fast_tts.text.languages import language_name
from fast_tts.text.lexicon import open_lexicon
from fast_tts.voices.choice import WHO_SPEAKS, overlaid
from fast_tts.voices.voice import Voice

logger = logging.getLogger(__name__)

Texts = FilePath | Iterable[str | Mapping[str, Any]]
Status = Literal["written", "done before", "cut off", "failed", "not written"]


class SavedRow(NamedTuple):
    """What became of one row of a batch."""

    line: int
    name: str
    status: Status
    speaker: str | None
    language: str | None
    spoken: str
    path: Path | None
    error: FastTTSError | None


@dataclass(eq=False)
class _Item:
    """A row on its way to a file."""

    row: Row
    name: str
    file: str = ""
    spoken: str = ""
    request: SynthesisRequest | None = None
    tasks: list[Task] = field(default_factory=list)
    attempt: int = 0

    def outcome(
        self, status: Status, path: Path | None = None, error: FastTTSError | None = None
    ) -> SavedRow:
        row = self.row
        return SavedRow(row.line, self.name, status, row.speaker, row.language, self.spoken, path, error)

    def fields(self) -> Entry:
        row = self.row
        described = {
            "text": row.text,
            "spoken": self.spoken,
            "speaker": row.speaker,
            "language": row.language,
        }
        return {"line": row.line, **described}


def preview_batch(
    texts: Texts, encoding: str | None, keywords: Mapping[str, Any], preview: Callable[..., list[str]]
) -> Iterator[SavedRow]:
    shared = _shared_options(checked(SaveOptions, keywords))
    for item in _read(texts, encoding):
        try:
            item.spoken = " ".join(preview(item.row.checked_text(), **overlaid(shared, item.row.options())))
            yield item.outcome("not written")
        except InputError as error:
            yield item.outcome("failed", error=error)


class Batch(ExitStack):
    """Creating it checks every row, and locks the folder until its `with` block ends."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        texts: Texts,
        encoding: str | None,
        folder: FilePath,
        subtitles: str | None,
        keywords: Mapping[str, Any],
        resume: bool,
    ) -> None:
        super().__init__()
        self._dispatcher, self._folder = dispatcher, Path(os.path.expanduser(folder))
        self._items, asked = _read(texts, encoding), checked(SaveOptions, keywords)
        if asked["keep_resume"]:
            raise InputError("a batch has no resume file to keep; its manifest says which rows are done")
        self._redo = {_file_stem(str(name)).casefold() for name in memory.as_list(asked["redo"])}
        if unknown := self._redo - {item.name.casefold() for item in self._items}:
            raise InputError(f"cannot redo {min(unknown)!r}: the batch has no row of that name")
        if asked["keep_timing"]:
            raise InputError("keep_timing needs a whole .srt or .vtt file as the text, and not a batch")
        remembered = memory.read_folder(self._folder) if resume or self._redo else {}
        self._subtitles = memory.subtitle_format(subtitles, remembered, keywords)
        if resume or self._redo:
            keywords = memory.recall(dispatcher, remembered, keywords, self._folder)
        self._options = checked(SaveOptions, keywords)
        self._settings = FileSettings.of(self._options, "wav")
        self._fingerprints = Fingerprinter(dispatcher.models, bool(self._options["verify"]))
        is_file = isinstance(texts, str | os.PathLike)
        self._origin = {"source": memory.relative(texts, self._folder) if is_file else None}
        inputs = input_files("", self._options) | {"the batch": texts}
        check_distinct({"the manifest": self._folder / OF_A_BATCH}, inputs)
        self._voices = memory.VoiceMemory(self._folder)
        self._errors = dict(self._check_rows(inputs))
        self._manifest = self.enter_context(Manifest(self._folder, OF_A_BATCH))

    def save(self, on_row: Callable[[SavedRow, int], None] | None) -> list[SavedRow]:
        saved = []
        with closing(self._outcomes()) as outcomes:
            for row in outcomes:
                saved.append(row)
                if on_row:
                    on_row(row, len(self._items))
        if not any(item.row.problem for item in self._items):  # Or the name of a row may be unknown.
            files = {item.file for item in self._items}
            self._manifest.remove_stale(files, f".{self._settings.format}", self._origin)
        return sorted(saved, key=lambda row: row.line)

    def _check_rows(self, inputs: Mapping[str, object]) -> Iterator[tuple[_Item, InputError]]:
        """Give each row its tasks, and yield the bad ones. An error in the shared options is raised."""
        shared, lines = _shared_options(self._options), dict[str, int]()
        voices: dict[object, Voice] = {}  # So that each clip is read and encoded once.
        edition = migrations.edition_of((), self._folder / OF_A_BATCH)
        for item in self._items if edition == EDITION else ():
            if item.row.instruct and not item.row.problem:  # Its checkpoint can speak the other rows too.
                with suppress(InputError):
                    self._dispatcher.models.choose(overlaid(shared, item.row.options()), list)
                break
        if not all(item.row.speaker or item.row.instruct for item in self._items):
            self._dispatcher.request("Hello.", shared, edition=edition)
        for item in self._items:
            row, item.file = item.row, f"{item.name}.{self._settings.format}"
            try:
                text, options = row.checked_text(), overlaid(shared, row.options())
                if lines.setdefault(item.name.casefold(), row.line) != row.line:
                    raise InputError(f"line {lines[item.name.casefold()]} has the name {item.name!r} too")
                if item.name.endswith(UNFINISHED):
                    raise InputError(f"a name must not end in {UNFINISHED}, which marks a file in the making")
                path = self._folder / item.file
                beside = self._subtitles and path.with_suffix(self._subtitles)
                check_outputs({"the output": path, "the subtitles": beside}, inputs)
                if voice := voices.get(row.speaker):
                    options = {k: v for k, v in options.items() if k not in WHO_SPEAKS} | {"voice": voice}
                request = self._dispatcher.request(text, options, edition=edition)
                # A row is made again as a whole, so it has its own levels. It never has its own speaker.
                sample = request.sample and request.sample._replace(
                    language=language_name(shared["language"])
                )
                learned = replace(self._voices.learned, levels={})
                item.request = request = replace(request, learned=learned, sample=sample)
                if isinstance(request.voice, Voice) and request.voice.clip:
                    voices[row.speaker] = request.voice
                item.tasks = list(tasks_of(request))
                item.spoken = " ".join(request.lexicon.apply(t.segment.text) for t in item.tasks if t.segment)
            except InputError as error:
                yield item, error

    def _outcomes(self) -> Generator[SavedRow, None, None]:
        manifest, needed, changes = self._manifest, list[_Item](), Counter[str]()
        good = [item for item in self._items if item not in self._errors]
        self._upgrade_old_entries(good)
        for item in self._items:
            if error := self._errors.get(item):
                yield self._fail(item, error)
                continue
            entry, is_redone = manifest.entry(item.file), item.name.casefold() in self._redo
            if entry and not is_redone and manifest.is_current(item.file, self._fingerprint(item)):
                manifest.keep(item.file, self._fingerprint(item), item.fields() | self._origin)
                yield self._done(item, "done before")
            elif not (manifest.is_ours(item.file) or (entry and is_redone)):
                reason = (
                    "has been changed since this batch made it" if entry else "was not made by this batch"
                )
                yield self._fail(item, InputError(f"{self._folder / item.file} {reason}; move it away first"))
            else:
                if entry and is_redone:
                    manifest.note(item.file, {"redo": True}, at_once=True)
                is_again = is_redone or entry.get("redo") or entry.get("finish_reason") in CUT_OFF_MESSAGES
                item.attempt = entry.get("attempt", 0) + 1 if is_again else 0
                needed.append(item)
        self._remember()
        for item in self._move_renamed(needed):
            needed.remove(item)
            yield self._done(item, "done before")
        for item in needed:
            changes.update(
                manifest.changes(item.file, self._fingerprint(item)) if manifest.entry(item.file) else ()
            )
        if changes:
            listed = ", ".join(
                f"{change} in {count} row{'s' * (count > 1)}" for change, count in changes.items()
            )
            logger.warning("generating %d of %d rows; changed: %s", len(needed), len(self._items), listed)
        if needed:
            yield from self._generate(needed)

    def _fingerprint(self, item: _Item, as_made: bool = False) -> Fingerprint:
        return self._fingerprints.of_file(item.tasks, self._settings, as_made)

    def _remember(self) -> None:
        settings = memory.remember(self._dispatcher, self._options, self._settings, self._folder)
        memory.write_folder(self._folder, settings | {"subtitles": self._subtitles})

    def _upgrade_old_entries(self, items: list[_Item]) -> None:
        old = [entry for entry in self._manifest.entries.values() if entry["version"] == 1]
        size = self._dispatcher.models.choose({}, list)[0].size if old and items else ""
        by_hash = {
            migrations.first_row_hash(item.request, size, self._settings.loudness): item
            for item in (items if old else ())
            if item.request
        }
        for entry in old:
            if item := by_hash.get(entry.get("settings", "")):
                words, sound = self._fingerprint(item)
                entry |= {
                    "version": VERSION,
                    "settings": words,
                    "sound": sound | migrations.first_row_sound(entry),
                }

    def _move_renamed(self, needed: list[_Item]) -> list[_Item]:
        """Give rows the files that were made for them under other names, such as before a line was added."""
        manifest, suffix = self._manifest, f".{self._settings.format}"
        in_use = {item.file for item in self._items} - {item.file for item in needed}
        by_words: dict[object, list[str]] = {}
        for file, entry in manifest.entries.items():
            if (
                file.endswith(suffix)
                and file not in in_use
                and entry.get("source") in (None, *self._origin.values())
            ):
                by_words.setdefault(entry.get("settings"), []).append(file)
        moves: dict[_Item, Entry] = {}
        for item in (item for item in needed if by_words and not item.attempt):
            files = by_words.get((wanted := self._fingerprint(item)).words, [])
            if file := next((file for file in files if manifest.is_current(file, wanted)), ""):
                moves[item] = manifest.entries[file]
                files.remove(file)
        unread, held = {entry["file"] for entry in moves.values()}, dict[str, bytes]()
        with signals_held(), write_errors(self._folder):
            for item, entry in moves.items():
                for file in unread & {item.file, entry["file"]}:  # Read before it is overwritten.
                    held[file] = (self._folder / file).read_bytes()
                    unread.remove(file)
                output = OutputFile(manifest.begin(item.file, item.fields() | self._origin))
                fields = entry | item.fields() | self._origin | {"file": item.file}
                fields.pop("writing", None)
                with (
                    closing(output),
                    manifest.finishing(item.file, Fingerprint(entry["settings"], entry["sound"]), fields),
                ):
                    output.open().write(held.pop(entry["file"]))
                    output.close(is_complete=True)
        return list(moves)

    def _generate(self, needed: list[_Item]) -> Iterator[SavedRow]:
        if verifies := self._options["verify"]:
            verify.prepare()
        for item in needed:
            for task in item.tasks:
                task.attempt = item.attempt
        tasks = chain.from_iterable(item.tasks for item in needed)
        check = partial(verify.verify, self._dispatcher) if verifies else None
        try:
            with closing(collect(self._dispatcher, tasks, check)) as collected:
                for item, made in zip(needed, collected, strict=False):
                    yield (
                        self._fail(item, made) if isinstance(made, FastTTSError) else self._write(item, *made)
                    )
        except BaseException:
            if not verifies:  # A row's record must not say that it was verified.
                self._rescue(needed)
            raise

    def _rescue(self, items: list[_Item]) -> None:
        """After an interruption, write the rows that were finished and waited behind a longer one."""
        with suppress(FastTTSError):  # The first error is the one to report.
            for item in items:
                if all(task.has_whole_audio for task in item.tasks if task.segment):
                    (made,) = gather(item.tasks, self._dispatcher.backend)
                    if not isinstance(made, FastTTSError):
                        self._write(item, *made)

    def _write(self, item: _Item, result: Result, chunks: list[Chunk]) -> SavedRow:
        manifest, reason = self._manifest, worst_reason(result.finish_reasons)
        fields = (
            item.fields() | self._origin | {"seconds": round(result.duration, 3), "finish_reason": reason}
        )
        fields |= {"attempt": max(task.attempt for task in item.tasks)}
        fields |= {"doubtful": bool(result.doubtful)} if self._options["verify"] else {}
        made = self._fingerprint(item, as_made=True)
        self._voices.save()
        with signals_held():  # A row is short, so it is either written whole or not at all.
            path, files = manifest.begin(item.file, item.fields() | self._origin), None
            try:
                with OutputFiles(path, None, self._settings, self._settings.tags()) as files:
                    for chunk in chunks:
                        files.write(chunk)
                    fields["word_times"] = times_to_json(files.segments)
                    with manifest.finishing(item.file, made, fields):
                        files.finish()
            except OutputError:
                if files is not None and files.is_in_place and path.is_file() and not path.is_symlink():
                    path.unlink()
                raise
        if reason in CUT_OFF_MESSAGES or result.doubtful:
            problem = "was cut off" if reason in CUT_OFF_MESSAGES else "may have skipped or repeated words"
            logger.warning("%s %s; --redo %r makes it again: %s", item.file, problem, item.name, item.spoken)
        return self._done(item, "cut off" if reason in CUT_OFF_MESSAGES else "written")

    def _done(self, item: _Item, status: Status) -> SavedRow:
        self._manifest.write_subtitles(item.file, item.tasks, self._subtitles)
        return item.outcome(status, self._folder / item.file)

    def _fail(self, item: _Item, error: FastTTSError) -> SavedRow:
        logger.warning("line %d: %s", item.row.line, error)
        self._manifest.failures.append(
            {"version": VERSION, **item.fields(), "file": None, "error": str(error)}
        )
        return item.outcome("failed", error=error)


def _shared_options(options: SaveOptions) -> dict[str, Any]:
    """Return the options of every row. The lexicon is read once."""
    return only(SpeechOptions, options) | {"lexicon": options["lexicon"] and open_lexicon(options["lexicon"])}


def _read(texts: Texts, encoding: str | None) -> list[_Item]:
    rows = read_batch_file(texts, encoding) if isinstance(texts, str | os.PathLike) else rows_of(texts)
    return [_Item(row, _file_stem(row.name or f"{number:04}")) for number, row in enumerate(rows, 1)]


def _file_stem(name: str) -> str:
    """Return a row's name as a path that stays inside the folder."""
    stem = name.rpartition(".")[0] if name.lower().endswith(FORMATS) else name
    return "/".join(safe_name(part) for part in re.split(r"[/\\]", stem) if part.strip(". ")) or "_"
