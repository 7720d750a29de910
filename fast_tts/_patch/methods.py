"""The methods that are added to `Qwen3TTSModel`."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import Unpack

from fast_tts._patch.model.prompt import PromptOptions
from fast_tts._patch.reference import encode_clip, read_clone_prompt
from fast_tts._patch.runtime.handle import Handle
from fast_tts._patch.session import Session
from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.clips import Clip
from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN
from fast_tts.options import EngineOptions, StreamOptions, checked
from fast_tts.results import Backend
from fast_tts.text.words import check_speakable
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


def read_together(streams: Sequence[AudioStream]) -> list[list[tuple[Samples, int, dict[str, Any]]]]:
    """Run them all at once, as a batch, and return each one's chunks."""
    try:
        for stream in streams:
            stream._handle.prefetch(sys.maxsize, has_listener=False)
        return [list(stream) for stream in streams]
    finally:
        for stream in streams:
            stream.close()


def prepare_streaming(
    self: Any,
    *,
    max_streams: int | None = EngineOptions.max_streams,
    max_seq_len: int = EngineOptions.max_seq_len,
    backend: str = EngineOptions.backend,
    quantize: str | None = EngineOptions.quantize,
    threads: int | None = EngineOptions.threads,
) -> Backend:
    """Allocate the decoding state and capture the graphs now, so that the first request need not wait.

    The arguments are those of `fast_tts.FastTTS`. Changing them ends the running streams with an error.

    Returns:
        The backend that will run: "fused", "graphs" or "eager".

    Raises:
        InputError: An argument is not valid.
        ModelError: The model cannot stream, or the device has too little memory.

    Example:
        >>> model.prepare_streaming(max_streams=16)
    """
    return Session(self).prepare(EngineOptions(max_streams, max_seq_len, backend, quantize, threads))


def generate_custom_voice_streaming(
    self: Any,
    text: str,
    speaker: str | None = None,
    language: str | None = None,
    instruct: str | None = None,
    non_streaming_mode: bool | None = None,
    **options: Unpack[StreamOptions],
) -> AudioStream:
    """Stream `text` in a preset speaker's voice, as `(audio, sample_rate, timing)`.

    Args:
        text: It is spoken as one utterance, without normalising or splitting.
        speaker: It may be left out if the checkpoint has only one.
        language: A name or a code. It is automatic by default.
        instruct: A style. Only the 1.7B follows it.
        non_streaming_mode: False gives the model one text token in each frame, and not all of them first.
        **options: `chunk_size`, `seed`, and qwen-tts's sampling options. See docs/api.md.

    Raises:
        InputError: At once, if an argument is not valid.
        GenerationError: While iterating, if the model fails.

    Example:
        >>> for audio, sample_rate, timing in model.generate_custom_voice_streaming("Hello", "Ryan"):
        ...     send(audio)
    """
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
    *,
    xvec_only: bool = False,
    append_silence: bool = False,
    **options: Unpack[StreamOptions],
) -> AudioStream:
    """Stream `text` in the voice of a clip. The rest is as for `generate_custom_voice_streaming`.

    Args:
        ref_audio: A file, or `(samples, sample_rate)`.
        ref_text: The words of the clip.
        x_vector_only_mode: Clone only the timbre. That needs no `ref_text`.
        voice_clone_prompt: What `create_voice_clone_prompt` returned, instead of the three above.
        non_streaming_mode: True gives the model all of the text first.
        xvec_only: faster-qwen3-tts's name for `x_vector_only_mode`.
        append_silence: Add 0.5 s of silence to a clip that has a `ref_text`, so that its last sound does
            not continue into the speech.

    Example:
        >>> chunks = model.generate_voice_clone_streaming("Hello", ref_audio="me.wav", ref_text="Good day.")
    """
    session, language, checked = _check(self, BASE, text, language, options)
    if voice_clone_prompt is None:
        clip = ref_audio, ref_text, x_vector_only_mode or xvec_only, append_silence
        voice_clone_prompt = session.on_device(lambda: encode_clip(self, *clip))
    reference = session.on_device(lambda: read_clone_prompt(self, voice_clone_prompt, ref_text))
    prompt = PromptOptions(language, bool(non_streaming_mode), reference=reference)
    return AudioStream(session.open(text, prompt, checked))


def generate_voice_design_streaming(
    self: Any,
    text: str,
    instruct: str,
    language: str | None = None,
    non_streaming_mode: bool | None = None,
    **options: Unpack[StreamOptions],
) -> AudioStream:
    """Stream `text` in a described voice. The rest is as for `generate_custom_voice_streaming`.

    Args:
        instruct: How the voice sounds.

    Example:
        >>> chunks = model.generate_voice_design_streaming("Hello", "A deep, calm voice.")
    """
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
) -> tuple[Session, str, StreamOptions]:
    check_speakable(text)
    session = Session(model)
    session.info.require(kind)
    return session, session.info.language(language), checked(StreamOptions, options)
