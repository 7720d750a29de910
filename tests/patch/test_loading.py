import shutil

import pytest
import torch
from transformers import Qwen2Tokenizer

from fast_tts import CompatibilityError, InputError, ModelError
from fast_tts._patch import cards
from fast_tts._patch.loading import choose_device, choose_dtype, load_model
from fast_tts._patch.session import Session
from fast_tts.doctor.setup import check_device
from fast_tts.testing.tokenizer import PUBLISHED_VOCABULARY, write_tokenizer


@pytest.fixture
def machine(monkeypatch):
    def pretend(gpus=0, mps=False, capability=(9, 0), builds="sm_75 sm_80 sm_90", triton=True):
        monkeypatch.setattr(cards, "has_triton", lambda: triton)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", builds.split)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Pretend GPU")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return pretend


@pytest.mark.parametrize(
    ("hardware", "device", "dtype"),
    [
        ({"gpus": 2, "mps": True, "capability": (8, 0)}, "cuda:0", torch.bfloat16),
        ({"gpus": 1, "capability": (7, 5)}, "cuda:0", torch.bfloat16),  # The fused kernels read it.
        ({"gpus": 1, "capability": (7, 5), "triton": False}, "cuda:0", torch.float32),
        ({"gpus": 1, "capability": (6, 1), "builds": "sm_60"}, "cuda:0", torch.float32),
        ({"mps": True}, "cpu", torch.float32),
        ({}, "cpu", torch.float32),
    ],
)
def test_auto_picks_a_device_and_a_safe_dtype(machine, hardware, device, dtype):
    machine(**hardware)
    assert choose_device("auto") == torch.device(device)
    assert choose_dtype("auto", choose_device("auto")) == dtype


@pytest.mark.parametrize(
    ("gpus", "name", "message"),
    [
        (0, "cuda", "finds no cuda"),
        (1, "cuda:1", "last GPU is cuda:0"),
        (0, "gpu", "unknown"),
        (0, "meta", "unknown"),
    ],
)
def test_a_device_that_is_not_there(machine, gpus, name, message):
    machine(gpus)
    with pytest.raises(InputError, match=message):
        choose_device(name)


@pytest.mark.parametrize(
    ("capability", "builds", "advice"),
    [
        ((6, 1), "sm_75 sm_80 sm_120 compute_120", "cu126"),
        ((12, 0), "sm_50 sm_86 sm_90a", "cu130"),
        ((8, 0), "sm_86 sm_90", "cu130"),
        ((6, 1), "sm_50 sm_60 sm_90", None),
        ((8, 9), "sm_75 sm_86", None),
        ((12, 0), "sm_90 compute_90", None),
        ((9, 4), "gfx90a gfx942", None),
    ],
)
def test_a_card_that_torch_has_no_kernels_for(machine, caplog, capability, builds, advice):
    machine(1, capability=capability, builds=builds)
    assert choose_device("auto").type == ("cpu" if advice else "cuda")
    assert len(caplog.messages) == bool(advice)
    if advice:
        assert caplog.messages[0].startswith("using the CPU, because torch")
        assert check_device("auto", "auto").advice.endswith(advice)
        with pytest.raises(CompatibilityError, match=f"no kernels for the Pretend GPU.*/{advice}$"):
            choose_device("cuda")


def test_float16_is_refused():
    with pytest.raises(InputError, match="float16 overflows"):
        choose_dtype(torch.float16, torch.device("cpu"))


@pytest.mark.parametrize("file", ["model.safetensors", "speech_tokenizer/model.safetensors"])
def test_a_cut_off_download_is_one_clear_error(checkpoint, tmp_path, file):
    folder = shutil.copytree(checkpoint(), tmp_path / "model")
    (folder / file).write_bytes((folder / file).read_bytes()[:20_000])
    with pytest.raises(ModelError, match=r"^cannot load [^\n]*$"):
        load_model(folder, "cpu")


def test_a_full_size_vocabulary_is_tokenised_with_qwens_own_pattern(checkpoint, tmp_path):
    folder, text = shutil.copytree(checkpoint(), tmp_path / "model"), "iPhone"
    write_tokenizer(folder, PUBLISHED_VOCABULARY)
    expected = Qwen2Tokenizer(folder / "vocab.json", folder / "merges.txt").encode(text)
    model = load_model(folder, "cpu")
    original = type(model).from_pretrained(str(folder))
    assert original.processor.tokenizer.encode(text) != expected, "qwen-tts no longer swaps the pattern"
    assert Session(model).prompts.build(text, "auto", False).text_ids[-1:] == expected
