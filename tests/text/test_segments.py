import json
import random
from itertools import pairwise
from pathlib import Path

import pytest

from fast_tts import InputError, split_segments
from fast_tts.text import sentences
from fast_tts.text.items import Pause
from fast_tts.text.normalize import TextNormalizer
from fast_tts.text.segments import Segment, Segmenter
from fast_tts.text.words import is_speakable

CASES = json.loads(Path(__file__).with_name("sentences.json").read_bytes())  # Model-labelled.


def cut_at_random(text, rng):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.choice([1, len(text) // 4, 2 * len(text)])))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def arriving(pieces, max_chars=300, buffer_low=True):
    segmenter, items = Segmenter(max_chars, None), []
    for piece in pieces:
        segmenter.add(piece)
        items += iter(lambda: segmenter.take(buffer_low), None)
    items += segmenter.of("")
    return [item.text if isinstance(item, Segment) else item for item in items]


def sentences_of(text):
    text = text.replace("\n\n", "\n") + "\n"
    ends = {0, *sentences.sentence_ends("", text, len(text), "auto")}
    ends = sorted(ends | {at for at, character in enumerate(text) if character == "\n"})
    return [text[start:end].strip() for start, end in pairwise(ends)]


@pytest.mark.parametrize(
    "case",
    [
        *CASES,
        *(
            {"text": " ".join(parts), "sentences": parts}
            for parts in [
                ["Dr. Vale paid $4.75 at 9 a.m. today."],
                ["Билет стоит 300 руб.", "Мы заплатили в 2020 г. наличными."],
                ["Мы живём на ул. Мира, д. 12, корп. 3, кв. 7.", "Звоните по тел. 123 или в каб. 5."],
                ["Смотрите рис. 4 и табл. 2 на стр. 15."],
                [
                    "Мы шли по р. Оке мимо оз. Белое в пос. Южный.",
                    "Билет стоил 5 р.",
                    "Там сад, луг и т. д.",
                    "Всё.",
                ],
                ["See fig. 3 and vol. 2 first."],
                ["Das steht auf S. 41.", "Sie liest am 2. Juni weiter."],
                ["1. Open the door.", "Then wait."],
                ["「行こう。」と彼は言った。"],
            ]
        ),
    ],
    ids=lambda case: case["text"][:20],
)
def test_sentence_boundaries_without_being_told_the_language(case):
    assert sentences_of(case["text"]) == case["sentences"]


def test_a_sentence_is_known_a_word_after_its_end_whatever_comes_later():
    rng = random.Random(0)
    for _ in range(40):
        text = " ".join(case["text"].replace("\n", "") for case in rng.sample(CASES, 3))
        every = list(sentences.sentence_ends("", text + "\n", len(text) - 1, "auto"))[::-1]
        for length in rng.sample(range(len(text)), 8):
            known = list(sentences.sentence_ends("", text[:length], length, "auto"))[::-1]
            assert known == every[: len(known)]
            assert all(end in known for end in every if end + sentences.LOOKAHEAD <= length)


def test_the_first_sentence_is_given_as_soon_as_it_is_known_and_later_ones_can_wait():
    segmenter = Segmenter(300, None)
    for piece in ("Dr. Vale paid $4.", "75 at 9 a.m. today.", " When"):
        segmenter.add(piece)
        assert segmenter.take(buffer_low=True) is None
    segmenter.add(" the rain stopped,")
    assert segmenter.take(buffer_low=True).text == "Dr. Vale paid $4.75 at 9 a.m. today."
    assert segmenter.take(buffer_low=True) is None
    segmenter.add(" we walked home. It was late. We slept. The end")
    assert segmenter.take(buffer_low=False) is None
    assert (
        segmenter.take(buffer_low=True).text
        == "When the rain stopped, we walked home. It was late. We slept."
    )


@pytest.mark.parametrize(
    ("text", "flushed", "utterance"),
    [
        ("We walked ho", "We walked", "We walked,"),
        ("We walked home ", "We walked home", "We walked home,"),
        ("We walked home.", "We walked home.", "We walked home."),
        ("It cost $4.", "It cost", "It cost,"),
        ("Read [the rep", "Read", "Read,"),
        ("Ok.", "Ok.", "Ok."),
        ("今天天气", "今天天气", "今天天气，"),
        ("Unfinish", None, None),
    ],
)
def test_a_stall_flushes_whole_words_and_loses_nothing(text, flushed, utterance):
    segmenter = Segmenter(300, None)
    segmenter.add(text)
    segment = segmenter.take(buffer_low=True, stalled=True)
    assert (segment and segment.text, segment and segment.utterance) == (flushed, utterance)
    rest = [item.text for item in segmenter.of("75 and more")]
    assert "".join([flushed or "", *rest]).replace(" ", "") == (text + "75 and more").replace(" ", "")


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("**Готово** 🎉 [отчёт](https://example.com)", ["Готово отчёт"]),
        ("Fine.\n\n🎉 ❤️\n\n---\n\nNext.", ["Fine.", "Next."]),
        (
            "2**10, x**2, (a+b)*c, f*(g). Go✅now, _really_, my_name",
            ["2**10, x**2, (a+b)*c, f*(g). Go now, really, my_name"],
        ),
        (
            "# Title here\nSee [the docs](docs/api.md):\n```python\nrun it\n```",
            ["Title here", "See the docs:"],
        ),
        ("| Name | Age |\n|---|---|\n| Ann | 31 |\nThat is all", ["Name, Age", "Ann, 31", "That is all"]),
        ("\x1b[?25l\x1b[1;32mAll\x1b[0m is \x1b[38;5;9mwell\x1b[K", ["All is well"]),
        ("价格是**100**元", ["价格是100元"]),
        ("**注意：**不要", ["注意：不要"]),
        (
            "# Plan\n- *Buy* `milk`\n1. Pay 2*3 or 2 * 3\nin\n1999. Done",
            ["Plan", "Buy milk", "1. Pay 2*3 or 2 * 3 in 1999. Done"],
        ),
        ("See list[0](twice), a well-\nknown trick™", ["See list[0](twice), a well-known trick™"]),
        (
            "Wait [pause 1.5s] go[PAUSE 250 ms][pause 0,5]now",
            ["Wait", Pause(1.5), "go", Pause(0.25), Pause(0.5), "now"],
        ),
        ("It rained.\n\n7\n\nWe left.\n\nOk", ["It rained.", "7. We left. Ok"]),
    ],
)
def test_what_is_spoken_of_marked_up_text_however_it_is_cut(text, items):
    whole = [item.text if isinstance(item, Segment) else item for item in Segmenter(300, None).of(text)]
    assert whole == items
    if not text.endswith("Ok"):  # Live, the paragraph before it has gone by then.
        assert arriving(text, buffer_low=False) == items


