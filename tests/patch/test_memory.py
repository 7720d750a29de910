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
from tests.support.replay import pretend_cuda
from tests.support.speech import GREEDY, TEXT, clip, joined, qwen_tts_codes, snr_db

CARD = torch.device("meta")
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


@pytest.mark.parametrize("kind", ["custom_voice", "base"])
@pytest.mark.parametrize(
    ("dtype", "card_bytes", "slots"),
    [(torch.float32, 6e9, (1, 2)), (torch.bfloat16, 3 * GIB, (1,)), (torch.bfloat16, 8 * GIB, (4,))],
    ids=["float32 in 6 GB", "bfloat16 in 3 GB", "bfloat16 in 8 GB"],
)
@torch.no_grad()
def test_the_small_model_fits_the_card(monkeypatch, kind, dtype, card_bytes, slots):
    before, model = bytes_on_the_card(), full_size_on_the_host("0.6B", kind)
    gpu_weights.move_to_gpu(model, CARD, dtype)
    shapes, loaded = Shapes.of_model(model), bytes_on_the_card() - before
    estimate = memory.model_parameters(shapes) * dtype.itemsize + memory._CLIP_ENCODERS * (kind == "base")
    assert estimate == pytest.approx(loaded, rel=0.05)

    monkeypatch.setattr(memory, "free_memory", lambda device: card_bytes - OUTSIDE_TORCH - loaded)
    fitted = memory.streams_that_fit([shapes], CARD, dtype, 2048, 4, is_loaded=True)
    assert fitted in slots
    decoder = model.speech_tokenizer.model.decoder
    monkeypatch.setattr(runner, "float32_decoder", lambda *_: on_the_card(type(decoder), decoder.config))
    steps = runner.Runner(model, EngineOptions(fitted))
    allocated = bytes_on_the_card() - before

    with PeakBytes() as frames:
        steps.admit(0, probe_request(512))
        steps.talker_graph(range(fitted), 2048)
    with PeakBytes() as codec:  # It has a memory pool of its own.
        steps.codec_graph(range(fitted), 8)
    assert frames.peak + codec.peak > 20e6
    assert allocated + frames.peak + codec.peak < card_bytes - OUTSIDE_TORCH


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
