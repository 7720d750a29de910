"""The codec's convolutions, time-major: every signal is [rows, time, channels].

Each convolution keeps its last inputs, so that chunks join into exactly the one-pass waveform.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.operands import Convolution, ConvState, Signal, Snake

Stage = Callable[[Kernels, Signal, ConvState], Signal]


class Convolutions:
    """Builds stages from qwen-tts's layers, in order, and gives each its part of `ConvState`."""

    def __init__(self, kernels: Kernels, most_frames: int) -> None:
        self._kernels, self._most_frames = kernels, most_frames
        self._lookback = 0.0
        self.samples_per_frame = 1
        self.state_size = 0

    @property
    def lookback_frames(self) -> int:
        """Frames older than this no longer affect the convolutions' state."""
        return math.ceil(self._lookback)

    def causal(self, conv: Any, snake: Any = None) -> Convolution:
        weight = self._kernels.read_convolution(conv.weight).transpose(1, 2)
        return self._packed(self._convolution(weight, conv.bias, conv.dilation[0], _snake(snake)))

    def vocoder(self, module: Any) -> Callable[[Kernels, Tensor, ConvState], Tensor]:
        """Each Snake goes with the convolution before it, which makes every sample once."""
        stages = []
        for upsampler, block in module.upsample:
            stages += [self._upsampler(upsampler.conv), self._convnext(block)]
        first, *blocks, last_snake, last = module.decoder
        entries = [*(block.block[0] for block in blocks), last_snake]
        stages.append(_alone(self.causal(first.conv, entries[0])))
        for block, exit_snake in zip(blocks, entries[1:], strict=True):
            _, upsampler, *units = block.block
            snakes = [*(unit.act1 for unit in units), exit_snake]
            stages.append(self._upsampler(upsampler.conv, snakes[0]))
            stages += map(self._residual, units, snakes[1:])
        stages.append(_alone(self.causal(last.conv)))

        def vocode(kernels: Kernels, x: Tensor, conv_state: ConvState) -> Tensor:
            signal = Signal(x, x)
            for stage in stages:
                signal = stage(kernels, signal, conv_state)
            return signal.raw

        return vocode

    def _convolution(self, weight: Tensor, bias: Tensor, dilation: int, snake: Snake | None) -> Convolution:
        conv = Convolution(weight.detach().contiguous(), bias.detach(), dilation, self.state_size, snake)
        self.state_size += conv.reach * weight.shape[2]
        self._lookback += conv.reach / self.samples_per_frame
        return conv

    def _packed(self, conv: Convolution) -> Convolution:
        return self._kernels.pack_convolution(conv, self._most_frames * self.samples_per_frame)

    def _upsampler(self, module: Any, snake: Any = None) -> Stage:
        """A transposed convolution is a plain one whose output channels hold `stride` samples each."""
        stride, weight = module.stride[0], self._kernels.read_convolution(module.weight)
        weight = weight.unflatten(2, (-1, stride)).flip(2).permute(3, 1, 2, 0).flatten(0, 1)
        conv = self._packed(self._convolution(weight, module.bias.repeat(stride), 1, _snake(snake, stride)))
        self.samples_per_frame *= stride

        def upsample(kernels: Kernels, signal: Signal, conv_state: ConvState) -> Signal:
            wide = kernels.convolve(signal.activated, conv, conv_state)
            return Signal(*(x.reshape(len(x), x.shape[1] * stride, -1) for x in wide))

        return upsample

    def _convnext(self, block: Any) -> Stage:
        norm, widen, module = block.norm, block.pwconv1, block.dwconv.conv
        narrow = block.pwconv2.weight * block.gamma[:, None], block.pwconv2.bias * block.gamma
        depthwise = self._convolution(module.weight.permute(1, 2, 0), module.bias, 1, None)

        def convnext(kernels: Kernels, signal: Signal, conv_state: ConvState) -> Signal:
            windows = kernels.with_tail(signal.raw, depthwise, conv_state).unfold(1, depthwise.reach + 1, 1)
            mixed = (windows.transpose(2, 3) * depthwise.weight).sum(2).add_(depthwise.bias)
            wide = F.gelu(kernels.linear(norm(mixed), widen.weight, widen.bias))
            x = kernels.linear(wide, *narrow).add_(signal.raw)
            return Signal(x, x)

        return convnext

    def _residual(self, unit: Any, next_snake: Any) -> Stage:
        first, second = self.causal(unit.conv1.conv, unit.act2), self.causal(unit.conv2.conv, next_snake)

        def residual(kernels: Kernels, signal: Signal, conv_state: ConvState) -> Signal:
            inner = kernels.convolve(signal.activated, first, conv_state).activated
            return kernels.convolve(inner, second, conv_state, signal.raw)

        return residual


def _alone(conv: Convolution) -> Stage:
    return lambda kernels, signal, conv_state: kernels.convolve(signal.activated, conv, conv_state)


def _snake(module: Any, repeats: int = 1) -> Snake | None:
    if module is None:
        return None
    gain = 1 / (module.beta.exp() + module.no_div_by_zero)
    return Snake(module.alpha.exp().repeat(repeats), gain.repeat(repeats))
