"""The kernel interface in Numba. Whatever the weights are, activations and sums are float32."""

import threading
from collections.abc import Sequence

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fast_tts import _system
from fast_tts._patch.kernels.cpu import activations, attention, matmul, sampling
from fast_tts._patch.kernels.cpu.blas import BlasKernels
from fast_tts._patch.kernels.cpu.matmul import Array
from fast_tts._patch.kernels.cpu.matrices import NONE, Matrix, in_place, quantised
from fast_tts._patch.kernels.cpu.threads import use_threads
from fast_tts._patch.kernels.noise import Noise
from fast_tts._patch.kernels.operands import (
    AttentionMetadata,
    Convolution,
    ConvState,
    LogitsConstraints,
    Sampled,
    SamplingRule,
    Signal,
    Weight,
)

# Past these, the work is limited by arithmetic, which torch's libraries do better.
_MOST_ROWS, _MOST_STEPS = 64, 8
_WIDENED_AT_ONCE = 1 << 20
_NO_ROWS = NONE.reshape(0, 0)
# Where there is no OpenMP, Numba's own pool aborts the process if two threads use it at once.
_pool = threading.Lock()


class CompiledKernels(BlasKernels):
    """Made on the thread that will use it, whose number of torch threads it takes over."""

    def __init__(self, quantize: bool = False) -> None:
        self.quantizes = quantize
        threads = torch.get_num_threads()
        if _system.IS_MACOS and numba.config.THREADING_LAYER == "default":
            numba.config.THREADING_LAYER = "workqueue"  # There, its OpenMP and torch's can crash each other.
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        use_threads(threads)  # Numba's first start resets it.

    def activation_dtype(self, weights: torch.dtype) -> torch.dtype:
        return torch.float32

    def pack(self, weight: Tensor, exact: bool = False) -> Weight:
        return quantised(weight) if self.quantizes and not exact else in_place(weight)

    def linear(self, x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
        result = torch.from_numpy(self._matmuls(x.reshape(-1, x.shape[-1]).float(), [weight]))
        return (result if bias is None else result.add_(bias)).view(*x.shape[:-1], -1)

    def add_linear_(self, residual: Tensor, x: Tensor, weight: Weight) -> None:
        matrix, out, inputs = _matrix(weight), residual.numpy(), x.contiguous().numpy()
        if len(matrix.column_scales) and len(x) <= _MOST_ROWS:
            inputs = matmul.add_outliers(out, inputs, matrix.exact_packed, matrix.column_scales)
        self._add_matmul(out, 0, inputs, NONE, 0.0, matrix)

    def norm_linear(self, x: Tensor, scale: Tensor, eps: float, weights: Sequence[Weight]) -> Tensor:
        return torch.from_numpy(self._matmuls(x, weights, scale.numpy(), eps))

    def norm_gated(self, x: Tensor, scale: Tensor, eps: float, gate_up: Sequence[Weight]) -> Tensor:
        if len(x) > _MOST_STEPS:
            return super().norm_gated(x, scale, eps, gate_up)
        return torch.from_numpy(activations.gate(self._matmuls(x, gate_up, scale.numpy(), eps)))

    def attend(
        self, qkv: Tensor, qk_scale: Tensor | None, eps: float, cache: Tensor, metadata: AttentionMetadata
    ) -> Tensor:
        if metadata.steps > _MOST_STEPS:
            return super().attend(qkv, qk_scale, eps, cache, metadata)
        rows, cache_length, _, dim = cache.shape
        out = np.zeros((rows, metadata.steps, metadata.heads, dim), np.float32)
        tokens, caches = qkv.numpy().reshape(rows, metadata.steps, -1, dim), cache.numpy()
        scale, rope = _NO_ROWS if qk_scale is None else qk_scale.numpy(), metadata.rope.numpy()
        starts, window = metadata.starts.tolist(), metadata.window or cache_length
        if rows == 1:
            attention.attend(out[0], tokens[0], scale, eps, rope, starts[0], window, caches[0])
        else:
            with _pool:
                attention.attend_rows(out, tokens, scale, eps, rope, np.resize(starts, rows), window, caches)
        return torch.from_numpy(out.reshape(rows * metadata.steps, -1))

    def sample(
        self,
        logits: Tensor,
        rule: SamplingRule,
        noise: Noise,
        index: int,
        constraints: LogitsConstraints | None = None,
        table: Tensor | None = None,
    ) -> Sampled:
        scores = (self.constrained(logits, noise.frames, constraints) if constraints else logits).numpy()
        codes, best = np.empty((len(scores), 1), np.int64), np.empty((len(scores), 1), np.float32)
        settings = (tensor.tolist() for tensor in (*rule, noise.keys, noise.gains, noise.frames))
        for row, ((temperature,), (last_rank,), (top_p,), key, gain, frame) in enumerate(
            zip(*settings, strict=True)
        ):
            counter = (frame * noise.codes_per_step + index) * noise.vocabulary
            codes[row], best[row] = sampling.sample(
                scores[row], temperature, last_rank, top_p, key, gain, counter
            )
        code = torch.from_numpy(codes)
        embedding = torch.empty(len(code), 1, 0) if table is None else F.embedding(code, table).float()
        return Sampled(code, torch.from_numpy(best), embedding)

    def pack_convolution(self, conv: Convolution, fewest: int, most: int) -> Convolution:
        """oneDNN would otherwise reorder the weight again for every chunk."""
        if most <= _MOST_ROWS or not torch.backends.mkldnn.is_available():
            return conv
        mkldnn, kernel = torch.ops.mkldnn, conv.weight[:, None].permute(0, 3, 1, 2)
        short, long = (
            mkldnn._reorder_convolution_weight(
                kernel, [0, 0], [1, 1], [1, conv.dilation], 1, [1, kernel.shape[1], 1, samples + conv.reach]
            )
            for samples in (fewest, most)
        )
        # From one of its layouts to another takes a hundred times as long as the convolution.
        if not mkldnn._get_mkldnn_serialized_md(short).equal(mkldnn._get_mkldnn_serialized_md(long)):
            return conv
        return conv._replace(weight=conv.weight.to("meta"), packed=long)

    def unpadded_convolve(self, x: Tensor, conv: Convolution) -> Tensor:
        if conv.packed is None:
            return super().unpadded_convolve(x, conv)
        image, geometry = x[:, None].permute(0, 3, 1, 2), ([0, 0], [1, 1], [1, conv.dilation], 1)
        out = torch.ops.mkldnn._convolution_pointwise(
            image, conv.packed, conv.bias, *geometry, "none", [], ""
        )
        return out[:, :, 0].transpose(1, 2)

    def convolve(
        self, x: Tensor, conv: Convolution, conv_state: ConvState, residual: Tensor | None = None
    ) -> Signal:
        if conv.snake is None:
            return super().convolve(x, conv, conv_state, residual)
        raw = self.unpadded_convolve(self.with_tail(x, conv, conv_state), conv).contiguous()
        activated = torch.empty_like(raw)
        added = _NO_ROWS if residual is None else _samples(residual.contiguous())
        with _pool:
            frequency, gain = conv.snake
            activations.add_and_snake(
                _samples(raw), added, frequency.numpy(), gain.numpy(), _samples(activated)
            )
        return Signal(raw, activated)

    def _matmuls(self, x: Tensor, weights: Sequence[Weight], scale: Array = NONE, eps: float = 0.0) -> Array:
        matrices, inputs, start = [_matrix(weight) for weight in weights], x.contiguous().numpy(), 0
        out = np.zeros((len(inputs), sum(len(matrix.scales) for matrix in matrices)), np.float32)
        for matrix in matrices:
            self._add_matmul(out, start, inputs, scale, eps, matrix)
            start += len(matrix.scales)
        return out

    def _add_matmul(self, out: Array, start: int, x: Array, scale: Array, eps: float, matrix: Matrix) -> None:
        if len(x) <= _MOST_ROWS:
            with _pool:
                matmul.add_matmul(
                    out, start, x, scale, eps, matrix.packed, matrix.scales, matrix.column_scales
                )
            return
        inputs = torch.from_numpy(x)
        inputs = self.norm(inputs, torch.from_numpy(scale), eps) if len(scale) else inputs
        for part in matrix.tensor.split(max(1, _WIDENED_AT_ONCE // x.shape[1])):
            torch.from_numpy(out)[:, start : start + len(part)].addmm_(inputs, part.float().T)
            start += len(part)


def _matrix(weight: Weight) -> Matrix:
    return weight if isinstance(weight, Matrix) else in_place(weight)


def _samples(signal: Tensor) -> Array:
    return signal.flatten(0, 1).numpy()
