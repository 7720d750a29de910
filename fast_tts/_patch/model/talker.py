"""The talker: reads the prompt, then draws each frame's first code."""

from typing import Any

import torch
from torch import Tensor

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.operands import LogitsConstraints
from fast_tts._patch.model.sampling import Sampler
from fast_tts._patch.model.state import FrameState
from fast_tts._patch.model.transformer import Transformer, plain_weight
from fast_tts.errors import ModelError

_CONTROL_TOKENS = 1024  # The end of the vocabulary; of these, only the stop token may be drawn.
_LONGEST_STAGED = 512  # A longer prompt is bound by arithmetic, so a graph gains little.


class Talker:
    def __init__(self, stock: Any, kernels: Kernels, state: FrameState) -> None:
        config = stock.config
        if config.sliding_window or stock.code_predictor.config.sliding_window:
            raise ModelError("this checkpoint uses sliding-window attention, unlike the published models")
        slots, max_seq_len, _ = state.codes.shape
        self.stop_token: int = config.codec_eos_token_id
        self._state = state
        self._transformer = Transformer(stock.model, kernels, max_seq_len)
        self._head = kernels.pack(plain_weight(stock.codec_head), exact=True)

        device = state.hidden.device
        tokens = torch.arange(config.vocab_size, device=device)
        self._suppressed = (tokens >= config.vocab_size - _CONTROL_TOKENS) & (tokens != self.stop_token)

        self.sampler = Sampler(slots, 1, config.vocab_size, device)
        self._cache = self._transformer.new_cache(slots, max_seq_len)
        self._position = torch.zeros(slots, dtype=torch.long, device=device)
        self._later_text = state.hidden.new_zeros(slots, max_seq_len, config.hidden_size)
        self._last_text = torch.zeros_like(self._position)
        self._min_frames = torch.zeros_like(self._position)
        self._penalty = torch.ones(slots, 1, dtype=torch.float32, device=device)
        self._sampled = torch.zeros(slots, config.vocab_size, dtype=torch.bool, device=device)

        # A graph's addresses are fixed. So it reads a prompt here, and the result is copied to the slot.
        self.longest_staged: int = min(_LONGEST_STAGED, max_seq_len)
        self._staged = self._later_text.new_zeros(1, self.longest_staged, config.hidden_size)
        self._staged_cache = self._transformer.new_cache(1, self.longest_staged)
        self._origin = self._position.new_zeros(1)

    def read(self, kernels: Kernels, slot: int, prompt: Tensor) -> Tensor:
        """Fill a slot's cache from a prompt, which is overwritten. Returns its last output, [1, width]."""
        metadata = self._transformer.plan(self._origin, len(prompt), len(prompt))
        return self._transformer.run_(kernels, prompt[None], self._cache[slot : slot + 1], metadata)[:, -1]

    def stage(self, prompt: Tensor) -> None:
        self._staged.zero_()[0, : len(prompt)] = prompt

    def read_staged(self, kernels: Kernels, _rows: slice, length: int) -> None:
        """The padding comes after the prompt, where no real position looks."""
        metadata = self._transformer.plan(self._origin, length, length)
        self._transformer.run_(kernels, self._staged[:, :length], self._staged_cache, metadata)

    def unstage(self, slot: int, length: int) -> Tensor:
        self._cache[slot, :, :length] = self._staged_cache[0, :, :length]
        return self._staged[:, length - 1]

    def configure(self, slot: int, length: int, later_text: Tensor, penalty: float, min_frames: int) -> None:
        self.set_later_text(slot, 0, later_text)
        self._min_frames[slot].fill_(min_frames)
        self._penalty[slot].fill_(penalty)
        self._sampled[slot].zero_()
        self._position[slot].fill_(length)

    def set_later_text(self, slot: int, start: int, text: Tensor) -> None:
        """From the token that frame `start` reads. The last one repeats."""
        text = text[: self._later_text.shape[1] - start]
        self._later_text[slot, start : start + len(text)] = text
        self._last_text[slot].fill_(start + len(text) - 1)

    def step(self, kernels: Kernels, rows: slice, length: int) -> None:
        """Feed the latest frame and draw the next first code. `length` covers every running position."""
        state, position = self._state.view(rows), self._position[rows]
        text_index = torch.minimum(state.frames, self._last_text[rows])
        text = self._later_text[rows].gather(
            1, text_index[:, None, None].expand(-1, 1, state.hidden.shape[1])
        )
        # A row that is not running writes to its next place, which its next real step overwrites.
        metadata = self._transformer.plan(position, 1, length)
        output = self._transformer.run_(
            kernels, text.add_(state.embedding[:, None]), self._cache[rows], metadata
        )
        position.add_(state.running)
        state.frames.add_(state.running)
        self.sample(kernels, rows, output[:, 0])

    def clear(self, slot: int, length: int) -> None:
        """A NaN left in the cache would pass through the mask into the slot's next request."""
        self._cache[slot, :, : length + 1].zero_()
        self._later_text[slot, 0].zero_()
        self._position[slot].zero_()

    def sample(self, kernels: Kernels, rows: slice, output: Tensor) -> None:
        """Draw the next first code from the last layer's output."""
        state, sampled = self._state.view(rows), self._sampled[rows]
        hidden = kernels.norm(output, self._transformer.final_norm, self._transformer.eps)
        constraints = LogitsConstraints(
            sampled, self._penalty[rows], self._suppressed, self._min_frames[rows], self.stop_token
        )
        rule, noise = self.sampler.rule(rows), self.sampler.noise(rows, state.frames)
        code, best, _ = kernels.sample(kernels.linear(hidden, self._head), rule, noise, 0, constraints)

        state.note_finite(best)
        torch.where(state.running[:, None], hidden, state.hidden, out=state.hidden)
        torch.where(state.running, code[:, 0], state.first_code, out=state.first_code)
        sampled.scatter_(1, state.first_code[:, None], True)
