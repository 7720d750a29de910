"""Each Triton and Numba kernel against the plain one. Sizes are odd, and buffers lie in padding of NaN."""

import pytest
import torch

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.operands import (
    AttentionMetadata,
    Convolution,
    ConvState,
    LogitsConstraints,
    Snake,
)
from fast_tts._patch.kernels.tuning import Tile
from fast_tts._patch.model.sampling import Sampling
from tests.patch.kernels.conftest import DEVICE, padded
from tests.support.sampling import sampler_with

PLAIN = Kernels()
DTYPES = pytest.mark.parametrize(
    ("faster", "dtype"),
    [("triton", torch.float32), ("triton", torch.bfloat16), ("numba", torch.float32)],
    ids=["triton-float32", "triton-bfloat16", "numba"],
    indirect=["faster"],
)
OUTLIER = 130_000
EPS = 1e-6


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_close(got, expected):
    """`expected` is computed in float32, so only the kernel's own rounding is allowed."""
    assert got.shape == expected.shape
    tolerance = 2e-5 if got.dtype == torch.float32 else 0.012
    assert ((got - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all()


@DTYPES
@pytest.mark.parametrize("outlier", [1, OUTLIER])
@pytest.mark.parametrize("rows", [1, 2, 3, 37, 131])
def test_matmuls(faster, dtype, rows, outlier):
    kernels, inputs, outputs = faster(vector_bytes=8192), 141, 35
    x = padded(rows, 2, inputs, dtype=dtype)[:, 1]  # As the last step of the predictor's first pass.
    x[:, 7] *= outlier
    scale, bias, residual = (padded(*shape, dtype=dtype) for shape in ([inputs], [outputs], [rows, outputs]))
    weight, gate_up = (padded(count * outputs, inputs, dtype=dtype, spread=0.1) for count in (1, 2))
    wide_x, wide_scale, wide_weight = x.float(), scale.float(), weight.float()

    assert_close(kernels.linear(x, weight, bias), PLAIN.linear(wide_x, wide_weight, bias.float()))
    assert_close(
        kernels.norm_linear(x, scale, EPS, [weight]),
        PLAIN.norm_linear(wide_x, wide_scale, EPS, [wide_weight]),
    )
    assert_close(
        kernels.norm_gated(x, scale, EPS, [gate_up]),
        PLAIN.norm_gated(wide_x, wide_scale, EPS, [gate_up.float()]),
    )
    expected = residual + wide_x @ wide_weight.T
    kernels.add_linear_(residual, x, weight)
    assert_close(residual, expected)


@pytest.mark.parametrize("rows", [1, 3, 131])
def test_bfloat16_weights_with_float32_inputs_lose_nothing(fused, rows):
    kernels, x, scale, residual = fused(), padded(rows, 141), padded(141), padded(rows, 36)
    weight, bias = padded(36, 141, dtype=torch.bfloat16, spread=0.1), padded(36, dtype=torch.bfloat16)
    assert_close(kernels.linear(x, weight, bias), x @ weight.float().T + bias)
    assert_close(
        kernels.norm_gated(x, scale, EPS, [weight]), PLAIN.norm_gated(x, scale, EPS, [weight.float()])
    )
    expected = residual + x @ weight.float().T
    kernels.add_linear_(residual, x, weight)
    assert_close(residual, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("rows", "inputs", "per_processor", "parts"), [(3, 1100, 2, 3), (17, 2500, 2, 7), (3, 1100, 0, 1)]
)
def test_a_small_batch_divides_its_inputs_among_programs(fused, dtype, rows, inputs, per_processor, parts):
    kernels, grids = fused(programs_per_processor=per_processor), []
    launch = kernels._launcher
    kernels._launcher = lambda kernel, grid, *rest, **how: (
        grids.append(grid) or launch(kernel, grid, *rest, **how)
    )
    x, weight, residual = (
        padded(*shape, dtype=dtype) for shape in ((rows, inputs), (19, inputs), (rows, 19))
    )
    residual *= 30
    expected = residual + x.float() @ weight.float().T
    kernels.add_linear_(residual, x, weight)
    assert_close(residual, expected)
    assert (grids[0][2], len(grids)) == (parts, 1 + (parts > 1))


def test_an_idle_row_of_zeros_stays_finite_and_a_nan_stays_in_its_row(faster):
    for rows in (2, 5):
        x = torch.zeros(rows, 40, device=DEVICE)
        x[1] = torch.nan
        out = faster().norm_gated(x, padded(40), EPS, [padded(24, 40)])
        assert out[1].isnan().all()
        assert not out[torch.arange(rows) != 1].any()


@DTYPES
@pytest.mark.parametrize(
    ("starts", "steps", "length", "window", "dim"),
    [
        ([0], 1, 1, None, 8),
        ([5, 0, 15], 1, 16, None, 128),
        ([63, 64, 65], 1, 128, None, 16),
        ([299, 2, 130], 1, 300, None, 24),  # Divided among programs, some of which get nothing.
        ([0, 0, 0], 2, 2, None, 8),
        ([0], 37, 37, None, 128),
        ([0, 3, 1000], 1, 80, 72, 8),
        ([71, 72, 157], 8, 80, 72, 64),
    ],
)
def test_attention(faster, dtype, starts, steps, length, window, dim):
    rows, heads, kv_heads = len(starts), 2 if window else 4, 2
    angles = torch.rand(max(starts) + steps, dim // 2, device=DEVICE) * 7
    rope = torch.cat([angles.cos(), angles.cos(), -angles.sin(), angles.sin()], 1).to(dtype)
    qk_scale = None if window else padded(heads + kv_heads, dim, dtype=dtype)
    qkv = padded(rows * steps, (heads + 2 * kv_heads) * dim, dtype=dtype)
    if qk_scale is not None:
        qkv[:, 3] *= OUTLIER
    cache = padded(rows, 3, length, 2 * kv_heads, dim, dtype=dtype)[:, 1]  # One layer of several.
    expected_cache = cache.float().clone()
    for row, start in enumerate(starts):
        cache[row, start:] = torch.nan  # What is not live is never read.

    def attend(kernels, to, cache):
        metadata = AttentionMetadata(
            to(rope), heads, kv_heads, torch.tensor(starts, device=DEVICE), steps, length, window
        )
        return kernels.attend(to(qkv), None if window else to(qk_scale), EPS, cache, metadata)

    expected = attend(PLAIN, lambda tensor: tensor.float().clone(), expected_cache)
    assert_close(attend(faster(keys_per_part=100), lambda tensor: tensor, cache), expected)
    for row, start in enumerate(starts):
        assert_close(cache[row, : start + steps], expected_cache[row, : start + steps])
        assert cache[row, start + steps :].isnan().all()


RULES = [
    Sampling(False, 1.0, 50, 1.0),
    Sampling(True, 0.9, 50, 1.0),
    Sampling(True, 1.0, 0, 1.0),
    Sampling(True, 3.0, 1, 1.0),
    Sampling(True, 5.0, 3, 1.0),
    Sampling(True, 1.7, 0, 0.3),
    Sampling(True, 4.0, 12, 0.6),
    Sampling(True, 1.0, 9999, 0.0),
]


def sample_with(kernels, logits, rules, constraints=None, table=None):
    rows, vocabulary = logits.shape
    sampler = sampler_with(rules, 15, vocabulary, DEVICE)
    noise = sampler.noise(slice(None), torch.arange(rows, device=DEVICE) * 1000)
    return kernels.sample(logits, sampler.rule(slice(None)), noise, 11, constraints, table)


@DTYPES
@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("values", ["spread", "tied", "negative", "huge"])
def test_sampled_codes_equal_the_plain_ones(faster, dtype, values, constrained):
    rules, vocabulary = RULES * 2, 3072 if values == "spread" else 301
    logits = padded(len(rules), vocabulary, dtype=dtype, spread=2)
    change = {
        "spread": logits,
        "tied": (logits / 3).round(),
        "negative": logits - 30,
        "huge": logits * OUTLIER,
    }
    logits.copy_(change[values])
    table, constraints = padded(vocabulary, 41, dtype=dtype), None
    if constrained:
        logits[:, 9] = logits.max()
        sampled, suppressed = (
            torch.rand(logits.shape, device=DEVICE) < 0.5,
            torch.rand(vocabulary, device=DEVICE) < 0.3,
        )
        penalty = torch.rand(len(rules), 1, device=DEVICE) + 0.5
        min_frames = torch.full((len(rules),), 8000, device=DEVICE)
        table, constraints = (
            None,
            LogitsConstraints(
                sampled, penalty, suppressed.index_fill_(0, min_frames[:1] * 0 + 9, False), min_frames, 9
            ),
        )

    got, expected = (sample_with(kernels, logits, rules, constraints, table) for kernels in (faster(), PLAIN))
    assert got.code.equal(expected.code)
    torch.testing.assert_close(got.best, expected.best)
    assert constrained or got.embedding.equal(expected.embedding)


@pytest.mark.parametrize("rule", [Sampling(True, 1.0, 3, 1.0), Sampling(True, 1.0, 0, 0.8)])
def test_ties_at_the_threshold(faster, rule):
    logits = torch.tensor([0.0, 1.2, 1.0, 1.2, 1.0, -0.0], device=DEVICE).repeat(40, 1)
    got, expected = (sample_with(kernels, logits, [rule] * 40).code for kernels in (faster(), PLAIN))
    assert got.equal(expected)
    assert got.unique().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("where", [slice(5, 6), slice(None)])
def test_broken_logits_show_in_the_score_and_give_a_code_that_exists(faster, value, where):
    logits = padded(len(RULES), 37)
    logits[:, where] = value
    code, best, _ = sample_with(faster(), logits, RULES, table=padded(37, 8))
    assert not best.isfinite().any()
    assert ((code >= 0) & (code < 37)).all()


@pytest.mark.parametrize(
    ("taps", "dilation", "channels", "outputs", "samples_per_frame", "activates", "adds"),
    [
        (3, 1, 70, 19, 1, False, False),
        (7, 9, 5, 33, 3, True, False),  # The tail is longer than the chunk.
        (7, 3, 37, 1, 20, False, False),
        (1, 1, 37, 37, 20, True, True),
    ],
)
def test_convolution(faster, taps, dilation, channels, outputs, samples_per_frame, activates, adds):
    kernels, frames, counts = faster(), 4, torch.tensor([[4], [0], [3]], device=DEVICE)
    snake = Snake(padded(outputs).exp_(), padded(outputs)) if activates else None
    conv = Convolution(padded(outputs, taps, channels, spread=0.2), padded(outputs), dilation, 11, snake)
    memory = padded(3, conv.reach * channels + 30)
    expected_memory = memory.clone()
    for _ in range(2):
        x = padded(3, frames * samples_per_frame, channels)
        residual = padded(*x.shape[:2], outputs) if adds else None
        expected = PLAIN.convolve(x, conv, ConvState(expected_memory, counts, frames), residual)
        packed = kernels.pack_convolution(conv, 640)
        for got, wanted in zip(
            kernels.convolve(x, packed, ConvState(memory, counts, frames), residual),
            expected,
            strict=True,
        ):
            assert_close(got.flatten(1), wanted.flatten(1))
        assert memory.equal(expected_memory)


def test_snake_keeps_float32s_precision_over_many_turns(faster):
    x, one = torch.linspace(-200, 200, 4001, device=DEVICE).view(1, -1, 1), torch.ones(1, device=DEVICE)
    conv = Convolution(one.view(1, 1, 1), 0 * one, 1, 0, Snake(one, 1e4 * one))
    wave = (faster(long_signal=Tile(512, 16, 64)).convolve(x, conv, None).activated.double() - x) / 1e4
    assert ((wave - x.double().sin() ** 2).abs() <= 5e-7 + 2e-7 * x.abs()).all()


@pytest.mark.skipif(DEVICE == "cuda", reason="on a card, compute-sanitizer does this")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x, out: (x[:, :-1], out), "reads outside"),
        (lambda x, out: (x, out[:, :-1]), "outside"),
        (lambda x, out: (x, x), "another one touches"),
    ],
)
def test_the_sanitizer_notices(fused, fault, message):
    from fast_tts._patch.kernels.fused.matmul import matvec

    x, out = fault(padded(1, 8), padded(1, 8))
    sizes = {"GATED": False, "ADD": False, "BLOCK_OUT": 4, "BLOCK_IN": 8}
    with pytest.raises(Exception, match=message):
        fused()._launch(matvec, (1, 2), x, None, padded(8, 8), *[None] * 4, out, 8, 8, 8, 0.0, **sizes)


