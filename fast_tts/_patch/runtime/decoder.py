"""Runs the codec: on a stream of its own where it can, so that the next frames are made meanwhile."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.model.codec import MAX_FRAMES, Codec
from fast_tts._patch.runtime.graphs import CodecGraph, upload
from fast_tts.audio import Samples

# Waits for each slot's samples.
PendingAudio = Callable[[], dict[int, Samples]]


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
        # Padding would cost a CPU as much as real frames.
        groups = [frames] if self._batches else [{slot: count} for slot, count in frames.items()]
        with self._on_stream():
            pieces = {slot: parts for group in groups for slot, parts in self._run(group).items()}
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
                upload(codec.counts, {slot: min(skipped - start, MAX_FRAMES)})
                codec.skip(kernels, slice(slot, slot + 1), MAX_FRAMES)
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
        pieces = {slot: [codec.audio[slot, :0]] for slot in frames}
        for start in range(0, max(frames.values()), MAX_FRAMES):
            counts = {slot: min(count - start, MAX_FRAMES) for slot, count in frames.items() if count > start}
            upload(codec.counts, counts)
            self._graph(list(counts), max(counts.values()))
            for slot, count in counts.items():
                pieces[slot].append(codec.audio[slot, : count * codec.samples_per_frame].clone())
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
