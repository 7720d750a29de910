"""The codec's decoder, with state: codes to samples, a chunk at a time, in float32."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional as F

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.kernels.operands import ConvState
from fast_tts._patch.model.alignment import HeadReader
from fast_tts._patch.model.state import FrameState
from fast_tts._patch.model.transfer import upload
from fast_tts._patch.model.transformer import Transformer
from fast_tts._patch.model.vocoder import Convolutions
from fast_tts.alignment.path import STRONGEST
from fast_tts.errors import ModelError

MAX_FRAMES, MAX_ROWS = 8, 16  # In one step. At that size, arithmetic is already the limit.
# Where the attention and the samples begin, in a row of the output.
ATTENTION, HEADER = 2 * MAX_FRAMES, (2 + 2 * STRONGEST) * MAX_FRAMES


class _Memory(NamedTuple):
    """All that a slot carries between steps. Zeros are the start of an utterance."""

    cache: Tensor
    conv_state: Tensor
    position: Tensor


class Codec:
    """Reads each slot's `codes` from where the last step ended.

    Few slots end a chunk at the same frame, so a step gathers those into its rows.
    """

    def __init__(self, module: Any, kernels: Kernels, state: FrameState) -> None:
        slots, max_seq_len, groups = state.codes.shape
        device = state.codes.device
        self._codes, self._reference_frames = state.codes, state.reference_frames
        self.reader: HeadReader | None = None  # Its record goes to the host together with the audio.

        first, rest = module.quantizer.rvq_first, module.quantizer.rvq_rest
        books = [layer._codebook for layer in (*first.vq.layers, *rest.vq.layers)]
        self._codebooks = torch.cat(
            [b.embedding_sum / b.cluster_usage.clamp(min=b.epsilon)[:, None] for b in books]
        )
        self._codebook_starts = torch.arange(groups, device=device) * module.config.codebook_size
        self._codebook_output = torch.cat([first.output_proj.weight, rest.output_proj.weight], 1).flatten(1)

        convolutions = Convolutions(kernels, MAX_FRAMES)
        self._pre_conv = convolutions.causal(module.pre_conv.conv)
        self._input, self._output = module.pre_transformer.input_proj, module.pre_transformer.output_proj
        self._transformer = Transformer(module.pre_transformer, kernels, max_seq_len + MAX_FRAMES)
        self._vocoder = convolutions.vocoder(module)
        self.samples_per_frame = convolutions.samples_per_frame
        self.lookback_frames = convolutions.lookback_frames

        # The cache is a ring, with room for a step's padding beyond the window, in SDPA's blocks of 16.
        self._window: int = module.config.sliding_window
        self._ring = -(-(self._window + MAX_FRAMES) // 16) * 16
        # One more row, which stays zero. A slot's first step reads that, so nothing has to be cleared.
        self._zero_row = slots
        self._memory = _Memory(
            cache=self._transformer.new_cache(slots + 1, self._ring),
            conv_state=torch.zeros(slots + 1, convolutions.state_size, device=device),
            position=torch.zeros(slots + 1, 1, dtype=torch.long, device=device),
        )
        self._sources = [self._zero_row] * slots  # The row that holds each slot's state.

        self.rows: int = min(slots, MAX_ROWS)
        self._selection = torch.zeros(3, self.rows, dtype=torch.long, device=device)
        self._slots, self._source_rows, self._counts = self._selection
        # Each row: the frames' first codes, peaks, attention and samples. The host reads it in one copy.
        self.output = torch.zeros(self.rows, HEADER + MAX_FRAMES * self.samples_per_frame, device=device)
        self.first_codes, self.peaks, attention, self.audio = self.output.tensor_split(
            [MAX_FRAMES, ATTENTION, HEADER], 1
        )
        self._attention = attention.unflatten(1, (MAX_FRAMES, 2, STRONGEST))

    def reset(self, slot: int) -> None:
        self._sources[slot] = self._zero_row

    def save(self, slot: int) -> list[Tensor]:
        return [tensor[self._sources[slot]].clone() for tensor in self._memory]

    def restore(self, slot: int, saved: list[Tensor]) -> None:
        self._sources[slot] = slot
        for tensor, state in zip(self._memory, saved, strict=True):
            tensor[slot] = state

    def select(self, counts: Mapping[int, int]) -> None:
        """Give the next step's first rows to these slots, each for so many frames."""
        # Padding is other slots with no frames, so that no slot is written back twice.
        padding = [slot for slot in range(self.rows) if slot not in counts][: self.rows - len(counts)]
        slots = [*counts, *padding]
        table = [slots, [self._sources[slot] for slot in slots], [*counts.values(), *[0] * len(padding)]]
        upload(self._selection, np.array(table, np.int64))
        for slot in counts:
            self._sources[slot] = slot

    def step(self, kernels: Kernels, rows: slice, frames: int) -> None:
        """Decode the selected frames of each row, padded to `frames`, into `output`."""
        with self._gathered(rows) as memory:
            conv_state = ConvState(memory.conv_state, self._counts[rows, None], frames)
            latents = self._latents(kernels, rows, memory, conv_state)
            samples = self._vocoder(kernels, latents, conv_state)[:, :, 0]
        # The clamp would turn an infinity into a valid sample; this keeps it visible, as NaN.
        samples = samples.clamp(-1, 1).add_(samples * 0)
        self.audio[rows, : samples.shape[1]] = samples
        self.peaks[rows, :frames] = samples.unflatten(1, (frames, -1)).abs().amax(2)

    def skip(self, kernels: Kernels, rows: slice, frames: int) -> None:
        """As `step`, without the costly vocoder, whose state is right again after `lookback_frames`."""
        with self._gathered(rows) as memory:
            self._latents(
                kernels, rows, memory, ConvState(memory.conv_state, self._counts[rows, None], frames)
            )

    @contextmanager
    def _gathered(self, rows: slice) -> Iterator[_Memory]:
        gathered = _Memory(*(tensor.index_select(0, self._source_rows[rows]) for tensor in self._memory))
        yield gathered
        for tensor, changed in zip(self._memory, gathered, strict=True):
            tensor[self._slots[rows]] = changed  # Not `index_copy_`, which MPS lacks before torch 2.8.

    def _latents(self, kernels: Kernels, rows: slice, memory: _Memory, conv_state: ConvState) -> Tensor:
        transformer, position = self._transformer, memory.position
        metadata = transformer.plan(position[:, 0], conv_state.frames, self._ring, window=self._window)
        codes = self._codes[self._slots[rows, None], metadata.positions.clamp(max=self._codes.shape[1] - 1)]
        self.first_codes[rows, : conv_state.frames] = codes[:, :, 0]
        if reader := self.reader:
            slots = self._slots[rows, None]
            steps = (metadata.positions - self._reference_frames[slots] - 1).clamp_(
                0, self._codes.shape[1] - 1
            )
            for half, record in enumerate((reader.positions, reader.weights)):
                self._attention[rows, : conv_state.frames, half] = record[slots, steps, 0]
        vectors = F.embedding(codes + self._codebook_starts, self._codebooks)
        x = kernels.linear(torch.cat([vectors[:, :, 0], vectors[:, :, 1:].sum(2)], -1), self._codebook_output)
        x = kernels.linear(
            kernels.convolve(x, self._pre_conv, conv_state).raw, self._input.weight, self._input.bias
        )

        x = kernels.norm(
            transformer.run_(kernels, x, memory.cache, metadata), transformer.final_norm, transformer.eps
        )
        position.add_(conv_state.counts)
        return kernels.linear(x, self._output.weight, self._output.bias)


