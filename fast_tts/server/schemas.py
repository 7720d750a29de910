"""What clients send. Fields that are not here are ignored, and a null is a field left out."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from fast_tts.audio.encoders import HIGHEST_RATE, LOWEST_RATE, Format
from fast_tts.options import SERVER, Option, SpeechOptions, declared

TaskType = Literal["CustomVoice", "Base", "VoiceDesign"]
_NO_EMBEDDINGS = "this server cannot speak from an embedding; send ref_audio, or name a saved voice"
Name = Annotated[str, Field(max_length=100)]


def _id_of(voice: Any) -> Any:
    return voice.get("id", voice) if isinstance(voice, dict) else voice


class _Message(BaseModel):
    """Treats a null as a missing field."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        return {k: v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else fields


def _field(option: Option) -> Any:
    limits: Any = {"ge": option.low, "le": min(option.high, 2**64 - 1)} if option.kind in (int, float) else {}
    return (option.kind if isinstance(option.kind, type) else str) | None, Field(default=None, **limits)


LIBRARY_OPTIONS = {name: _field(option) for name, option in declared(SpeechOptions, SERVER).items()}
_LibraryOptions: Any = create_model("LibraryOptions", __base__=_Message, **LIBRARY_OPTIONS)


class ClientSegment(_Message):
    """Marks the input as one segment from `FastTTS.connect`, which has read its markup and will retry it."""

    has_lexicon: bool = False  # The client has applied its own, so the server's is not applied too.
    is_whole_text: bool = False  # If not, the client has already identified the whole text's language.
    sample: tuple[Annotated[int, Field(ge=0, lt=2**64)], Name] | None = None  # A described voice's speaker.


class SpeechParams(_LibraryOptions):  # type: ignore[misc]
    """How to speak."""

    voice: Annotated[Name, BeforeValidator(_id_of)] = ""
    speaker: Name = ""
    instructions: str = ""
    response_format: Format = "wav"
    sample_rate: int | None = Field(default=None, ge=LOWEST_RATE, le=HIGHEST_RATE)
    language: Name = ""
    task_type: TaskType | None = None
    ref_audio: str = ""
    ref_text: str = ""
    x_vector_only_mode: bool = False
    voice_tags: bool = False
    speaker_embedding: Any = None
    word_timestamps: bool = False

    @field_validator("speaker_embedding")
    @classmethod
    def _refuse(cls, value: Any) -> Any:
        """Refuse this field of vLLM-Omni's, because ignoring it would give the wrong voice."""
        if value:
            raise PydanticCustomError("unsupported", _NO_EMBEDDINGS)
        return value

    def is_whole(self, streams: bool | None) -> bool:
        """Return whether audio is sent as whole files. libsndfile cannot read a FLAC that has no length."""
        return self.response_format == "flac" if streams is None else not streams


class SessionConfig(SpeechParams):
    """A WebSocket's `session.config`."""

    stream_audio: bool | None = None


class SpeechRequest(SpeechParams):
    """The body of `POST /v1/audio/speech`."""

    input: str
    response_format: Format = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"
    stream: bool | None = None
    subtitles: Literal["srt", "vtt"] | None = None
    segment: ClientSegment | None = None


class Envelope(_Message):
    """The part that every WebSocket message has."""

    type: Literal[
        "session.config", "input.text", "input.flush", "input.done", "input.cancel", "session.close"
    ]


class TextPiece(_Message):
    """An `input.text` message."""

    text: str
