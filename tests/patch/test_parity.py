"""Greedy and in float32: qwen-tts's codes, and the audio of one whole codec pass over them."""

import numpy as np
import pytest
import soundfile
import torch

from fast_tts._patch.loading import load_model
from fast_tts._patch.model.codec import Codec
from tests.support.speech import FRAME, GREEDY, TEXT, clip, joined, one_pass, qwen_tts_codes, snr_db, speak

LAYOUTS = pytest.mark.parametrize("non_streaming_mode", [None, True, False])


@pytest.fixture
def assert_parity(made_codes):
    def check(model, method, *arguments, frames=14, reference=None, **options):
        given = {name: value for name, value in options.items() if value is not None}
        options = GREEDY | {"max_new_tokens": frames + 1} | given
        expected = qwen_tts_codes(model, method, *arguments, **options)
        chunks = list(getattr(model, f"{method}_streaming")(*arguments, **options))
        assert made_codes[-1].equal(expected)
        assert snr_db(one_pass(model, expected, reference), joined(chunks)) > 80
        return expected, chunks

    return check


@LAYOUTS
@pytest.mark.parametrize("size", ["tiny", "tiny-wide"])
def test_preset_speaker(assert_parity, shared_model, size, non_streaming_mode):
    model = shared_model(size=size)
    arguments = (TEXT, "Ryan", "English", "Speak softly.")  # The smaller size drops the instruction.
    codes, _ = assert_parity(
        model, "generate_custom_voice", *arguments, non_streaming_mode=non_streaming_mode
    )
    assert len(codes) == 14
    assert len(codes[:, 0].unique()) > 7, "a talker that repeats itself proves little"


@pytest.mark.parametrize(
    ("speaker", "language"), [("Eric", None), ("Dylan", "Chinese"), ("Eric", "English"), ("Vivian", "Auto")]
)
def test_dialect_speakers(assert_parity, model, speaker, language):
    assert_parity(model, "generate_custom_voice", "你好，世界。", speaker, language, frames=5)


@LAYOUTS
@pytest.mark.parametrize("instruct", ["A deep, slow voice.", ""])
def test_designed_voice(assert_parity, shared_model, instruct, non_streaming_mode):
    model = shared_model("voice_design", "tiny-wide")
    assert_parity(model, "generate_voice_design", TEXT, instruct, non_streaming_mode=non_streaming_mode)


@LAYOUTS
@pytest.mark.parametrize("size", ["tiny", "tiny-wide"])
def test_clone_from_the_embedding(assert_parity, shared_model, size, non_streaming_mode):
    arguments = (TEXT, "German", clip(), None, True)
    model = shared_model("base", size)
    assert_parity(model, "generate_voice_clone", *arguments, non_streaming_mode=non_streaming_mode)


# The references are shorter than the text, longer than it, and longer than the codec's window.
@LAYOUTS
@pytest.mark.parametrize("seconds", [0.4, 2.0, 7.0])
def test_clone_from_a_transcript(assert_parity, shared_model, seconds, non_streaming_mode):
    model = shared_model("base")
    (item,) = model.create_voice_clone_prompt(clip(seconds), "Hello world")
    assert len(item.ref_code.unique()) > 16
    arguments = (TEXT, None, clip(seconds), "Hello world")
    options = {"reference": item.ref_code, "non_streaming_mode": non_streaming_mode}
    assert_parity(model, "generate_voice_clone", *arguments, **options)


def test_a_voice_is_primed_once(shared_model, monkeypatch):
    model = shared_model("base")
    prompt = model.create_voice_clone_prompt(clip(3, seed=9), "Hello world")
    options = {"voice_clone_prompt": prompt, "seed": 1, "max_new_tokens": 4}
    first = joined(model.generate_voice_clone_streaming(TEXT, **options))
    monkeypatch.delattr(Codec, "skip")
    assert np.array_equal(first, joined(model.generate_voice_clone_streaming(TEXT, **options)))


def test_a_clip_is_encoded_once_and_known_by_its_content(shared_model, monkeypatch, tmp_path):
    model, encoded, path = shared_model("base"), [], tmp_path / "me.wav"
    encode = model.create_voice_clone_prompt
    monkeypatch.setattr(model, "create_voice_clone_prompt", lambda *a: encoded.append(a[1]) or encode(*a))
    for seed, transcript in ((71, "One"), (71, "One"), (71, "Two"), (72, "Two")):
        soundfile.write(path, *clip(seed=seed))
        model.generate_voice_clone_streaming(TEXT, ref_audio=path, ref_text=transcript)
    assert encoded == ["One", "Two", "Two"]


def test_past_the_codec_window_and_300_frames(assert_parity, model):
    codes, _ = assert_parity(model, "generate_custom_voice", TEXT, "Sohee", frames=310)
    assert len(codes) == 310


def test_a_strong_repetition_penalty(assert_parity, model):
    arguments = (model, "generate_custom_voice", TEXT, "Sohee")
    encouraged, _ = assert_parity(*arguments, repetition_penalty=0.4)
    assert len(encouraged[:, 0].unique()) < 11, "the penalty did nothing"


def test_stops_where_qwen_tts_does(assert_parity, shared_model):
    model = shared_model(stops=True)
    codes, chunks = assert_parity(
        model, "generate_custom_voice", "Hello world", "Sohee", "English", frames=99
    )
    assert len(codes) < 99
    assert chunks[-1][2]["finish_reason"] == "stop"


@pytest.mark.parametrize("chunk_size", [*range(1, 13), 40])
def test_any_chunk_size(model, made_codes, chunk_size):
    frames = 110 if chunk_size in (5, 12, 40) else 30
    chunks = list(speak(model, frames=frames, seed=3, chunk_size=chunk_size))
    assert snr_db(one_pass(model, made_codes[-1]), joined(chunks)) > 80
    sizes = [len(audio) // FRAME for audio, _, _ in chunks]
    assert sizes[:-1] == [min(2**index, chunk_size) for index in range(len(sizes) - 1)]


@pytest.mark.parametrize("cast_back", [False, True])
def test_the_codec_is_exact_on_a_model_loaded_in_bfloat16(checkpoint, model, made_codes, cast_back):
    rounded = load_model(checkpoint(), "cpu", "bfloat16")
    if cast_back:
        rounded.model.speech_tokenizer.model.float()
    audio = joined(speak(rounded, frames=10, seed=1))
    assert audio.dtype == np.float32
    assert snr_db(one_pass(model, made_codes[-1]), audio) > 80


def test_a_model_set_to_flash_attention_still_streams(own_model, model):
    # flash-attn cannot be installed without a GPU; this is the mark that loading with it leaves.
    for module in (*own_model.model.modules(), *own_model.model.speech_tokenizer.model.modules()):
        if hasattr(module, "config"):
            module.config._attn_implementation_internal = "flash_attention_2"
    assert np.array_equal(joined(speak(own_model, seed=1)), joined(speak(model, seed=1)))


def test_streaming_follows_a_model_that_is_cast(own_model):
    before = joined(speak(own_model, **GREEDY))
    own_model.model.to(torch.float64).talker.codec_head.weight.data.neg_()
    assert not np.allclose(before, joined(speak(own_model, **GREEDY)), atol=0.01)
