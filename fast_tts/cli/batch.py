"""`fast-tts --batch FILE -o FOLDER/`: a file for each row, and a manifest."""

import argparse
import hashlib
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from fast_tts._system.paths import as_folder, check_distinct, make_folder, safe_name
from fast_tts.audio.files import FORMATS
from fast_tts.cli.models import Models
from fast_tts.cli.options import file_options, input_files, speech_options
from fast_tts.cli.process import BAD_INPUT, CUT_OFF, FAILED, show
from fast_tts.errors import FastTTSError, InputError
from fast_tts.output.files import OutputFiles
from fast_tts.output.manifest import NAME, Entry, Manifest
from fast_tts.output.resume_plan import voice_name
from fast_tts.pipeline.request import SynthesisRequest, make_synthesis_request, with_row_options
from fast_tts.results import CUT_OFF_MESSAGES, Chunk, Result, worst_reason
from fast_tts.text.batch_file import Row, read_batch_file
from fast_tts.text.cast import open_cast
from fast_tts.text.lexicon import open_lexicon
from fast_tts.voices.in_text import voice_names

logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    """A row that can be spoken, and the start of its entry in the manifest."""

    row: Row
    entry: Entry


def run(arguments: argparse.Namespace) -> int:
    rows = read_batch_file(arguments.batch, arguments.encoding)
    if arguments.dry_run:
        for row, name in zip(rows, _names(rows), strict=True):
            show(
                "\t".join(
                    (name, row.speaker or "", row.language or "", row.problem or " ".join(row.text.split()))
                )
            )
        return 0
    if not (folder := as_folder(arguments.output)):
        raise InputError("--batch needs a folder as its output, such as --output audio/")
    if arguments.play or arguments.subtitles or arguments.redo or arguments.keep_resume:
        raise InputError("--batch cannot be combined with --play, --subtitles, --redo or --keep-resume")
    check_distinct({"the manifest": folder / NAME}, input_files(arguments))
    batch = _Batch(arguments, folder, rows)
    make_folder(folder)
    with closing(Manifest(folder)) as manifest:
        return batch.run(manifest)


def _names(rows: list[Row]) -> Iterator[str]:
    for number, row in enumerate(rows, 1):
        name = row.name or f"{number:04}"
        yield safe_name(name.rpartition(".")[0] if name.lower().endswith(tuple(FORMATS)) else name)


class _Batch:
    """Creating it checks the options that all rows share."""

    def __init__(self, arguments: argparse.Namespace, folder: Path, rows: list[Row]) -> None:
        self._arguments, self._folder, self._rows = arguments, folder, rows
        self._file_options, self._options = file_options(arguments), speech_options(arguments)
        self._options["lexicon"] = open_lexicon(arguments.lexicon)
        names = voice_names("\n".join(row.text for row in rows), open_cast(arguments.cast))
        self._models = Models(arguments, [row.speaker for row in rows if row.speaker] + names)
        self._infos = self._models.infos
        self._counts: Counter[str] = Counter()
        self._status = 0
        if not all(row.speaker for row in rows):
            self._request(Row(0, self._infos[0].text_rules.example))

    def run(self, manifest: Manifest) -> int:
        jobs = list(self._jobs(manifest))
        if jobs:
            self._speak(jobs, manifest)
        print(
            ", ".join(f"{count} {what}" for what, count in self._counts.items()) + f"; see {manifest.path}",
            file=sys.stderr,
        )
        return self._status

    def _request(self, row: Row) -> SynthesisRequest:
        options = with_row_options(self._options, {"speaker": row.speaker, "language": row.language})
        return make_synthesis_request(self._infos, self._models.default_speaker, row.text, options)

    def _jobs(self, manifest: Manifest) -> Iterator[_Job]:
        """The rows that are neither done nor bad."""
        lines: dict[str, int] = {}
        for row, name in zip(self._rows, _names(self._rows), strict=True):
            entry = {"line": row.line, "text": row.text, "speaker": row.speaker, "language": row.language}
            file = f"{name}.{self._file_options.format or 'wav'}"
            try:
                if row.problem or lines.setdefault(file.casefold(), row.line) != row.line:
                    raise InputError(
                        row.problem or f"line {lines[file.casefold()]} has the name {name!r} too"
                    )
                check_distinct({"the output": self._folder / file}, input_files(self._arguments))
                entry |= {"file": file, "settings": self._fingerprint(self._request(row))}
            except InputError as error:
                self._fail(entry, error, manifest)
                continue
            earlier = manifest.earlier.get(file, {})
            is_same = earlier.get("settings") == entry["settings"] and (self._folder / file).is_file()
            if is_same and earlier.get("finish_reason") not in CUT_OFF_MESSAGES:
                manifest.add(earlier | entry, is_new=False)
                self._counts["done before"] += 1
            else:
                yield _Job(row, entry)

    def _fingerprint(self, request: SynthesisRequest) -> str:
        """Of all that a listener would hear change."""
        spoken = [
            (item, request.lexicon.apply(getattr(item, "text", "")))
            for item in iter(request.segmenter.take, None)
        ]
        heard = [(text, getattr(item, "voice", None), getattr(item, "seconds", 0)) for item, text in spoken]
        settings = (
            self._infos[0].size,
            voice_name(request.voice),
            request.instruct,
            request.language,
            request.speed,
        )
        limits = request.generation.seed, request.generation.max_new_tokens, self._file_options.loudness
        return hashlib.sha256(ascii((heard, settings, limits)).encode()).hexdigest()[:16]

    def _speak(self, jobs: list[_Job], manifest: Manifest) -> None:
        characters = sum(len(job.row.text) for job in jobs)
        with (
            closing(self._models.load(max(len(jobs), characters // 100))) as dispatcher,
            closing(
                dispatcher.synthesize_many(
                    [job.row for job in jobs], self._request, self._file_options.verify
                )
            ) as results,
            logging_redirect_tqdm([logging.getLogger("fast_tts")]),
        ):
            for job, result in zip(
                tqdm(jobs, unit="file", disable=None, leave=False, smoothing=0), results, strict=False
            ):
                if isinstance(result, FastTTSError):
                    self._fail(job.entry, result, manifest)
                else:
                    manifest.add(job.entry | self._write(job.entry, *result))

    def _write(self, entry: Entry, result: Result, chunks: list[Chunk]) -> Entry:
        options = replace(self._file_options, format=None)
        with closing(OutputFiles(self._folder / entry["file"], None, {}, None, options)) as files:
            for chunk in chunks:
                files.write(chunk)
        reason = worst_reason(result.finish_reasons)
        self._counts["cut off" if reason in CUT_OFF_MESSAGES else "written"] += 1
        self._status = self._status or CUT_OFF * (reason in CUT_OFF_MESSAGES)
        if result.doubtful:
            logger.warning("%s may have skipped or repeated words", entry["file"])
        doubt = {"doubtful": bool(result.doubtful)} if options.verify else {}
        return {"seconds": round(result.duration, 3), "finish_reason": reason} | doubt

    def _fail(self, entry: Entry, error: FastTTSError, manifest: Manifest) -> None:
        logger.warning("line %d: %s", entry["line"], error)
        manifest.add(entry | {"file": None, "error": str(error)})
        self._counts["failed"] += 1
        self._status = BAD_INPUT if isinstance(error, InputError) else FAILED
