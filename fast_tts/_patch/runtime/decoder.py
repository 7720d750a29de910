"""Runs the codec: on a CUDA stream of its own where it can, so that frames are generated meanwhile."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.model.codec import ATTENTION, HEADER, MAX_FRAMES, Codec
from fast_tts._patch.model.transfer import Download
from fast_tts._patch.runtime.graphs import CodecGraph
from fast_tts.alignment.path import STRONGEST
from fast_tts.audio import Samples

_FEW_ROWS = 4  # Up to these, padding costs less than another step.


class Decoded(NamedTuple):
    """One slot's audio, with the first code, the peak and the attention of each frame."""

    audio: Samples
    first_codes: list[float]
    peaks: list[float]
    attention: NDArray[np.float32]


class PendingAudio:
    """The output of some codec steps, on its way to the host."""

    def __init__(self, slots: list[int], samples_per_frame: int) -> None:
        self._slots, self._samples_per_frame = slots, samples_per_frame
        self.steps: list[tuple[dict[int, int], Download]] = []

    def is_ready(self) -> bool:
        return not self.steps or self.steps[-1][1].is_ready()

    def wait(self) -> dict[int, Decoded]:
        parts: dict[int, list[Decoded]] = {slot: [] for slot in self._slots}
        for batch, download in self.steps:
            output = download.wait()
            attention = output[:, ATTENTION:HEADER].copy().reshape(len(output), MAX_FRAMES, -1)
            for row, ((slot, frames), header) in enumerate(
                zip(batch.items(), output[:, :ATTENTION].tolist(), strict=True)
            ):
                # A copy, or a chunk that is kept would keep the whole batch's pinned memory.
                audio = output[row, HEADER : HEADER + frames * self._samples_per_frame].copy()
                peaks = header[MAX_FRAMES : MAX_FRAMES + frames]
                parts[slot].append(Decoded(audio, header[:frames], peaks, attention[row, :frames]))
        return {slot: each[0] if len(each) == 1 else _joined(each) for slot, each in parts.items()}


def _joined(parts: list[Decoded]) -> Decoded:
    return Decoded(
        np.concatenate([np.zeros(0, np.float32), *(part.audio for part in parts)]),
        [code for part in parts for code in part.first_codes],
        [peak for part in parts for peak in part.peaks],
        np.concatenate([np.zeros((0, 2 * STRONGEST), np.float32), *(part.attention for part in parts)]),
    )


def batches_of(counts: Mapping[int, int], most_rows: int) -> Iterator[dict[int, int]]:
    """Padding costs as much as real frames, so a batch holds similar lengths, and fills its graph."""
    lengths: dict[int, list[int]] = {}
    for slot, count in counts.items():
        lengths.setdefault((count - 1).bit_length(), []).append(slot)
    for slots in lengths.values():
        while slots:
            rows = min(most_rows, max(_FEW_ROWS, 1 << (len(slots).bit_length() - 1)))
            yield {slot: counts[slot] for slot in slots[:rows]}
            del slots[:rows]


class Decoder:
    """Only this class touches the codec's state, and only on `stream`, so that work on it stays in order."""

    def __init__(self, codec: Codec, graph: CodecGraph, batches: bool) -> None:
        self.stream: Any = None
        self._codec = codec
        self._graph = graph
        self._most_rows = codec.rows if batches else 1
        self._device = codec.output.device

    def start(self, frames: Mapping[int, int], exclusive: bool = False) -> PendingAudio:
        """Queue the next so many frames of each slot. If `exclusive`, later frames wait until it is done."""
        codec = self._codec
        pending = PendingAudio(list(frames), codec.samples_per_frame)
        with self._on_stream(exclusive):
            for batch in self._run(frames):
                width = HEADER + max(batch.values()) * codec.samples_per_frame
                pending.steps.append((batch, Download(codec.output[: len(batch), :width])))
        return pending

    def prime(self, kernels: Kernels, slot: int, frames: int) -> list[Tensor]:
        """Decode a clone's reference, and drop its audio. Returns a copy of the state that this leaves."""
        codec = self._codec
        skipped = max(0, frames - codec.lookback_frames)
        # Exclusive, or releasing the slot could clear the codes while they are being read.
        with self._on_stream(exclusive=True):
            for start in range(0, skipped, MAX_FRAMES):
                codec.select({slot: min(skipped - start, MAX_FRAMES)})
                codec.skip(kernels, slice(0, 1), MAX_FRAMES)
            for _ in self._run({slot: frames - skipped}):
                pass
            return codec.save(slot)

    def restore(self, slot: int, primed: list[Tensor]) -> None:
        with self._on_stream():
            self._codec.restore(slot, primed)

    def _run(self, frames: Mapping[int, int]) -> Iterator[dict[int, int]]:
        """Run the steps, and yield each one's batch while its result is in the codec's output."""
        for start in range(0, max(frames.values()), MAX_FRAMES):
            counts = {slot: min(count - start, MAX_FRAMES) for slot, count in frames.items() if count > start}
            for batch in batches_of(counts, self._most_rows):
                self._codec.select(batch)
                self._graph(range(len(batch)), max(batch.values()))
                yield batch

    @contextmanager
    def _on_stream(self, exclusive: bool = False) -> Iterator[None]:
        if self.stream is None:
            yield
            return
        accelerator = torch.get_device_module(self._device)
        main = accelerator.current_stream(self._device)
        self.stream.wait_stream(main)  # For the codes.
        with accelerator.stream(self.stream):
            yield
        if exclusive:
            main.wait_stream(self.stream)
