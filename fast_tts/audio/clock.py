"""How much audio a listener has left to play."""


class PlaybackClock:
    """Models a listener who plays each chunk as soon as possible. Times are seconds on the caller's clock."""

    def __init__(self, ends_at: float = 0.0) -> None:
        self.ends_at = ends_at  # When the audio so far will have been played. Zero until there is some.

    def add(self, seconds: float, now: float) -> bool:
        """Count a chunk that arrives `now`. Returns whether it came too late, which is an underrun."""
        is_late = 0 < self.ends_at < now
        self.ends_at = max(self.ends_at, now) + seconds
        return is_late
