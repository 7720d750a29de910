"""Prefill: embeds a prompt, fills its slot's KV cache, and samples its first code."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.settings import without_cudnn_attention
from fast_tts._patch.model.prompt import NOTHING, Prompt
from fast_tts._patch.model.talker import Talker
from fast_tts._patch.model.transfer import InputBuffer, as_array, upload
from fast_tts._patch.model.transformer import plain_weight

_LONGEST_PADDED = 512  # A longer prompt is limited by arithmetic, so a graph gains little.


class Prefill:
    """`stage` uploads a prompt in one copy. Then `padded_step` or `exact_step` does the rest on the device.

    The text embedding table may be on the host. Its rows are then looked up there, and uploaded.
    """

    def __init__(self, module: Any, kernels: Kernels, talker: Talker, inputs: InputBuffer) -> None:
        self._talker, self._inputs, self._plain_kernels = talker, inputs, kernels
        _, max_seq_len, width = talker.later_text.shape
        self._text_table: Tensor = module.model.text_embedding.weight.detach()
        self._host_table = as_array(self._text_table) if self._text_table.device.type == "cpu" else None
        self._code_table: Tensor = module.model.codec_embedding.weight.detach()
        projection = module.text_projection
        self._activation = projection.act_fn
        self._projection = [
            (plain_weight(fc), fc.bias) for fc in (projection.linear_fc1, projection.linear_fc2)
        ]

        self._slot = inputs.add(torch.int64, 1)
        self._length = inputs.add(torch.int64, 1, fill=1)
        self._speaker_position = inputs.add(torch.int64, 1)
        self._reference_start = inputs.add(torch.int64, 1)
        self._speaker = inputs.add(torch.float32, width)
        self._codec_ids = inputs.add(torch.int32, max_seq_len)
        # The first token of the later text, and then the prompt's tokens.
        self._text = inputs.add(self._text_table.dtype, max_seq_len + 1, self._text_table.shape[1])

        self._positions = torch.arange(max_seq_len, device=talker.cache.device)[:, None]
        self._reference = talker.later_text.new_zeros(max_seq_len, width)
        # A graph's addresses are fixed. So it fills this cache, and then copies that to the slot's.
        self.longest_padded: int = min(_LONGEST_PADDED, max_seq_len)
        self._scratch_cache = talker.transformer.new_cache(1, self.longest_padded)

    @staticmethod
    def input_bytes(module: Any, max_seq_len: int) -> int:
        table = module.model.text_embedding.weight
        return (max_seq_len + 1) * (table.shape[1] * table.element_size() + 4) + 4 * module.config.hidden_size

    def stage(self, slot: int, prompt: Prompt, reference_frames: Tensor | None) -> None:
        """Upload the prompt, together with all other inputs. `reference_frames` are a clone's, embedded."""
        length, start = len(prompt), len(prompt) - (0 if reference_frames is None else len(reference_frames))
        self._slot.host[0], self._length.host[0], self._reference_start.host[0] = slot, length, start
        self._codec_ids.host[:length] = prompt.codec_ids
        self._speaker_position.host[0] = prompt.speaker_position
        if prompt.reference and prompt.reference.embedding is not None:
            self._speaker.host[:] = prompt.reference.embedding
        if reference_frames is not None:
            self._reference[start:length] = reference_frames

        ids = [prompt.later_text_ids[0], *prompt.text_ids]
        if self._host_table is None:
            self._inputs.upload(self._text, 0)
            self._text.device[: len(ids)] = self._look_up(ids)
        else:
            self._text.host[: len(ids)] = self._host_table[ids]
            self._inputs.upload(self._text, len(ids))

    def exact_step(self, kernels: Kernels, slot: int, length: int) -> None:
        rows = slice(slot, slot + 1)
        self._talker.sample_first(kernels, rows, self._run(kernels, length, self._talker.cache[rows])[-1:])

    def padded_step(self, kernels: Kernels, _rows: slice, length: int) -> None:
        """For any slot, and any prompt up to `length`."""
        output = self._run(kernels, length, self._scratch_cache)
        self._talker.cache[self._slot.device, :, :length] = self._scratch_cache[:, :, :length]
        self._talker.sample_first(kernels, slice(None), output.index_select(0, self._length.device - 1))

    def add_later_text(self, slot: int, ids: list[int], start: int) -> None:
        """Set the tokens that the slot's frames read, from frame `start` on."""
        talker = self._talker
        ids = ids[: talker.later_text.shape[1]]
        if len(ids) > start:
            talker.later_text[slot, start : len(ids)] = self._project(self._look_up(ids[start:]))
            talker.last_text_index.host[slot] = len(ids) - 1
            self._inputs.upload(talker.last_text_index)

    def _run(self, kernels: Kernels, length: int, cache: Tensor) -> Tensor:
        """The last layer's output for the staged prompt: [length, width]."""
        text, positions = self._project(self._text.device[: length + 1]), self._positions[:length]
        self._talker.later_text[self._slot.device, 0] = text[:1]

        ids = self._codec_ids.device[:length]
        codes = F.embedding(ids.clamp(min=0), self._code_table).to(text.dtype)
        codes.masked_fill_((ids == NOTHING)[:, None], 0)
        codes = torch.where(
            positions == self._speaker_position.device, self._speaker.device.to(text.dtype), codes
        )
        codes = torch.where(positions >= self._reference_start.device, self._reference[:length], codes)
        # The padding holds earlier prompts. No real position attends to it, but a NaN would pass the mask.
        x = (text[1:] + codes).masked_fill_(positions >= self._length.device, 0)

        transformer = self._talker.transformer
        with without_cudnn_attention():
            return transformer.run_(kernels, x[None], cache, transformer.plan(positions[0], length, length))[
                0
            ]

    def _look_up(self, ids: list[int]) -> Tensor:
        if self._host_table is None:
            on_device = self._positions.new_empty(len(ids))
            upload(on_device, np.array(ids, np.int64))
            return F.embedding(on_device, self._text_table)
        rows = self._text.device.new_empty(len(ids), self._text_table.shape[1])
        upload(rows.view(torch.uint8), self._host_table[ids].view(np.uint8))
        return rows

    def _project(self, rows: Tensor) -> Tensor:
        (first, first_bias), (second, second_bias) = self._projection
        linear = self._plain_kernels.linear
        return linear(self._activation(linear(rows.to(first.dtype), first, first_bias)), second, second_bias)
