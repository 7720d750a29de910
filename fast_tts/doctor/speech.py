"""Checks of what a model said. The thresholds for audio come from recordings of the published model."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.doctor.report import Finding, judge
from fast_tts.results import Chunk
from fast_tts.text.words import words_of

_OUR_FAULT = (
    "fast_tts is at fault: try --dtype float32 or --torch-device cpu, and report it with doctor --json"
)
_MODEL_FAULT = "download the checkpoint again; for a clone, use a clean clip and its exact transcript"

# Rounding flips near ties, which cost almost nothing. A wrong forward pass costs about 3.
_MOST_SHORTFALL = {"float32": 0.001, "bfloat16": 0.1, "int8": 0.1}
_LEAST_SNR_DB = 45  # What TF32 leaves. A codec that loses its state gives about 20.
_NOISE_HNR_DB = -7.0  # Clean speech measures from -4.7 to 5.2, and white noise about -10.
_MOST_HNR_LOSS_DB = 1.0
_ODD_HNR_DECAY_DB, _MOST_HNR_DECAY_DB = 4.0, 6.0  # Clean speech loses up to 2.8 after its first seconds.
_MOST_LIKENESS_LOSS, _MOST_LIKENESS_DECAY = 0.01, 0.15
_MOST_WORD_ERRORS = 0.25
_END_SAMPLES = 2 * SAMPLE_RATE  # The "first seconds" and the "last seconds".
_HNR_FRAME = SAMPLE_RATE * 30 // 1000
_PITCH_LAGS = slice(SAMPLE_RATE // 400, SAMPLE_RATE // 80 + 1)
_QUIET = 0.01
_AROUND_A_JOIN = SAMPLE_RATE // 100


def check_codes(codes: int, same: float, shortfall: float, dtype: str) -> Finding:
    whose = "the unquantised model's" if dtype == "int8" else "qwen-tts's"
    summary = f"{same:.1%} of {codes} codes are {whose} first choice; mean shortfall {shortfall:.4f}"
    advice = "int8 harms this checkpoint; use --quantize none" if dtype == "int8" else _OUR_FAULT
    passed = shortfall <= _MOST_SHORTFALL[dtype]
    return judge(passed, summary, advice, codes=codes, same=same, shortfall=shortfall)


def check_codec(streamed: Samples, one_pass: Samples) -> Finding:
    snr = snr_db(one_pass, streamed)
    passed = snr >= _LEAST_SNR_DB or np.array_equal(streamed, one_pass)
    return judge(
        passed, f"streamed audio has an SNR of {snr:.0f} dB against one whole pass", _OUR_FAULT, snr_db=snr
    )


def check_harmonics(streamed: Samples, one_pass: Samples) -> Finding:
    starts = range(0, max(1, len(streamed) - SAMPLE_RATE // 2), SAMPLE_RATE)
    ours, theirs = (
        [harmonic_to_noise_db(audio[start : start + SAMPLE_RATE]) for start in starts]
        for audio in (streamed, one_pass)
    )
    by_second = ("/".join("-" if db is None else f"{db:.1f}" for db in series) for series in (ours, theirs))
    summary = "harmonic-to-noise ratio by second {} dB; qwen-tts's decode {}".format(*by_second)
    values: dict[str, Any] = {"hnr_db": ours, "stock_hnr_db": theirs}
    for our, their in zip(ours, theirs, strict=True):
        if their is not None and (our is None or our < their - _MOST_HNR_LOSS_DB):
            return Finding("fail", summary, _OUR_FAULT, values)

    # Clean voices differ too much for any fixed threshold, so only a fall counts.
    first, rest = harmonic_to_noise_db(streamed[:_END_SAMPLES]), harmonic_to_noise_db(streamed[_END_SAMPLES:])
    is_long = len(streamed) >= 2 * _END_SAMPLES
    if is_long and first is not None and rest is not None and first - rest > _ODD_HNR_DECAY_DB:
        advice = f"the voice gets rougher after its first seconds, in qwen-tts's decode too; {_MODEL_FAULT}"
        return Finding("fail" if first - rest > _MOST_HNR_DECAY_DB else "warn", summary, advice, values)
    whole = harmonic_to_noise_db(streamed)
    has_pitch = whole is not None and whole > _NOISE_HNR_DB
    return judge(has_pitch, summary, f"the speech is noise, or a whisper; {_MODEL_FAULT}", "warn", **values)


def check_likeness(likeness: Callable[[Samples], float], streamed: Samples, one_pass: Samples) -> Finding:
    """No cosine is known to mean "the same voice", so compare with qwen-tts's and with the start."""
    ends = (slice(_END_SAMPLES), slice(-_END_SAMPLES, None))
    (first, last), theirs = ([likeness(audio[end]) for end in ends] for audio in (streamed, one_pass))
    summary = f"cosine to the reference {first:.3f} at first and {last:.3f} at last; qwen-tts's decode "
    summary += "{:.3f} and {:.3f}".format(*theirs)
    values = {"first": first, "last": last, "stock_first": theirs[0], "stock_last": theirs[1]}
    if not max(theirs[0] - first, theirs[1] - last) <= _MOST_LIKENESS_LOSS:
        return Finding("fail", summary, _OUR_FAULT, values)
    if first - last > _MOST_LIKENESS_DECAY:
        return Finding("warn", summary, f"the voice drifts from its reference; {_MODEL_FAULT}", values)
    return Finding("ok", summary, values=values)


