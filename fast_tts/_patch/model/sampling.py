"""Sampling settings and noise, as tensors with a row for each slot."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fast_tts._patch.kernels.noise import Noise
from fast_tts._patch.kernels.operands import SamplingRule
from fast_tts._patch.model.transfer import InputBuffer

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

    def __init__(self, inputs: InputBuffer, slots: int, codes_per_step: int, vocabulary: int) -> None:
        self._codes_per_step, self._vocabulary = codes_per_step, vocabulary
        self._temperature = inputs.add(torch.float32, slots, 1, fill=1)
        self._last_rank = inputs.add(torch.int64, slots, 1)
        self._top_p = inputs.add(torch.float32, slots, 1, fill=1)
        self._noise_gain = inputs.add(torch.float32, slots)
        self._key = inputs.add(torch.int64, slots)

    def configure(self, slot: int, sampling: Sampling, seed: np.random.SeedSequence) -> None:
        """Takes effect with the next upload of the inputs."""
        greedy = not sampling.do_sample or sampling.temperature < _LOWEST_TEMPERATURE
        self._temperature.host[slot] = 1.0 if greedy else sampling.temperature
        self._last_rank.host[slot] = min(sampling.top_k or self._vocabulary, self._vocabulary) - 1
        # Rounding can carry a sum of probabilities past 1.
        self._top_p.host[slot] = sampling.top_p if sampling.top_p < 1 else 2.0
        self._noise_gain.host[slot] = 0.0 if greedy else -1.0
        self._key.host[slot] = seed.generate_state(1, np.uint64).view(np.int64)[0]

    def rule(self, rows: slice) -> SamplingRule:
        settings = (self._temperature, self._last_rank, self._top_p)
        return SamplingRule(*(setting.device[rows] for setting in settings))

    def noise(self, rows: slice, frames: Tensor) -> Noise:
        keys, gains = self._key.device[rows], self._noise_gain.device[rows]
        return Noise(keys, gains, frames, self._codes_per_step, self._vocabulary)
