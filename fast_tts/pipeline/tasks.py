"""A request as a series of tasks: its segments, and the pauses between them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.results import Chunk
from fast_tts.text.items import Pause
from fast_tts.text.parsed import ParsedText
from fast_tts.text.segments import Segment, Segmenter
from fast_tts.text.stream import TextStream
from fast_tts.text.words import check_speakable

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Task:
    """One segment to generate. With no `segment`, it is a pause, or only marks an error or a text's end."""

    request: SynthesisRequest | None = None
    segment: Segment | None = None
    index: int = 0  # Among the segments of its text.
    pause_sec: float = 0.0
    is_pause: bool = False  # Even one of no length.
    is_last: bool = False  # Of its text.
    is_open: bool = False  # More of its words are to come.
    attempt: int = 0  # Each one has another seed.
    is_needed: bool = True  # False if a job has its audio already.
    chunks: list[Chunk] = field(default_factory=list)
    error: Exception | None = None
    is_doubtful: bool | None = None  # None if it has not been verified.
    is_done: bool = False
    was_heard: bool = False  # Some of its chunks have gone to a listener.

    @property
    def has_whole_audio(self) -> bool:
        return bool(self.chunks) and self.chunks[-1].is_final


def tasks_of(request: SynthesisRequest) -> Iterator[Task]:
    """Yield the tasks of a text that came as one string."""
    segmenter = request.segmenter(request.rules)
    return tasks_from(request, segmenter, iter(segmenter.take, None))


def tasks_from(
    request: SynthesisRequest, segmenter: Segmenter, items: Iterable[Segment | Pause], index: int = 0
) -> Iterator[Task]:
    opening: list[Task] = []  # Held back, in case there is nothing to say after these pauses.
    task = Task()
    for item in items:
        if isinstance(item, Segment):
            yield from opening
            yield (task := Task(request, item, index, is_last=item.is_last))
            index, opening = index + 1, []
        elif index:
            yield (task := Task(pause_sec=item.seconds, is_pause=True))
        else:
            opening.append(Task(pause_sec=item.seconds, is_pause=True))
    if index == 0:
        if not request.may_be_empty:
            check_speakable("")
        yield from opening
    if left_out := (request.text if isinstance(request.text, ParsedText) else segmenter).left_out:
        logger.warning("%s", left_out)
    if not task.is_last:
        yield Task(is_last=True)


def live_tasks(request: SynthesisRequest, segmenter: Segmenter, text: TextStream) -> Iterator[Task]:
    """Yield the tasks of a text that is still arriving."""

    def items() -> Iterator[Segment | Pause]:
        yield from iter(text.next, None)
        if text.error:
            raise text.error

    return tasks_from(request, segmenter, items())


def growing_tasks(
    request: SynthesisRequest, segmenter: Segmenter, text: TextStream, extend: Callable[[Task], None]
) -> Iterator[Task]:
    """As `live_tasks`, but a segment starts on its first words. `extend` is called as more of them come."""
    growing: Task | None = None
    has_started, first_words = False, ""

    def grow(prefix: str) -> bool:
        """Return False to stop waiting: for the first words, or when the utterance has ended."""
        nonlocal first_words
        if growing is None:
            first_words = prefix
            return False
        if (segment := Segment(prefix, voice=segmenter.voice)) != growing.segment:
            growing.segment = segment
            extend(growing)
        return not growing.is_done

    def items() -> Iterator[Segment | Pause]:
        nonlocal first_words, has_started
        while True:
            first_words = ""
            item, has_started = text.next(grow), bool(first_words)
            if item is None and not has_started:
                break
            yield item or Segment(first_words, voice=segmenter.voice)
        if text.error:
            raise text.error

    for task in tasks_from(request, segmenter, items()):
        task.is_open = has_started and task.segment is not None
        yield task
        if task.is_open:
            growing = task
            if isinstance(whole := text.next(grow), Segment):
                task.segment, task.is_open = whole, False
                extend(task)
            else:  # The utterance ended before its text did. The rest begins a new one.
                task.is_open = False
                segmenter.commit_prefix()
            growing = None
            yield Task()  # So that the runner waits for the utterance before it takes more text.
