"""The arguments, limits and timing of the patched methods."""

import numpy as np
import pytest
import torch

from fast_tts import InputError
from fast_tts._patch.model.prompt import Reference
from fast_tts._patch.session import Session
from tests.support.speech import FRAME, TEXT, clip, joined, speak

TIMING = {"chunk_index", "chunk_steps", "prefill_ms", "decode_ms", "total_steps_so_far", "is_final"}


@pytest.mark.parametrize("frames", [1, 7, 8, 11, 12])
def test_timing_and_the_final_chunk(model, frames):
    chunks = list(speak(model, frames=frames, chunk_size=4))
    total = 0
    for index, (audio, sample_rate, timing) in enumerate(chunks):
        total += timing["chunk_steps"]
        assert (audio.dtype, audio.shape, sample_rate) == (
            np.float32,
            (timing["chunk_steps"] * FRAME,),
            24_000,
        )
        assert (timing["chunk_index"], timing["total_steps_so_far"]) == (index, total)
        assert timing["is_final"] == (total == frames)
        assert set(timing) == TIMING | ({"finish_reason"} if total == frames else set())
        assert (timing["prefill_ms"] > 0, timing["decode_ms"] > 0) == (index == 0, True)
    assert chunks[-1][2]["finish_reason"] == "max_new_tokens"


def test_a_stop_at_the_end_of_a_chunk_marks_that_chunk(shared_model):
    chunks = list(speak(shared_model(stops=True), frames=99, seed=1, chunk_size=1))
    assert [len(audio) for audio, _, _ in chunks] == [FRAME] * len(chunks)
    assert (chunks[-1][2]["is_final"], chunks[-1][2]["finish_reason"]) == (True, "stop")


@pytest.mark.parametrize(
    ("options", "frames"), [({}, 2), ({"min_new_tokens": 5}, 5), ({"min_new_tokens": 0}, 0)]
)
def test_min_new_tokens_holds_back_a_talker_that_wants_to_stop(own_model, options, frames):
    talker = own_model.model.talker
    talker.model.layers[-1].mlp.down_proj.weight.data.zero_()
    talker.text_projection.linear_fc2.bias.data[0] = 1000
    talker.codec_head.weight.data[2150, 0] = 1000
    chunks = list(speak(own_model, frames=20, **options))
    assert (len(joined(chunks)), chunks[-1][2]["finish_reason"]) == (frames * FRAME, "stop")


def test_a_talker_that_never_stops_ends_at_its_budget_and_says_so(model, caplog):
    *_, (_, _, timing) = model.generate_custom_voice_streaming("Hello world", "Sohee")
    assert (timing["finish_reason"], timing["total_steps_so_far"]) == ("budget", 100 + 2 * 15 + 2)
    assert "did not stop by itself" in caplog.text


@pytest.mark.parametrize("room", [1, 0, -1])
def test_a_prompt_around_the_size_of_the_cache_is_refused(own_model, room):
    length = len(Session(own_model).prompts.build(TEXT, "auto", True, "sohee"))
    own_model.prepare_streaming(max_seq_len=length + room)
    with pytest.raises(InputError, match=f"takes {length} positions"):
        speak(own_model)
    assert len(joined(speak(own_model, "Hello", frames=2))) == 2 * FRAME


def test_speech_may_fill_the_cache_to_its_last_position(own_model, model, caplog):
    own_model.prepare_streaming(
        max_seq_len=len(Session(model).prompts.build(TEXT, "auto", True, "sohee")) + 20
    )
    for _ in range(2):
        chunks = list(speak(own_model, frames=50, seed=1))
        assert chunks[-1][2]["finish_reason"] == "max_seq_len"
        assert np.array_equal(joined(chunks), joined(speak(model, frames=20, seed=1)))
    assert "raise max_seq_len" in caplog.text


def test_a_huge_instruction_is_refused(shared_model):
    with pytest.raises(InputError, match="shorten the text, the instruction"):
        shared_model("voice_design", "tiny-wide").generate_voice_design_streaming(TEXT, "Very deep. " * 3000)


@pytest.mark.parametrize("marker", ["<|im_end|>", "<think>", "<tts_pad>"])
@pytest.mark.parametrize("role", ["text", "instruct", "transcript"])
def test_control_markers_stay_text(model, role, marker):
    def ids(sentence):
        text, instruct, transcript = (
            sentence if role == r else "Hi" for r in ("text", "instruct", "transcript")
        )
        reference = Reference(torch.zeros(40), np.zeros((2, 16)), transcript)
        return (
            Session(model).prompts.build(text, "auto", True, instruct=instruct, reference=reference).text_ids
        )

    tokenizer, sentence = model.processor.tokenizer, f"The marker {marker} closes a turn."
    token = tokenizer.convert_tokens_to_ids(marker)
    assert ids(sentence).count(token) == ids("No marker.").count(token)
    assert sentence in tokenizer.decode(ids(sentence))


