"""Keeps a subtitle file beside each output of a folder, from the word times in the manifest."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fast_tts._system.writing import replace_file, write_errors
from fast_tts.alignment.words import SegmentWords, Timing
from fast_tts.audio.decoding import read_speech
from fast_tts.output.subtitles import SubtitleText, as_bytes
from fast_tts.pipeline.segment import wording_of
from fast_tts.pipeline.tasks import Task

logger = logging.getLogger(__name__)

Placed = tuple[SegmentWords, float]  # With its start in the file, in seconds.


def times_to_json(segments: Iterable[Placed]) -> list[list[Any]]:
    return [[round(at, 3), round(words.duration, 3), *words.timing().to_json()] for words, at in segments]


def update(audio: Path, entry: dict[str, Any], tasks: Sequence[Task], suffix: str | None) -> dict[str, str]:
    """Write the subtitles that are asked for, and those that were written before. Return their hashes."""
    hashes = dict(entry.get("subtitles", {}))
    suffixes = {suffix or "", *(each for each in hashes if audio.with_suffix(each).exists())} - {""}
    segments = list(_segments(audio, entry, tasks)) if suffixes else []
    for each in suffixes:
        text, path = SubtitleText(each), audio.with_suffix(each)
        content = as_bytes("".join(text.add(*segment) for segment in segments) + text.end())
        found, wanted = _hash_of(path), hashlib.sha256(content).hexdigest()
        if found not in (None, wanted, hashes.get(each)):
            if wanted != hashes.get(each):
                logger.warning(
                    "%s has been edited, or is not ours, so it stays; delete it for a new one", path
                )
            continue
        if found != wanted:
            replace_file(path, content)
        hashes[each] = wanted
    return hashes


def remove(audio: Path, entry: dict[str, Any]) -> None:
    """Remove the subtitles of a file, unless someone has changed them."""
    for suffix, written in entry.get("subtitles", {}).items():
        if _hash_of(path := audio.with_suffix(suffix)) == written:
            path.unlink()


def _segments(audio: Path, entry: dict[str, Any], tasks: Sequence[Task]) -> Iterator[Placed]:
    wordings = [wording_of(task.request, task.segment) for task in tasks if task.request and task.segment]
    if len(times := entry.get("word_times", ())) == len(wordings):
        for wording, (start, duration, *timing) in zip(wordings, times, strict=True):
            yield SegmentWords.stored(wording, duration, Timing.from_json(timing)), start
    elif request := next((task.request for task in tasks if task.request), None):
        # An earlier release made the file, and did not record where its segments are.
        whole = request.lexicon.wording(" ".join(wording.text for wording in wordings))
        yield SegmentWords.estimated(whole, read_speech(audio), request.speed), 0.0


def _hash_of(path: Path) -> str | None:
    with write_errors(path):
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
