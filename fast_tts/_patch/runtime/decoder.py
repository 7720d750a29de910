"""Runs the codec: on a stream of its own where it can, so that the next frames are made meanwhile."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.model.codec import MAX_FRAMES, Codec
from fast_tts._patch.runtime.graphs import CodecGraph
from fast_tts.audio import Samples

# Waits for each slot's samples.
PendingAudio = Callable[[], dict[int, Samples]]

_FEW_ROWS = 4  # Up to these, padding costs less than another step.


def batches_of(counts: Mapping[int, int], most_rows: int) -> Iterator[dict[int, int]]:
    """Padding costs as much as real frames, so batches are of like lengths, and fill their graphs."""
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
        self._batches = batches
        self._device = codec.audio.device

    def start(self, frames: Mapping[int, int]) -> PendingAudio:
        """Begin to decode each slot's next so many frames."""
        with self._on_stream():
            pieces = self._run(frames)
            samples = torch.cat([part for parts in pieces.values() for part in parts])
            samples = samples.to("cpu", non_blocking=self.stream is not None)
            copied = None if self.stream is None else torch.get_device_module(self._device).Event()
            if copied is not None:
                copied.record(self.stream)
        sizes = [count * self._codec.samples_per_frame for count in frames.values()]

        def wait() -> dict[int, Samples]:
            if copied is not None:
                copied.synchronize()
            # Copies, or a chunk that is kept would keep the whole batch's pinned memory.
            return {
                slot: part.numpy().copy() for slot, part in zip(frames, samples.split(sizes), strict=True)
            }

        return wait

    def prime(self, kernels: Kernels, slot: int, frames: int) -> list[Tensor]:
        """Pass over a clone's reference, unheard. Returns a copy of the state that this leaves."""
        codec = self._codec
        skipped = max(0, frames - codec.lookback_frames)
        with self._on_stream():
            for start in range(0, skipped, MAX_FRAMES):
                codec.select({slot: min(skipped - start, MAX_FRAMES)})
                codec.skip(kernels, slice(0, 1), MAX_FRAMES)
            self._run({slot: frames - skipped})
            return [tensor.clone() for tensor in codec.memory(slot)]

    def restore(self, slot: int, primed: list[Tensor]) -> None:
        with self._on_stream():
            for tensor, saved in zip(self._codec.memory(slot), primed, strict=True):
                tensor.copy_(saved)

    def reset(self, slot: int) -> None:
        with self._on_stream():
            for tensor in self._codec.memory(slot):
                tensor.zero_()

    def _run(self, frames: Mapping[int, int]) -> dict[int, list[Tensor]]:
        codec = self._codec
        pieces = {slot: [codec.audio[0, :0]] for slot in frames}
        for start in range(0, max(frames.values()), MAX_FRAMES):
            counts = {slot: min(count - start, MAX_FRAMES) for slot, count in frames.items() if count > start}
            for batch in batches_of(counts, codec.rows if self._batches else 1):
                codec.select(batch)
                self._graph(range(len(batch)), max(batch.values()))
                audio = codec.audio[: len(batch)].clone()
                for row, (slot, count) in enumerate(batch.items()):
                    pieces[slot].append(audio[row, : count * codec.samples_per_frame])
        return pieces

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        if self.stream is None:
            yield
            return
        accelerator = torch.get_device_module(self._device)
        self.stream.wait_stream(accelerator.current_stream(self._device))  # For the codes.
        with accelerator.stream(self.stream):
            yield
