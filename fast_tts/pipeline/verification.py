"""Checks with Whisper that a segment's audio has all of its words, once."""

from collections.abc import Callable
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from fast_tts.pipeline.tasks import Task
from fast_tts.results import CUT_OFF_MESSAGES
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


def verify(task: Task, generate: Callable[[Task], Task]) -> bool:
    """Leaves the best attempt in `task`. Returns whether that one is still doubtful."""
    lowest, first_attempt = _faults(task), task.attempt
    for attempt in range(first_attempt + 1, first_attempt + _ATTEMPTS):
        if not lowest or task.request.generation.do_sample is False:
            break
        again = generate(replace(task, attempt=attempt, chunks=[]))
        task.attempt = attempt
        if not again.error and (faults := _faults(again)) < lowest:
            task.chunks, lowest = again.chunks, faults
    return lowest > 0


def _faults(task: Task) -> int:
    from fast_tts._patch.diagnostics.transcription import transcribe  # Late, because it imports torch.

    request, last = task.request, task.chunks[-1]
    heard = transcribe(np.concatenate([chunk.audio for chunk in task.chunks]), request.spoken_language)
    was_cut_off = last.finish_reason in CUT_OFF_MESSAGES
    return wrong_letters(request.lexicon.apply(last.segment), heard) + was_cut_off
