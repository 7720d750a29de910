"""The methods that are added to `Qwen3TTSModel`.

Each checks its arguments at once and returns a lazy iterator of `(audio, sample_rate, timing)`.
Their keyword options are those of `fast_tts.options.GenerationOptions`.
"""

import os
from collections.abc import Mapping
from typing import Any

from fast_tts._patch.model.prompt import PromptOptions
from fast_tts._patch.reference import encode_clip, read_clone_prompt
from fast_tts._patch.runtime.handle import Handle
from fast_tts._patch.session import Session
from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.clips import Clip
from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN
from fast_tts.options import EngineOptions, GenerationOptions
from fast_tts.results import Backend
from fast_tts.text.checks import check_speakable
from fast_tts.voices.choice import usable_instruction


class AudioStream:
    """An iterator of `(audio, sample_rate, timing)` that starts on first use.

    `close()` works from any thread, and dropping the iterator closes it.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def __iter__(self) -> "AudioStream":
        return self

    def __next__(self) -> tuple[Samples, int, dict[str, Any]]:
        chunk = next(self._handle)
        return chunk.audio, SAMPLE_RATE, chunk.timing

    def close(self) -> None:
        self._handle.close()


def prepare_streaming(
    self: Any,
    *,
    max_streams: int | None = None,
    max_seq_len: int = EngineOptions.max_seq_len,
    backend: str = "auto",
    quantize: str | None = None,
    threads: int | None = None,
) -> Backend:
    """Allocate the decoding state and capture the graphs now, rather than on the first request.

    Returns the path that will run.
    """
    return Session(self).prepare(EngineOptions(max_streams, max_seq_len, backend, quantize, threads))


def generate_custom_voice_streaming(
    self: Any,
    text: str,
    speaker: str,
    language: str | None = None,
    instruct: str | None = None,
    non_streaming_mode: bool | None = None,
    **options: Any,
) -> AudioStream:
    """Stream `text` in a preset speaker's voice."""
    session, language, checked = _check(self, CUSTOM_VOICE, text, language, options)
    voice = session.info.speaker(speaker), usable_instruction(session.info, instruct)
    prompt = PromptOptions(language, non_streaming_mode in (None, True), *voice)
    return AudioStream(session.open(text, prompt, checked))


def generate_voice_clone_streaming(
    self: Any,
    text: str,
    language: str | None = None,
    ref_audio: str | os.PathLike[str] | Clip | None = None,
    ref_text: str | None = None,
    x_vector_only_mode: bool = False,
    voice_clone_prompt: Any = None,
    non_streaming_mode: bool | None = None,
    **options: Any,
) -> AudioStream:
    """Stream `text` in the voice of a clip: a file, or `(samples, sample_rate)`."""
    session, language, checked = _check(self, BASE, text, language, options)
    if voice_clone_prompt is None:
        voice_clone_prompt = encode_clip(self, ref_audio, ref_text, x_vector_only_mode)
    reference = read_clone_prompt(self, voice_clone_prompt, ref_text)
    prompt = PromptOptions(language, bool(non_streaming_mode), reference=reference)
    return AudioStream(session.open(text, prompt, checked))


def generate_voice_design_streaming(
    self: Any,
    text: str,
    instruct: str,
    language: str | None = None,
    non_streaming_mode: bool | None = None,
    **options: Any,
) -> AudioStream:
    """Stream `text` in the voice that `instruct` describes."""
    session, language, checked = _check(self, VOICE_DESIGN, text, language, options)
    description = usable_instruction(session.info, instruct)
    prompt = PromptOptions(language, non_streaming_mode in (None, True), instruct=description)
    return AudioStream(session.open(text, prompt, checked))


METHODS = (
    prepare_streaming,
    generate_custom_voice_streaming,
    generate_voice_clone_streaming,
    generate_voice_design_streaming,
)


def _check(
    model: Any, kind: str, text: str, language: str | None, options: Mapping[str, Any]
) -> tuple[Session, str, GenerationOptions]:
    check_speakable(text)
    session = Session(model)
    session.info.require(kind)
    return session, session.info.language(language), GenerationOptions.from_keywords(options)
