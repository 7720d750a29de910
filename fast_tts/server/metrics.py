"""What Prometheus reads. No label holds anything that a client sent."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_FIRST_AUDIO_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """One server's counters and gauges."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "fast_tts_requests",
            "Requests and WebSocket utterances that ended",
            ["outcome"],
            registry=registry,
        )
        self.segments = Counter(
            "fast_tts_segments", "Segments that ended", ["finish_reason"], registry=registry
        )
        self.audio = Counter("fast_tts_audio_seconds", "Audio that was made", registry=registry)
        self.underruns = Counter(
            "fast_tts_underruns", "Chunks too late for a listener who plays at once", registry=registry
        )
        self.first_audio = Histogram(
            "fast_tts_first_audio_seconds",
            "From an utterance's first text to its first audio",
            buckets=_FIRST_AUDIO_BUCKETS,
            registry=registry,
        )
        self.in_flight = Gauge("fast_tts_requests_in_flight", "Speaking or waiting", registry=registry)
        self.slots = Gauge("fast_tts_slots", "The most streams in a batch", registry=registry)
        self.busy_slots = Gauge("fast_tts_slots_busy", "Streams in the batch", registry=registry)
        self.model_loaded = Gauge("fast_tts_model_loaded", "0 while it is unloaded", registry=registry)
        for outcome in ("complete", "cancelled", "refused", "failed"):
            self.requests.labels(outcome)
