"""Sampling settings and noise, as tensors with a row for each slot."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fast_tts._patch.kernels.noise import Noise
from fast_tts._patch.kernels.operands import SamplingRule

_LOWEST_TEMPERATURE = 1e-5


@dataclass(frozen=True)
class Sampling:
    """One request's settings, for the talker or for the predictor."""

    do_sample: bool
    temperature: float
    top_k: int
    top_p: float


class Sampler:
    """Each slot's settings, and Gumbel noise that depends on its seed and its frame alone."""

    def __init__(self, slots: int, codes_per_step: int, vocabulary: int, device: torch.device) -> None:
        self._codes_per_step, self._vocabulary = codes_per_step, vocabulary
        self._temperature = torch.ones(slots, 1, dtype=torch.float32, device=device)
        self._last_rank = torch.zeros(slots, 1, dtype=torch.long, device=device)
        self._top_p = torch.ones(slots, 1, dtype=torch.float32, device=device)
        self._noise_gain = torch.zeros(slots, dtype=torch.float32, device=device)
        self._key = torch.zeros(slots, dtype=torch.long, device=device)

    def configure(self, slot: int, sampling: Sampling, seed: np.random.SeedSequence) -> None:
        greedy = not sampling.do_sample or sampling.temperature < _LOWEST_TEMPERATURE
        self._temperature[slot].fill_(1.0 if greedy else sampling.temperature)
        self._last_rank[slot].fill_(min(sampling.top_k or self._vocabulary, self._vocabulary) - 1)
        # Rounding can carry a sum of probabilities past 1.
        self._top_p[slot].fill_(sampling.top_p if sampling.top_p < 1 else 2.0)
        self._noise_gain[slot].fill_(0.0 if greedy else -1.0)
        self._key[slot].fill_(int(seed.generate_state(1, np.uint64).view(np.int64)[0]))

    def rule(self, rows: slice) -> SamplingRule:
        return SamplingRule(self._temperature[rows], self._last_rank[rows], self._top_p[rows])

    def noise(self, rows: slice, frames: Tensor) -> Noise:
        return Noise(self._key[rows], self._noise_gain[rows], frames, self._codes_per_step, self._vocabulary)
