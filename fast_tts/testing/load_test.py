"""Many clients at once, for the benchmark. Each sends a new request as soon as its last one has ended."""

import http.client
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

import numpy as np

from fast_tts.audio import SAMPLE_RATE, PlaybackClock


def run_load_test(speak: Callable[[int], Iterable[float]], clients: int, requests: int) -> dict[str, float]:
    """`speak` takes a seed, and yields each chunk's seconds. Each client joins when the one before has audio.

    Audio counts from when the last has joined until every one has finished so many requests.
    """
    arrivals: list[tuple[float, float]] = []  # When, and how many seconds.
    first_audio_ms: list[float] = []
    late: list[float] = []
    finished: list[float] = []
    over = threading.Event()

    def listen(seed: int, has_joined: threading.Event) -> None:
        asked_at, clock = perf_counter(), PlaybackClock()
        for seconds in speak(seed):
            now = perf_counter()
            if over.is_set():
                return
            if not clock.ends_at:
                first_audio_ms.append(1000 * (now - asked_at))
            if clock.add(seconds, now):
                late.append(now)
            arrivals.append((now, seconds))
            if not has_joined.is_set():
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


def run_http_load_test(port: int, body: Mapping[str, Any], clients: int, requests: int) -> dict[str, float]:
    """The same against a server on this machine. Each client keeps its connection, and asks for `pcm`."""
    local = threading.local()

    def speak(seed: int) -> Iterator[float]:
        if not hasattr(local, "connection"):
            local.connection = http.client.HTTPConnection("127.0.0.1", port)
        request = json.dumps({**body, "response_format": "pcm", "seed": seed}).encode()
        local.connection.request("POST", "/v1/audio/speech", request)
        response = local.connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"the server answered {response.status}: {response.read().decode()}")
        while data := response.read1(1 << 16):
            yield len(data) / (2 * SAMPLE_RATE)

    return run_load_test(speak, clients, requests)
