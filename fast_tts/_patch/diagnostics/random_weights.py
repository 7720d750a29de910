"""Random weights for a qwen-tts module.

qwen-tts's initialisers leave codebooks at zero, norms at one and layer scales near zero, which would hide
most mistakes. So every tensor is random here, at a scale that keeps the signal's size from layer to layer.
"""

import math

import torch
from torch import Tensor, nn


def random_weights(model: nn.Module, generator: torch.Generator, dtype: torch.dtype) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in model.state_dict().items():
        mean, spread = _distribution(name, model.get_submodule(name.rpartition(".")[0]), tensor.shape)
        weights[name] = torch.empty(tensor.shape).normal_(mean, spread, generator=generator).to(dtype)
    return weights


def _distribution(name: str, owner: nn.Module, shape: torch.Size) -> tuple[float, float]:
    leaf = name.rpartition(".")[2]
    if leaf in ("bias", "alpha", "beta"):
        return 0.0, 0.1
    if leaf in ("scale", "gamma"):
        return 0.5, 0.1
    if len(shape) == 1:  # Norms, and the codebooks' usage counts.
        return 1.0, 0.1
    if isinstance(owner, nn.Embedding) or leaf != "weight":
        return 0.0, 0.5
    if isinstance(owner, nn.ConvTranspose1d):
        return 0.0, 1 / math.sqrt(shape[0] * shape[2] / owner.stride[0])
    # Heads are sharp, as trained ones are. The vocoder's residual branches would otherwise amplify rounding.
    gain = 2.0 if "_head" in name else 0.3 if ".conv2." in name else 1.0
    return 0.0, gain / math.sqrt(shape[1:].numel())
