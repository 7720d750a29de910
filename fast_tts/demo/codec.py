"""The demo voice's codec. Its weights are set by construction, so that it plays recorded frames.

Each of a frame's 16 codes adds a sixteenth of that frame's one-hot vector. The second upsampler holds
the samples, and the four after it unfold channels into time. All else passes its input through.
"""

import json
import math
from pathlib import Path
from typing import Any

import soundfile
import torch
from safetensors.torch import save_file
from torch import Tensor

from fast_tts.demo import DEMO_FILES

FRAME_SAMPLES = 1920
CODEBOOK_SIZE = 256
_GROUPS = 16
_WIDTH = FRAME_SAMPLES // 4  # The samples of one position, after two doublings.
_MOST_FRAMES = _WIDTH // 2
_FLAT_SNAKE = 30.0  # Its ripple is divided by exp(beta).


def frame_codes() -> Tensor:
    """[frames, groups]. An odd multiplier shuffles a codebook, and leaves frame 0 all zeros."""
    return torch.arange(_MOST_FRAMES)[:, None] * torch.arange(1, 2 * _GROUPS, 2) % CODEBOOK_SIZE


def write_codec(path: Path) -> None:
    """Write the weights for the `config.json` in the same folder as `path`."""
    from qwen_tts.core import Qwen3TTSTokenizerV2Config, Qwen3TTSTokenizerV2Model

    config = Qwen3TTSTokenizerV2Config(**json.loads(path.with_name("config.json").read_bytes()))
    with torch.random.fork_rng([]):  # The initialisers must not use up the caller's random numbers.
        codec = Qwen3TTSTokenizerV2Model(config)
    with torch.no_grad():
        for (
            name,
            tensor,
        ) in codec.state_dict().items():  # The encoder stays so, and encodes everything as frame 0.
            tensor.fill_(_FLAT_SNAKE if name.endswith(".beta") else float(name.endswith("cluster_usage")))
        _select_frames(codec.decoder)
        _play_frames(codec.decoder)
    save_file(codec.state_dict(), path, {"format": "pt"})


def _select_frames(decoder: Any) -> None:
    first, rest, transformer = (
        decoder.quantizer.rvq_first,
        decoder.quantizer.rvq_rest,
        decoder.pre_transformer,
    )
    for layer, codes in zip((*first.vq.layers, *rest.vq.layers), frame_codes().T, strict=True):
        layer._codebook.embedding_sum[codes] = torch.eye(_MOST_FRAMES) / _GROUPS
    for conv in (first.output_proj, rest.output_proj, decoder.pre_conv.conv):
        _pass_through(conv.weight[:, :, -1])
    _pass_through(transformer.input_proj.weight)
    transformer.norm.weight.fill_(math.sqrt(1 / _MOST_FRAMES + decoder.config.rms_norm_eps))
    _pass_through(transformer.output_proj.weight)


def _play_frames(decoder: Any) -> None:
    recorded = torch.from_numpy(soundfile.read(DEMO_FILES / "words.flac", dtype="float32")[0])
    halves = torch.cat([torch.zeros(FRAME_SAMPLES), recorded]).view(-1, 2, _WIDTH)
    (to_halves, _), (to_samples, _) = decoder.upsample
    for half in range(2):  # A transposed convolution's weight is [in, out, time].
        _pass_through(to_halves.conv.weight[:, half::2, half])
    to_samples.conv.weight[: len(halves)] = halves.transpose(1, 2)

    first, *blocks, _, last = decoder.decoder
    samples = _WIDTH
    for block in blocks:
        unfold = block.block[1].conv
        samples //= unfold.stride[0]
        for step in range(unfold.stride[0]):
            _pass_through(unfold.weight[step * samples : (step + 1) * samples, :, step])
    for layer in (first, last):
        _pass_through(layer.conv.weight[:, :, -1])


def _pass_through(matrix: Tensor) -> None:
    matrix.diagonal().fill_(1)
