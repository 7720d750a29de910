"""Decides which segments of a text a resume file already holds."""

import hashlib
import json
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache
from typing import Any

import soundfile

from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.clips import load_clip
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.errors import InputError
from fast_tts.jobs.migrations import spoken_words
from fast_tts.jobs.store import ResumeFile, Source
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.tasks import Task, tasks_from, tasks_of
from fast_tts.text.parsed import ParsedText
from fast_tts.text.segments import Segment, Segmenter
from fast_tts.voices.voice import Voice

_KEPT = "is_kept"  # A setting: a run has finished, and kept the file.


class ResumePlan:
    """Creating it checks the request against the file, and changes nothing in it."""

    def __init__(
        self, file: ResumeFile, info: CheckpointInfo, request: SynthesisRequest, redo: Sequence[object]
    ) -> None:
        self.file, self._request = file, request
        self._voice_name = cache(voice_name)
        self._start_again = f"delete {file.path} to start again"
        self._settings = file.settings | self._check_settings(info)
        self._end = 0
        self._changed: dict[int, Source] = {}
        self.tasks: Iterable[Task] = tasks_of(request)
        self._stored: dict[Task, int] = {}
        redone = {file.number_at(time) for time in redo}
        if file.rows:
            self.tasks = self._match()
            for task, number in self._stored.items():
                task.attempt = file.rows[number].source.attempt + (number in redone)
                task.is_needed = number in redone

    def start(self) -> None:
        self.file.start(self._settings, self._changed)

    def load(self, task: Task) -> None:
        """Give a stored task its audio."""
        if (segment := task.segment) and not task.is_needed:
            labels: Any = {"voice": segment.voice and segment.voice.lower(), "chapter": segment.chapter}
            task.chunks = [replace(self.file.load(self._stored[task]), segment=segment.text, **labels)]
            task.is_doubtful = self.file.rows[self._stored[task]].source.is_doubtful

    def store(self, task: Task, segment: Segment, start: int) -> None:
        """`start` is the segment's first sample in the output."""
        file, number, is_doubtful = self.file, self._stored.get(task), task.is_doubtful
        before = None if number is None else file.rows[number].source
        source = (before or self._source_of(segment))._replace(attempt=task.attempt, is_doubtful=is_doubtful)
        is_new = not task.chunks[0].is_reused
        if is_new or number is None:
            number = file.store(number, task.chunks, start - self._end, source)
        elif source != before:
            file.set_source(number, source)
        self._end = end = start + sum(len(chunk.audio) for chunk in task.chunks)
        file.add_to_timeline(start, end, segment.chapter, number)
        if is_new or source != before:
            file.commit()

    def finish(self, keep: bool) -> None:
        """After the output is whole. A file that was kept once stays."""
        if keep := keep or _KEPT in self.file.settings:
            self.file.settings[_KEPT] = "true"
            self.file.commit()
        self.file.close(remove=not keep)

    def _source_of(self, segment: Segment) -> Source:
        request = self._request
        return Source(
            request.lexicon.apply(segment.utterance), self._voice_name(request.voice_of(segment)[0])
        )

    def _check_settings(self, info: CheckpointInfo) -> dict[str, str]:
        """What a listener would hear change. An unfinished run most likely got another voice by mistake."""
        request, stored = self._request, self.file.settings
        fixed = {
            "model": f"{info.kind} {info.size}",
            "voice": self._voice_name(request.voice),
            "instruction": request.options["instruct"],
            "language": request.language,
            "speed": request.speed,
        }
        can_change_voice = _KEPT in stored and all(row.source.voice for row in self.file.rows.values())
        for name, value in fixed.items():
            before: Any = json.loads(stored[name]) if name in stored and self.file.rows else value
            if name == "model" and can_change_voice and before.split()[-1] == info.size:
                continue
            if before != value and not (
                name == "voice" and (can_change_voice or _is_same_recording(before, request.voice))
            ):
                raise InputError(
                    f"the run to resume had another {name} ({stored[name]:.80}); "
                    f"use that, or {self._start_again}"
                )
        settings = fixed | {"max_chars": request.options["max_chars"]}
        return {name: json.dumps(value, ensure_ascii=False) for name, value in settings.items()}

    def _match(self) -> list[Task]:
        rows, stored = self.file.rows, self.file.settings
        is_cut_differently = stored.get("max_chars") != self._settings["max_chars"] and _KEPT not in stored
        opening = [number for number, row in rows.items() if is_cut_differently or row.source.spoken is None]
        if is_cut_differently and (tasks := self._if_cut_the_same(opening)):
            return tasks
        self._changed = {number: rows[number].source._replace(spoken=None, voice=None) for number in opening}
        segmenter = self._request.segmenter(self._request.rules)
        first = self._skip(opening, segmenter) if opening else []
        tasks = list(tasks_from(self._request, segmenter, iter(segmenter.take, None), len(opening)))
        self._find_stored([t for t in tasks if t.segment], [n for n in rows if n not in self._changed])
        return first + tasks

    def _if_cut_the_same(self, numbers: list[int]) -> list[Task] | None:
        """Stored segments that are exactly the first ones get their sources, so they can be edited later."""
        rows, request = self.file.rows, self._request
        tasks = list(tasks_of(request))
        spoken = [task for task in tasks if task.segment][: len(numbers)]
        if [rows[number].text for number in numbers] != [t.segment and t.segment.text for t in spoken]:
            return None
        for number, task in zip(numbers, spoken, strict=False):
            self._stored[task] = number
            if task.segment and rows[number].source.spoken is None:
                self._changed[number] = self._source_of(task.segment)
        return tasks

    def _skip(self, numbers: list[int], segmenter: Segmenter) -> list[Task]:
        """Segments that were cut or read in another way stay as they are, as the start of the output."""
        request, rows, tasks = self._request, self.file.rows, list[Task]()
        assert isinstance(request.text, ParsedText)
        document = request.text.as_document()
        texts = [rows[number].text for number in numbers]
        words = (
            [[text] for text in texts]
            if request.segmenter(request.rules).skip(texts)
            else spoken_words(texts, document)
        )
        for index, number in enumerate(numbers):
            if words is None or not segmenter.skip(words[index]):
                raise InputError(
                    f"the text has changed in the part that was spoken; "
                    f"change it back, or {self._start_again}"
                )
            segment = Segment(rows[number].text, voice=segmenter.voice, chapter=segmenter.chapter)
            tasks += [Task(pause_sec=rows[number].pause_samples / SAMPLE_RATE), Task(request, segment, index)]
            self._stored[tasks[-1]] = number
        return tasks

    def _find_stored(self, tasks: Sequence[Task], numbers: list[int]) -> None:
        """In order first, so that each copy of a repeated sentence keeps its own audio. Then moved ones."""
        stored = [self.file.rows[number].source[:2] for number in numbers]
        wanted = [task.segment and self._source_of(task.segment)[:2] for task in tasks]
        unused = dict(enumerate(numbers))
        for at_stored, at_wanted, size in SequenceMatcher(
            None, stored, wanted, len(stored) > 3000
        ).get_matching_blocks():
            for offset in range(size):
                self._stored[tasks[at_wanted + offset]] = unused.pop(at_stored + offset)
        by_source: dict[object, deque[int]] = defaultdict(deque)
        for at, number in unused.items():
            by_source[stored[at]].append(number)
        for task, source in zip(tasks, wanted, strict=True):
            if task not in self._stored and by_source[source]:
                self._stored[task] = by_source[source].popleft()


def voice_name(voice: Voice | str) -> str | None:
    if isinstance(voice, str):
        return voice
    return _clip_name(voice.clip[0]) if voice.clip else voice.description


def _clip_name(samples: Samples) -> str:
    return f"clip {hashlib.sha256(samples.tobytes()).hexdigest()[:16]}"


def _is_same_recording(stored: object, voice: Voice | str) -> bool:
    """The first release decoded clips with libsndfile. For mp3 and ogg, its samples differ slightly."""
    with suppress(OSError, soundfile.SoundFileError, ValueError):
        if isinstance(voice, Voice) and voice._source:
            return stored == _clip_name(load_clip(soundfile.read(voice._source, dtype="float32"))[0])
    return False
