"""q/k norm, RoPE, the cache write and attention over each row's live positions.

    a token    [ query heads | key heads | value heads ]
    the cache  [rows, layers, positions, key heads | value heads, dim]

A thread takes a range of one row's KV heads. No head's result depends on how they are divided.
"""

import numba
import numpy as np

from fast_tts._patch.kernels.cpu.activations import exp
from fast_tts._patch.kernels.cpu.compiling import kernel
from fast_tts._patch.kernels.cpu.matmul import INNER, OPTIONS, Array


@numba.njit(**INNER)
def _rotate(head: Array, qk_scale: Array, index: int, eps: float, angles: Array) -> None:
    dim = len(head)
    half = dim // 2
    if len(qk_scale):
        squares = np.float32(0)
        for k in range(dim):
            squares += head[k] * head[k]
        factor = np.float32(1 / np.sqrt(squares / dim + eps))
        for k in range(dim):
            head[k] *= factor * qk_scale[index, k]
    lows, highs, sines = head[:half], head[half:], angles[dim + half :]
    for k in range(half):
        low, high, cos, sin = lows[k], highs[k], angles[k], sines[k]
        lows[k], highs[k] = low * cos - high * sin, high * cos + low * sin


@numba.njit(**INNER)
def _attend_token(
    out: Array,
    token: Array,
    qk_scale: Array,
    eps: float,
    angles: Array,
    position: int,
    window: int,
    cache: Array,
    first_key: int,
    keys: int,
) -> None:
    """For so many KV heads, and the query heads that share them."""
    (heads, dim), cache_length, kv_heads = out.shape, len(cache), cache.shape[1] // 2
    group, scale = heads // kv_heads, np.float32(dim**-0.5)
    queries, mixed = token[first_key * group : (first_key + keys) * group], out[first_key * group :]
    for head in range(len(queries)):
        _rotate(queries[head], qk_scale, first_key * group + head, eps, angles)
    for key in range(first_key, first_key + keys):
        _rotate(token[heads + key], qk_scale, heads + key, eps, angles)
        for part in (key, kv_heads + key):
            source, target = token[heads + part], cache[position % cache_length, part]
            for k in range(dim):
                target[k] = source[k]

    first = max(0, position - window + 1)
    weights = np.empty((len(queries), position + 1 - first), np.float32)
    for past in range(weights.shape[1]):
        stored = cache[(first + past) % cache_length, first_key:]
        for key in range(keys):
            for head in range(key * group, (key + 1) * group):
                score = np.float32(0)
                for k in range(dim):
                    score += queries[np.uint64(head), k] * stored[key, k]
                weights[head, past] = score * scale
    for scores in weights:
        best, total = np.float32(-np.inf), np.float32(0)
        for past in range(len(scores)):
            best = max(best, scores[past])
        for past in range(len(scores)):
            scores[past] = exp(scores[past] - best)
            total += scores[past]
        for past in range(len(scores)):
            scores[past] /= total
    for past in range(weights.shape[1]):
        stored = cache[(first + past) % cache_length, kv_heads + first_key :]
        for key in range(keys):
            for head in range(key * group, (key + 1) * group):
                weight = weights[head, past]
                for k in range(dim):
                    mixed[np.uint64(head), k] += weight * stored[key, k]


@kernel(**OPTIONS, parallel=True)
def attend(
    out: Array,
    qkv: Array,
    qk_scale: Array,
    eps: float,
    rope: Array,
    starts: Array,
    window: int,
    caches: Array,
    layer: int,
    threads: int,
) -> None:
    """`out` is zeros of [rows, steps, heads, dim]. `qkv` is overwritten. `starts` may be one for all."""
    rows, kv_heads = len(out), caches.shape[3] // 2
    parts = 1 if rows % threads == 0 else min(threads, kv_heads)
    for task in numba.prange(rows * parts):
        row, part = np.int64(task) // parts, np.int64(task) % parts
        first_key = part * kv_heads // parts
        keys = (part + 1) * kv_heads // parts - first_key
        for step in range(out.shape[1]):
            position = starts[row % len(starts)] + step
            _attend_token(
                out[row, step],
                qkv[row, step],
                qk_scale,
                eps,
                rope[position],
                position,
                window,
                caches[row, layer],
                first_key,
                keys,
            )
