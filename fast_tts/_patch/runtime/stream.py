"""One request, as the step loop and its caller share it."""

from typing import Any

from fast_tts._patch.runtime.request import Request
from fast_tts.backend import RawChunk, Receiver

__all__ = ["RawChunk", "Stream"]


class Stream:
    """A request and its receiver. The caller changes only `request` and `cancelled`."""

    def __init__(self, request: Request, receiver: Receiver, is_followed: bool = False) -> None:
        self.request = request  # While it is open, a request with more text may replace it.
        self.receiver, self.clock = receiver, receiver.clock
        self.is_followed = is_followed  # The listener's next segment may be requested as soon as this ends.
        self.arrived_at = 0.0
        self.cancelled = False
        self.codes: Any = None  # If the request keeps them: [frames, groups] on the CPU, once it has ended.

    def send(self, item: RawChunk | Exception) -> None:
        if not self.cancelled:  # The receiver may be taking another attempt's chunks by now.
            self.receiver.receive(item)
