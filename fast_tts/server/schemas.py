"""What clients send. Fields that are not here are ignored, and a null is a field left out."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from fast_tts.audio.encoders import HIGHEST_RATE, LOWEST_RATE, Format
from fast_tts.audio.tempo import FASTEST, SLOWEST

TaskType = Literal["CustomVoice", "Base", "VoiceDesign"]
Name = Annotated[str, Field(max_length=100)]


def _id_of(voice: Any) -> Any:
    return voice.get("id", voice) if isinstance(voice, dict) else voice


class _Message(BaseModel):
    """Treats a null as a missing field."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        return {k: v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else fields


class SpeechParams(_Message):
    """How to speak. This is also a WebSocket's `session.config`."""

    voice: Annotated[Name, BeforeValidator(_id_of)] = ""
    speaker: Name = ""
    instructions: str = ""
    response_format: Format = "wav"
    sample_rate: int | None = Field(default=None, ge=LOWEST_RATE, le=HIGHEST_RATE)
    speed: float = Field(default=1.0, ge=SLOWEST, le=FASTEST)
    language: Name = ""
    seed: int | None = Field(default=None, ge=0, lt=2**64)
    max_new_tokens: int | None = Field(default=None, ge=2, lt=2**31)
    task_type: TaskType | None = None
    ref_audio: str = ""
    ref_text: str = ""
    x_vector_only_mode: bool = False
    raw_text: bool | None = None


class SpeechRequest(SpeechParams):
    """The body of `POST /v1/audio/speech`."""

    input: str
    response_format: Format = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"
    stream: bool = True


class Envelope(_Message):
    """The part that every WebSocket message has."""

    type: Literal["session.config", "input.text", "input.done", "input.cancel", "session.close"]


class TextPiece(_Message):
    """An `input.text` message."""

    text: str
