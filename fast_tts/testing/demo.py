"""The demo voice's folder, and a Base version of it for tests of cloning."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from fast_tts._patch.diagnostics.random_weights import random_weights
from fast_tts.checkpoint import BASE
from fast_tts.demo import DEMO_FILES
from fast_tts.demo.build import demo_folder, write_demo
from fast_tts.testing import configs
from fast_tts.testing.checkpoints import start_model

__all__ = ["demo_folder", "make_base_twin"]


def make_base_twin(folder: Path) -> Path:
    """Write the demo voice as a Base checkpoint. It accepts a reference clip, and ignores it."""
    write_demo(folder)
    config, generation = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "generation_config")
    )
    talker = config["talker_config"]
    talker |= {"spk_id": {}, "spk_is_dialect": {}}
    encoder = configs.TINY_SPEAKER_ENCODER | {"enc_dim": talker["hidden_size"]}
    with torch.device("meta"):
        model = start_model(
            folder, config | {"tts_model_type": BASE, "speaker_encoder_config": encoder}, generation
        )
    weights = random_weights(model, torch.Generator().manual_seed(0), torch.bfloat16)
    for name in ("weight", "bias"):  # The talker was trained with nothing in the embedding's place.
        weights[f"speaker_encoder.fc.{name}"] *= 1e-3
    save_file(
        weights | load_file(DEMO_FILES / "model.safetensors"), folder / "model.safetensors", {"format": "pt"}
    )
    return folder
