"""What text a checkpoint can speak."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class TextRules:
    """The rules of the published checkpoints, which accept any text. The demo voice has its own."""

    language: str | None = None  # Set if the checkpoint speaks only this one.
    example = (
        "The morning train left the station.\n\nNobody spoke for a while.\n\nThen the town came into view."
    )

    @property
    def description(self) -> Mapping[str, Any]:
        """Extra fields for the server's list of models."""
        return {}

    def check(self, spoken_text: Callable[[], str]) -> None:
        """Raise `InputError` if a whole text cannot be spoken. The callable normalises it, which is slow."""

    def longest_segment(self, text: str) -> int:
        """How many characters from the start of `text` fit in one segment."""
        return sys.maxsize

    def for_prompt(self, segment: str) -> str:
        """The segment as the model should read it."""
        return segment

    def token_starts(self, segment: str, starts: Sequence[int]) -> Sequence[int]:
        """Return where each token begins in the segment, given where it begins in `for_prompt(segment)`."""
        return starts
