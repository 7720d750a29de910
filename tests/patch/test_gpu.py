"""Real capture, on a real card."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
import torch

from fast_tts import FastTTS
from fast_tts._patch import cards
from fast_tts._patch.diagnostics.inspection import Inspector
from fast_tts._patch.loading import load_model
from fast_tts._patch.runtime import graphs
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.session import Session
from fast_tts.options import EngineOptions
from tests.support.speech import GREEDY, TEXT, clip, joined, one_pass, qwen_tts_codes, snr_db, speak

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # Or qwen-tts's decoder is no oracle.


@pytest.fixture(params=["graphs", "fused"])
def on_gpu(request):
    def load(folder, dtype="float32", device="cuda", **options):
        model = load_model(folder, device, dtype, EngineOptions(backend=request.param))
        assert model.prepare_streaming(backend=request.param, **options) == request.param
        return model

    return load


@pytest.mark.parametrize(
    ("kind", "size", "method", "voice"),
    [
        ("custom_voice", "tiny", "generate_custom_voice", {"speaker": "Sohee"}),
        ("voice_design", "tiny-wide", "generate_voice_design", {"instruct": "A deep voice."}),
    ],
)
def test_graphs_give_the_qwen_tts_codes_and_the_one_pass_audio(
    on_gpu, checkpoint, made_codes, kind, size, method, voice
):
    model, options = on_gpu(checkpoint(kind, size)), voice | GREEDY | {"max_new_tokens": 140}
    audio = joined(getattr(model, f"{method}_streaming")(TEXT, **options))
    assert made_codes[-1].equal(qwen_tts_codes(model, method, TEXT, **options))
    assert snr_db(one_pass(model, made_codes[-1]), audio) > 80


def test_a_clone(on_gpu, checkpoint, made_codes):
    model = on_gpu(checkpoint("base"))
    prompt = model.create_voice_clone_prompt(clip(3), "Hello world")
    options = GREEDY | {"voice_clone_prompt": prompt, "max_new_tokens": 20}
    audio = joined(model.generate_voice_clone_streaming(TEXT, **options))
    assert made_codes[-1].equal(qwen_tts_codes(model, "generate_voice_clone", TEXT, **options))
    assert snr_db(one_pass(model, made_codes[-1], prompt[0].ref_code), audio) > 80


def test_concurrent_streams_equal_the_cpus(on_gpu, checkpoint, shared_model):
    model = on_gpu(checkpoint(stops=True))
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda seed: joined(speak(model, frames=40, seed=seed)), range(8)))
    for seed, audio in enumerate(together):
        assert snr_db(joined(speak(shared_model(stops=True), frames=40, seed=seed)), audio) > 80


def test_queueing_work_never_waits_for_the_card(on_gpu, checkpoint, monkeypatch):
    model = on_gpu(checkpoint())

    def forbidding_syncs(method):
        def call(*arguments):
            torch.cuda.set_sync_debug_mode("error")
            try:
                return method(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode("default")

        return call

    for name in ("admit", "advance", "predict", "talk", "read_status", "start_decode"):
        monkeypatch.setattr(Runner, name, forbidding_syncs(getattr(Runner, name)))
    assert len(list(speak(model, frames=31, non_streaming_mode=False))) == 6


def test_a_failed_capture_leaves_the_gpu_usable(checkpoint, model, monkeypatch, caplog):
    run = graphs.StepGraph._run
    monkeypatch.setattr(graphs.StepGraph, "_run", lambda *a: (run(*a), torch.ones(1, device="cuda").item()))
    fallen_back = load_model(checkpoint(), "cuda", "float32", EngineOptions(backend="graphs"))
    assert fallen_back.prepare_streaming(backend="graphs") == "eager"
    assert snr_db(joined(speak(model, seed=1)), joined(speak(fallen_back, seed=1))) > 80
    assert caplog.text.count("CUDA graphs failed") == 1
    torch.cuda.empty_cache()
    assert len(qwen_tts_codes(fallen_back, "generate_custom_voice", TEXT, "Sohee", max_new_tokens=3)) == 2


def test_the_second_gpu(on_gpu, checkpoint, model):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    audio = joined(speak(on_gpu(checkpoint(), device="cuda:1"), seed=1))
    assert snr_db(joined(speak(model, seed=1)), audio) > 80
    assert torch.cuda.current_device() == 0


def test_flash_attention_2(on_gpu, checkpoint):
    if not find_spec("flash_attn"):
        pytest.skip("needs a CUDA device with flash-attn")
    plain = on_gpu(checkpoint(), "bfloat16")
    settings = {"device_map": "cuda", "dtype": torch.bfloat16, "attn_implementation": "flash_attention_2"}
    flash = type(plain).from_pretrained(str(checkpoint()), **settings)
    backend = Session(plain).loop().backend
    assert flash.prepare_streaming(backend=backend) == backend
    assert snr_db(joined(speak(plain, seed=1)), joined(speak(flash, seed=1))) > 80


def test_full_size_in_the_default_dtype(on_gpu, checkpoint, made_codes):
    folder = checkpoint(size="0.6B")
    model = on_gpu(folder, "auto")
    audio = joined(speak(model, frames=300, seed=1))
    least_db = 45 if Session(model).loop().runner.plain_kernels.uses_tf32 else 80
    assert snr_db(one_pass(load_model(folder, "cpu", "float32"), made_codes[-1]), audio) > least_db
    assert snr_db(audio, joined(speak(model, frames=300, seed=1))) > 80  # A race would show here.
    agreement = Inspector(Session(model), "sohee", None, "auto").agreement(TEXT, 12)
    assert agreement.shortfall < 0.1


def test_int8_passes_the_self_test_and_stays_close_to_qwen_tts(checkpoint, caplog):
    options = EngineOptions(quantize="int8")
    session = Session(load_model(checkpoint(size="0.6B"), "cuda", "auto", options))
    assert (session.prepare(options), caplog.messages) == ("fused", [])
    assert session.loop().runner.kernels.quantizes
    assert Inspector(session, "sohee", None, "auto").agreement(TEXT, 12).shortfall < 0.1


def test_the_path_of_a_card_with_no_bfloat16_arithmetic(on_gpu, checkpoint, model, monkeypatch):
    for feature in ("has_bfloat16", "has_tf32"):
        monkeypatch.setattr(cards, feature, lambda device: False)
    audio = joined(speak(on_gpu(checkpoint(), "bfloat16"), **GREEDY))
    assert snr_db(joined(speak(model, **GREEDY)), audio) > 80


def test_by_default_the_self_test_passes_and_the_fused_kernels_run(checkpoint, caplog):
    with FastTTS(checkpoint(size="0.6B"), "cuda") as tts:
        assert (tts.backend, caplog.messages) == ("fused", [])
        assert tts.synthesize(TEXT, max_new_tokens=9, skip_guards="all").duration > 0.6
