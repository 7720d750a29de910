"""The path, the pauses and the estimate, on attention and sound that are written out here."""

import pickle
import random

import numpy as np
import pytest

from fast_tts.alignment.path import LAG, Attention, TextTokens
from fast_tts.alignment.words import SegmentWords
from fast_tts.text.lexicon import Lexicon, Wording
from fast_tts.text.words import word_spans

TEXT = "So, we left the old house early."
TOKENS = ["So", ",", " we", " left", " the", " old", " house", " ear", "ly", "."]
# For each frame: the token that the head looks at, and whether there is sound.
LOOKS = [0] * 5 + [1] * 2 + [2] * 6 + [3] * 4 + [4] * 2 + [5] * 4 + [6] * 5 + [7] * 3 + [8] * 3 + [9] * 2
SOUND = [0] * 2 + [1] * 3 + [0] * 5 + [1] * 24 + [0] * 2
FRAMES = [(2, 5), (10, 13), (13, 17), (17, 19), (19, 23), (23, 28), (28, 34)]
FIRST = 20  # The position of the text's first token.


def follow(looks, sound=SOUND, tokens=TOKENS, weight=0.7, size=4, reason="stop", wording=None, **how):
    """Return the segment, and the words of each chunk as a listener would have read them."""
    text = "".join(tokens)
    words = SegmentWords(wording or Wording(text, text), how.get("speed", 1.0))
    words.skipped_frames = how.get("skipped", 0)
    places = TextTokens(FIRST - 5, FIRST, np.cumsum([0, *map(len, tokens[:-1])]).tolist())
    rows = np.array([[FIRST + token, 0, 1, 2, weight, 1 - weight, 0, 0] for token in looks], np.float32)
    chunks = []
    for index, start in enumerate(range(0, len(looks), size)):
        part = rows[start : start + size]
        words.add([0.3 * each for each in sound[start : start + size]], Attention(places, part))
        words.end_chunk(0.08 * len(part), reason if start + size >= len(looks) else None)
        chunks.append(words.of_chunk(index))
    return words, chunks


def in_frames(words):
    return [(round(word.start / 0.08, 1), round(word.end / 0.08, 1)) for word in words]


@pytest.mark.parametrize("size", [1, 4, 8, 100])
def test_words_follow_the_head_and_start_where_the_sound_resumes(size):
    words, chunks = follow(LOOKS, size=size)
    assert (words.timing().source, in_frames(words.all())) == ("attention", FRAMES)
    assert [word.text for word in words.all()] == TEXT.split()
    assert sum(chunks, ()) == words.all() == pickle.loads(pickle.dumps(words)).all()


def test_a_word_is_given_out_soon_after_the_next_one_has_begun():
    _, chunks = follow(LOOKS, size=1)
    given_at = [frame for frame, words in enumerate(chunks) for _ in words]
    assert all(
        LAG <= at - next_start <= LAG + 4
        for at, (next_start, _) in zip(given_at[1:4], FRAMES[2:], strict=False)
    )


def test_a_glance_ahead_or_back_does_not_move_the_path():
    looks = list(LOOKS)
    looks[15], looks[21], looks[25] = 8, 0, -3
    assert in_frames(follow(looks)[0].all()) == FRAMES


def test_attention_on_a_clones_transcript_is_before_the_first_word():
    words, _ = follow([-3] * 6 + LOOKS[2:], [1] * 6 + SOUND[2:])
    assert in_frames(words.all())[0] == (6, 9)


def test_times_are_of_the_output_after_a_guard_and_a_change_of_speed():
    words, _ = follow([0] * 6 + LOOKS, [0] * 6 + SOUND, speed=2, skipped=6)
    assert in_frames(words.all()) == [(start / 2, end / 2) for start, end in FRAMES]


