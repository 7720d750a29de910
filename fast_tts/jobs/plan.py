"""Decides which segments of a text a resume file already holds, and keeps the others in it."""

from collections import defaultdict, deque
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from itertools import takewhile

from fast_tts.alignment.words import SegmentWords
from fast_tts.audio import SAMPLE_RATE
from fast_tts.errors import InputError
from fast_tts.jobs import migrations
from fast_tts.jobs.fingerprint import WORDS, Fingerprinter, Sound, differences
from fast_tts.jobs.store import Store, StoredSegment
from fast_tts.options import SpeechOptions
from fast_tts.output.files import Reload
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.segment import spoken_form, wording_of
from fast_tts.pipeline.tasks import Task, tasks_from, tasks_of
from fast_tts.results import Chunk
from fast_tts.text.documents import DocumentText
from fast_tts.text.parsed import ParsedText
from fast_tts.text.segments import Segment
from fast_tts.voices.voice import Voice


class Plan:
    """Creating it compares the text with the store, and changes nothing in that.

    The whole document is matched even if only some chapters are wanted. So a segment has one seed, however it
    is reached, and the other chapters' segments are not taken for unused.
    """

    def __init__(
        self, store: Store, fingerprints: Fingerprinter, request: SynthesisRequest, text: ParsedText
    ) -> None:
        self._store, self._fingerprints = store, fingerprints
        self._numbers: dict[Task, int] = {}
        self._segments = dict(store.segments)  # As they will be once the run has started.
        self._chapters: dict[Task, int | None] = {}
        self._pauses: dict[Task, float] = {}  # Before each segment.

        document = text.text if isinstance(text.text, DocumentText) else None
        if document and all(segment.spoken for segment in self._segments.values()):
            text = ParsedText(document.whole(), text.raw, request.cast)
        self._request, self._text = replace(request, text=text), text
        self._all = self._match()
        wanted = {chapter.number for chapter in document.chapters} if document else {None}
        self.is_partial = bool(document and len(wanted) < document.chapter_count)
        self._note_places()
        self.tasks = [task for task in self._all if self._chapters[task] in wanted]

    def by_chapter(self) -> dict[int, list[Task]]:
        """Return the tasks of each chapter. A pause between two chapters ends the first one."""
        chapters = defaultdict(list)
        for task in self.tasks:
            chapters[self._chapters[task] or 0].append(task)
        return dict(chapters)

    def leave_out_the_last_pause(self) -> None:
        """Drop the pause that leads to a chapter which is not wanted."""
        if self.tasks[-1] is not self._all[-1] and not self.tasks[-1].segment:
            self.tasks.pop()

    def has_audio_for(self, tasks: Iterable[Task]) -> bool:
        return any(task in self._numbers for task in tasks)

    def reject(self, times: Iterable[object]) -> None:
        """Mark the segments at these times to be generated again."""
        elsewhere = {self._numbers[task] for task in self._numbers.keys() - set(self.tasks)}
        for time in times:
            if (number := self._store.number_at(time)) in elsewhere:
                raise InputError(f"cannot redo {time}: it is not in the chapters that were chosen")
            self._segments[number] = self._segments[number]._replace(is_rejected=True)
        for task, number in self._numbers.items():
            stored = self._segments[number]
            task.is_needed, task.attempt = bool(stored.is_rejected), stored.attempt + stored.is_rejected

    def changes(self) -> list[str]:
        """Describe why audio of the last run cannot be used."""
        used = set(self._numbers.values())
        lost = [s for n, s in self._store.segments.items() if s.position is not None and n not in used]
        sounds = {self._spoken(task): self._sound(task) for task in self._all if task.segment and lost}
        own = self._fingerprints.sound(self._request, self._request.voice) if lost else {}
        reasons = [
            differences(segment.sound, (sounds[segment.spoken] if segment.spoken else own) or {})
            if segment.spoken is None or segment.spoken in sounds
            else [
                WORDS,
                *differences({**segment.sound, "voice": own["voice"], "transcript": own["transcript"]}, own),
            ]
            for segment in lost
        ]
        return list(dict.fromkeys(reason for each in reasons for reason in each))

    def start(self, settings: dict[str, object]) -> None:
        """Record the run in the store. Segments of an earlier release gain the keys that they lacked."""
        tasks = {number: task for task, number in self._numbers.items()}
        for number, segment in self._segments.items():
            if task := tasks.get(number):
                sound = (self._sound(task) or {}) | segment.sound
                self._segments[number] = segment._replace(sound=sound, position=task.index)
            elif not self.is_partial:
                self._segments[number] = segment._replace(position=None)
        changed = {n: segment for n, segment in self._segments.items() if segment != self._store.segments[n]}
        self._store.start(settings | {"max_chars": self._request.options["max_chars"]}, changed)

    def load(self, task: Task) -> None:
        """Give a stored task its audio."""
        if task.segment and not task.is_needed:
            chunk, wording = (
                self._load(self._numbers[task], task.segment),
                wording_of(self._request, task.segment),
            )
            timing = self._store.timing(self._numbers[task])
            timer = SegmentWords.stored(wording, chunk.duration, timing) if timing else None
            task.chunks = [
                replace(
                    chunk, timer=timer or SegmentWords.estimated(wording, chunk.audio, self._request.speed)
                )
            ]
            is_doubtful = self._store.segments[self._numbers[task]].is_doubtful
            task.is_doubtful = None if is_doubtful is None else bool(is_doubtful)

    def keep(self, task: Task, segment: Segment) -> tuple[int, Reload]:
        """Store a finished task. Return its number, and a way to read it again."""
        number, is_new = self._numbers.get(task), not task.chunks[0].is_reused
        before = None if number is None else self._store.segments[number]
        stored = before or StoredSegment(
            segment.text, round(self._pauses[task] * SAMPLE_RATE), self._spoken(task), {}, position=task.index
        )
        stored = stored._replace(attempt=task.attempt, is_doubtful=task.is_doubtful, is_rejected=False)
        if is_new:
            stored = stored._replace(sound=self._sound(task, as_made=True) or {})
        if number is None or is_new or stored != before:
            number = self._numbers[task] = self._store.save(number, stored, task.chunks if is_new else [])
        return number, partial(self._load, number, segment)

    def has_other_audio(self) -> bool:
        """Whether the store holds audio for chapters that this run did not write."""
        written = {self._numbers.get(task) for task in self.tasks}
        return self.is_partial and not self._store.segments.keys() <= written

    def _load(self, number: int, segment: Segment) -> Chunk:
        voice = segment.voice and segment.voice.lower()
        return replace(self._store.load(number), segment=segment.text, voice=voice, chapter=segment.chapter)

    def _spoken(self, task: Task) -> str | None:
        return task.segment and spoken_form(self._request, task.segment)

    def _voice(self, task: Task) -> Voice | str | None:
        with suppress(InputError):  # A chapter that is not wanted may have a voice that cannot be used.
            return task.segment and self._request.voice_of(task.segment)[0]
        return None

    def _sound(self, task: Task, as_made: bool = False) -> Sound | None:
        voice = self._voice(task)
        return None if voice is None else self._fingerprints.sound(self._request, voice, as_made)

    def _note_places(self) -> None:
        chapter, pause_sec = next(task.segment for task in self._all if task.segment).chapter, 0.0
        for task in self._all:
            chapter = self._chapters[task] = task.segment.chapter if task.segment else chapter
            self._pauses[task], pause_sec = pause_sec, 0.0 if task.segment else pause_sec + task.pause_sec

    def _match(self) -> list[Task]:
        request, settings = self._request, self._store.settings
        tasks = list(tasks_of(request))
        if not self._segments:
            return tasks
        voices = dict.fromkeys([request.voice, *filter(None, map(self._voice, tasks))])
        sounds = {voice: self._fingerprints.sound(request, voice) for voice in voices}
        current: dict[int, Voice | str] = {}  # The voice of each segment whose sound has not changed.
        for number, segment in self._segments.items():
            for voice, sound in sounds.items():
                if not differences(
                    renamed := migrations.with_todays_voice(segment.sound, voice, sound), sound
                ):
                    self._segments[number], current[number] = segment._replace(sound=renamed), voice
                    break
        sound_numbers = {voice: list(sounds.values()).index(sound) for voice, sound in sounds.items()}

        def find(tasks: Sequence[Task], left_out: Container[int] = ()) -> dict[Task, int]:
            stored = {
                n: (self._segments[n].spoken, sound_numbers[v])
                for n, v in current.items()
                if n not in left_out
            }
            wanted = {t: (self._spoken(t), sound_numbers[v]) for t in tasks if (v := self._voice(t))}
            return _pair_up(stored, wanted)

        opening = [number for number in current if self._segments[number].spoken is None]
        cut_at = settings.get("max_chars", request.options["max_chars"])
        if cut_at != request.options["max_chars"] and not settings.get("is_kept"):
            first, rest = self._after(
                opening, replace(request, options=request.options | SpeechOptions(max_chars=cut_at))
            )
            found = find(rest)
            opening += [found[task] for task in takewhile(found.__contains__, (t for t in rest if t.segment))]
        if not opening:
            self._numbers = find(tasks)
            return tasks
        spoken = [task for task in tasks if task.segment][: len(opening)]
        texts = [task.segment and task.segment.text for task in spoken]
        if is_cut_the_same := texts == [self._segments[number].text for number in opening]:
            rest = tasks[tasks.index(spoken[-1]) + 1 :]
        else:
            first, rest = self._after(opening, request)
            tasks, spoken = first + rest, [task for task in first if task.segment]
        for number, task in zip(
            opening, spoken, strict=True
        ):  # With its words, a segment can be edited later.
            words = self._spoken(task) if is_cut_the_same else None
            self._segments[number] = self._segments[number]._replace(spoken=words)
        self._numbers = dict(zip(spoken, opening, strict=True)) | find(rest, opening)
        return tasks

    def _after(self, numbers: list[int], request: SynthesisRequest) -> tuple[list[Task], list[Task]]:
        """Return tasks for stored segments that were cut or read in another way, and for the rest."""
        texts, first = [self._segments[number].text for number in numbers], list[Task]()
        segmenter = request.segmenter(request.rules)
        first_chapter = text.chapters[0].number if isinstance(text := self._text.text, DocumentText) else None
        words: list[list[str]] | None
        if request.segmenter(request.rules).skip(texts):
            words = [[text] for text in texts]
        else:
            words = migrations.spoken_words(texts, self._text.as_document())
        for index, stored in enumerate(self._segments[number] for number in numbers):
            if words is None or not segmenter.skip(words[index]):
                raise InputError(
                    "the text has changed in the part that was spoken; "
                    f"change it back, or delete {self._store.path} to start again"
                )
            segment = Segment(stored.text, voice=segmenter.voice, chapter=segmenter.chapter or first_chapter)
            first += [Task(pause_sec=stored.pause_samples / SAMPLE_RATE), Task(request, segment, index)]
        return first, list(tasks_from(request, segmenter, iter(segmenter.take, None), len(numbers)))


def _pair_up(stored: Mapping[int, object], wanted: Mapping[Task, object]) -> dict[Task, int]:
    """Match in order first, so that each copy of a repeated sentence keeps its own audio. Then moved ones."""
    numbers, tasks, pairs = list(stored), list(wanted), dict[Task, int]()
    matcher = SequenceMatcher(None, list(stored.values()), list(wanted.values()), len(stored) > 3000)
    for at_stored, at_wanted, size in matcher.get_matching_blocks():
        pairs.update(
            zip(tasks[at_wanted : at_wanted + size], numbers[at_stored : at_stored + size], strict=True)
        )
    unused: dict[object, deque[int]] = defaultdict(deque)
    for number in sorted(stored.keys() - pairs.values()):
        unused[stored[number]].append(number)
    for task, key in wanted.items():
        if task not in pairs and unused[key]:
            pairs[task] = unused[key].popleft()
    return pairs
