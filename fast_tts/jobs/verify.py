"""Checks with Whisper that a segment's audio has all of its words, once."""

from contextlib import closing
from difflib import SequenceMatcher

import numpy as np

from fast_tts.pipeline.dispatcher import Dispatcher
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.pipeline.tasks import Task
from fast_tts.results import CUT_OFF_MESSAGES, Chunk
from fast_tts.text.words import DIGITS, words_of

_ATTEMPTS = 3
# Whisper itself drops or adds a short word now and then, so one counts only in a short segment.
_FEWEST_LETTERS, _SHORT_SEGMENT = 4, 12
_MOST_UNIT_WORDS = 2  # Beside a number, which Whisper may write as signs.
_MOST_RESPELLED = 8  # Letters. A name that is spelled another way changes its length by less.


def wrong_letters(text: str, transcript: str) -> int:
    """The letters of words that were skipped or added. A word heard as another does not count."""
    expected, heard, wrong = words_of(text), words_of(transcript), 0
    changes = SequenceMatcher(None, expected, heard, autojunk=False).get_opcodes()
    for kind, start, end, heard_start, heard_end in changes:
        words, heard_words = expected[start:end], heard[heard_start:heard_end]
        difference = abs(len("".join(words)) - len("".join(heard_words)))
        # Numbers, and the signs and units beside them, are spoken as other words than are written.
        has_number = any(map(str.isdecimal, text)) and any(
            word in DIGITS for word in expected[max(0, start - 1) : end + 1]
        )
        is_mostly_heard = len("".join(heard_words)) >= len("".join(words)) / 3
        unheard_words = sum(word not in DIGITS for word in words) - len(heard_words)
        if kind == "equal" or (has_number and is_mostly_heard and unheard_words <= _MOST_UNIT_WORDS):
            continue
        if kind == "replace":
            wrong += difference * (len(words) != len(heard_words) and difference > _MOST_RESPELLED)
        else:
            wrong += difference * (difference >= _FEWEST_LETTERS or len(expected) <= _SHORT_SEGMENT)
    return wrong


def prepare() -> None:
    """Load Whisper now, so that a failed download does not wait for the model to load."""
    from fast_tts import asr  # Late, because it imports torch.

    asr.whisper()


def verify(dispatcher: Dispatcher, task: Task) -> None:
    """Leave the best of a few attempts in `task`, and set `is_doubtful`. A task with a verdict keeps it."""
    if not (task.request and task.segment) or task.is_doubtful is not None:
        return
    lowest, first_attempt = _faults(task.request, task.chunks), task.attempt
    for attempt in range(first_attempt + 1, first_attempt + _ATTEMPTS):
        if not lowest or task.request.options["do_sample"] is False:
            break
        task.attempt, again = attempt, Task(task.request, task.segment, task.index, attempt=attempt)
        with closing(dispatcher.side_by_side([again]).tasks()) as finished:
            next(finished)
        if not again.error and (faults := _faults(task.request, again.chunks)) < lowest:
            task.chunks, lowest = again.chunks, faults
    task.is_doubtful = lowest > 0


def _faults(request: SynthesisRequest, chunks: list[Chunk]) -> int:
    from fast_tts import asr

    last = chunks[-1]
    language = request.info_of(last.voice).text_rules.language or request.language
    heard = asr.transcribe(np.concatenate([chunk.audio for chunk in chunks]), language)
    return wrong_letters(request.lexicon.apply(last.segment), heard) + (
        last.finish_reason in CUT_OFF_MESSAGES
    )
