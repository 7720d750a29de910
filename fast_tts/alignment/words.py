"""The words of one segment, with their times.

The step loop only adds to a list here. The times are worked out by the thread that first asks for them, so
audio never waits for them, and a program that never asks does not pay for them.
"""

import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fast_tts.alignment.estimate import estimate
from fast_tts.alignment.path import Attention, Path
from fast_tts.alignment.pauses import find_pauses, find_sound, peaks_of
from fast_tts.audio import FRAME_SEC, SAMPLE_RATE, Samples
from fast_tts.results import Word, WordSource
from fast_tts.text.lexicon import Wording
from fast_tts.text.words import is_speakable, usual_seconds, word_spans

_EARLY_FRAMES, _LATE_FRAMES = 4, 2  # How far from a pause the head may move on to the word after it.
_APART = np.array([0, 1e-3])  # Moves the end of a word away from the start of one that touches it.
_lock = threading.RLock()  # It is not in each object, so that a chunk can be pickled.


class Timing(NamedTuple):
    """The start and the end of each word that the model was given, in seconds from the segment's start."""

    source: WordSource
    times: NDArray[np.float64]  # [words, 2]

    def to_json(self) -> list[object]:
        return [self.source, *np.rint(1000 * self.times).astype(int).ravel().tolist()]

    @classmethod
    def from_json(cls, stored: Sequence[object]) -> "Timing":
        source: WordSource = "attention" if stored[0] == "attention" else "estimate"
        return cls(source, np.array(stored[1:], float).reshape(-1, 2) / 1000)


