"""Many listeners at once, for the benchmark. Each asks again as soon as its speech has been made."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np

from fast_tts.audio import SAMPLE_RATE, Samples


def run_load_test(speak: Callable[[int], Iterable[Samples]], clients: int, requests: int) -> dict[str, float]:
    """`speak` takes a seed. Each client joins when the one before has audio.

    Audio counts from when the last has joined until every one has finished so many requests.
    """
    arrivals: list[tuple[float, float]] = []  # When, and how many seconds.
    first_audio_ms: list[float] = []
    late: list[float] = []
    finished: list[float] = []
    over = threading.Event()

    def listen(seed: int, has_joined: threading.Event) -> None:
        asked_at, playing_until = perf_counter(), 0.0
        for audio in speak(seed):
            now, seconds = perf_counter(), len(audio) / SAMPLE_RATE
            if over.is_set():
                return
            if not playing_until:
                first_audio_ms.append(1000 * (now - asked_at))
            elif now > playing_until:
                late.append(now)
            playing_until = max(playing_until, now) + seconds
            arrivals.append((now, seconds))
            has_joined.set()

    def client(number: int, has_joined: threading.Event) -> None:
        done = 0
        try:
            while not over.is_set():
                listen(number + clients * done, has_joined)
                done += 1
                if done == requests:
                    finished.append(perf_counter())
                if len(finished) == clients:
                    return
        finally:
            over.set()
            has_joined.set()

    with ThreadPoolExecutor(clients) as threads:
        try:
            outcomes = []
            for number in range(clients):
                outcomes.append(threads.submit(client, number, has_joined := threading.Event()))
                has_joined.wait()
            started = perf_counter()
            for outcome in outcomes:
                outcome.result()
        finally:
            over.set()
    ended = max(finished)
    return {
        "audio_per_second": sum(seconds for at, seconds in arrivals if started < at <= ended)
        / (ended - started),
        "first_audio_p50_ms": float(np.percentile(first_audio_ms, 50)),
        "first_audio_p95_ms": float(np.percentile(first_audio_ms, 95)),
        "underruns": len(late),
        "chunks": len(arrivals),
    }
