"""Listening to speech with Whisper."""

import re
from functools import cache
from typing import Any

import soxr
import torch
from torchaudio.functional import edit_distance

from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.checkpoint.hub import download
from fast_tts.text.languages import AUTO
from fast_tts.text.words import words_of

_WHISPER = "openai/whisper-base"
_FILES = [
    *(f"{name}config.json" for name in ("", "generation_", "preprocessor_", "tokenizer_")),
    *("model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"),
]
WHISPER_RATE = 16_000
_WINDOW_SEC = 30


@cache
def whisper() -> tuple[Any, Any]:
    """The processor and the model."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    folder = download(_WHISPER, lambda folder: all((folder / name).is_file() for name in _FILES), _FILES)
    processor, model = (
        WhisperProcessor.from_pretrained(folder),
        WhisperForConditionalGeneration.from_pretrained(folder),
    )
    # Numerals are ruled out, or "one two three" could come back as "123", and "ten" as "10".
    vocabulary = processor.tokenizer.get_vocab()
    model.generation_config.suppress_tokens += [
        n for token, n in vocabulary.items() if re.fullmatch("Ġ?[0-9]+", token)
    ]
    model.generation_config.forced_decoder_ids = None  # `language` and `task` take their place.
    return processor, model


@torch.inference_mode()
def transcribe(audio: Samples, language: str = "english", rate: int = SAMPLE_RATE) -> str:
    processor, model = whisper()
    is_long = len(audio) > _WINDOW_SEC * rate
    inputs = processor(
        soxr.resample(audio, rate, WHISPER_RATE),
        sampling_rate=WHISPER_RATE,
        return_tensors="pt",
        return_attention_mask=True,
        truncation=False,
        padding="longest" if is_long else "max_length",
    )
    known = None if language == AUTO else language
    tokens = model.generate(**inputs, task="transcribe", language=known, return_timestamps=is_long)
    return processor.decode(tokens[0], skip_special_tokens=True).strip()


def word_error_rate(text: str, transcript: str) -> float:
    """Words lost, added or changed, over the words of `text`. Chinese and Japanese count by character."""
    expected = words_of(text)
    return edit_distance(expected, words_of(transcript)) / len(expected)
