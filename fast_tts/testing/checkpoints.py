"""Writes a checkpoint of random weights, in the published layout."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from fast_tts import _compat
from fast_tts._patch.diagnostics.random_weights import random_weights
from fast_tts.audio import SAMPLE_RATE
from fast_tts.checkpoint import CUSTOM_VOICE
from fast_tts.errors import InputError
from fast_tts.testing import configs
from fast_tts.testing.tokenizer import PUBLISHED_VOCABULARY, write_tokenizer

_PEAK = 0.4  # Clear of the codec's final clamp, which would hide differences.
_STOP_GAIN = 2.5  # The stop token's scores vary this much more than a code's, so that it sometimes wins.


def make_checkpoint(
    folder: str | os.PathLike[str],
    kind: str = CUSTOM_VOICE,
    size: str = "tiny",
    *,
    seed: int = 0,
    stops: bool = True,
) -> Path:
    """Write a checkpoint of random weights that qwen-tts can load, and return its folder.

    Args:
        folder: A new or empty folder.
        kind: "custom_voice", "base" or "voice_design".
        size: "tiny", "tiny-wide", "0.6B" or "1.7B".
        seed: For the weights.
        stops: Whether the talker sometimes samples the stop token, or never does.

    Raises:
        InputError: The folder is not empty, or `kind` or `size` is unknown.

    Example:
        >>> tts = FastTTS(make_checkpoint("tiny-checkpoint"))
    """
    folder = Path(folder)
    if kind not in configs.KINDS or size not in configs.SIZES:
        raise InputError(f"kind must be one of {configs.KINDS}, and size one of {configs.SIZES}")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and would be overwritten")
    _compat.import_qwen_tts()
    folder.mkdir(parents=True, exist_ok=True)
    generator = torch.Generator().manual_seed(seed)
    token_ids = write_tokenizer(folder, 0 if configs.is_tiny(size) else PUBLISHED_VOCABULARY)
    _write_model(folder, configs.model_config(kind, size, token_ids), generator, stops)
    _write_codec(folder / "speech_tokenizer", configs.codec_config(size), generator)
    return folder


def start_model(folder: Path, config: dict[str, Any], generation: dict[str, Any]) -> Any:
    """Write a model's configs, and return qwen-tts's module whose weights are still to be saved."""
    from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration

    _write_json(folder / "config.json", config)
    _write_json(folder / "generation_config.json", generation)
    _write_json(folder / "preprocessor_config.json", {"processor_class": "Qwen3TTSProcessor"})
    return Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(**config))


def _start_codec(folder: Path, config: dict[str, Any]) -> Any:
    """The same for the codec."""
    from qwen_tts.core import Qwen3TTSTokenizerV2Config, Qwen3TTSTokenizerV2Model

    folder.mkdir()
    _write_json(folder / "config.json", config)
    extractor = {"feature_extractor_type": "EncodecFeatureExtractor", "sampling_rate": SAMPLE_RATE}
    _write_json(folder / "preprocessor_config.json", extractor)
    with torch.random.fork_rng([]):  # qwen-tts's initialisers must not use up the caller's random numbers.
        return Qwen3TTSTokenizerV2Model(Qwen3TTSTokenizerV2Config(**config)).eval()


def _write_model(folder: Path, config: dict[str, Any], generator: torch.Generator, stops: bool) -> None:
    with torch.device("meta"):
        model = start_model(folder, config, configs.GENERATION)
    weights = random_weights(model, generator, torch.bfloat16)
    weights["talker.codec_head.weight"][config["talker_config"]["codec_eos_token_id"]] *= _STOP_GAIN * stops
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _write_codec(folder: Path, config: dict[str, Any], generator: torch.Generator) -> None:
    codec = _start_codec(folder, config)
    weights = random_weights(codec, generator, torch.float32)
    codec.load_state_dict(weights, assign=True)

    last = codec.decoder.decoder[-1].conv
    peaks: list[Tensor] = []
    last.register_forward_hook(lambda _layer, _inputs, samples: peaks.append(samples.abs().max()))
    with torch.no_grad():
        codec.decoder(torch.randint(2048, (1, 16, 12), generator=generator))
        for parameter in last.parameters():  # These share their memory with `weights`.
            parameter.mul_(_PEAK / peaks[0])
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2))