def check_audio(chunks: Sequence[Chunk]) -> Finding:
    audio = np.concatenate([chunk.audio for chunk in chunks])
    if not np.isfinite(audio).all():
        return Finding("fail", "the audio holds NaN", _MODEL_FAULT)
    quietest = min(
        max(float(np.abs(chunk.audio).max()) for chunk in segment) for segment in _segments(chunks)
    )
    if quietest < _QUIET:
        return Finding("fail", f"a segment is silent: it peaks at {quietest:.4f}", _MODEL_FAULT)
    joins = list(accumulate(len(chunk.audio) for chunk in chunks[:-1]))
    clicks = sum(_is_click(audio, join) for join in joins)
    summary = f"finite, not silent, and {clicks} of {len(joins)} joins click"
    return judge(
        clicks == 0, summary, _OUR_FAULT, peak=float(np.abs(audio).max()), joins=len(joins), clicks=clicks
    )


def check_segments(chunks: Sequence[Chunk], text: str) -> Finding:
    segments = _segments(chunks)
    reasons = [segment[-1].finish_reason for segment in segments]
    if None in reasons or words_of(" ".join(segment[0].segment for segment in segments)) != words_of(text):
        return Finding("fail", "a segment was dropped, repeated or moved", _OUR_FAULT)
    stopped = reasons.count("stop")
    summary = f"{len(segments)} spoken in order, and the model ended {stopped} of them"
    advice = f"speech ran on until it was cut off; {_MODEL_FAULT}"
    return judge(stopped == len(segments), summary, advice, "warn", finish_reasons=reasons)


def check_speed(chunks: Sequence[Chunk], first_audio_sec: float, total_sec: float) -> Finding:
    speed = sum(chunk.duration for chunk in chunks) / total_sec
    summary = f"first audio after {1000 * first_audio_sec:.0f} ms, {speed:.2f}x real time"
    advice = "playback will wait to buffer; use a GPU, or write files with --output"
    return judge(speed >= 1, summary, advice, "warn", time_to_first_audio=first_audio_sec, speed=speed)


def check_words(transcript: str, error_rate: float) -> Finding:
    summary = f"word error rate {error_rate:.0%}: {transcript!r}"
    advice = f"the speech is not the text; listen to it, and {_MODEL_FAULT}"
    return judge(
        error_rate <= _MOST_WORD_ERRORS, summary, advice, word_error_rate=error_rate, transcript=transcript
    )


def _segments(chunks: Sequence[Chunk]) -> list[list[Chunk]]:
    segments: list[list[Chunk]] = []
    for chunk in chunks:
        if chunk.timing["chunk_index"] == 0 or not segments:
            segments.append([])
        segments[-1].append(chunk)
    return segments


def snr_db(reference: Samples, audio: Samples) -> float:
    signal, noise = (float(np.square(x, dtype=np.float64).sum()) for x in (reference, audio - reference))
    return 10 * math.log10((signal + 1e-20) / (noise + 1e-20))


def harmonic_to_noise_db(audio: Samples) -> float | None:
    """Return the mean of 10 log10(r / (1 - r)), where r is the autocorrelation's peak from 80 to 400 Hz.

    It is taken over 30 ms frames at half overlap, without the quiet ones. None if all are quiet.
    """
    if len(audio) < _HNR_FRAME:
        return None
    frames = sliding_window_view(audio.astype(np.float64), _HNR_FRAME)[:: _HNR_FRAME // 2]
    frames = frames[np.abs(frames).max(1) >= _QUIET]
    if not len(frames):
        return None
    power = np.abs(np.fft.rfft(frames - frames.mean(1, keepdims=True), 2 * _HNR_FRAME)) ** 2
    correlation = np.fft.irfft(power)
    peaks = (correlation[:, _PITCH_LAGS].max(1) / (correlation[:, 0] + 1e-20)).clip(1e-3, 1 - 1e-3)
    return float(np.mean(10 * np.log10(peaks / (1 - peaks))))


def _is_click(audio: Samples, join: int) -> bool:
    """Whether the step into sample `join` is audible, and far larger than any within 10 ms of it."""
    start = max(0, join - _AROUND_A_JOIN)
    steps = np.abs(np.diff(audio[start : join + _AROUND_A_JOIN]))
    return bool(steps[join - start - 1] > max(_QUIET, 3 * np.delete(steps, join - start - 1).max()))
