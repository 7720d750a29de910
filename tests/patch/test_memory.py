"""What goes on the card. The meta device stands in for it, so the full-size models take no memory."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
from qwen_tts.core import Qwen3TTSTokenizerV2Config, Qwen3TTSTokenizerV2Model
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fast_tts._patch import gpu_weights
from fast_tts._patch.model.shapes import Shapes
from fast_tts._patch.runtime import memory, runner
from fast_tts._patch.runtime.warmup import probe_request
from fast_tts._patch.session import Session
from fast_tts.options import EngineOptions
from fast_tts.testing.configs import synthetic_configs
from tests.support.replay import pretend_card, pretend_cuda
from tests.support.speech import GREEDY, TEXT, clip, joined, qwen_tts_codes, snr_db

CARD, CPU = torch.device("meta"), torch.device("cpu")
GIB = 2**30
OUTSIDE_TORCH = 0.6e9  # The CUDA context, cuBLAS's workspaces and a desktop.


def bytes_on_the_card():
    """Every live tensor's, with shared memory counted once."""
    gc.collect()
    tensors = [each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter)]
    return sum(storage.nbytes() for storage in {t.untyped_storage() for t in tensors if t.is_meta})


class PeakBytes(TorchDispatchMode):
    """The most that the operations' results hold at one time."""

    def __init__(self):
        super().__init__()
        self.peak, self._live = 0, weakref.WeakSet()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        inputs = [each.untyped_storage() for each in tree_leaves(args) if torch.is_tensor(each)]
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if not any(tensor.untyped_storage() is each for each in inputs):
                self._live.add(tensor.untyped_storage())
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self._live))
        return result


def on_the_card(kind, config):
    with CARD:
        return kind(config)


def full_size_on_the_host(size, kind):
    """Its memory is never written, so the system never provides it."""
    config, codec_config = synthetic_configs(size, kind)
    model = on_the_card(Qwen3TTSForConditionalGeneration, Qwen3TTSConfig(**config)).bfloat16()
    codec = on_the_card(Qwen3TTSTokenizerV2Model, Qwen3TTSTokenizerV2Config(**codec_config))
    model.speech_tokenizer = SimpleNamespace(model=codec.to_empty(device="cpu"))
    return model.to_empty(device="cpu")


@pytest.mark.parametrize(
    ("kind", "card", "dtype", "card_bytes", "quantize", "least"),
    [
        ("base", "86", torch.bfloat16, 12e9, None, 24),
        ("custom_voice", "86", torch.bfloat16, 12 * GIB, "int8", 24),
        ("custom_voice", "86", torch.bfloat16, 8 * GIB, None, 12),
        ("base", "86", torch.bfloat16, 3 * GIB, None, 1),
        ("base", "75", torch.bfloat16, 6e9, None, 4),
        ("base", "61", torch.float32, 6e9, None, 2),
    ],
    ids=["12 GB", "12 GB with int8", "8 GB", "3 GB", "6 GB with no bfloat16 arithmetic", "6 GB in float32"],
)
@torch.no_grad()
def test_the_slots_of_the_small_model_fit_the_card(
    monkeypatch, kind, card, dtype, card_bytes, quantize, least
):
    pretend_card(monkeypatch, card)
    before, model = bytes_on_the_card(), full_size_on_the_host("0.6B", kind)
    gpu_weights.move_to_gpu(model, CARD, dtype)
    shapes, loaded = Shapes.of_model(model), bytes_on_the_card() - before
    estimate = memory.model_parameters(shapes) * dtype.itemsize + memory._CLIP_ENCODERS * (kind == "base")
    assert estimate == pytest.approx(loaded, rel=0.05)

    monkeypatch.setattr(memory, "free_memory", lambda device: card_bytes - OUTSIDE_TORCH - loaded)
    slots = memory.streams_that_fit([shapes], torch.device("cuda"), dtype, 2048, 64, True, quantize)
    assert slots >= least
    decoder = model.speech_tokenizer.model.decoder
    monkeypatch.setattr(runner, "float32_decoder", lambda *_: on_the_card(type(decoder), decoder.config))
    steps = runner.Runner(model, EngineOptions(slots, quantize=quantize))
    assert steps.talker.cache.shape[2] == 2048  # So the longest request still runs, in every slot at once.
    allocated = bytes_on_the_card() - before
    for layer in (*steps.talker.transformer.layers, *steps.predictor.layers) if quantize else ():
        allocated += (
            sum(weight.numel() for weight in (*layer.qkv, layer.output, *layer.gate_up, layer.down)) * 1.04
        )

    del steps.talker.transformer.layers[1:]  # One layer has the same peak, and is traced sooner.
    steps.talker.cache, steps._prefill._scratch_cache = (
        cache[:, :1] for cache in (steps.talker.cache, steps._prefill._scratch_cache)
    )
    with PeakBytes() as frames:
        steps.admit(0, probe_request(512))
        steps.talker_graph(range(slots), 2048)
    with PeakBytes() as codec:  # It has a memory pool of its own.
        steps.codec_graph(range(steps.codec.rows), 8)
    assert codec.peak / steps.codec.rows == pytest.approx(memory._GPU_CODEC_ROW, rel=0.1)
    with PeakBytes() as eager:  # A long prompt runs outside the graphs and their pools.
        steps.admit(0, probe_request(2000 if slots > 1 else 513))
    assert allocated + frames.peak + codec.peak + eager.peak < card_bytes - OUTSIDE_TORCH


