"""The talker: samples the first code of each frame."""

from typing import Any

import torch
from torch import Tensor

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.operands import LogitsConstraints
from fast_tts._patch.model.alignment import HeadReader
from fast_tts._patch.model.sampling import Sampler
from fast_tts._patch.model.state import FrameState
from fast_tts._patch.model.transfer import InputBuffer
from fast_tts._patch.model.transformer import Transformer, plain_weight
from fast_tts.errors import ModelError

_CONTROL_TOKENS = 1024  # The end of the vocabulary. Of these, only the stop token may be sampled.


class Talker:
    """The talker's weights, each slot's KV cache and settings, and its step."""

    def __init__(self, module: Any, kernels: Kernels, state: FrameState, inputs: InputBuffer) -> None:
        config = module.config
        if config.sliding_window or module.code_predictor.config.sliding_window:
            raise ModelError("this checkpoint uses sliding-window attention, unlike the published models")
        slots, max_seq_len, _ = state.codes.shape
        self.stop_token: int = config.codec_eos_token_id
        self._state = state
        self.transformer = Transformer(module.model, kernels, max_seq_len)
        self._head = kernels.pack(plain_weight(module.codec_head), exact=True)

        device = state.hidden.device
        tokens = torch.arange(config.vocab_size, device=device)
        self._suppressed = (tokens >= config.vocab_size - _CONTROL_TOKENS) & (tokens != self.stop_token)

        self.cache = self.transformer.new_cache(slots, max_seq_len)
        # The text that is not in the prompt: one token for each frame. The last one repeats.
        self.later_text = state.hidden.new_zeros(slots, max_seq_len, config.hidden_size)
        self._sampled = torch.zeros(slots, config.vocab_size, dtype=torch.bool, device=device)

        self.sampler = Sampler(inputs, slots, 1, config.vocab_size)
        self._prompt_length = inputs.add(torch.int64, slots)
        self._min_frames = inputs.add(torch.int64, slots)
        self._penalty = inputs.add(torch.float32, slots, 1, fill=1)
        self.last_text_index = inputs.add(torch.int64, slots)
        self.readers: list[HeadReader] = []  # In the order of their layers.

    def configure(self, slot: int, prompt_length: int, penalty: float, min_frames: int) -> None:
        """Takes effect with the next upload of the inputs."""
        self._prompt_length.host[slot] = prompt_length
        self._penalty.host[slot] = penalty
        self._min_frames.host[slot] = min_frames
        self.last_text_index.host[slot] = 0

    def step(self, kernels: Kernels, rows: slice, length: int) -> None:
        """Feed the latest frame, and sample the next first code. `length` covers every running position."""
        state = self._state.view(rows)
        text_index = torch.minimum(state.frames, self.last_text_index.device[rows])
        text = self.later_text[rows].gather(1, text_index[:, None, None].expand(-1, 1, state.hidden.shape[1]))
        # A row that is not running writes to its next position, and its next real step overwrites that.
        # The clamp is for a row that has filled its cache, and has not been released yet.
        position = (self._prompt_length.device[rows] + state.frames).clamp_(max=self.cache.shape[2] - 1)
        metadata = self.transformer.plan(position, 1, length)
        x, cache, layer, queries = text.add_(state.embedding[:, None]), self.cache[rows], 0, []
        for reader in self.readers:
            self.transformer.run_(kernels, x, cache, metadata, slice(layer, layer := reader.layer))
            queries.append(reader.queries(kernels, x[:, 0]))
        output = self.transformer.run_(kernels, x, cache, metadata, slice(layer, None))
        for reader, own in zip(self.readers, queries, strict=True):
            reader.record(rows, state.frames, position, own, cache[:, :, :length])
        state.frames.add_(state.running)
        self.sample(kernels, rows, output[:, 0])

    def sample_first(self, kernels: Kernels, rows: slice, output: Tensor) -> None:
        """After prefill. The new request's row must be the only one of `rows` that is running."""
        self._sampled[rows].masked_fill_(self._state.running[rows, None], False)
        self.sample(kernels, rows, output)

    def sample(self, kernels: Kernels, rows: slice, output: Tensor) -> None:
        """Sample the running rows' next first codes. `output` has a row for each, or one for all."""
        state, sampled = self._state.view(rows), self._sampled[rows]
        hidden = kernels.norm(output, self.transformer.final_norm, self.transformer.eps)
        logits = kernels.linear(hidden, self._head).expand(len(sampled), -1).contiguous()
        penalty, min_frames = self._penalty.device[rows], self._min_frames.device[rows]
        constraints = LogitsConstraints(sampled, penalty, self._suppressed, min_frames, self.stop_token)
        rule, noise = self.sampler.rule(rows), self.sampler.noise(rows, state.frames)
        code, best, _ = kernels.sample(logits, rule, noise, 0, constraints)

        state.check_finite(best)
        torch.where(state.running[:, None], hidden, state.hidden, out=state.hidden)
        torch.where(state.running, code[:, 0], state.first_code, out=state.first_code)
        sampled.scatter_(1, state.first_code[:, None], True)
