"""q/k norm, RoPE, the cache write and attention over each row's live positions."""

import numba
import numpy as np

from fast_tts._patch.kernels.cpu.matmul import OPTIONS, Array


@numba.njit(**OPTIONS)
def _rotate(token: Array, heads: int, qk_scale: Array, eps: float, angles: Array) -> None:
    dim = token.shape[1]
    half = dim // 2
    for head in range(heads):
        if len(qk_scale):
            squares = np.float32(0)
            for k in range(dim):
                squares += token[head, k] * token[head, k]
            factor = np.float32(1 / np.sqrt(squares / dim + eps))
            for k in range(dim):
                token[head, k] *= factor * qk_scale[head, k]
        for k in range(half):
            low, high, cos, sin = token[head, k], token[head, half + k], angles[k], angles[dim + half + k]
            token[head, k], token[head, half + k] = low * cos - high * sin, high * cos + low * sin


@numba.njit(**OPTIONS)
def attend(
    out: Array, qkv: Array, qk_scale: Array, eps: float, rope: Array, start: int, window: int, cache: Array
) -> None:
    """`out` is zeros of [steps, heads, dim]; `qkv` is [steps, all heads, dim], and is overwritten."""
    steps, heads, dim = out.shape
    cache_length, kv_heads = len(cache), cache.shape[1] // 2
    group = heads // kv_heads
    for step in range(steps):
        position, token = start + step, qkv[step]
        _rotate(token, heads + kv_heads, qk_scale, eps, rope[position])
        for head in range(2 * kv_heads):
            for k in range(dim):
                cache[position % cache_length, head, k] = token[heads + head, k]

        first = max(0, position - window + 1)
        weights = np.empty((heads, position + 1 - first), np.float32)
        for past in range(weights.shape[1]):
            cache_position = (first + past) % cache_length
            for head in range(heads):
                score, key = np.float32(0), head // group
                for k in range(dim):
                    score += token[head, k] * cache[cache_position, key, k]
                weights[head, past] = score * np.float32(dim**-0.5)
        for head in range(heads):
            best, total = np.float32(-np.inf), np.float32(0)
            for past in range(weights.shape[1]):
                best = max(best, weights[head, past])
            for past in range(weights.shape[1]):
                weights[head, past] = np.exp(weights[head, past] - best)
                total += weights[head, past]
            for past in range(weights.shape[1]):
                weights[head, past] /= total
        for past in range(weights.shape[1]):
            cache_position = (first + past) % cache_length
            for head in range(heads):
                weight, value = weights[head, past], kv_heads + head // group
                for k in range(dim):
                    out[step, head, k] += weight * cache[cache_position, value, k]


@numba.njit(**OPTIONS, parallel=True)
def attend_rows(
    out: Array,
    qkv: Array,
    qk_scale: Array,
    eps: float,
    rope: Array,
    starts: Array,
    window: int,
    caches: Array,
) -> None:
    for row in numba.prange(len(out)):
        # Each row's cache is contiguous already, so this copies nothing.
        attend(
            out[row], qkv[row], qk_scale, eps, rope, starts[row], window, np.ascontiguousarray(caches[row])
        )
