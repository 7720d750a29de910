"""From a row's logits to its code and that code's embedding, in one launch.

Nothing is sorted. Scores become integers of the same order, and top-k and top-p each bisect for a threshold.
"""

import triton
import triton.language as tl

from fast_tts._patch.kernels import noise
from fast_tts._patch.kernels.fused.dependent_launch import wait_for_inputs

_INCREMENT = tl.constexpr(noise.INCREMENT)
_FIRST_SHIFT, _FIRST_MULTIPLIER = map(tl.constexpr, noise.MIXERS[0])
_SECOND_SHIFT, _SECOND_MULTIPLIER = map(tl.constexpr, noise.MIXERS[1])
_UNIFORM_BITS = tl.constexpr(noise.UNIFORM_BITS)
_BELOW_ALL = tl.constexpr(-(2**31))


@triton.jit
def _ordered(scores: tl.tensor) -> tl.tensor:
    bits = scores.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


@triton.jit
def _midway(low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return (low >> 1) + (high >> 1) + (low & high & 1)  # Their sum could overflow.


@triton.jit
def _keep_top_k(scores: tl.tensor, best: tl.tensor, wanted: tl.tensor, vocabulary: tl.tensor) -> tl.tensor:
    ranks = _ordered(scores)
    low, high, kept = tl.full((), _BELOW_ALL, tl.int32), _ordered(best) + 1, vocabulary
    while (kept != wanted) & (low + 1 < high):
        middle = _midway(low, high)
        count = tl.sum((ranks >= middle).to(tl.int32), 0)
        low, high = tl.where(count >= wanted, middle, low), tl.where(count >= wanted, high, middle)
        kept = tl.where(count >= wanted, count, kept)
    return tl.where(ranks >= low, scores, -float("inf"))


@triton.jit
def _keep_top_p(scores: tl.tensor, best: tl.tensor, top_p: tl.tensor) -> tl.tensor:
    """A code stays if those before it, by score and then by index, hold at most `top_p`."""
    ranks, chances = _ordered(scores), tl.exp(scores - best)
    budget = top_p * tl.sum(chances, 0)
    low, high, above = tl.full((), _BELOW_ALL, tl.int32), _ordered(best), tl.zeros((), tl.float32)
    while low + 1 < high:
        middle = _midway(low, high)
        mass = tl.sum(tl.where(ranks > middle, chances, 0.0), 0)
        low, high = tl.where(mass > budget, middle, low), tl.where(mass > budget, high, middle)
        above = tl.where(mass > budget, above, mass)
    ties_before = tl.cumsum((ranks == high).to(tl.int32), 0) - 1
    kept = (ranks > high) | ((ranks == high) & (above + ties_before * chances <= budget))
    return tl.where(kept, scores, -float("inf"))


@triton.jit
def _negated_gumbel(counters: tl.tensor, key: tl.tensor) -> tl.tensor:
    bits = (counters * _INCREMENT + key).to(tl.uint64, bitcast=True)
    bits = ((bits ^ (bits >> _FIRST_SHIFT)).to(tl.int64, bitcast=True) * _FIRST_MULTIPLIER).to(tl.uint64)
    bits = ((bits ^ (bits >> _SECOND_SHIFT)).to(tl.int64, bitcast=True) * _SECOND_MULTIPLIER).to(tl.uint64)
    uniform = ((bits >> (64 - _UNIFORM_BITS)).to(tl.int32).to(tl.float32) + 0.5) * 0.5**_UNIFORM_BITS
    return tl.log(-tl.log(uniform))


# Or a slot whose settings happen to be aligned would get a variant of its own.
_UNALIGNED = (
    "temperature last_rank top_p keys gains frames penalty min_frames stop_token index codes_per_step"
)


@triton.jit(do_not_specialize=_UNALIGNED.split())
def sample(
    logits: tl.tensor,
    temperature: tl.tensor,
    last_rank: tl.tensor,
    top_p: tl.tensor,
    keys: tl.tensor,
    gains: tl.tensor,
    frames: tl.tensor,
    sampled: tl.tensor,
    penalty: tl.tensor,
    suppressed: tl.tensor,
    min_frames: tl.tensor,
    stop_token: tl.tensor,
    table: tl.tensor,
    code_out: tl.tensor,
    best_out: tl.tensor,
    embedding_out: tl.tensor,
    index: tl.tensor,
    codes_per_step: tl.tensor,
    vocabulary: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    wait_for_inputs(OVERLAP)
    row, codes = tl.program_id(0), tl.arange(0, BLOCK)
    real, frame, gain = codes < vocabulary, tl.load(frames + row), tl.load(gains + row)
    scores = tl.load(logits + row * vocabulary + codes, real, 0.0).to(tl.float32)
    allowed = real
    if sampled is not None:
        factor, repeated = tl.load(penalty + row), tl.load(sampled + row * vocabulary + codes, real, 0) != 0
        scores = tl.where(repeated, tl.where(scores < 0, scores * factor, scores / factor), scores)
        too_early = (codes == stop_token) & (frame < tl.load(min_frames + row))
        allowed = real & (tl.load(suppressed + codes, real, 0) == 0) & (too_early == 0)
    scores = scores / tl.load(temperature + row)
    # A maximum skips NaN, but not infinity.
    scores = tl.where(allowed, tl.where(scores != scores, float("inf"), scores), -float("inf"))
    best = tl.max(scores, 0)

    if gain != 0:
        scores = _keep_top_k(scores, best, tl.load(last_rank + row).to(tl.int32) + 1, vocabulary)
        mass = tl.load(top_p + row)
        if mass < 1:
            scores = _keep_top_p(scores, best, mass)
        scores += gain * _negated_gumbel(
            (frame * codes_per_step + index) * vocabulary + codes, tl.load(keys + row)
        )
    code = tl.minimum(tl.argmax(scores, 0), vocabulary - 1)

    tl.store(code_out + row, code.to(tl.int64))
    tl.store(best_out + row, best)
    if table is not None:
        columns = tl.arange(0, BLOCK_WIDTH)
        embedding = tl.load(table + code * width + columns, columns < width)
        embedding = embedding.to(embedding_out.dtype.element_ty)
        tl.store(embedding_out + row * width + columns, embedding, columns < width)
