"""A script's voice as calls of the model's methods."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fast_tts._patch.reference import encode_clip
from fast_tts._patch.requests import new_seed
from fast_tts._patch.runtime.stream import StreamReader
from fast_tts.audio import Samples
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.pipeline.request import SynthesisRequest
from fast_tts.voices.choice import usable_instruction
from fast_tts.voices.voice import Voice

_SILENCE_AFTER_CLIP_SEC = 0.5  # Or a clip's last sound runs on into the clone's first.


def clone_prompt(model: Any, voice: Voice, is_cancelled: Callable[[], bool] = lambda: False) -> Any:
    embedding_only = voice.transcript is None
    silence = 0 if embedding_only else _SILENCE_AFTER_CLIP_SEC
    return encode_clip(model, voice.clip, voice.transcript, embedding_only, silence, is_cancelled)


def stock_call(
    model: Any,
    info: CheckpointInfo,
    request: SynthesisRequest,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> tuple[str, dict[str, Any]]:
    """A stock method's name, and its arguments but for the text. Its `_streaming` twin takes the same."""
    voice, instruct = request.voice, usable_instruction(info, request.instruct)
    # For clones, stock's default of feeding the text a token at a time is blamed for rushed speech.
    metadata = {"language": request.language, "non_streaming_mode": not request.word_by_word}
    if isinstance(voice, str):
        return "generate_custom_voice", {**metadata, "speaker": voice, "instruct": instruct}
    if voice.clip:
        return "generate_voice_clone", {
            **metadata,
            "voice_clone_prompt": clone_prompt(model, voice, is_cancelled),
        }
    description = " ".join(dict.fromkeys(filter(None, (voice.description, instruct))))
    return "generate_voice_design", {**metadata, "instruct": description}


class Utterance:
    """Chunks, each with its frames' first codes. While it is open, its text can grow."""

    def __init__(self, speak: Callable[[str], StreamReader], text: str, is_open: bool) -> None:
        self._speak: Any = speak
        self._reader = speak(text)
        self._stream = self._reader._stream
        self._stream.request = replace(self._stream.request, is_open=is_open)
        self._stream.first_codes = []

    def expect_listener(self, playing_until: float, speed: float, is_followed: bool) -> None:
        """For the scheduler. `playing_until` is when the earlier segments will have been heard."""
        stream = self._stream
        stream.playing_until, stream.speed, stream.is_followed = playing_until, speed, is_followed

    def extend(self, text: str, is_open: bool) -> None:
        """`text` is all of it so far. Its tokens must begin with those of the text before."""
        if speak := self._speak:
            self._reader.extend(replace(speak(text)._stream.request, is_open=is_open))

    def __iter__(self) -> Iterator[tuple[Samples, dict[str, Any], list[int]]]:
        for audio, _, timing in self._reader:
            end = timing["total_steps_so_far"]
            yield audio, timing, (self._stream.first_codes or [])[end - timing["chunk_steps"] : end]

    def close(self) -> None:
        self._speak = None
        self._reader.close()


class Speaker:
    new_seed = staticmethod(new_seed)

    def __init__(
        self, model: Any, info: CheckpointInfo, request: SynthesisRequest, is_cancelled: Callable[[], bool]
    ) -> None:
        method, arguments = stock_call(model, info, request, is_cancelled)
        self._speak = partial(getattr(model, f"{method}_streaming"), **arguments)

    def open(self, text: str, is_open: bool, options: dict[str, Any]) -> Utterance:
        return Utterance(partial(self._speak, **options), text, is_open)
