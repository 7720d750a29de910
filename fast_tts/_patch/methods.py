"""The methods that are added to `Qwen3TTSModel`.

Each checks its arguments at once and returns a lazy iterator of `(audio, sample_rate, timing)`.
Their keyword options are those of `fast_tts.options.GenerationOptions`.
"""

import os
import threading
import weakref
from typing import Any

from fast_tts import _compat
from fast_tts._patch.model.prompt import PromptBuilder
from fast_tts._patch.reference import encode_clip, read_clone_prompt
from fast_tts._patch.requests import make_request
from fast_tts._patch.runtime.loop import StepLoop
from fast_tts._patch.runtime.stream import Stream, StreamReader
from fast_tts.audio.clips import Clip
from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, CheckpointInfo
from fast_tts.errors import ModelError
from fast_tts.options import EngineOptions, GenerationOptions
from fast_tts.results import Backend
from fast_tts.text.checks import check_speakable
from fast_tts.voices.choice import usable_instruction

_overlays: "weakref.WeakKeyDictionary[Any, Overlay]" = weakref.WeakKeyDictionary()


class Overlay:
    """What streaming adds to one model. It is kept beside the model, and goes when the model does."""

    def __init__(self, model: Any) -> None:
        _compat.check()
        self._stock = model.model
        self._lock = threading.Lock()
        self._loop: StepLoop | None = None
        self._weights_at = 0
        self._process = 0
        self.options = EngineOptions()
        self.info = CheckpointInfo.from_config(self._stock.config.to_dict())
        self.prompts = PromptBuilder(self._stock.config, model.processor.tokenizer)

    @classmethod
    def of(cls, model: Any) -> "Overlay":
        if model not in _overlays:
            weakref.finalize(model, _overlays.setdefault(model, cls(model)).close)
        return _overlays[model]

    def loop(self) -> StepLoop:
        """The running step loop, started anew if the options have changed or the weights have moved."""
        if self._loop and self._process != os.getpid():  # Neither the loop's thread nor torch's survive.
            raise ModelError("the model was prepared before this process forked; load it after the fork")
        with self._lock:
            self._process = os.getpid()
            weights_at = self._stock.talker.codec_head.weight.data_ptr()
            if self._loop is None or (self._loop.options, self._weights_at) != (self.options, weights_at):
                self.close()
                self._loop, self._weights_at = StepLoop(self._stock, self.options), weights_at
            return self._loop

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop:
            loop.close()


def prepare_streaming(
    self: Any,
    *,
    max_streams: int = EngineOptions.max_streams,
    max_seq_len: int = EngineOptions.max_seq_len,
    backend: str = "auto",
    quantize: str | None = None,
    threads: int | None = None,
) -> Backend:
    """Allocate the decoding state and capture the graphs now, rather than on the first request.

    Returns the path that will run.
    """
    options, overlay = EngineOptions(max_streams, max_seq_len, backend, quantize, threads), Overlay.of(self)
    options.check_device(self.model.talker.device.type)
    overlay.options = options
    return overlay.loop().backend


def generate_custom_voice_streaming(
    self: Any,
    text: str,
    speaker: str,
    language: str | None = None,
    instruct: str | None = None,
    non_streaming_mode: bool | None = None,
    **options: Any,
) -> StreamReader:
    """Stream `text` in a preset speaker's voice."""
    info, checked = _check(self, CUSTOM_VOICE, text, language, options)
    voice = {"speaker": info.speaker(speaker), "instruct": usable_instruction(info, instruct)}
    return _stream(self, text, language, non_streaming_mode in (None, True), checked, **voice)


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
) -> StreamReader:
    """Stream `text` in the voice of a clip: a file, or `(samples, sample_rate)`."""
    _, checked = _check(self, BASE, text, language, options)
    if voice_clone_prompt is None:
        voice_clone_prompt = encode_clip(self, ref_audio, ref_text, x_vector_only_mode)
    reference = read_clone_prompt(self, voice_clone_prompt, ref_text)
    return _stream(self, text, language, bool(non_streaming_mode), checked, reference=reference)


def generate_voice_design_streaming(
    self: Any,
    text: str,
    instruct: str,
    language: str | None = None,
    non_streaming_mode: bool | None = None,
    **options: Any,
) -> StreamReader:
    """Stream `text` in the voice that `instruct` describes."""
    info, checked = _check(self, VOICE_DESIGN, text, language, options)
    description = usable_instruction(info, instruct)
    return _stream(self, text, language, non_streaming_mode in (None, True), checked, instruct=description)


METHODS = (
    prepare_streaming,
    generate_custom_voice_streaming,
    generate_voice_clone_streaming,
    generate_voice_design_streaming,
)


def _check(
    model: Any, kind: str, text: str, language: str | None, options: dict[str, Any]
) -> tuple[CheckpointInfo, GenerationOptions]:
    check_speakable(text)
    info = Overlay.of(model).info
    info.require(kind)
    info.language(language)
    return info, GenerationOptions.from_keywords(options)


def _stream(
    model: Any,
    text: str,
    language: str | None,
    whole_text_first: bool,
    options: GenerationOptions,
    **voice: Any,
) -> StreamReader:
    overlay = Overlay.of(model)
    text = overlay.info.text_rules.for_prompt(text)
    prompt = overlay.prompts.build(text, overlay.info.language(language), whole_text_first, **voice)
    request = make_request(prompt, options, model._merge_generate_kwargs(), overlay.options.max_seq_len)
    return StreamReader(Stream(request), overlay.loop().notify, owner=model)
