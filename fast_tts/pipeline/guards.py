"""Guards against the model's failures. The published model's longest known pause is 15 frames."""

from collections.abc import Collection, Sequence

import numpy as np

from fast_tts.audio import SILENT_PEAK, Samples
from fast_tts.results import FinishReason

# These are in frames of 80 ms.
_KEPT_SILENCE_FIRST, _KEPT_SILENCE_LATER = 2, 4  # Before a segment. Later, it is the gap between sentences.
_HOLD_AFTER, _END_AFTER = 12, 50  # A silence or a loop is held back, and then ends its segment.
_LONGEST_PERIOD = 4


class OutputGuard:
    """Passes one utterance's frames on, except those that a guard drops."""

    def __init__(self, guards: Collection[str], is_first: bool) -> None:
        self.fired: list[str] = []
        self.finish_reason: FinishReason | None = None
        self.skipped_frames = 0  # Of leading silence.
        self._guards = guards
        self._kept_silence = _KEPT_SILENCE_FIRST if is_first else _KEPT_SILENCE_LATER
        self._held: list[Samples] = []
        self._has_sound = False
        self._silent_run = 0
        self._codes: list[float] = []  # The latest first.
        self._repeats = [0] * _LONGEST_PERIOD  # For each period: how many frames have repeated with it.

    def filter(
        self, audio: Samples, first_codes: Sequence[float], peaks: Sequence[float], ending: str | None
    ) -> Samples:
        """`first_codes` and `peaks` have an item for each frame of `audio`. `ending` is the finish reason."""
        codes = [*first_codes[::-1], *self._codes]
        if peaks and not self._held and min(peaks) >= SILENT_PEAK and len(set(codes)) == len(codes):
            # Most chunks have no silence and no repeated code, and need no look at each frame.
            self._has_sound, self._silent_run = True, 0
            self._codes, self._repeats = codes[:_LONGEST_PERIOD], [0] * _LONGEST_PERIOD
            return audio
        runs = [self._count_runs(code, peak) for code, peak in zip(first_codes, peaks, strict=True)]
        if not self._held and all(not silent and loop <= _HOLD_AFTER for silent, loop in runs):
            self._has_sound |= bool(runs)
            return audio

        passed = [audio[:0]]
        for frame, (silent_run, loop) in zip(np.split(audio, len(runs)) if runs else (), runs, strict=True):
            silence = silent_run if "endless_silence" in self._guards else 0
            is_leading = not self._has_sound and "leading_silence" in self._guards
            if is_leading and not silent_run and len(self._held) > self._kept_silence:
                self.fired.append("leading_silence")
                self.skipped_frames = len(self._held) - self._kept_silence
                del self._held[: -self._kept_silence]
            self._has_sound |= not silent_run
            self._held.append(frame)
            if max(silence, loop) >= _END_AFTER:
                return self._end("silence" if silence >= loop else "loop", passed)
            if max(silence, loop) <= _HOLD_AFTER and not (is_leading and silent_run):
                passed += self._held
                self._held.clear()
        has_failed = ending not in (None, "max_new_tokens") and self._held and not self._has_sound
        if has_failed and "endless_silence" in self._guards:
            return self._end("silence", passed)
        return np.concatenate(passed + self._held if ending else passed)

    def _count_runs(self, code: float, peak: float) -> tuple[int, int]:
        """For how many frames there has been silence, and a loop that is not silent."""
        self._silent_run = self._silent_run + 1 if peak < SILENT_PEAK else 0
        codes, loop = self._codes, 0
        if code in codes:
            for period, earlier in enumerate(codes):
                self._repeats[period] = self._repeats[period] + 1 if code == earlier else 0
            loop = max(self._repeats) if "loop" in self._guards and not self._silent_run else 0
        else:
            self._repeats = [0] * _LONGEST_PERIOD
        self._codes = [code, *codes[: _LONGEST_PERIOD - 1]]
        return self._silent_run, loop

    def _end(self, reason: FinishReason, passed: list[Samples]) -> Samples:
        self.finish_reason = reason
        self.fired.append("endless_silence" if reason == "silence" else "loop")
        return np.concatenate(passed + self._held[:1])  # One frame is left to fade out.
