"""What an operator chooses, declared once for `fast-tts serve` and for Ray."""

import os
from dataclasses import dataclass, field

from fast_tts.errors import InputError
from fast_tts.options import DEFAULT_MODEL, EngineOptions, check_number

API_KEY_VARIABLE = "FAST_TTS_API_KEY"


@dataclass(frozen=True)
class Settings(EngineOptions):
    """With no `max_streams`, a server takes as many as fit the memory."""

    model: str = DEFAULT_MODEL
    torch_device: str = "auto"
    dtype: str = "auto"
    speaker: str | None = None
    language: str | None = None
    lexicon: str | None = None
    raw_text: bool = False

    api_key: str | None = field(default_factory=lambda: os.environ.get(API_KEY_VARIABLE), repr=False)
    allow_host: tuple[str, ...] = ()
    ref_audio_host: tuple[str, ...] = ()
    max_text_chars: int = 4096
    max_upload_mb: float = 20
    max_queue: int = 64
    timeout_sec: float = 60

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("max_text_chars", self.max_text_chars, int, 1)
        check_number("max_upload_mb", self.max_upload_mb, float, 0.01)
        check_number("max_queue", self.max_queue, int, 0)
        check_number("timeout_sec", self.timeout_sec, float, 0.1)
        # An empty one is most likely an unset variable, and must not leave the server open.
        if self.api_key is not None and not (self.api_key and all("!" <= c <= "~" for c in self.api_key)):
            raise InputError("the API key must be ASCII with no spaces, and not empty")
        for host in (*self.allow_host, *self.ref_audio_host):
            if not host or set(host) & set("/*@, "):
                raise InputError(f"give one host's name, such as example.com, not {host!r}")

    @property
    def max_upload_bytes(self) -> int:
        return round(self.max_upload_mb * 1e6)