def float32_decoder(speech_tokenizer: Any, device: torch.device) -> Any:
    """qwen-tts's decoder if it is exact and in place, or else a new one with the weights read again.

    `from_pretrained(dtype=bfloat16)` rounds the codec too, and casting back does not restore it.
    """
    decoder = speech_tokenizer.decoder
    is_exact = speech_tokenizer.config.dtype == decoder.dtype == torch.float32
    if is_exact and decoder.device == device:
        return decoder
    with torch.device("meta"):
        decoder = type(decoder)(decoder.config)
    path = Path(speech_tokenizer.name_or_path) / "model.safetensors"
    try:
        with safe_open(path, "pt") as file:
            weights = {name: file.get_tensor(f"decoder.{name}") for name in decoder.state_dict()}
    except (OSError, SafetensorError) as error:
        raise ModelError(
            f"cannot read the codec's float32 weights from {path}; load the model again"
        ) from error
    # With the rest copied, nothing holds this mapping of the file once the codec is built.
    weights = {
        name: weight.to(device, torch.float32, copy=not _is_repacked(weight))
        for name, weight in weights.items()
    }
    decoder.load_state_dict(weights, assign=True)
    return decoder


def _is_repacked(weight: Tensor) -> bool:
    """Convolutions are made time-major. One with a single tap or input channel already is."""
    return weight.ndim == 3 and min(weight.shape[1:]) > 1
