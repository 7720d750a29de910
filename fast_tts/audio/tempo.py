"""A change of speed that keeps the pitch, a chunk at a time."""

from contextlib import suppress
from fractions import Fraction

import numpy as np

from fast_tts.audio import SAMPLE_RATE, Samples

_PUSHED_AT_ONCE = 480  # A filter holds back about as much as it was last given.


class Tempo:
    """FFmpeg's atempo filter, for one segment."""

    def __init__(self, speed: float) -> None:
        import av  # Late, so that only a change of speed loads FFmpeg.

        self._av = av
        self._graph = graph = av.filter.Graph()
        # One atempo goes no lower than 0.5, and above 2 it skips samples.
        factors = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        source = graph.add_abuffer(
            format="flt", sample_rate=SAMPLE_RATE, layout="mono", time_base=Fraction(1, SAMPLE_RATE)
        )
        graph.link_nodes(
            source, *(graph.add("atempo", str(factor)) for factor in factors), graph.add("abuffersink")
        )
        graph.configure()
        self._taken = 0

    def change(self, audio: Samples, is_last: bool) -> Samples:
        """What is ready. Some tens of milliseconds stay inside until the next call, or the last."""
        for start in range(0, len(audio), _PUSHED_AT_ONCE):
            piece = np.ascontiguousarray(audio[start : start + _PUSHED_AT_ONCE])
            frame = self._av.AudioFrame.from_ndarray(piece[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, self._taken
            self._taken += len(piece)
            self._graph.push(frame)
        if is_last:
            self._graph.push(None)
        pieces = [audio[:0]]
        with suppress(BlockingIOError, EOFError):
            while True:
                pieces.append(self._graph.pull().to_ndarray()[0])
        return np.concatenate(pieces)
