"""Several voices in one text."""

import numpy as np
import pytest

from fast_tts import FastTTS, InputError
from fast_tts.text.cast import open_cast
from fast_tts.text.segments import Segmenter
from fast_tts.voices import library
from tests.support.speech import clip, snr_db

CAST = {"Anna": "Serena", "Dr. Lee": "Ryan"}
OPTIONS = {"max_new_tokens": 4, "do_sample": False, "subtalker_dosample": False}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Hi. [voice Ryan] Yes.\n\nNot at all. [Voice: default] Bye.",
            [(None, "Hi."), ("Ryan", "Yes."), ("Ryan", "Not at all."), (None, "Bye.")],
        ),
        (
            "Anna: Hello.\nDR. LEE: Hi.\n\nThey left.",
            [("Serena", "Hello."), ("Ryan", "Hi."), (None, "They left.")],
        ),
        ("**Anna:** Hello.\n\n**Anna**: Again.", [("Serena", "Hello."), ("Serena", "Again.")]),
        ("Note: I told Anna: go.", [(None, "Note: I told Anna: go.")]),
        ("A [voice over] spoke.", [(None, "A [voice over] spoke.")]),
    ],
)
def test_who_says_what_whole_and_in_pieces(tts, text, expected):
    segments = Segmenter(300, None, cast=open_cast(CAST)).of(text)
    assert [(segment.voice, segment.text) for segment in segments] == expected
    chunks = tts.stream(iter(text), cast=CAST, max_new_tokens=2)
    live = [(chunk.voice, chunk.segment) for chunk in chunks if chunk.is_final]
    assert live == [(voice and voice.lower(), words) for voice, words in expected]


def assert_same(audio, parts):
    """Apart from the fades at the joins."""
    for mine, alone in zip(np.split(audio, len(parts)), parts, strict=True):
        assert snr_db(alone[500:-500], mine[500:-500]) > 60


def test_a_tag_gives_that_speakers_audio(tts):
    parts = [tts.synthesize("The train left.", speaker=name, **OPTIONS).audio for name in ("Sohee", "Ryan")]
    assert not np.allclose(*parts, atol=1e-3)
    assert_same(tts.synthesize("The train left. [voice ryan] The train left.", **OPTIONS).audio, parts)


def test_presets_and_clones_mix_on_two_checkpoints(checkpoint, tts, cloning, saved_voices):
    library.add("me", cloning.clone_voice(clip()))
    text = "The train left. [voice me] The train left."
    with pytest.raises(InputError, match=r"\[voice me\].*Base"):
        tts.stream(text)
    parts = [
        tts.synthesize("The train left.", **OPTIONS).audio,
        cloning.synthesize("The train left.", speaker="me", **OPTIONS).audio,
    ]
    with FastTTS(checkpoint(), "cpu", extra_models=[checkpoint("base")]) as both:
        assert_same(both.synthesize(text, **OPTIONS).audio, parts)
        assert both.synthesize("Hello.", ref_audio=clip(), **OPTIONS).duration == 0.24
        assert both.clone_voice(clip()).clip


def test_every_name_is_checked_before_any_speech(tts):
    with pytest.raises(InputError, match=r"\[voice Nobody\]"):
        tts.stream("Hello. " * 100 + "[voice Nobody] Bye.")
    with pytest.raises(InputError, match="Nobody"):
        tts.stream("Hello.", cast={"Anna": "Nobody"})


def test_in_pieces_a_tag_that_names_no_voice_is_text(tts, caplog):
    chunks = tts.stream(iter("Leave a [voice message] now."), max_new_tokens=2)
    assert [(chunk.voice, "voice message" in chunk.segment) for chunk in chunks] == [(None, True)]
    assert "spoken as text: [voice message]" in caplog.text


@pytest.mark.parametrize(
    "label", ["Anna (softly):", "**Anna** *(to Ben)*:", "**ANNA (V.O.):**", "Anna（小声）："]
)
def test_a_stage_direction_after_a_name_is_not_spoken(tts, label):
    text, options = f"It was late.\n{label} Come in now.", {"cast": {"Anna": "Serena"}, "max_new_tokens": 2}
    for source in (text, iter(text)):
        spoken = [(chunk.voice, chunk.segment) for chunk in tts.stream(source, **options) if chunk.is_final]
        assert spoken == [(None, "It was late."), ("serena", "Come in now.")]


@pytest.mark.parametrize("label", ["Ana:", "**Annna (softly):**", "- Anan:", "Petre:"])
def test_a_name_that_is_nearly_in_the_cast_is_refused(tts, label):
    cast = {"Anna": "Serena", "Peter": "Ryan"}
    for method in (tts.stream, tts.preview):
        with pytest.raises(InputError, match=r"not in the cast; did you mean (Anna|Peter)"):
            method(f"Anna: Hello.\n{label} Come in.", cast=cast)
    tts.stream("Note: one.\nAna: two.\nThen Anan: three.", cast=cast | {"Ana": "default"}).close()
