"""Word times from real models. The demo voice's true times are known."""

import random

import numpy as np
import pytest
import torch

from fast_tts import FastTTS
from fast_tts._patch.loading import load_model
from fast_tts._patch.model.alignment import Head
from fast_tts._patch.selftest import heads
from fast_tts._patch.session import Session
from fast_tts.demo import REFERENCE_CLIP, REFERENCE_TEXT
from fast_tts.options import StreamOptions
from tests.support.demo import FRAMES, true_starts
from tests.support.replay import pretend_cuda

SENTENCES = [" ".join(random.Random(seed).choices(list(FRAMES), k=8)) for seed in range(5)]


def share_within_120_ms(results, speed=1.0):
    errors = []
    for sentence, result in zip(SENTENCES, results, strict=True):
        assert (result.word_sources, [word.text for word in result.words]) == (
            ("attention",),
            sentence.split(),
        )
        errors += list([word.start for word in result.words] - true_starts(sentence, speed))
    return np.mean(np.abs(errors) <= 0.12)


@pytest.mark.parametrize("speed", [1, 0.7, 1.6])
def test_the_demos_words_start_on_time_in_a_batch(demo, speed):
    assert share_within_120_ms(demo.synthesize_batch(SENTENCES, seed=0, speed=speed), speed) >= 0.95


def test_a_clones_head_is_found_by_ranking_and_its_words_start_on_time(base_twin):
    with FastTTS(base_twin, "cpu") as tts:
        assert tts.session.head == Head(2, 0)
        me = tts.clone_voice(REFERENCE_CLIP, REFERENCE_TEXT)
        assert share_within_120_ms(tts.synthesize(each, voice=me, seed=0) for each in SENTENCES) >= 0.95


@pytest.mark.parametrize("word_by_word", [False, True])
def test_a_listener_gets_words_while_their_segment_is_still_being_made(demo, word_by_word):
    pieces = f"{SENTENCES[0]}. [pause 1s] {SENTENCES[1]}.".replace(" ", "\0 ").split("\0")
    starts, words, early, seconds = [], [], 0, 0.0
    for chunk in demo.stream(iter(pieces), seed=0, word_by_word=word_by_word):
        if chunk.index == 0 and not chunk.is_pause:
            starts.append(seconds)
        seconds += chunk.duration
        words += chunk.words
        early += len(chunk.words) * (not chunk.is_final)
    true = np.concatenate([start + true_starts(each) for start, each in zip(starts, SENTENCES, strict=False)])
    assert " ".join(word.text for word in words) == f"{SENTENCES[0]}. {SENTENCES[1]}."
    assert np.abs([word.start for word in words] - true).max() <= 0.12
    assert early >= 8


def test_words_keep_their_written_form(demo):
    result = demo.synthesize("Hello, GM 42 world!", lexicon={"GM": "good morning"}, seed=0)
    assert [word.text for word in result.words] == ["Hello,", "GM", "42", "world!"]
    true = true_starts("hello good morning four two world")[[0, 1, 3, 5]]
    assert [word.start for word in result.words] == pytest.approx(true, abs=0.12)


def test_on_random_weights_no_head_is_used_and_the_times_are_estimated(checkpoint, empty_cache):
    with FastTTS(checkpoint(), "cpu", quantize=None) as tts:
        result = tts.synthesize("Good morning to you.", max_new_tokens=21)
        assert (tts.session.head, result.word_sources) == (None, ("estimate",))
    assert (result.words[0].start, len(result.words), result.words[-1].end) == (0, 4, 1.6)


def test_a_wrong_known_head_is_replaced_and_the_choice_is_cached(empty_cache, monkeypatch):
    monkeypatch.setitem(heads.KNOWN_HEADS, ("custom_voice", 4, 96), Head(0, 1))
    with FastTTS("demo", "cpu", quantize=None) as first:
        assert first.session.head == Head(2, 0)
    monkeypatch.setattr(heads, "_scores", None)
    with FastTTS("demo", "cpu", quantize=None) as second:
        assert second.session.head == Head(2, 0)


def test_a_head_that_fails_in_a_segment_is_not_used_for_it(monkeypatch):
    monkeypatch.setattr(heads, "choose_head", lambda *_: Head(0, 1))
    with FastTTS("demo", "cpu") as tts:
        assert tts.synthesize(SENTENCES[0], seed=0).word_sources == ("estimate",)


@pytest.mark.parametrize("with_graphs", [False, True])
def test_the_recorded_attention_is_qwen_ttss_own_and_the_audio_is_unchanged(
    checkpoint, monkeypatch, with_graphs
):
    model, head, text = load_model(checkpoint(), "cpu", "float32"), Head(1, 3), "Good morning to you."
    options = StreamOptions(do_sample=False, subtalker_dosample=False, max_new_tokens=12)

    def speak(chosen):
        with monkeypatch.context() as patch:
            patch.setattr(heads, "choose_head", lambda *_: chosen)
            if with_graphs:
                pretend_cuda(patch)
            backend = "graphs" if with_graphs else "eager"
            assert (
                model.prepare_streaming(max_streams=1 + bool(chosen), max_seq_len=128, backend=backend)
                == backend
            )
        session = Session(model)
        return list(session.open(text, session.prompt_options("sohee", None, "english"), options))

    plain, chunks = speak(None), speak(head)
    assert np.array_equal(*(np.concatenate([chunk.audio for chunk in each]) for each in (plain, chunks)))

    attention, expected = model.model.talker.model.layers[head.layer].self_attn, []
    attention.config._attn_implementation = "eager"
    attention.register_forward_hook(lambda _, __, output: expected.append(output[1][0, head.index, -1]))
    model.generate_custom_voice(text, "sohee", "english", **options)
    rows = torch.from_numpy(np.concatenate([chunk.attention.rows for chunk in chunks]))
    assert len(rows) == 11
    for row, weights in zip(rows[1:], expected[1:], strict=False):
        assert set(row[:4].long().tolist()) == set(weights.topk(4).indices.tolist())
        assert row[4:].tolist() == pytest.approx(weights[row[:4].long()].tolist(), abs=1e-4)
