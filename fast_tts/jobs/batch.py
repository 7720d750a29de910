"""Many texts to a folder: a file for each row, and a manifest."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fast_tts._system.paths import check_distinct, make_folder, safe_name
from fast_tts.audio.files import FORMATS
from fast_tts.errors import FastTTSError, InputError
from fast_tts.jobs import verify
from fast_tts.jobs.manifest import NAME, Entry, Manifest
from fast_tts.jobs.plan import voice_name
from fast_tts.options import FilePath, SaveOptions, SpeechOptions, checked, only
from fast_tts.output.files import FileSettings, OutputFiles, input_files
from fast_tts.pipeline.collecting import collect, tasks_or_error
from fast_tts.pipeline.dispatcher import Dispatcher
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.results import CUT_OFF_MESSAGES, Chunk, Result, worst_reason
from fast_tts.text.batch_file import Row, read_batch_file, rows_of
from fast_tts.voices.choice import overlaid

logger = logging.getLogger(__name__)


class SavedRow(NamedTuple):
    """What became of one row of a batch."""

    line: int
    name: str
    status: Literal["written", "done before", "cut off", "failed", "not written"]
    speaker: str | None = None
    language: str | None = None
    spoken: str = ""
    error: FastTTSError | None = None


class Batch(ExitStack):
    """Creating it checks the options that all rows share, and locks the folder."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        texts: Any,
        encoding: str | None,
        folder: FilePath,
        keywords: Mapping[str, Any],
        resume: bool,
    ) -> None:
        super().__init__()
        self._dispatcher, self._options = dispatcher, checked(SaveOptions, keywords)
        self._rows, self._folder = _read(texts, encoding), Path(os.path.expanduser(folder))
        self._settings, self._inputs = (
            FileSettings.of(self._options),
            input_files("", keywords) | {"the batch": texts},
        )
        if self._options["redo"] or self._options["keep_resume"]:
            raise InputError("a batch cannot be combined with redo or keep_resume")
        check_distinct({"the manifest": self._folder / NAME}, self._inputs)
        if not all(row.speaker for row in self._rows.values()):
            self._request(Row(0, "Hello."))
        make_folder(self._folder)
        self._manifest = self.enter_context(closing(Manifest(self._folder)))

    @staticmethod
    def preview(
        texts: Any, encoding: str | None, options: Any, preview: Callable[..., list[str]]
    ) -> list[SavedRow]:
        return [
            SavedRow(row.line, name, "not written", row.speaker, row.language, row.problem or row.text)
            for (_, name), row in _read(texts, encoding).items()
        ]

    def save(self, on_row: Callable[[SavedRow, int], None] | None) -> list[SavedRow]:
        saved = []
        for row in self._outcomes():
            saved.append(row)
            if on_row:
                on_row(row, len(self._rows))
        return sorted(saved, key=lambda row: row.line)

    def _request(self, row: Row) -> SynthesisRequest:
        own = {"speaker": row.speaker, "language": row.language}
        return self._dispatcher.request(row.text, overlaid(only(SpeechOptions, self._options), own))

    def _outcomes(self) -> Iterator[SavedRow]:
        lines, jobs, manifest = dict[str, int](), [], self._manifest
        for (_, name), row in self._rows.items():
            entry = {"line": row.line, "text": row.text, "speaker": row.speaker, "language": row.language}
            file = f"{name}.{self._settings.format or 'wav'}"
            try:
                if row.problem or lines.setdefault(file.casefold(), row.line) != row.line:
                    raise InputError(
                        row.problem or f"line {lines[file.casefold()]} has the name {name!r} too"
                    )
                check_distinct({"the output": self._folder / file}, self._inputs)
                entry |= {"file": file, "settings": self._fingerprint(self._request(row))}
            except InputError as error:
                yield self._fail(name, entry, error)
                continue
            earlier = manifest.earlier.get(file, {})
            is_same = earlier.get("settings") == entry["settings"] and (self._folder / file).is_file()
            if is_same and earlier.get("finish_reason") not in CUT_OFF_MESSAGES:
                manifest.add(earlier | entry, is_new=False)
                yield SavedRow(row.line, name, "done before")
            else:
                jobs.append((name, row, entry))
        if jobs and self._options["verify"]:
            verify.prepare()
        check = partial(verify.verify, self._dispatcher) if self._options["verify"] else lambda task: None
        tasks = chain.from_iterable(tasks_or_error(partial(self._request, row)) for _, row, _ in jobs)
        with closing(collect(self._dispatcher, tasks, check)) as results:
            for (name, _, entry), made in zip(jobs, results, strict=False):
                yield (
                    self._fail(name, entry, made)
                    if isinstance(made, FastTTSError)
                    else self._write(name, entry, *made)
                )

    def _fingerprint(self, request: SynthesisRequest) -> str:
        """Return a hash of all that a listener would hear change."""
        items, options = iter(request.segmenter(request.rules).take, None), request.options
        spoken = [(item, request.lexicon.apply(getattr(item, "text", ""))) for item in items]
        heard = [(text, getattr(item, "voice", None), getattr(item, "seconds", 0)) for item, text in spoken]
        size = self._dispatcher.models.choose({}, list)[0].size
        settings = size, voice_name(request.voice), options["instruct"], request.language, request.speed
        limits = options["seed"], options["max_new_tokens"], self._settings.loudness
        return hashlib.sha256(ascii((heard, settings, limits)).encode()).hexdigest()[:16]

    def _write(self, name: str, entry: Entry, result: Result, chunks: list[Chunk]) -> SavedRow:
        settings = self._settings._replace(format=None)
        with closing(OutputFiles(self._folder / entry["file"], None, {}, None, settings)) as files:
            for chunk in chunks:
                files.write(chunk)
        reason = worst_reason(result.finish_reasons)
        if result.doubtful:
            logger.warning("%s may have skipped or repeated words", entry["file"])
        doubt = {"doubtful": bool(result.doubtful)} if self._options["verify"] else {}
        self._manifest.add(entry | {"seconds": round(result.duration, 3), "finish_reason": reason} | doubt)
        return SavedRow(entry["line"], name, "cut off" if reason in CUT_OFF_MESSAGES else "written")

    def _fail(self, name: str, entry: Entry, error: FastTTSError) -> SavedRow:
        logger.warning("line %d: %s", entry["line"], error)
        self._manifest.add(entry | {"file": None, "error": str(error)})
        return SavedRow(entry["line"], name, "failed", error=error)


def _read(texts: Any, encoding: str | None) -> dict[tuple[int, str], Row]:
    rows = read_batch_file(texts, encoding) if isinstance(texts, str | os.PathLike) else rows_of(texts)
    names = (row.name or f"{number:04}" for number, row in enumerate(rows, 1))
    stems = (name.rpartition(".")[0] if name.lower().endswith(FORMATS) else name for name in names)
    return {(row.line, safe_name(stem)): row for row, stem in zip(rows, stems, strict=True)}
