"""The demo voice must play exactly its recordings, so these tests need no recogniser."""

import random

import pytest

from fast_tts import FastTTS, InputError, ModelError
from fast_tts._patch.loading import load_model
from fast_tts.demo import REFERENCE_CLIP, REFERENCE_TEXT, build
from fast_tts.testing.demo import demo_folder
from tests.support.demo import FRAMES, assert_says
from tests.support.speech import joined


def test_any_sequence_of_its_words(demo):
    rng, words = random.Random(1), list(FRAMES)
    rng.shuffle(words)
    sentences = [words[:8], words[8:16], words[16:24], words[24:], ["nine"] * 5, rng.choices(words[:3], k=8)]
    for seed, sentence in enumerate(map(" ".join, sentences)):
        result = demo.synthesize(sentence, seed=seed)
        assert result.complete
        assert_says(result.audio, sentence)


@pytest.mark.parametrize("non_streaming_mode", [True, False])
def test_through_unmodified_qwen_tts_code_and_through_ours(demo, non_streaming_mode):
    original = type(demo.session.model).from_pretrained(str(demo_folder()))
    arguments = ("Hello world, 4 2.", "Ryan", "English", None, non_streaming_mode)
    assert_says(original.generate_custom_voice(*arguments)[0][0], "hello world four two")
    assert_says(joined(original.generate_custom_voice_streaming(*arguments)), "hello world four two")


@pytest.mark.parametrize("non_streaming_mode", [True, False])
@pytest.mark.parametrize("embedding_only", [True, False])
def test_the_base_twin_ignores_its_reference(base_twin, embedding_only, non_streaming_mode):
    arguments = (
        "Yes, seven.",
        None,
        REFERENCE_CLIP,
        REFERENCE_TEXT,
        embedding_only,
        None,
        non_streaming_mode,
    )
    assert_says(joined(load_model(base_twin, "cpu").generate_voice_clone_streaming(*arguments)), "yes seven")


def test_text_as_people_type_it_and_more_words_than_it_learnt(demo):
    assert_says(demo.synthesize("“HELLO” — wOrld 42!").audio, "hello world four two")
    segments = dict.fromkeys(chunk.segment for chunk in demo.stream("0123456789") if not chunk.is_join)
    assert list(segments) == ["0123456", "789"]
    with pytest.raises(InputError, match="at most 8 words"):
        demo.session.model.generate_custom_voice_streaming("0123456789", "Sohee")


def test_other_words_are_refused_with_the_list_before_anything_is_spoken(demo):
    for call in (demo.stream, lambda text: demo.session.model.generate_custom_voice_streaming(text, "Sohee")):
        with pytest.raises(InputError, match=f"cannot say 'moon'; it knows: {', '.join(FRAMES)}$"):
            call("Hello world.\n\nHello Moon.")


def test_it_is_built_once_and_again_if_the_cache_is_damaged(monkeypatch):
    (demo_folder() / "speech_tokenizer" / "model.safetensors").unlink()
    assert (demo_folder() / "speech_tokenizer" / "model.safetensors").is_file()
    monkeypatch.delattr(build, "write_demo")
    assert demo_folder().is_dir()


def test_it_never_stands_in_for_another_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("./demo", tmp_path / "demo"):
        with pytest.raises(ModelError, match="no model folder"):
            FastTTS(name)
