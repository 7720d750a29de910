"""The kernel interface in Numba. Whatever the weights are, activations and sums are float32."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fast_tts import _system
from fast_tts._patch.kernels.cpu import activations, convolution, int8, matmul, sampling
from fast_tts._patch.kernels.cpu import layers as stack
from fast_tts._patch.kernels.cpu.blas import BlasKernels
from fast_tts._patch.kernels.cpu.buffers import Buffers
from fast_tts._patch.kernels.cpu.matmul import Array
from fast_tts._patch.kernels.cpu.matrices import NONE, Matrix, in_place, int8_arrays, quantised
from fast_tts._patch.kernels.cpu.overlap import Overlapped, can_overlap, pool_lock
from fast_tts._patch.kernels.cpu.stored import PackingOrder, StoredWeights
from fast_tts._patch.kernels.cpu.threads import use_threads
from fast_tts._patch.kernels.noise import Noise
from fast_tts._patch.kernels.operands import (
    ALL,
    AttentionMetadata,
    Convolution,
    ConvState,
    Layer,
    LogitsConstraints,
    Sampled,
    SamplingRule,
    Signal,
    Weight,
)
from fast_tts._system.process import release_mapped_pages

# Past these, the work is limited by arithmetic, which torch's libraries do better.
_MOST_ROWS = 64
_WIDENED_AT_ONCE = 1 << 20
_NO_ROWS = NONE.reshape(0, 0)


class CompiledKernels(BlasKernels):
    """Made on the thread that will use it, whose number of torch threads it takes over."""

    def __init__(self, quantize: bool = False, stored: StoredWeights | None = None) -> None:
        self.quantizes, self._buffers = quantize, Buffers()
        self._int8, self._convolutions = (PackingOrder(arrays) for arrays in stored or (None, None))
        threads = torch.get_num_threads()
        if _system.IS_MACOS and numba.config.THREADING_LAYER == "default":
            numba.config.THREADING_LAYER = "workqueue"  # There, its OpenMP and torch's can crash each other.
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        use_threads(threads)  # Numba's first start resets it.

    def activation_dtype(self, weights: torch.dtype) -> torch.dtype:
        return torch.float32

    def pack(self, weight: Tensor, exact: bool = False) -> Weight:
        return self.pack_together([weight], exact)[0]

    def pack_together(self, weights: Sequence[Tensor], exact: bool = False) -> list[Weight]:
        """Joining unquantised weights would copy them out of the mapped checkpoint."""
        if exact or not self.quantizes:
            return list(map(in_place, weights))
        return [quantised(weights, self._int8.next(lambda: int8_arrays(weights)))]

    def pack_layers(self, layers: list[Layer]) -> list[Layer]:
        return stack.PackedLayers(layers)

    def run_layers_(
        self,
        stream: Tensor,
        layers: list[Layer],
        eps: float,
        cache: Tensor,
        metadata: AttentionMetadata,
        part: slice = ALL,
    ) -> None:
        if len(stream) > _MOST_ROWS or not isinstance(layers, stack.PackedLayers):
            super().run_layers_(stream, layers, eps, cache, metadata, part)
            return
        weights = layers.table, layers.norms, layers.qk_scales, *part.indices(len(layers))[:2]
        where = (
            metadata.rope.numpy(),
            metadata.starts.contiguous().numpy(),
            metadata.heads,
            metadata.window or cache.shape[2],
        )
        with pool_lock():
            stack.run_layers(stream.numpy(), *weights, eps, cache.numpy(), *where, numba.get_num_threads())

    def linear(self, x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
        result = torch.from_numpy(self._matmuls(x.reshape(-1, x.shape[-1]).float(), [weight]))
        return (result if bias is None else result.add_(bias)).view(*x.shape[:-1], -1)

    def add_linear_(self, residual: Tensor, x: Tensor, weight: Weight) -> None:
        self._add_matmul(residual.numpy(), 0, x.contiguous().numpy(), NONE, 0.0, _matrix(weight))

    def norm_linear(self, x: Tensor, scale: Tensor, eps: float, weights: Sequence[Weight]) -> Tensor:
        return torch.from_numpy(self._matmuls(x, weights, scale.numpy(), eps))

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

    def read_convolution(self, weight: Tensor) -> Tensor:
        """A weight that is stored is not read at all. Another is copied out of the mapped checkpoint."""
        if self._convolutions.has_next():
            return weight.to("meta")
        copy = weight.detach().clone()
        release_mapped_pages(weight.data_ptr(), weight.nbytes)
        return copy

    def pack_convolution(self, conv: Convolution, most: int) -> Convolution:
        def packed_by(pack: Callable[[Tensor], Tensor]) -> Tensor:
            return torch.from_numpy(*self._convolutions.next(lambda: [pack(conv.weight).numpy()]))

        outputs, taps, _ = conv.weight.shape
        is_float32 = conv.weight.dtype == torch.float32
        # Its weights are larger, which costs more than it saves on a few samples.
        if (
            is_float32
            and taps == convolution.TAPS
            and (conv.dilation > 1 or (most > _MOST_ROWS and outputs > 1))
        ):
            packed = packed_by(convolution.toom_cook_panels_of)
        elif is_float32 and conv.dilation == 1:
            packed = packed_by(convolution.panels_of)
        else:
            return conv._replace(weight=packed_by(Tensor.contiguous))
        return conv._replace(weight=conv.weight.to("meta"), bias=conv.bias.contiguous(), packed=packed)

    def concatenate(self, tail: Tensor, x: Tensor) -> Tensor:
        return torch.cat(
            [tail, x], 1, out=self._buffers.empty(len(x), tail.shape[1] + x.shape[1], x.shape[2])
        )

    def can_overlap(self) -> bool:
        return can_overlap()

    def overlap(self, work: Callable[[], Any]) -> Overlapped[Any]:
        return Overlapped(work)

    def unpadded_convolve(self, x: Tensor, conv: Convolution) -> Tensor:
        if conv.packed is None:
            return super().unpadded_convolve(x, conv)
        out = self._buffers.empty(len(x), x.shape[1] - conv.reach, len(conv.weight))
        weights = conv.packed.numpy(), conv.bias.numpy()
        with pool_lock():
            for signals in zip(out.numpy(), x.contiguous().numpy(), strict=True):
                if conv.packed.ndim == 3:
                    convolution.convolve(*signals, *weights)
                else:
                    shape = convolution.transformed_shape(x.shape[2], out.shape[1], conv.dilation)
                    room = self._buffers.empty(*shape).numpy()
                    convolution.convolve_seven_taps(*signals, *weights, conv.dilation, room)
        return out

    def convolve(
        self, x: Tensor, conv: Convolution, conv_state: ConvState, residual: Tensor | None = None
    ) -> Signal:
        if conv.snake is None:
            return super().convolve(x, conv, conv_state, residual)
        raw = self.unpadded_convolve(self.with_tail(x, conv, conv_state), conv).contiguous()
        activated = self._buffers.empty(*raw.shape)
        added = _NO_ROWS if residual is None else _samples(residual.contiguous())
        with pool_lock():
            frequency, gain = conv.snake
            activations.add_and_snake(
                _samples(raw), added, frequency.numpy(), gain.numpy(), _samples(activated)
            )
        return Signal(raw, activated)

    def _matmuls(self, x: Tensor, weights: Sequence[Weight], scale: Array = NONE, eps: float = 0.0) -> Array:
        matrices, inputs, start = [_matrix(weight) for weight in weights], x.contiguous().numpy(), 0
        out = np.zeros((len(inputs), sum(len(matrix.packed) for matrix in matrices)), np.float32)
        for matrix in matrices:
            self._add_matmul(out, start, inputs, scale, eps, matrix)
            start += len(matrix.packed)
        return out

    def _add_matmul(self, out: Array, start: int, x: Array, scale: Array, eps: float, matrix: Matrix) -> None:
        if matrix.tensor is None:
            with pool_lock():
                int8.add_matmul(out, start, x, scale, eps, *matrix[1:])
            return
        if len(x) <= _MOST_ROWS:
            with pool_lock():
                matmul.add_matmul(out, start, x, scale, eps, matrix.packed)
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