@pytest.mark.parametrize(
    "text", ["Yes", "It is 42%", "It is **done**", "See [it](https://a.org).", "He left [1]."]
)
def test_a_source_that_is_given_up_on_is_spoken_to_its_last_word(text):
    segmenter = Segmenter(300, None)
    segmenter.add(text)
    early = segmenter.take(True, True)
    spoken = " ".join(item.text for item in (early, segmenter.take(True, True, True)) if item)
    assert [spoken] == split_segments(text)
    assert [item.text for item in segmenter.of(" And more.")] == ["And more."]


@pytest.mark.parametrize(
    ("start", "end"),
    [
        *(("$1,2", "50.75"), ("$1,250.", "75"), ("12:", "30"), ("[label](https://exa", "mple.org)")),
        *(("https://exa", "mple.org/a"), ("<b", ">bold</b>"), ("[pause 2", "s] go"), ("**bo", "ld**")),
    ],
)
def test_what_is_unfinished_is_held_through_any_stall(start, end):
    segmenter = Segmenter(300, None)
    segmenter.add(f"Look at this {start}")
    assert segmenter.take(True, True).text == "Look at this"
    assert segmenter.take(True, True, True) is None
    assert list(segmenter.of(end)) == list(Segmenter(300, None).of(start + end))


def test_a_tiny_sentence_joins_a_neighbour():
    assert split_segments("It rained all day. We left early. Ok.", 34) == [
        "It rained all day.",
        "We left early. Ok.",
    ]
    assert arriving("Ok. We left early. Then it rained.") == ["Ok. We left early.", "Then it rained."]


@pytest.mark.parametrize(
    ("text", "utterance"),
    [
        ("Hello", "Hello."),
        ("He said “go”", "He said “go”."),
        ("你好", "你好。"),
        ("気温は23", "気温は23。"),
        ("Go!", "Go!"),
        ("“Go.”", "“Go.”"),
    ],
)
def test_a_closing_mark_fits_its_script(text, utterance):
    assert Segment(text).utterance == utterance


def test_the_same_segments_however_the_input_is_cut():
    rng = random.Random(1)
    pieces = [
        "Dr. ",
        "word",
        " Word",
        "好的",
        "。",
        ". ",
        ", ",
        " ",
        "\r\n",
        "\n\n",
        "- ",
        "2. ",
        "**",
        "🎉",
        "[",
    ]
    pieces += [
        "[a link](https://a.b/c)",
        "word[pause 1s]",
        "$3.50",
        "-",
        "\ufeff",
        "*",
        "\n# ",
        " | ",
        "\n```py\n",
        "_",
    ]
    for _ in range(250):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 50))) + " The end."
        limit = rng.choice([9, 40, 300])
        assert arriving(cut_at_random(text, rng), limit, buffer_low=False) == arriving(
            [text], limit, buffer_low=False
        ), text


