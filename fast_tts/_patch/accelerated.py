"""qwen-tts's three `generate_*` methods on our engine, for the models that are given to `accelerate`."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from qwen_tts import Qwen3TTSModel, VoiceClonePromptItem

from fast_tts._patch.methods import AudioStream, read_together
from fast_tts._patch.reference import encode_clip
from fast_tts._patch.session import Session
from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.errors import InputError
from fast_tts.options import StreamOptions, did_you_mean

logger = logging.getLogger(__name__)

Waveforms = tuple[list[Samples], int]

_MOST_STREAMS = 8


def accelerate_model(model: Any) -> None:
    if not isinstance(model, Qwen3TTSModel):
        raise InputError(f"accelerate needs a qwen_tts.Qwen3TTSModel, not {type(model).__name__}")
    Session(model).prepare_unless_ready(_MOST_STREAMS)
    # A new class, because methods stored on the model would make a cycle that keeps the GPU's memory.
    # A subclass's own methods still come first, and reach ours through super().
    if type(model) is Qwen3TTSModel:
        model.__class__ = AcceleratedModel
    elif not isinstance(model, AcceleratedModel):
        model.__class__ = type(type(model).__name__, (type(model), AcceleratedModel), {})


class AcceleratedModel(Qwen3TTSModel):  # type: ignore[misc]
    """Takes qwen-tts's arguments, and returns what it returns. A list of texts runs as a batch."""

    def generate_custom_voice(
        self,
        text: str | list[str],
        speaker: str | list[str] | None = None,
        language: str | list[str] | None = None,
        instruct: str | list[str] | None = None,
        non_streaming_mode: bool = True,
        **options: Any,
    ) -> Waveforms:
        inputs = {"text": text, "speaker": speaker, "language": language, "instruct": instruct}
        options["non_streaming_mode"] = non_streaming_mode
        return _generate(
            self, self.generate_custom_voice_streaming, super().generate_custom_voice, inputs, options
        )

    def generate_voice_design(
        self,
        text: str | list[str],
        instruct: str | list[str],
        language: str | list[str] | None = None,
        non_streaming_mode: bool = True,
        **options: Any,
    ) -> Waveforms:
        inputs = {"text": text, "instruct": instruct, "language": language}
        options["non_streaming_mode"] = non_streaming_mode
        return _generate(
            self, self.generate_voice_design_streaming, super().generate_voice_design, inputs, options
        )

    def generate_voice_clone(
        self,
        text: str | list[str],
        language: str | list[str] | None = None,
        ref_audio: Any = None,
        ref_text: str | list[str | None] | None = None,
        x_vector_only_mode: bool | list[bool] = False,
        voice_clone_prompt: Any = None,
        non_streaming_mode: bool = False,
        *,
        xvec_only: bool = False,
        append_silence: bool = False,
        **options: Any,
    ) -> Waveforms:
        inputs: dict[str, Any] = {"text": text, "language": language}
        options["non_streaming_mode"] = non_streaming_mode
        if voice_clone_prompt is None and ref_audio is not None:
            clip = {
                "ref_audio": ref_audio,
                "ref_text": ref_text,
                "embedding_only": xvec_only or x_vector_only_mode,
            }
            on_device = Session(self).on_device
            if append_silence:
                rows = _rows(clip, "ref_audio")
                voice_clone_prompt = on_device(
                    lambda: [encode_clip(self, **row, append_silence=True)[0] for row in rows]
                )
            else:  # qwen-tts's own reader, which also takes URLs and base64.
                voice_clone_prompt = on_device(lambda: self.create_voice_clone_prompt(*clip.values()))
        elif isinstance(voice_clone_prompt, dict):
            voice_clone_prompt = _prompt_items(voice_clone_prompt, ref_text)
        inputs["voice_clone_prompt"] = voice_clone_prompt
        return _generate(
            self, self.generate_voice_clone_streaming, super().generate_voice_clone, inputs, options
        )


def _generate(
    model: Any,
    streaming: Callable[..., AudioStream],
    original: Callable[..., Waveforms],
    inputs: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Waveforms:
    """What our engine refuses goes to the `original` method. That handles it, or raises its usual error."""
    try:
        usable = _without_ignored(options)
        batch = read_together([streaming(**row, **usable) for row in _rows(inputs, "text")])
        if any(chunks[-1][2]["finish_reason"] == "max_seq_len" for chunks in batch):
            raise InputError("the speech is longer than max_seq_len; raise that with prepare_streaming")
        return [np.concatenate([audio for audio, _, _ in chunks]) for chunks in batch], SAMPLE_RATE
    except InputError as error:
        logger.warning("this call runs on qwen-tts's own code, which is slower: %s", error)
    return Session(model).on_device(lambda: original(**inputs, **options))


def _without_ignored(options: Mapping[str, Any]) -> dict[str, Any]:
    """qwen-tts accepts any keyword, and ignores all but these."""
    known = [*StreamOptions.__annotations__, "non_streaming_mode", "eos_token_id"]
    for name in options.keys() - known:
        logger.warning("%s", "; ".join(filter(None, [f"{name} is ignored", did_you_mean(name, known)])))
    return {name: value for name, value in options.items() if name in known and value is not None}


def _rows(inputs: Mapping[str, Any], longest: str) -> list[dict[str, Any]]:
    """One dict for each item of the batch. As in qwen-tts, a single value is used for every item."""
    columns = {name: value if isinstance(value, list) else [value] for name, value in inputs.items()}
    count = len(columns[longest])
    if any(len(column) not in (1, count) for column in columns.values()):
        raise InputError("the lists differ in length")
    return [{name: column[index % len(column)] for name, column in columns.items()} for index in range(count)]


def _prompt_items(prompt: Mapping[str, Any], ref_text: object) -> list[VoiceClonePromptItem]:
    """qwen-tts's dict of lists, as its list of items."""
    fields = {
        name: prompt.get(name) for name in ("ref_code", "ref_spk_embedding", "x_vector_only_mode", "icl_mode")
    }
    return [
        VoiceClonePromptItem(**row) for row in _rows(fields | {"ref_text": ref_text}, "ref_spk_embedding")
    ]
