"""What an operator chooses, declared once for `fast-tts serve` and for Ray."""

import os
import re
from dataclasses import dataclass, field

from fast_tts.errors import InputError
from fast_tts.options import API_KEY_VARIABLE, DEFAULT_MODEL, EngineOptions, check_api_key, check_number


@dataclass(frozen=True)
class Settings(EngineOptions):
    """With no `max_streams`, a server takes as many as fit the memory."""

    model: str = DEFAULT_MODEL
    extra_model: tuple[str, ...] = ()
    torch_device: str = "auto"
    dtype: str = "auto"
    quantize: str | None = "auto"
    speaker: str | None = None
    language: str | None = None
    lexicon: str | None = None
    raw_text: bool = False

    api_key: str | None = field(default_factory=lambda: os.environ.get(API_KEY_VARIABLE), repr=False)
    allow_host: tuple[str, ...] = ()
    allow_origin: tuple[str, ...] = ()
    allow_voice_upload: bool = False
    ref_audio_host: tuple[str, ...] = ()
    wyoming_voice: tuple[str, ...] = ()
    max_text_chars: int = 4096
    max_upload_mb: float = 20
    max_queue: int = 64
    max_voices: int = 100
    timeout_sec: float = 60
    idle_unload_sec: float | None = None

    def __post_init__(self) -> None:
        if self.quantize == "none":  # As a flag spells it.
            object.__setattr__(self, "quantize", None)
        super().__post_init__()
        check_number("max_text_chars", self.max_text_chars, int, 1)
        check_number("max_upload_mb", self.max_upload_mb, float, 0.01)
        check_number("max_queue", self.max_queue, int, 0)
        check_number("max_voices", self.max_voices, int, 1)
        check_number("timeout_sec", self.timeout_sec, float, 0.1)
        if self.idle_unload_sec is not None:
            check_number("idle_unload_sec", self.idle_unload_sec, float, 0.1)
        if self.api_key is not None:
            check_api_key(self.api_key)
        for host in (*self.allow_host, *self.ref_audio_host):
            if not host or set(host) & set("/*@, "):
                raise InputError(f"give one host's name, such as example.com, not {host!r}")
        for origin in self.origins:
            if not re.fullmatch(r"[a-z][a-z\d+.-]*://[^\s/*@,?#]+", origin):
                raise InputError(f"give one site's origin, such as https://example.com, not {origin!r}")

    @property
    def origins(self) -> list[str]:
        """As browsers send them."""
        plain = (origin.lower().rstrip("/") for origin in self.allow_origin)
        return [origin.removesuffix(":443" if origin.startswith("https:") else ":80") for origin in plain]

    @property
    def max_upload_bytes(self) -> int:
        return round(self.max_upload_mb * 1e6)