@pytest.mark.parametrize(
    ("device", "free_gb", "streams"),
    [("cuda", 79, 64), ("cuda", 11.4, 27), ("cuda", 1, 1), ("cpu", 20, 8), ("cpu", 5, 3)],
)
def test_the_number_of_slots_before_the_model_is_loaded(monkeypatch, device, free_gb, streams):
    pretend_card(monkeypatch, "86")
    monkeypatch.setattr(memory, "free_memory", lambda device: free_gb * 1e9)
    shapes, most = Shapes.of_configs(*synthetic_configs("0.6B")), 64 if device == "cuda" else 8
    assert (
        memory.streams_that_fit([shapes], torch.device(device), torch.bfloat16, 2048, most, False) == streams
    )


def test_a_long_clip_is_encoded_in_pieces_to_the_same_result(checkpoint, shared_model, monkeypatch):
    monkeypatch.setattr(gpu_weights, "_PIECE_STEPS", 20)
    samples, results = torch.from_numpy(clip(7)[0])[None, None, :-123], []
    for model in shared_model("base"), gpu_weights.load_on_gpu(checkpoint("base"), CPU, torch.float32):
        with torch.no_grad(), PeakBytes() as used:
            results.append((model.model.speech_tokenizer.model.encoder.encoder(samples), used.peak))
    (whole, whole_peak), (pieces, peak) = results
    torch.testing.assert_close(pieces, whole)
    assert peak < whole_peak / 4


def test_the_default_number_of_slots_follows_the_free_memory_and_a_given_one_does_not(own_model, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda tensor: tensor is weight), raising=False)
    weight = own_model.model.talker.codec_head.weight
    for free, slots in ((99e9, 4), (1.235e9, 2), (0, 1)):
        monkeypatch.setattr(memory, "free_memory", lambda device, free=free: free)
        for asked, expected in ((3, 3), (None, slots)):
            own_model.prepare_streaming(max_streams=asked)
            assert Session(own_model).slots == expected


@pytest.mark.parametrize("kind", ["custom_voice", "base"])
def test_a_model_loaded_for_a_gpu_speaks_the_same_and_qwen_tts_still_works_on_it(
    checkpoint, shared_model, monkeypatch, kind
):
    expected, model = (
        shared_model(kind),
        gpu_weights.load_on_gpu(checkpoint(kind), torch.device("cpu"), torch.float32),
    )
    assert model.model.talker.model.text_embedding.weight.dtype == torch.bfloat16
    joined_at = model.model.talker.model.layers[0].mlp.up_proj.weight.data_ptr()
    with monkeypatch.context() as patch:  # Not for the shared model, which may be prepared below.
        pretend_cuda(patch)
        model.prepare_streaming(max_streams=1, max_seq_len=128, backend="eager")
    assert model.model.talker.model.layers[0].mlp.up_proj.weight.data_ptr() == joined_at

    method = "generate_voice_clone" if kind == "base" else "generate_custom_voice"
    voice = {"ref_audio": clip(1), "ref_text": "Hello world"} if kind == "base" else {"speaker": "Ryan"}
    options = voice | GREEDY | {"max_new_tokens": 5}
    assert qwen_tts_codes(model, method, TEXT, **options).equal(
        qwen_tts_codes(expected, method, TEXT, **options)
    )
    audio = [joined(getattr(each, f"{method}_streaming")(TEXT, **options)) for each in (expected, model)]
    assert snr_db(*audio) > 80