@pytest.mark.parametrize(
    ("looks", "weight"),
    [
        (LOOKS, 0.1),  # Mostly not on the text.
        ([3] * len(LOOKS), 0.9),
        (LOOKS[::-1], 0.9),
        ([min(token, 5) for token in LOOKS], 0.9),  # It stops halfway.
        (random.Random(0).choices(range(10), k=len(LOOKS)), 0.9),
        (LOOKS, np.nan),
    ],
)
def test_a_head_that_misbehaves_is_not_used(looks, weight):
    words, chunks = follow(looks, weight=weight)
    assert words.timing().source == "estimate"
    streamed = sum(chunks, ())
    assert [word.text for word in streamed] == TEXT.split()
    assert (times := [time for word in streamed for time in word[1:]]) == sorted(times)


def test_words_that_a_cut_off_segment_never_reached_take_no_time():
    words, _ = follow(LOOKS[:19], reason="max_new_tokens")
    assert in_frames(words.all()) == [*FRAMES[:4], *[(19, 19)] * 3]


def test_characters_of_one_token_share_its_time():
    words, _ = follow([0] * 6 + [1] * 4 + [2] * 8 + [3], [1] * 18 + [0], ["今天", "很", "暖和", "。"])
    assert [word.text for word in words.all()] == ["今", "天", "很", "暖", "和。"]
    assert [start for start, _ in in_frames(words.all())] == [0, 3, 6, 10, 14]


def test_written_words_get_the_times_of_what_is_said_for_them():
    wording = Lexicon({"TOH": "the old house", "v": "we"}).wording("So, v left TOH early.")
    words, chunks = follow(LOOKS, wording=wording, size=1)
    assert [word.text for word in words.all()] == ["So,", "v", "left", "TOH", "early."]
    assert in_frames(words.all()) == [*FRAMES[:3], (17, 28), FRAMES[-1]]
    assert sum(chunks, ()) == words.all()


def estimated(text, sound):
    audio = np.repeat(np.array(sound, np.float32), 1920) * 0.3
    return in_frames(SegmentWords.estimated(Wording(text, text), audio, 1.0).all())


def test_the_estimate_matches_pauses_to_punctuation():
    assert estimated(TEXT, SOUND)[:2] == [(2, 5), (10, pytest.approx(13, abs=1))]
    # The short pause, far from any mark, is not taken for the end of the first sentence.
    times = estimated("We went along the river. It rained.", [1] * 6 + [0] * 2 + [1] * 14 + [0] * 6 + [1] * 9)
    assert (times[4][1], times[5][0], times[6][1]) == (22, 28, 37)


def test_any_text_and_sound_give_every_word_in_order():
    rng = random.Random(0)
    pieces = [*"ab é  ,.!—«»()\"'-1日ょ한", "word ", "…", " "]
    for _ in range(300):
        text = " ".join(("".join(rng.choices(pieces, k=rng.randint(0, 40))) + "a").split())
        spans = word_spans(text)
        assert "".join(text[start:end] for start, end in spans).replace(" ", "") == text.replace(" ", "")
        sound = [rng.random() < share for share in [rng.random()] for _ in range(rng.randint(1, 60))]
        cuts = sorted({0, *rng.choices(range(len(text)), k=len(spans))})
        tokens = [text[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
        looks = np.sort(rng.choices(range(len(tokens) + 1), k=len(sound)))
        words, chunks = follow(
            looks, sound, tokens, size=rng.randint(1, 8), reason=rng.choice(["stop", "loop"])
        )
        for each in (words.all(), sum(chunks, ())):
            times = [0, *(time for word in each for time in word[1:]), round(0.08 * len(sound), 3)]
            assert (len(each), times) == (len(spans), sorted(times)), text


@pytest.mark.parametrize(
    "words",
    [
        ["Hello,", " world —", " it's", " $1,250.75", " (really)!"],
        ["« Bonjour ! »", " dit-il."],
        ["「今", "日", "は、", "ちょっ", "と」", "iPhone", "を", "“好”"],
        ["— Да,", " er—", "and"],
    ],
)
def test_marks_stay_with_their_words(words):
    text = "".join(words)
    assert [text[start:end] for start, end in word_spans(text)] == [word.strip() for word in words]
