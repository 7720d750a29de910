"""q/k norm, RoPE, the cache write and attention, in one launch that reads only the live positions.

Programs of one launch cannot wait for each other. So each takes the new tokens' keys and values from
`qkv`, never from the cache, and one of the programs that share a KV head writes them there.
"""

import triton
import triton.language as tl

from fast_tts._patch.kernels.fused.dependent_launch import wait_for_inputs

_NO_SCORE = tl.constexpr(-1e30)  # Finite, because the difference of two infinities is NaN.


@triton.jit
def _rotated(
    tokens: tl.tensor,
    head: tl.tensor,
    qk_scale: tl.tensor,
    angles: tl.tensor,
    dims: tl.tensor,
    real: tl.tensor,
    eps: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tensor:
    """A query or key head of some tokens, normed and rotated by RoPE, in float32."""
    partners = (dims + DIM // 2) % DIM
    own = tl.load(tokens + head * DIM + dims, real, 0.0).to(tl.float32)
    other = tl.load(tokens + head * DIM + partners, real, 0.0).to(tl.float32)
    if qk_scale is not None:
        factor = tl.rsqrt(tl.sum(own * own, 1) / DIM + eps)[:, None]
        own *= factor * tl.load(qk_scale + head * DIM + dims, dims < DIM, 0.0).to(tl.float32)
        other *= factor * tl.load(qk_scale + head * DIM + partners).to(tl.float32)
    cos, sin = tl.load(angles + dims, real, 0.0), tl.load(angles + DIM + dims, real, 0.0)
    return own * cos.to(tl.float32) + other * sin.to(tl.float32)


@triton.jit(do_not_specialize=["starts", "starts_stride"])
def attend_one(
    qkv: tl.tensor,
    qk_scale: tl.tensor,
    rope: tl.tensor,
    starts: tl.tensor,
    cache: tl.tensor,
    out: tl.tensor,
    splits: tl.tensor,
    starts_stride: tl.tensor,
    cache_stride: tl.tensor,
    eps: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One new token a row. With `splits`, its past is divided among programs, for `merge_splits`."""
    wait_for_inputs(OVERLAP)
    head, part, row = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    parts, kv_head = tl.num_programs(1), head // (HEADS // KV_HEADS)
    dims = tl.arange(0, BLOCK_DIM)[None, :]
    real = dims < DIM
    position = tl.load(starts + row * starts_stride).to(tl.int32)
    token, angles = qkv + row * (HEADS + 2 * KV_HEADS) * DIM, rope + position * 2 * DIM
    query = _rotated(token, head, qk_scale, angles, dims, real, eps, DIM) * DIM**-0.5
    key = _rotated(token, HEADS + kv_head, qk_scale, angles, dims, real, eps, DIM).to(cache.dtype.element_ty)
    value = tl.load(token + (HEADS + KV_HEADS + kv_head) * DIM + dims, real, 0.0)

    keys = cache + row * cache_stride + kv_head * DIM + dims
    if (part == 0) & (head % (HEADS // KV_HEADS) == 0):
        tl.store(keys + position * 2 * KV_HEADS * DIM, key, real)
        tl.store(keys + (position * 2 + 1) * KV_HEADS * DIM, value, real)

    best = tl.where(part == 0, tl.sum(tl.sum(query * key.to(tl.float32), 1), 0), _NO_SCORE)
    total = tl.where(part == 0, 1.0, 0.0)
    mixed = value.to(tl.float32) * total
    share = (position + parts * BLOCK_KEYS - 1) // (parts * BLOCK_KEYS) * BLOCK_KEYS
    for first in range(part * share, tl.minimum(part * share + share, position), BLOCK_KEYS):
        positions = first + tl.arange(0, BLOCK_KEYS)
        live, tile = (positions[:, None] < position) & real, keys + positions[:, None] * 2 * KV_HEADS * DIM
        old_keys, old_values = tl.load(tile, live, 0.0), tl.load(tile + KV_HEADS * DIM, live, 0.0)
        scores = tl.where(positions < position, tl.sum(old_keys.to(tl.float32) * query, 1), _NO_SCORE)
        better = tl.maximum(best, tl.max(scores, 0))
        weights, decay = tl.exp(scores - better), tl.exp(best - better)
        mixed = mixed * decay + tl.sum(weights[:, None] * old_values.to(tl.float32), 0)[None, :]
        total = total * decay + tl.sum(weights, 0)
        best = better

    if splits is None:
        tl.store(out + (row * HEADS + head) * DIM + dims, (mixed / total).to(out.dtype.element_ty), real)
    else:
        record = splits + ((row * HEADS + head) * parts + part) * (DIM + 2)
        tl.store(record + dims, mixed, real)
        tl.store(record + DIM, best)
        tl.store(record + DIM + 1, total)


@triton.jit(do_not_specialize=["parts"])
def merge_splits(
    splits: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
    BLOCK_PARTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    wait_for_inputs(OVERLAP)
    head, part, dims = tl.program_id(0), tl.arange(0, BLOCK_PARTS), tl.arange(0, BLOCK_DIM)
    records = splits + (head * parts + part) * (DIM + 2)
    mixed = tl.load(records[:, None] + dims[None, :], (part[:, None] < parts) & (dims[None, :] < DIM), 0.0)
    best = tl.load(records + DIM, part < parts, _NO_SCORE)
    weights = tl.exp(best - tl.max(best, 0))
    total = tl.sum(weights * tl.load(records + DIM + 1, part < parts, 0.0), 0)
    merged = tl.sum(weights[:, None] * mixed, 0) / total
    tl.store(out + head * DIM + dims, merged.to(out.dtype.element_ty), dims < DIM)


@triton.jit
def _softmax_update(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    visible: tl.tensor,
    best: tl.tensor,
    total: tl.tensor,
    mixed: tl.tensor,
    DIM: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Add a block of keys to a running softmax."""
    scores = tl.dot(queries, tl.trans(keys), input_precision=PRECISION) * DIM**-0.5
    scores = tl.where(visible, scores, -float("inf"))
    better = tl.maximum(best, tl.max(scores, 1))
    weights, decay = tl.exp(scores - better[:, None]), tl.exp(best - better)
    mixed = tl.dot(weights.to(values.dtype), values, mixed * decay[:, None], input_precision=PRECISION)
    return better, total * decay + tl.sum(weights, 1), mixed


@triton.jit(do_not_specialize=["starts", "starts_stride", "steps", "window", "ring"])
def attend_many(
    qkv: tl.tensor,
    qk_scale: tl.tensor,
    rope: tl.tensor,
    starts: tl.tensor,
    cache: tl.tensor,
    out: tl.tensor,
    starts_stride: tl.tensor,
    cache_stride: tl.tensor,
    eps: tl.tensor,
    steps: tl.tensor,
    window: tl.tensor,
    ring: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """`steps` new tokens a row, each of which sees the last `window` positions of a cache that is a ring."""
    wait_for_inputs(OVERLAP)
    head, block, row = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    kv_head = head // (HEADS // KV_HEADS)
    dtype: tl.constexpr = cache.dtype.element_ty
    dims, lanes = tl.arange(0, BLOCK_DIM)[None, :], tl.arange(0, BLOCK)
    start = tl.load(starts + row * starts_stride).to(tl.int32)
    WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    tokens, keys = qkv + row * steps * WIDTH, cache + row * cache_stride + kv_head * DIM + dims

    here = (block * BLOCK + lanes)[:, None]
    asking = (here < steps) & (dims < DIM)
    angles = rope + (start + here) * 2 * DIM
    queries = _rotated(tokens + here * WIDTH, head, qk_scale, angles, dims, asking, eps, DIM).to(dtype)
    best, total = tl.full((BLOCK,), _NO_SCORE, tl.float32), tl.zeros((BLOCK,), tl.float32)
    mixed = tl.zeros((BLOCK, BLOCK_DIM), tl.float32)

    for first in range(tl.maximum(start - window + 1, 0), start, BLOCK):
        past = first + lanes
        live, tile = (
            (past[:, None] < start) & (dims < DIM),
            keys + (past % ring)[:, None] * 2 * KV_HEADS * DIM,
        )
        old_keys, old_values = tl.load(tile, live, 0.0), tl.load(tile + KV_HEADS * DIM, live, 0.0)
        visible = (past[None, :] < start) & (start + here - past[None, :] < window)
        best, total, mixed = _softmax_update(
            queries, old_keys, old_values, visible, best, total, mixed, DIM, PRECISION
        )

    for first in range(0, block * BLOCK + 1, BLOCK):
        new = (first + lanes)[:, None]
        real, token = (new < steps) & (dims < DIM), tokens + new * WIDTH
        new_angles = rope + (start + new) * 2 * DIM
        new_keys = _rotated(token, HEADS + kv_head, qk_scale, new_angles, dims, real, eps, DIM).to(dtype)
        new_values = tl.load(token + (HEADS + KV_HEADS + kv_head) * DIM + dims, real, 0.0)
        if (first == block * BLOCK) & (head % (HEADS // KV_HEADS) == 0):
            targets = keys + ((start + new) % ring) * 2 * KV_HEADS * DIM
            tl.store(targets, new_keys, real)
            tl.store(targets + KV_HEADS * DIM, new_values, real)
        age = here - (first + lanes)[None, :]
        seen = (age >= 0) & (age < window)
        best, total, mixed = _softmax_update(
            queries, new_keys, new_values, seen, best, total, mixed, DIM, PRECISION
        )

    tl.store(
        out + ((row * steps + here) * HEADS + head) * DIM + dims, (mixed / total[:, None]).to(dtype), asking
    )
