"""The code predictor: completes a frame from its first code, with one pass for each of the other 15."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.model.sampling import Sampler
from fast_tts._patch.model.state import FrameState
from fast_tts._patch.model.transfer import InputBuffer
from fast_tts._patch.model.transformer import Transformer, joined_weight, plain_weight


class Predictor:
    """The predictor's weights, each slot's KV cache and settings, and its step."""

    def __init__(self, talker: Any, kernels: Kernels, state: FrameState, inputs: InputBuffer) -> None:
        module = talker.code_predictor
        slots, _, groups = state.codes.shape
        self._state = state
        self._codebook_size: int = module.config.vocab_size
        self._transformer = Transformer(module.model, kernels, groups)
        self.layers = self._transformer.layers
        self._heads = [kernels.pack(plain_weight(head), exact=True) for head in module.lm_head]
        self._first_table: Tensor = talker.model.codec_embedding.weight.detach().to(state.hidden.dtype)
        self._tables = joined_weight(module.model.codec_embedding)
        device = self._tables.device
        self._table_starts = torch.arange(groups - 1, device=device) * self._codebook_size

        # What each pass is fed: the last code's embedding, with the 1.7B's projection folded in.
        projection = module.small_to_mtp_projection
        self._projection = None
        if not isinstance(projection, nn.Identity):
            self._projection = plain_weight(projection), projection.bias.detach()
        self._pass_inputs = [
            self._projected(kernels, table) for table in self._tables.split(self._codebook_size)
        ]

        self.sampler = Sampler(inputs, slots, groups - 1, self._codebook_size)
        self.cache = self._transformer.new_cache(slots, groups)
        # Every frame passes over the same positions: the first two together, then one at a time.
        starts = torch.arange(groups, device=device)[:, None]
        self._passes = [self._transformer.plan(starts[0], 2, 2)]
        for position in range(2, groups):
            self._passes.append(
                self._transformer.plan(starts[position].clone(), 1, position + 1, sees_all=True)
            )

    def step(self, kernels: Kernels, rows: slice) -> None:
        """Append a frame to `codes`, and leave its embedding for the talker."""
        state, cache, transformer = self._state.view(rows), self.cache[rows], self._transformer
        rule, noise = self.sampler.rule(rows), self.sampler.noise(rows, state.frames)
        # The stop token halts its row here, on the device, and is never written where the codec reads.
        state.running.logical_and_(state.first_code < self._codebook_size)
        codes, scores = [(state.first_code * state.running)[:, None]], []
        first = F.embedding(codes[0], self._first_table)

        x = self._projected(kernels, torch.cat([state.hidden[:, None], first], 1))
        for index, (metadata, head, table) in enumerate(
            zip(self._passes, self._heads, self._pass_inputs, strict=True)
        ):
            output = transformer.run_(kernels, x, cache, metadata)[:, -1]
            logits = kernels.norm_linear(output, transformer.final_norm, transformer.eps, [head])
            code, best, x = kernels.sample(logits, rule, noise, index, table=table)
            codes.append(code)
            scores.append(best)

        state.check_finite(torch.cat(scores, 1))
        frame = torch.cat(codes, 1)[:, None]
        state.embedding.copy_(self.embed(frame[:, 0]))
        state.codes.scatter_(
            1, (state.reference_frames + state.frames)[:, None, None].expand_as(frame), frame
        )

    def embed(self, frames: Tensor) -> Tensor:
        """[frames, groups] of codes to the talker's input, [frames, width]."""
        rest = F.embedding(frames[:, 1:] + self._table_starts, self._tables)
        return torch.cat([F.embedding(frames[:, :1], self._first_table), rest], 1).sum(1)

    def _projected(self, kernels: Kernels, x: Tensor) -> Tensor:
        return kernels.linear(x, *self._projection) if self._projection else x
