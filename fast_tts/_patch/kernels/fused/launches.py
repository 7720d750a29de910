"""Which Triton kernel serves each operation, over what grid."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from fast_tts._patch.kernels import quantiser
from fast_tts._patch.kernels.fused import attention, convolution, int8, matmul, sampling
from fast_tts._patch.kernels.noise import Noise
from fast_tts._patch.kernels.operands import (
    AttentionMetadata,
    Convolution,
    ConvState,
    LogitsConstraints,
    Sampled,
    SamplingRule,
    Signal,
)
from fast_tts._patch.kernels.plain import Kernels
from fast_tts._patch.kernels.quantiser import Int8Weight
from fast_tts._patch.kernels.settings import tf32_matmuls
from fast_tts._patch.kernels.tuning import Card, Tile, Tuning

_SMALLEST_DOT = 16
_BATCH_ROWS = 4  # From this many streams, the codec's step counts as a batch.
_MOST_PARTS = 16
_MOST_INPUT_PARTS, _SHORTEST_SPAN, _SUMS_AT_ONCE = 8, 256, 128
_TAIL_CHANNELS = 32
_VECTOR_BYTES = 16
_THREAD_REGISTERS, _PROGRAM_REGISTERS = 255, 65536


def launch_now(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    kernel[grid](*arguments, **options)


class _Matmul(NamedTuple):
    """The operands of one matmul. With `adds`, its result is added to `out`."""

    x: Tensor
    scale: Tensor | None
    eps: float
    weight: Tensor
    bias: Tensor | None
    out: Tensor
    gated: bool
    adds: bool


def _are_samples_aligned(signal: Tensor) -> bool:
    """Whether each sample of [rows, time, channels] can be read in whole vectors."""
    row_stride, channels, size = signal.stride(0), signal.shape[2], signal.element_size()
    return all(at % _VECTOR_BYTES == 0 for at in (signal.data_ptr(), row_stride * size, channels * size))


class FusedKernels(Kernels):
    """Launches the Triton kernels.

    With `uses_tf32`, the codec's convolutions are one TF32 matmul, as qwen-tts's are on a GPU. A weight that
    is a key of `quantised` is read in that int8 form, except by cuBLAS, which takes over for many rows.
    """

    def __init__(
        self,
        tuning: Tuning,
        launch: Callable[..., None] = launch_now,
        uses_tf32: bool = False,
        card: Card | None = None,
        quantised: Mapping[Tensor, Int8Weight] | None = None,
    ) -> None:
        self.uses_tf32, self.quantizes = uses_tf32, bool(quantised)
        self._tuning, self._card = tuning, card or Card()
        self._launcher = launch
        self._quantised = quantised or {}

    def reads_as_int8(self, weight: Tensor) -> bool:
        return weight in self._quantised

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if x.numel() > self._tuning.most_rows * x.shape[-1]:
            return super().linear(x, weight, bias)
        return self._matmul(x.reshape(-1, x.shape[-1]), weight, bias=bias).view(*x.shape[:-1], -1)

    def add_linear_(self, residual: Tensor, x: Tensor, weight: Tensor) -> None:
        if len(x) > self._tuning.most_rows:
            super().add_linear_(residual, x, weight)
        else:
            self._matmul(x, weight, residual=residual)

    def norm_linear(self, x: Tensor, scale: Tensor, eps: float, weights: Sequence[Tensor]) -> Tensor:
        if len(x) > self._tuning.most_rows:
            return super().norm_linear(x, scale, eps, weights)
        (weight,) = weights
        return self._matmul(x, weight, scale=scale, eps=eps)

    def norm_gated(self, x: Tensor, scale: Tensor, eps: float, gate_up: Sequence[Tensor]) -> Tensor:
        if len(x) > self._tuning.most_rows:
            return super().norm_gated(x, scale, eps, gate_up)
        (weight,) = gate_up
        return self._matmul(x, weight, scale=scale, eps=eps, gated=True)

    def attend(
        self, qkv: Tensor, qk_scale: Tensor | None, eps: float, cache: Tensor, metadata: AttentionMetadata
    ) -> Tensor:
        tuning, heads, steps = self._tuning, metadata.heads, metadata.steps
        rows, cache_length, _, dim = cache.shape
        out = qkv.new_empty(rows * steps, heads * dim)
        starts = metadata.starts.expand(rows)
        inputs = qkv, qk_scale, metadata.rope, starts, cache, out
        strides = starts.stride(0), cache.stride(0), eps
        block_dim = max(_SMALLEST_DOT, next_power_of_2(dim))
        shape = {"HEADS": heads, "KV_HEADS": metadata.kv_heads, "DIM": dim, "BLOCK_DIM": block_dim}

        if steps > 1 or metadata.window:
            self._launch(
                attention.attend_many,
                (heads, cdiv(steps, _SMALLEST_DOT), rows),
                *(*inputs, *strides, steps, metadata.window or cache_length, cache_length),
                **shape,
                BLOCK=_SMALLEST_DOT,
                PRECISION=self._precision(qkv),
                num_stages=1,
                num_warps=8,
            )
            return out

        # A long past is divided, until there are enough programs to fill the card.
        parts = min(
            metadata.length // tuning.keys_per_part, tuning.attention_programs // (rows * heads), _MOST_PARTS
        )
        splits = qkv.new_empty(rows, heads, parts, dim + 2, dtype=torch.float32) if parts > 1 else None
        self._launch(
            attention.attend_one,
            (heads, max(parts, 1), rows),
            *(*inputs, splits, *strides),
            **shape,
            BLOCK_KEYS=min(tuning.key_block * 2 // cache.element_size(), next_power_of_2(cache_length)),
            num_warps=tuning.attention_warps,
        )
        if splits is not None:
            sizes = {"DIM": dim, "BLOCK_DIM": block_dim, "BLOCK_PARTS": _MOST_PARTS}
            self._launch(attention.merge_splits, (rows * heads,), splits, out, parts, **sizes)
        return out

    def sample(
        self,
        logits: Tensor,
        rule: SamplingRule,
        noise: Noise,
        index: int,
        constraints: LogitsConstraints | None = None,
        table: Tensor | None = None,
    ) -> Sampled:
        rows, vocabulary = logits.shape
        width = 0 if table is None else table.shape[1]
        sampled = Sampled(
            code=logits.new_empty(rows, 1, dtype=torch.long),
            best=logits.new_empty(rows, 1, dtype=torch.float32),
            embedding=logits.new_empty(rows, 1, width),
        )
        self._launch(
            sampling.sample,
            (rows,),
            *(logits, *rule, noise.keys, noise.gains, noise.frames),
            *(constraints or [None] * len(LogitsConstraints._fields)),
            *(table, *sampled, index, noise.codes_per_step, vocabulary, width),
            BLOCK=next_power_of_2(vocabulary),
            BLOCK_WIDTH=next_power_of_2(max(width, 1)),
            num_warps=self._tuning.sampling_warps,
        )
        return sampled

    def convolve(
        self, x: Tensor, conv: Convolution, conv_state: ConvState, residual: Tensor | None = None
    ) -> Signal:
        tuning, (rows, time, channels) = self._tuning, x.shape
        if rows >= _BATCH_ROWS and tuning.batch_cublas:
            with tf32_matmuls() if self.uses_tf32 else nullcontext():
                return Kernels().convolve(x, conv, conv_state, residual)
        x = x.contiguous()
        outputs, taps, _ = conv.weight.shape
        out = x.new_empty(rows, time, outputs)
        activated = torch.empty_like(out) if conv.snake else out
        tail = conv_state.of(conv) if conv.reach else x  # Like the other placeholders, it is never read.
        is_aligned = _are_samples_aligned(x) and _are_samples_aligned(tail)
        if rows * time <= tuning.short_samples:
            tile = tuning.short_signal
        else:
            tile = tuning.batch_signal if rows >= _BATCH_ROWS else tuning.long_signal
        self._launch(
            convolution.convolve,
            (cdiv(rows * time, tile.rows), cdiv(outputs, tile.outputs)),
            *(x, tail, conv.weight, conv.bias, out if residual is None else residual),
            *(conv.snake or (conv.bias, conv.bias)),
            *(out, activated, tail.stride(0), channels, rows * time, time, taps, conv.dilation, outputs),
            *(int(residual is not None), int(conv.snake is not None)),
            **self._tiling(tile, x) | ({"PRECISION": "tf32"} if self.uses_tf32 else {}),
            ALIGNED=is_aligned,
        )
        if conv.reach:
            self._launch(
                convolution.update_conv_state,
                (rows, cdiv(channels, _TAIL_CHANNELS)),
                *(x, tail, conv_state.counts, tail.stride(0), channels),
                *(time, conv.reach, time // conv_state.frames),
                BLOCK_REACH=max(64, next_power_of_2(conv.reach)),
                BLOCK_IN=_TAIL_CHANNELS,
                ALIGNED=is_aligned,
            )
        return Signal(out, activated)

    def _matmul(
        self,
        x: Tensor,
        weight: Tensor,
        *,
        scale: Tensor | None = None,
        eps: float = 0.0,
        bias: Tensor | None = None,
        gated: bool = False,
        residual: Tensor | None = None,
    ) -> Tensor:
        x = x if x.stride(1) == 1 else x.contiguous()
        out = x.new_empty(len(x), len(weight) // (1 + gated)) if residual is None else residual
        multiply = self._by_vectors if len(x) <= self._tuning.vector_rows else self._by_tiles
        multiply(_Matmul(x, scale, eps, weight, bias, out, gated, residual is not None))
        return out

    def _by_vectors(self, job: _Matmul) -> None:
        tuning, (rows, inputs), outputs = self._tuning, job.x.shape, job.out.shape[1]
        weight, *scales = self._quantised.get(job.weight) or (job.weight, None, None)
        exact = job.weight if self.reads_as_int8(job.weight) and job.scale is None else None
        block_in = next_power_of_2(max(weight.shape[1], _VECTOR_BYTES))
        row_bytes = block_in * job.x.element_size()
        block_out = max(1, tuning.vector_bytes // (row_bytes * (1 + job.gated)))
        block_out = min(block_out, next_power_of_2(outputs))
        self._launch(
            matmul.matvec,
            (rows, cdiv(outputs, block_out)),
            *(job.x, job.scale, weight, *scales, exact, job.bias, job.out),
            *(job.x.stride(0), inputs, outputs, job.eps),
            GATED=job.gated,
            ADD=job.adds,
            BLOCK_OUT=block_out,
            BLOCK_IN=block_in,
            num_warps=min(16, max(4, row_bytes // (32 * tuning.vector_bytes_per_thread))),
        )

    def _by_tiles(self, job: _Matmul) -> None:
        tuning, x, (rows, inputs), outputs = self._tuning, job.x, job.x.shape, job.out.shape[1]
        is_few = rows <= 2 * tuning.few_rows.rows
        tile = tuning.few_rows if is_few else tuning.many_rows
        if x.dtype == torch.float32:  # Its three TF32 matmuls need the registers.
            tile = tile._replace(input_bytes=tile.input_bytes // 2)
        weight, block_scales, column_scales = self._quantised.get(job.weight) or (job.weight, None, None)
        if column_scales is not None:
            tile = tile._replace(input_bytes=min(tile.input_bytes, quantiser.BLOCK * x.element_size()))
            if job.scale is None:
                x, column_scales = self._add_outliers(job, column_scales), None

        span = self._span(inputs, cdiv(outputs, tile.outputs), tile) if job.adds and is_few else inputs
        parts = cdiv(inputs, span)
        out = job.out if parts == 1 else x.new_empty(parts, rows, outputs, dtype=torch.float32)
        self._launch(
            matmul.matmul,
            (cdiv(rows, tile.rows), cdiv(outputs, tile.outputs), parts),
            *(x, job.scale, weight, block_scales, column_scales, job.bias, out),
            *(x.stride(0), inputs, outputs, job.eps, rows, span),
            GATED=job.gated,
            ADD=job.adds and parts == 1,
            **self._tiling(tile, x),
        )
        if parts > 1:
            grid, size = (cdiv(rows * outputs, _SUMS_AT_ONCE),), rows * outputs
            sizes = {"BLOCK_PARTS": _MOST_INPUT_PARTS, "BLOCK_SIZE": _SUMS_AT_ONCE}
            self._launch(matmul.add_parts, grid, out, job.out, parts, size, **sizes)

    def _span(self, inputs: int, programs: int, tile: Tile) -> int:
        """Return how many inputs a program sums. They are divided until the programs fill the card.

        It does not depend on the rows, so that a stream's sums do not change with the size of a small batch.
        """
        wanted = self._tuning.programs_per_processor * self._card.processors
        parts = max(1, min(wanted // programs, inputs // _SHORTEST_SPAN, _MOST_INPUT_PARTS))
        whole = max(quantiser.BLOCK, tile.input_bytes // 2)  # Whole blocks of int8, and whole steps.
        return cdiv(inputs, parts * whole) * whole

    def _add_outliers(self, job: _Matmul, column_scales: Tensor) -> Tensor:
        """Add the outliers' part of the result, and return the other inputs for the int8 weight."""
        assert job.adds, "only the projections that add to the residual have an input with no norm"
        (rows, inputs), outputs, rest = job.x.shape, job.out.shape[1], job.x.new_empty(job.x.shape)
        self._launch(
            int8.add_outliers,
            (rows,),
            *(job.x, column_scales, job.weight, job.out, rest, job.x.stride(0), inputs, outputs),
            BLOCK_OUT=next_power_of_2(outputs),
            BLOCK_IN=next_power_of_2(inputs),
            num_warps=8,
        )
        return rest

    def _tiling(self, tile: Tile, x: Tensor) -> dict[str, Any]:
        return {
            "BLOCK_ROWS": tile.rows,
            "BLOCK_OUT": tile.outputs,
            "BLOCK_IN": tile.input_bytes // x.element_size(),
            "PRECISION": self._precision(x),
            "num_warps": tile.warps,
            "num_stages": tile.stages,
        }

    def _precision(self, x: Tensor) -> str | None:
        if x.dtype != torch.float32:
            return None
        return "ieee" if self._card.is_amd else self._tuning.float32_precision

    def _launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        if not self._card.is_amd:  # Without a limit, the assembler spills registers to fit more programs.
            threads = 32 * options.get("num_warps", 4)
            options["maxnreg"] = min(_THREAD_REGISTERS, _PROGRAM_REGISTERS // threads)
        if self._tuning.overlap:
            options["launch_pdl"] = True
        self._launcher(
            kernel, grid, *arguments, OVERLAP=self._tuning.overlap, enable_fp_fusion=True, **options
        )
