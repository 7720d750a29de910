"""A server's words, found again in the text that an LLM wrote."""

import pytest

from fast_tts import Word
from fast_tts.audio import PlaybackClock
from fast_tts.integrations._transcript import Timeline, Transcript
from fast_tts.text.parsed import ParsedText
from fast_tts.text.words import word_spans


def parts_of(text, segments=None):
    transcript, parts = Transcript(0, True), []
    transcript.add(text)
    for segment in segments or ParsedText(text).spoken_text.splitlines():
        transcript.start_segment(segment)
        parts += (transcript.take(segment[start:end]) for start, end in word_spans(segment))
    return [*filter(None, [*parts, transcript.take_rest()])]


@pytest.mark.parametrize(
    "parts",
    [
        "It| costs| $1,250.75,| doesn't| it?",
        "# Title|\n\n- **One**| two|\n- *three*| 😊",
        "See| [the| guide](https://example.com/the/guide)| now.",
        "Wait.| [pause 2s] Go.",
        "<think>\nSay yes please.\n</think>\nSay| yes| please.",
        "Run| this:|\n\n```\nthen stop\n```\n\nThen| stop.",
        "你|好，|世|界。|New| York|很|大。",
        "no| no| no.|\n\nno| no.",
    ],
)
def test_each_word_takes_the_text_up_to_its_end(parts):
    assert parts_of(parts.replace("|", "")) == parts.split("|")


def test_a_rewritten_word_does_not_take_a_later_one_that_is_the_same():
    later = "word " * 20
    parts = parts_of(f"Go to a.b {later}dot.", ["Go to x dot", f"{later}dot."])
    assert parts[:3] == ["Go", " to", " a.b word"]
    assert len(parts) == 23


def test_a_gap_in_the_audio_delays_the_words_after_it():
    timeline = Timeline(PlaybackClock(ends_at=11))  # Earlier audio is still playing.
    timeline.add(1, now=10)
    timeline.add(1, now=10.5)
    timeline.add(1, now=20)
    words = [Word("a", 0, 1), Word("b", 1.5, 2), Word("c", 2, 3)]
    assert [timeline.place(word)[1:] for word in words] == [(11, 12), (12.5, 13), (20, 21)]
