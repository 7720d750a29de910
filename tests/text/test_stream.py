"""When a text that is still arriving gives its next segment."""

import math
from types import SimpleNamespace

import pytest

from fast_tts.text import stream
from fast_tts.text.segments import Segmenter
from fast_tts.text.stream import FLUSH, TextStream


def timeline(monkeypatch, pieces, buffered_until=0.0):
    """Each segment with its time, from a source that yields `pieces` and then stalls for ever."""
    now = [0.0]
    monkeypatch.setattr(stream, "monotonic", lambda: now[0])
    text = TextStream(Segmenter(300, "en"), 1.0, SimpleNamespace(ends_at=buffered_until))

    def wait(condition, deadline=math.inf):
        now[0] = now[0] if condition() else deadline
        if now[0] == math.inf:
            text.cancel()

    monkeypatch.setattr(text._pieces.filled, "wait_for", wait)
    for piece in pieces:
        text._add(piece)
    return [(now[0], segment.text, segment.ends_sentence) for segment in iter(text.next, None)]


@pytest.mark.parametrize(
    "text", ["Let me check that.", "Let me check that. ", "He said “wait!”", "请等一下。"]
)
def test_a_clear_end_of_a_sentence_needs_only_a_short_wait(monkeypatch, text):
    assert timeline(monkeypatch, [text]) == [(0.15, text.strip(), True)]
    assert timeline(monkeypatch, [text], buffered_until=5) == [(4, text.strip(), True)]


@pytest.mark.parametrize("word", ["Dr.", "3.", "J.", "e.g.", "https://example.", "this,"])
def test_other_marks_wait_for_a_stall(monkeypatch, word):
    assert timeline(monkeypatch, [f"Please ask {word}"])[0][0] == 1


def test_a_last_number_is_held_for_long_but_not_for_ever(monkeypatch):
    assert timeline(monkeypatch, ["The total is 42."]) == [(1, "The total is", False), (13, "42.", True)]


def test_a_flush_speaks_all_before_it_at_once(monkeypatch):
    pieces = [
        FLUSH,
        "Sure.",
        FLUSH,
        FLUSH,
        "It costs $4",
        FLUSH,
        "5 more\n```\nx",
        FLUSH,
        " = 1\n```\nOk",
        FLUSH,
    ]
    assert timeline(monkeypatch, pieces, buffered_until=100) == [
        (0, text, True) for text in ("Sure.", "It costs $4", "5 more", "Ok")
    ]