@pytest.mark.parametrize("unit", ["It rained on Dr. Vale. ", "word ", "好", "a. ", "7"])
def test_the_work_on_a_megabyte_is_done_as_it_is_asked_for_and_in_proportion(monkeypatch, unit):
    read, normalize = [], TextNormalizer.add
    monkeypatch.setattr(
        TextNormalizer,
        "add",
        lambda normalizer, text: read.append(len(text)) or normalize(normalizer, text),
    )
    segmenter = Segmenter(300, None)
    segments = segmenter.of(unit * (10**6 // len(unit)))
    for count in range(1, 60):
        assert len(next(segments).text) <= 300
        # Each step looks at a bounded window, so the time is linear.
        assert sum(read) < 300 * count + 6000
        assert len(segmenter._text) + len(segmenter._normalizer._text) < 12_000


def test_skipping_what_was_spoken_however_it_was_cut():
    text = "One came. [pause 1s] Two came, $3 more. [pause 2s] Four came."
    for spoken, rest in [
        (["One came."], [Pause(1), "Two came, $3 more.", Pause(2), "Four came."]),
        (["One", "came. Two came,"], ["$3 more.", Pause(2), "Four came."]),
        (["One went."], None),
        ([text, "And more."], None),
    ]:
        segmenter = Segmenter(300, None)
        items = segmenter.of(text)
        assert segmenter.skip(spoken) == (rest is not None)
        assert rest is None or [getattr(item, "text", item) for item in items] == rest


def test_sentences_are_packed_and_paragraphs_are_not():
    assert split_segments("One came. Two came. Three came.", 20) == ["One came. Two came.", "Three came."]
    assert split_segments("Shopping list\n \nBuy milk. Buy eggs.") == ["Shopping list", "Buy milk. Buy eggs."]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_as_editors_save_it(newline):
    text = "\ufeffThe train\nleft\u00a0on  time.\n\n今天天气\n很好。\n".replace("\n", newline)
    assert split_segments(text) == ["The train left on time.", "今天天气很好。"]


def test_a_long_sentence_is_cut_at_a_clause_then_at_a_word():
    text = "When the rain stopped, we paid 1,250.75 dollars and walked home"
    assert split_segments(text, 36) == [
        "When the rain stopped,",
        "we paid 1,250.75 dollars and walked",
        "home",
    ]


def test_a_long_sentence_is_not_cut_after_an_abbreviation():
    assert split_segments("Звоните нам по тел. 321 днём", 21) == ["Звоните нам по", "тел. 321 днём"]
    assert split_segments("We sailed on to St. Kitts", 21) == ["We sailed on to", "St. Kitts"]


def test_text_without_spaces_or_punctuation_is_bounded_and_whole():
    assert split_segments("好" * 900, 300) == ["好" * 300] * 3
    assert split_segments("e\u0301" * 4, 3) == ["e\u0301"] * 4


def test_a_language_without_rules_of_its_own_still_splits():
    assert len(split_segments("Hyvää huomenta kaikille. Tänään on kaunis päivä.", 30)) == 2


def test_pieces_with_nothing_to_say_are_left_out():
    assert split_segments("One.\n\n* * *\n\nTwo.") == ["One.", "Two."]
    assert split_segments(" \u200b ...") == []


def test_nothing_is_lost_and_the_limit_holds():
    rng = random.Random(0)
    pieces = [
        "Dr.",
        "word",
        "Слово",
        "好的",
        "。",
        ". ",
        "?! ",
        ", ",
        " ",
        "\n",
        "\n\n",
        "3.5",
        '"',
        "(",
        "🎉",
        "x" * 40,
    ]
    for _ in range(400):
        text, limit = "".join(rng.choices(pieces, k=rng.randint(1, 60))), rng.randint(1, 80)
        segments = split_segments(text, limit, rng.choice([None, "en", "Chinese"]))
        assert all(0 < len(segment) <= limit and segment == segment.strip() for segment in segments)
        live = arriving(cut_at_random(text, rng), limit)
        assert max(map(len, live), default=0) <= limit
        for result in (segments, live):
            assert list(filter(is_speakable, "".join(result))) == list(filter(is_speakable, text))


def test_bad_arguments():
    with pytest.raises(InputError, match="max_chars"):
        split_segments("Hello", 0)
    with pytest.raises(InputError, match="one string"):
        split_segments(b"Hello")