class SegmentWords:
    """All chunks of a segment share one. Whoever places the segment in an output sets `start_sec`."""

    def __init__(self, wording: Wording, speed: float = 1.0) -> None:
        self.wording, self.start_sec = wording, 0.0
        self.duration = 0.0  # So far.
        self.skipped_frames = 0  # The leading silence that a guard dropped.
        self.finish_reason: str | None = None
        self._speed = speed
        self._peaks: list[float] = []
        self._attention: list[Attention] = []
        self._given: list[Word] = []
        self._given_source: WordSource = "estimate"
        self._chunk_ends: list[tuple[int, int]] = []  # The attention's parts and the given words, so far.
        self._of_chunks: list[tuple[Word, ...]] = []
        self._path: Path | None = None
        self._parts_followed = 0
        self._timing: Timing | None = None

    @classmethod
    def stored(cls, wording: Wording, duration: float, timing: Timing) -> "SegmentWords":
        """Return a whole segment of one chunk. If the times are not of these words, they are estimated."""
        words = cls(wording)
        words.end_chunk(duration, "stop")
        words._timing = timing if len(timing.times) == len(word_spans(wording.spoken)) else None
        return words

    @classmethod
    def estimated(cls, wording: Wording, audio: Samples, speed: float) -> "SegmentWords":
        """As `stored`, for audio that has no times."""
        words = cls(wording, speed)
        words.add(peaks_of(audio, speed).tolist(), None)
        words.end_chunk(len(audio) / SAMPLE_RATE, "stop")
        return words

    def moved(self, cut_sec: float, speed: float, duration: float) -> "SegmentWords":
        """Return the words of a whole segment whose start has been cut off, and which was then sped up."""
        source, times = self.timing()
        return self.stored(
            self.wording, duration, Timing(source, ((times - cut_sec) / speed).clip(0, duration))
        )

    def add(self, peaks: Sequence[float], attention: Attention | None) -> None:
        """Take the next frames, as the model made them."""
        self._peaks += peaks
        if attention:
            self._attention.append(attention)

    def add_words(self, words: Sequence[Word], source: WordSource) -> None:
        """Take the next words from a server, which has spoken this segment alone and at the normal speed."""
        self._given += words
        self._given_source = source

    def end_chunk(self, seconds: float, finish_reason: str | None) -> None:
        self.duration += seconds
        self._chunk_ends.append((len(self._attention), len(self._given)))
        self.finish_reason = finish_reason

    def timing(self) -> Timing:
        """Return the times of all words. Until the segment has ended, they are a guess that may change."""
        with _lock:
            if self._timing is not None:
                return self._timing
            if not self.finish_reason:
                return self._guess()
            self._timing = timing = self._guess()
            self._peaks, self._attention, self._given, self._path = [], [], [], None
            return timing

    def all(self, start_sec: float | None = None) -> tuple[Word, ...]:
        """Return the words as they are written, for a segment that starts at `start_sec`."""
        return self._written(self.timing().times, self.start_sec if start_sec is None else start_sec)

    def of_chunk(self, index: int) -> tuple[Word, ...]:
        """Return the words that were decided between the chunk before and this one."""
        with _lock:
            while (next_index := len(self._of_chunks)) <= index:
                earlier = [word for words in self._of_chunks for word in words]
                is_last = bool(self.finish_reason) and next_index == len(self._chunk_ends) - 1
                words = self.all() if is_last else self._written(self._decided(next_index), self.start_sec)
                # An estimate that takes over in the middle must not go back behind what was given out.
                since = earlier[-1].end if earlier else 0.0
                self._of_chunks.append(
                    tuple(Word(text, max(a, since), max(b, since)) for text, a, b in words[len(earlier) :])
                )
            return self._of_chunks[index]

    def _decided(self, index: int) -> NDArray[np.float64]:
        """Return the times of the first words: those that were sure when a chunk was made."""
        parts, given = self._chunk_ends[index]
        if self._timing is not None:
            return np.zeros((0, 2))
        if given:
            return self._given_times()[:given]
        if not parts or not self._is_trusted(path := self._follow(parts)):
            return np.zeros((0, 2))
        states = path.states(only_decided=True)
        frames = self._frames_of_words(path, states)
        # A word's end is the start of the next one, which a pause that is still going on would move.
        is_sound = self._is_sound(len(path))
        sure = min(len(states), np.flatnonzero(is_sound).max(initial=0) - _EARLY_FRAMES) - _LATE_FRAMES - 1
        return self._in_seconds(frames[: np.count_nonzero(frames[1:, 0] < sure)])

    def _guess(self) -> Timing:
        spans = word_spans(self.wording.spoken)
        if self._given and (len(self._given) == len(spans) or not self.finish_reason):
            rest = np.full((max(0, len(spans) - len(self._given)), 2), np.inf)
            return Timing(self._given_source, np.concatenate([self._given_times(), rest])[: len(spans)])
        if self._attention and self._is_trusted(path := self._follow(len(self._attention))):
            return Timing("attention", self._in_seconds(self._frames_of_words(path, path.states())))
        frames = max(1, round(self.duration * self._speed / FRAME_SEC)) + self.skipped_frames
        is_sound = self._is_sound(frames) if self._peaks else np.ones(frames, bool)
        if not self.finish_reason:
            usual = round(usual_seconds(self.wording.spoken) / FRAME_SEC)
            is_sound = np.pad(is_sound, (0, max(1, usual - int(is_sound.sum()))), constant_values=True)
        words = [self.wording.spoken[start:end] for start, end in spans]
        return Timing("estimate", self._in_seconds(estimate(words, is_sound)))

    def _follow(self, parts: int) -> Path:
        tokens = self._attention[parts - 1].tokens
        if self._path is None or self._path.tokens != tokens or parts < self._parts_followed:
            self._path, self._parts_followed = Path(tokens), 0
        for attention in self._attention[self._parts_followed : parts]:
            self._path.add(attention.rows)
        self._parts_followed = parts
        return self._path

    def _is_trusted(self, path: Path) -> bool:
        has_ended = self.finish_reason == "stop" and self._parts_followed == len(self._attention)
        return path.quality(self._is_sound(len(path)), has_ended).is_good

    def _is_sound(self, frames: int) -> NDArray[np.bool_]:
        return find_sound(np.array(self._peaks[:frames], np.float32))

    def _frames_of_words(self, path: Path, states: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return each word's start and end. One that the path has not reached starts at the very end."""
        spoken, token_starts = self.wording.spoken, [*path.tokens.starts, len(self.wording.spoken)]
        token_frames = np.searchsorted(states, np.arange(1, len(token_starts) + 1)).astype(float)
        # A token that the path jumped over gets the first half of the frame.
        token_frames[1:] += 0.5 * (token_frames[1:] == token_frames[:-1])
        letters = [_first_letter(spoken, *span) for span in pairwise([*token_starts, len(spoken)])]
        places, firsts = np.unique(letters, return_index=True)  # A rare character takes several tokens.
        words = [_first_letter(spoken, *span) for span in word_spans(spoken)]
        starts = np.interp(words, places, token_frames[firsts])
        ends = np.append(starts[1:], len(path))
        for first, after in find_pauses(self._is_sound(len(path))):
            # The head moves on when a pause begins, but the next word starts only where the sound resumes.
            word = int(np.searchsorted(starts, first - _EARLY_FRAMES))
            if after == len(path):
                ends = np.maximum(starts, np.minimum(ends, first))
                continue
            if first:
                word = max(1, word, int(np.searchsorted(starts, after, "right")) - 1)
                word += (
                    word + 1 < len(starts)
                    and starts[word] < first
                    and starts[word + 1] <= after + _LATE_FRAMES
                )
            if word < len(starts) and starts[word] <= after + _LATE_FRAMES:
                starts[word:], ends[word:] = np.maximum(starts[word:], after), np.maximum(ends[word:], after)
                starts[word] = after
                ends[word - 1 : word] = np.maximum(starts[word - 1 : word], first)
        return np.stack([starts, ends], 1)

    def _in_seconds(self, frames: NDArray[np.float64]) -> NDArray[np.float64]:
        seconds = (frames - self.skipped_frames) * FRAME_SEC / self._speed
        return seconds.clip(0, self.duration if self.finish_reason else None).round(3)

    def _given_times(self) -> NDArray[np.float64]:
        times = np.array([word[1:] for word in self._given], float) / self._speed
        return times.clip(0, self.duration if self.finish_reason else None)

    def _written(self, times: NDArray[np.float64], start_sec: float) -> tuple[Word, ...]:
        """Return the written words that these first spoken words cover."""
        wording, spoken_spans = self.wording, word_spans(self.wording.spoken)
        if not len(times):
            return ()
        spans = word_spans(wording.text)
        if wording.replacements or len(spans) != len(spoken_spans):
            places = wording.places_in_spoken(np.array(spans))
            places[-1, 1] = len(wording.spoken)  # With the closing mark that it may have gained.
            known = np.array(spoken_spans[: len(times)]) - _APART
            is_known = places[:, 1] <= (known[-1, 1] + 1e-3 if len(times) < len(spoken_spans) else np.inf)
            times = np.interp(places[is_known] - _APART, known.ravel(), times.ravel())
        return tuple(
            Word(wording.text[first:last], round(start_sec + start, 3), round(start_sec + end, 3))
            for (first, last), (start, end) in zip(spans, times.tolist(), strict=False)
        )


def _first_letter(text: str, start: int, end: int) -> int:
    return next((at for at in range(start, min(end, len(text))) if is_speakable(text[at])), start)
