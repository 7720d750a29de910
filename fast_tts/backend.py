"""What the pipeline needs of a model. A loaded checkpoint and a server's client both provide it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from fast_tts.alignment.path import Attention
from fast_tts.audio import PlaybackClock, Samples
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.options import SpeechOptions
from fast_tts.results import Backend, Word, WordSource
from fast_tts.voices.samples import Codes, Sample
from fast_tts.voices.voice import Voice


class RawChunk(NamedTuple):
    """Audio as the codec made it. A server has run the guards itself, and sends no codes or peaks."""

    audio: Samples
    timing: dict[str, Any]  # As the patched methods give it.
    first_codes: Sequence[float] = ()  # For each frame.
    peaks: Sequence[float] = ()
    attention: Attention | None = None  # If the checkpoint has a head that follows the text.
    words: Sequence[Word] = ()  # A server sends these in its place, timed from the utterance's start.
    word_source: WordSource = "estimate"


class SlotNeeded(Exception):
    """Tells a receiver that is ahead to start again later, because another listener needs its slot."""


class Receiver(Protocol):
    """Where an utterance's chunks go. The step loop calls it on its own thread, so it must never block."""

    clock: PlaybackClock  # The listener's. The scheduler serves first the one that ends soonest.
    is_ahead: bool  # The listener still waits for an earlier segment, so this one gets only spare capacity.

    def is_full(self) -> bool:
        """Whether generation should pause."""

    def receive(self, item: RawChunk | Exception) -> None:
        """Take the next chunk, or the error that ends the utterance."""


class Handle(Protocol):
    """One utterance. Any thread may call these methods."""

    @property
    def seed(self) -> int: ...

    def start(self, receiver: Receiver, is_followed: bool, seed: int) -> None:
        """Send the chunks to `receiver`. Calling it again cancels the earlier attempt."""

    def extend(self, text: str, is_open: bool) -> None:
        """Give an open utterance all of its text so far."""

    def resume(self) -> None:
        """Go on, after the receiver was full or ahead."""

    def close(self) -> None: ...


class Session(Protocol):
    """One checkpoint, ready to speak."""

    info: CheckpointInfo

    @property
    def slots(self) -> int: ...

    @property
    def backend(self) -> Backend: ...

    @property
    def runs_on(self) -> str: ...

    def count_tokens(self, text: str) -> int: ...

    def prompt_options(
        self,
        voice: Voice | str,
        instruct: str | None,
        language: str | None,
        whole_text_first: bool = True,
        is_cancelled: Callable[[], bool] = ...,
        sample: Sample | None = None,
        known_samples: dict[str, Codes] | None = None,
    ) -> Any:
        """Prepare a voice for `open`. That may take seconds, so the result is worth keeping.

        A described voice continues its `sample`. That is taken from `known_samples`, or else added to them.
        With no `language`, a server identifies it.
        """

    def open(
        self, text: str, prompt_options: Any, options: SpeechOptions, *, seed: int | None, is_open: bool
    ) -> Handle: ...


class Models(Protocol):
    """The checkpoints of one `FastTTS`, in this process or on a server."""

    is_local: bool

    def choose(
        self, options: Mapping[str, Any], voice_names: Callable[[], list[str]]
    ) -> list[CheckpointInfo]:
        """Describe the checkpoints for a call, with the main one first. It loads no weights."""

    def fingerprint(self, voice: Voice | str, as_made: bool) -> dict[str, Any]:
        """Identify a voice, and the weights that speak with it. `as_made` adds what loading has chosen."""

    def load(self) -> Sequence[Session]:
        """Return a session for each of those checkpoints."""
