"""Samples that wait for the audio callback, and the preroll that holds them back."""

from collections import deque

import numpy as np
import soxr

from fast_tts.audio import Samples


class SampleQueue:
    """One thread adds, and the callback takes. Each field has one writer, so the callback needs no lock."""

    def __init__(self, source_rate: int, rate: int) -> None:
        self.rate = rate
        self._resampler = soxr.ResampleStream(source_rate, rate, 1) if rate != source_rate else None
        self.chunks: deque[Samples] = deque()
        self.added = self.released = 0  # The callback takes only the samples that have been released.
        self.ended = False
        # Written by the callback:
        self.taken = 0
        self.silence_since = self.silence_after_end = 0
        self._offset = 0

    @property
    def buffered_sec(self) -> float:
        return max(0, self.added - self.taken) / self.rate

    @property
    def playable_sec(self) -> float:
        return (self.released - self.taken) / self.rate

    @property
    def is_holding(self) -> bool:
        return self.released < self.added

    def add(self, audio: Samples | None, preroll_sec: float, after_a_break: bool = False) -> bool:
        """Queue samples, or None for the end. Returns whether there was an underrun before them.

        At the start, after an underrun and `after_a_break`, samples are held until `preroll_sec` is buffered.
        """
        was_playing = self.released > 0 and not (self.is_holding or after_a_break)
        is_underrun = was_playing and self.taken == self.released
        samples = np.zeros(0, np.float32) if audio is None else audio
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last=audio is None)
        if len(samples):
            self.chunks.append(samples)
            self.added += len(samples)
        if audio is None or (was_playing and not is_underrun) or self.buffered_sec >= preroll_sec:
            self.released = self.added
        self.ended = audio is None
        return is_underrun

    def fill(self, block: Samples) -> None:
        """Copy into [frames, channels], and fill the rest with silence."""
        ended, filled = self.ended, 0
        count = min(len(block), self.released - self.taken)
        while filled < count:
            piece = self.chunks[0][self._offset : self._offset + count - filled]
            block[filled : filled + len(piece)] = piece[:, None]
            filled += len(piece)
            self._offset += len(piece)
            if self._offset == len(self.chunks[0]):
                self.chunks.popleft()
                self._offset = 0
        block[filled:] = 0
        self.taken += filled
        self.silence_since = (0 if filled else self.silence_since) + len(block) - filled
        if ended:
            self.silence_after_end += len(block) - filled
