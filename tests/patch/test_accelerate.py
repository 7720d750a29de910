"""`accelerate`, with an unchanged model of the same checkpoint as the oracle."""

import base64
import gc
import io
import weakref

import numpy as np
import pytest
import soundfile
from qwen_tts import Qwen3TTSModel

from fast_tts import InputError, accelerate
from fast_tts._patch.session import Session
from tests.support.speech import GREEDY, TEXT, clip, joined, snr_db

SHORT = GREEDY | {"max_new_tokens": 5}
TEXTS = [TEXT, "Hello world", "Nobody spoke."]


@pytest.fixture(scope="module")
def pair(checkpoint, shared_model):
    made = {}

    def of(*which):
        made[which] = made.get(which) or accelerate(Qwen3TTSModel.from_pretrained(str(checkpoint(*which))))
        return made[which], shared_model(*which)

    return of


@pytest.fixture
def same_as_qwen_tts(pair, caplog, monkeypatch):
    def check(which, method, *arguments, **options):
        fast, plain = pair(*which)
        expected, rate = getattr(plain, method)(*arguments, **SHORT | options)
        with monkeypatch.context() as patch:
            patch.setattr(fast.model, "generate", None)  # Ours must not reach it.
            got = getattr(fast, method)(*arguments, **SHORT | options)
        assert (type(got), type(got[0]), got[1], len(got[0])) == (tuple, list, rate, len(expected))
        for ours, theirs in zip(got[0], expected, strict=True):
            assert ours.dtype == theirs.dtype
            assert snr_db(theirs, ours) > 80

    return check


def test_preset_speakers(same_as_qwen_tts):
    wide = ("custom_voice", "tiny-wide")
    same_as_qwen_tts(wide, "generate_custom_voice", TEXT, "Ryan", "English", "Speak slowly.", False)
    same_as_qwen_tts(
        wide, "generate_custom_voice", TEXTS, ["ryan", "Eric", "Sohee"], ["Auto"], ["", "Shout.", ""]
    )


def test_designed_voices(same_as_qwen_tts):
    design = ("voice_design", "tiny-wide")
    same_as_qwen_tts(design, "generate_voice_design", TEXT, "A deep voice.")
    same_as_qwen_tts(design, "generate_voice_design", TEXTS, "A deep voice.", ["English", "German", "Auto"])


def test_clones_in_every_form_that_qwen_tts_takes(same_as_qwen_tts, pair):
    def check(*arguments, **options):
        same_as_qwen_tts(["base"], "generate_voice_clone", *arguments, **options)

    soundfile.write(file := io.BytesIO(), *clip(), format="WAV")
    check(TEXT, "English", f"data:audio/wav;base64,{base64.b64encode(file.getvalue()).decode()}", "Hello")
    check(TEXTS[:2], None, [clip(), clip(2, seed=1)], ["Hello", None], [False, True])
    plain = pair("base")[1]
    check(TEXTS[:2], voice_clone_prompt=plain.create_voice_clone_prompt(clip(), "Hello"))
    timbres = plain.create_voice_clone_prompt([clip(), clip(seed=1)], x_vector_only_mode=True)
    check(TEXTS[:2], voice_clone_prompt=plain._prompt_items_to_voice_clone_prompt(timbres))


def test_faster_qwen3_ttss_names(pair):
    (fast, plain), (samples, rate) = pair("base"), clip()
    padded = np.pad(samples, (0, rate // 2)), rate
    for theirs, qwens in (
        ({"ref_text": "", "xvec_only": True, "append_silence": True}, {"x_vector_only_mode": True}),
        ({"ref_text": "Hello", "append_silence": True}, {"ref_text": "Hello", "ref_audio": padded}),
    ):
        (expected,), _ = plain.generate_voice_clone(TEXT, **{"ref_audio": clip()} | qwens, **SHORT)
        streamed = joined(plain.generate_voice_clone_streaming(TEXT, "Auto", clip(), **theirs, **SHORT))
        (whole,), _ = fast.generate_voice_clone(TEXT, "Auto", clip(), **theirs, **SHORT)
        assert min(snr_db(expected, streamed), snr_db(expected, whole)) > 80


def test_a_list_longer_than_the_slots_runs_as_batches(pair, batch_sizes):
    fast, _ = pair()
    waveforms, _ = fast.generate_custom_voice([TEXT] * 11, "Ryan", max_new_tokens=13)
    assert ([len(each) for each in waveforms], max(batch_sizes)) == ([12 * 1920] * 11, 8)


def test_what_our_engine_refuses_goes_to_qwen_tts(checkpoint, model, caplog):
    fast = Qwen3TTSModel.from_pretrained(str(checkpoint()))
    fast.prepare_streaming(max_streams=1, max_seq_len=24)
    assert Session(accelerate(fast)).slots == 1
    for text, options in (
        ("...", {}),
        ("Hi", {"max_new_tokens": 16}),
        (TEXT * 3, {}),
        ("Hi", {"eos_token_id": 7}),
    ):
        caplog.clear()
        (got,), (expected,) = (
            m.generate_custom_voice(text, "Ryan", **SHORT | options)[0] for m in (fast, model)
        )
        assert snr_db(expected, got) > 80
        assert caplog.text.count("runs on qwen-tts's own code") == 1
    with pytest.raises(ValueError, match="Unsupported speakers"):
        fast.generate_custom_voice("Hi", "Nobody")
    with pytest.raises(ValueError, match="Batch size mismatch"):
        fast.generate_custom_voice(["Hi"] * 3, ["Ryan"] * 2)


def test_a_keyword_that_qwen_tts_ignores_is_ignored_with_a_warning(same_as_qwen_tts, caplog):
    same_as_qwen_tts([], "generate_custom_voice", "Hello", "Ryan", temprature=0.1)
    assert caplog.messages.count("temprature is ignored; did you mean temperature?") == 1


def test_only_that_model_changes_a_subclass_keeps_its_methods_and_nothing_leaks(checkpoint, model):
    class Logged(Qwen3TTSModel):
        def generate_custom_voice(self, *arguments, **options):
            return "logged", super().generate_custom_voice(*arguments, **options)

    own = accelerate(accelerate(Logged.from_pretrained(str(checkpoint()))))
    own.model.generate = None
    assert own.generate_custom_voice("Hello", "Ryan", **SHORT)[0] == "logged"
    assert type(model).generate_custom_voice.__module__.startswith("qwen_tts.")
    gc.disable()
    try:
        alive, own = weakref.ref(own), None
        assert alive() is None
    finally:
        gc.enable()
    with pytest.raises(InputError, match="Qwen3TTSModel, not str"):
        accelerate("demo")