def test_tf32_rounds_to_the_nearest_and_keeps_nan_and_infinity(fused):
    kernels, one = fused(), torch.ones(1, device=DEVICE)
    kernels.uses_tf32 = True
    values = [1 + 0.4 / 1024, 1 + 0.6 / 1024, -1 - 0.6 / 1024, 0, 0]
    x = torch.tensor(values, device=DEVICE)
    x[3], x.view(torch.int32)[4] = torch.inf, 0x7FFFFFFF  # The NaN that a card makes.
    got = kernels.convolve(
        x.view(1, -1, 1), Convolution(one.view(1, 1, 1), 0 * one, 1, 0), None
    ).raw.flatten()
    assert got[:4].tolist() == [1, 1 + 1 / 1024, -1 - 1 / 1024, torch.inf]
    assert got[4].isnan()
    weight = kernels.pack_convolution(Convolution(x.view(-1, 1, 1), 0 * x, 1, 0), 1).weight.flatten()
    torch.testing.assert_close(weight, got, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("channels", "state_offset", "state_size", "is_aligned"),
    [(8, 4, 40, True), (6, 4, 40, False), (8, 2, 40, False), (8, 4, 42, False)],
)
def test_a_convolution_claims_alignment_only_where_it_holds(
    fused, channels, state_offset, state_size, is_aligned
):
    """On a card, a false claim is a fatal error. The interpreter ignores it."""
    kernels, claims = fused(), []
    kernels._launcher = lambda *_, ALIGNED, **__: claims.append(ALIGNED)
    conv = Convolution(padded(4, 3, channels), padded(4), 1, state_offset)
    kernels.convolve(padded(2, 5, channels), conv, ConvState(padded(2, state_size), torch.ones(2, 1), 1))
    assert claims == [is_aligned] * 2


@pytest.mark.parametrize("cublas", [False, True])
def test_a_batch_of_convolutions_in_tf32_leaves_torchs_setting_alone(fused, cublas):
    kernels, counts = fused(batch_cublas=cublas), torch.full((4, 1), 2, device=DEVICE)
    kernels.uses_tf32, before = True, torch.backends.cuda.matmul.allow_tf32
    conv, x = Convolution(padded(9, 7, 20, spread=0.2), padded(9), 3, 0), padded(4, 50, 20)
    memory = padded(4, conv.reach * 20)
    expected = PLAIN.convolve(x, conv, ConvState(memory.clone(), counts, 2)).raw
    got = kernels.convolve(x, kernels.pack_convolution(conv, 50), ConvState(memory, counts, 2)).raw
    assert (got - expected).norm() < 1e-3 * expected.norm()
    assert torch.backends.cuda.matmul.allow_tf32 == before
    assert DEVICE == "cuda" or bool(kernels._launcher.launched) != cublas
