import pytest
import torch
from safetensors.torch import load_file

from fast_tts import InputError, apply_patch
from fast_tts.testing import configs, make_checkpoint


@pytest.mark.parametrize("kind", configs.KINDS)
def test_qwen_tts_loads_every_tensor_and_each_is_random(checkpoint, shared_model, kind):
    original = shared_model(kind).model
    for module, file in ((original, "."), (original.speech_tokenizer.model, "speech_tokenizer")):
        saved, loaded = load_file(checkpoint(kind) / file / "model.safetensors"), module.state_dict()
        assert saved.keys() == loaded.keys()
        assert all(loaded[name].equal(tensor.float()) for name, tensor in saved.items())
        assert all(tensor.numel() == 1 or tensor.float().std() > 0 for tensor in saved.values())


def test_a_seed_gives_the_same_files(checkpoint, tmp_path):
    again = make_checkpoint(tmp_path, stops=False)
    for file in ("model.safetensors", "merges.txt", "vocab.json"):
        assert (again / file).read_bytes() == (checkpoint() / file).read_bytes()


def test_a_folder_in_use_is_never_overwritten(checkpoint):
    with pytest.raises(InputError, match="not an empty folder"):
        make_checkpoint(checkpoint())


@pytest.mark.parametrize(("size", "published"), [("0.6B", 905_788_672), ("1.7B", 1_916_676_352)])
def test_full_sizes_have_the_published_number_of_weights(size, published):
    apply_patch()
    from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration

    ids = dict.fromkeys(("<|im_start|>", "<|im_end|>", "<tts_pad>", "<tts_text_bos>", "<tts_text_eod>"), 0)
    with torch.device("meta"):
        model = Qwen3TTSForConditionalGeneration(
            Qwen3TTSConfig(**configs.model_config("custom_voice", size, ids))
        )
    assert model.num_parameters() == published