def test_leading_newlines_change_nothing(model):
    assert np.array_equal(joined(speak(model, f" \n\n{TEXT}", seed=1)), joined(speak(model, TEXT, seed=1)))


def test_languages_by_code_and_speakers_as_people_type_them(model):
    def audio(speaker, language):
        return joined(
            model.generate_custom_voice_streaming(TEXT, speaker, language, seed=1, max_new_tokens=3)
        )

    assert np.array_equal(audio("Uncle Fu", "ru-RU"), audio("uncle_fu", "Russian"))
    assert not np.array_equal(audio("uncle_fu", "de"), audio("uncle_fu", "Russian"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": ["a", "b"]}, "text must be one string"),
        ({"text": "caf\udce9"}, "not text"),
        ({"speaker": "Nobody"}, "unknown speaker 'Nobody'; choose from aiden, dylan"),
        ({"language": "Klingon"}, "unknown language 'Klingon'; choose from auto, chinese"),
        ({"instruct": 5}, "instruct must be one string"),
        ({"chunk_size": 0}, "chunk_size must be a whole number of 1 or more"),
        ({"chunk_size": 2.5}, "chunk_size must be a whole number"),
        ({"temperature": float("nan")}, "temperature must be a number"),
        ({"subtalker_top_p": 1.5}, "subtalker_top_p must be a number from 0 to 1"),
        ({"repetition_penalty": 0}, "repetition_penalty must be"),
        ({"seed": -1}, "seed must be"),
        ({"do_sample": "no"}, "do_sample must be True or False"),
        ({"temprature": 1}, "unknown option 'temprature'"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.generate_custom_voice_streaming(**{"text": TEXT, "speaker": "Sohee"} | arguments)


def test_the_wrong_kind_of_checkpoint_names_the_right_one(shared_model, model):
    with pytest.raises(InputError, match=r"Base checkpoint cannot speak as a preset.*0\.6B-CustomVoice"):
        speak(shared_model("base"))
    with pytest.raises(InputError, match=r"0\.6B-Base"):
        model.generate_voice_clone_streaming(TEXT, ref_audio=clip(), ref_text="Hello")
    with pytest.raises(InputError, match=r"1\.7B-VoiceDesign"):
        model.generate_voice_design_streaming(TEXT, "Deep.")


def test_an_ignored_instruction_gives_a_warning(shared_model, caplog):
    speak(shared_model(size="tiny-wide"), instruct="Whisper.")
    assert not caplog.messages
    speak(shared_model(), instruct="Whisper.")
    assert "1.7B-CustomVoice" in caplog.text


def test_every_form_of_a_clone_prompt_gives_the_same_voice(shared_model):
    model, (samples, rate) = shared_model("base"), clip()
    items = model.create_voice_clone_prompt((samples, rate), "Hello")

    def audio(**voice):
        return joined(model.generate_voice_clone_streaming(TEXT, seed=1, max_new_tokens=3, **voice))

    expected = audio(voice_clone_prompt=items)
    assert np.array_equal(expected, audio(voice_clone_prompt=items[0]))
    as_dict = model._prompt_items_to_voice_clone_prompt(items)
    assert np.array_equal(expected, audio(voice_clone_prompt=as_dict, ref_text="Hello"))
    assert np.array_equal(
        expected, audio(ref_audio=(np.stack([samples, samples], 1), rate), ref_text="Hello")
    )


def test_bad_clone_prompts_are_refused_on_the_host(shared_model):
    model = shared_model("base")
    (item,) = model.create_voice_clone_prompt(clip(), "Hello")
    item.ref_code = torch.full_like(item.ref_code, 2150)
    wider = shared_model("base", "tiny-wide").create_voice_clone_prompt(clip(), "Hello")
    for voice, message in [
        ({}, "needs ref_audio"),
        ({"ref_audio": clip()}, "needs ref_text"),
        ({"voice_clone_prompt": [item, item]}, "one voice"),
        ({"voice_clone_prompt": "me.wav"}, "one voice"),
        ({"voice_clone_prompt": [item]}, "reference codes"),
        ({"voice_clone_prompt": wider}, "another size"),
    ]:
        with pytest.raises(InputError, match=message):
            model.generate_voice_clone_streaming(TEXT, **voice)
