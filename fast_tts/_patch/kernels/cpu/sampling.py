"""Samples one row. Top-k and top-p bisect for their thresholds, and only the kept codes get noise."""

import numpy as np

from fast_tts._patch.kernels import noise
from fast_tts._patch.kernels.cpu.compiling import kernel
from fast_tts._patch.kernels.cpu.matmul import OPTIONS, Array

_INCREMENT = np.uint64(noise.INCREMENT % 2**64)
_MIXERS = tuple((np.uint64(shift), np.uint64(multiplier % 2**64)) for shift, multiplier in noise.MIXERS)
_UNUSED_BITS, _STEP = np.uint64(64 - noise.UNIFORM_BITS), np.float32(0.5**noise.UNIFORM_BITS)


@kernel(**OPTIONS)
def _gumbel(counter: int, key: int) -> float:
    bits = np.uint64(counter) * _INCREMENT + np.uint64(key)
    for shift, multiplier in _MIXERS:
        bits = (bits ^ (bits >> shift)) * multiplier
    return -np.log(-np.log((np.float32(bits >> _UNUSED_BITS) + np.float32(0.5)) * _STEP))


@kernel(**OPTIONS)
def _threshold(ranks: Array, weights: Array, budget: float) -> tuple[int, float]:
    """The lowest rank above which the weights sum to at most `budget`, and that sum."""
    low, high, above = -(2**31), 2**31 - 1, np.float32(0)
    while low + 1 < high:
        middle, total = np.int32((low + high) // 2), np.float32(0)
        for code in range(len(ranks)):
            total += weights[code] * np.float32(ranks[code] > middle)
        if total > budget:
            low = int(middle)
        else:
            high, above = int(middle), total
    return high, float(above)


@kernel(**OPTIONS)
def sample(
    logits: Array, temperature: float, last_rank: int, top_p: float, key: int, gain: float, counter: int
) -> tuple[int, float]:
    """The code and the best score. `counter` is that of the first code's noise."""
    size, winner = len(logits), 0
    scores, weights = np.empty(size, np.float32), np.ones(size, np.float32)
    for code in range(size):
        scores[code] = logits[code] / np.float32(temperature)
        if scores[code] > scores[winner] or np.isnan(scores[code]):
            winner = code
    best = scores[winner]
    if gain == 0 or not np.isfinite(best):
        return winner, best

    bits, ranks = scores.view(np.int32), np.empty(size, np.int32)
    for code in range(size):  # Integers in the scores' order.
        ranks[code] = -(bits[code] & 0x7FFFFFFF) if bits[code] < 0 else bits[code]
    lowest, above = _threshold(ranks, weights, float(last_rank))
    budget = np.inf
    if top_p < 1:
        for code in range(size):
            weights[code] = np.exp(scores[code] - best) if ranks[code] >= lowest else 0
        budget = top_p * weights.sum()
        nucleus, above = _threshold(ranks, weights, budget)
        lowest = max(lowest, nucleus)

    highest = np.float32(-np.inf)
    for code in range(size):
        if ranks[code] > lowest or (ranks[code] == lowest and above <= budget):
            if ranks[code] == lowest:  # Top-p takes ties in the order of their codes.
                above += weights[code]
            score = scores[code] + _gumbel(counter + code, key)
            if score > highest:
                winner, highest = code, score
    return winner, best
