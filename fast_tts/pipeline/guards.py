"""Guards against the model's failures. They are generous: none was tried on the published weights."""

from collections import deque
from collections.abc import Collection, Sequence

import numpy as np

from fast_tts.audio import Samples
from fast_tts.results import FinishReason

_SILENT_PEAK = 0.002  # -54 dB
# In frames of 80 ms:
_LEAD_OF_THE_FIRST, _LEAD_OF_THE_REST = (
    2,
    4,
)  # What stays of a leading silence. Later, it is the sentences' gap.
_PASSED, _ENDLESS = (
    12,
    50,
)  # A silence or a loop is held back after the first, and ends its segment at the second.
_LONGEST_PERIOD = 4


class OutputGuard:
    """Passes one utterance's frames on, less those that a guard drops."""

    def __init__(self, guards: Collection[str], is_first: bool) -> None:
        self.fired: list[str] = []
        self.finish_reason: FinishReason | None = None
        self._guards = guards
        self._lead = _LEAD_OF_THE_FIRST if is_first else _LEAD_OF_THE_REST
        self._held: list[Samples] = []
        self._heard = False
        self._silent_run = 0
        self._codes: deque[int] = deque(maxlen=_LONGEST_PERIOD)  # The latest first.
        self._repeats = [0] * _LONGEST_PERIOD

    def filter(self, audio: Samples, first_codes: Sequence[int], is_final: bool) -> Samples:
        passed = [audio[:0]]
        for frame, code in zip(
            np.split(audio, len(first_codes)) if first_codes else (), first_codes, strict=True
        ):
            silence, loop = self._runs(frame, code)
            is_lead = not self._heard and "leading_silence" in self._guards
            if is_lead and not self._silent_run and len(self._held) > self._lead:
                self.fired.append("leading_silence")
                del self._held[: -self._lead]
            self._heard |= not self._silent_run
            self._held.append(frame)
            if max(silence, loop) >= _ENDLESS:
                return self._end("silence" if silence >= loop else "loop", passed)
            if max(silence, loop) <= _PASSED and not (is_lead and self._silent_run):
                passed += self._held
                self._held.clear()
        if is_final and self._held and not self._heard and "endless_silence" in self._guards:
            return self._end("silence", passed)
        return np.concatenate(passed + self._held if is_final else passed)

    def _runs(self, frame: Samples, code: int) -> tuple[int, int]:
        """For how many frames there has been silence, and a loop. A guard that is off counts none."""
        self._silent_run = self._silent_run + 1 if np.abs(frame).max() < _SILENT_PEAK else 0
        for period, earlier in enumerate(self._codes):
            self._repeats[period] = self._repeats[period] + 1 if code == earlier else 0
        self._codes.appendleft(code)
        return (
            self._silent_run if "endless_silence" in self._guards else 0,
            max(self._repeats) if "loop" in self._guards and not self._silent_run else 0,
        )

    def _end(self, reason: FinishReason, passed: list[Samples]) -> Samples:
        self.finish_reason = reason
        self.fired.append("endless_silence" if reason == "silence" else "loop")
        return np.concatenate(passed + self._held[:1])  # One frame is left to fade out.
