"""Compares our output with qwen-tts's for the doctor, on the user's own device and weights."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from transformers.utils import logging as transformers_logging

from fast_tts._patch.reference import encode_voice
from fast_tts._patch.runtime import graphs
from fast_tts._patch.session import Session
from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.clips import Clip
from fast_tts.options import StreamOptions, checked
from fast_tts.voices.voice import Voice

_GREEDY = {"do_sample": False, "subtalker_dosample": False, "repetition_penalty": 1.0}


class Agreement(NamedTuple):
    """How qwen-tts scores our greedy codes."""

    codes: int
    same: float  # The share of our codes that are qwen-tts's first choice.
    shortfall: float  # How far below that choice ours score on average, in standard deviations of the scores.


class Decodes(NamedTuple):
    """The same codes, decoded in two ways."""

    streamed: Samples
    one_pass: Samples  # qwen-tts's decoder, in float32 on the CPU.


class _InFloat32(TorchFunctionMode):
    """Runs qwen-tts in float32 on bfloat16 weights. Each is converted only while it is used."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear:
            args = [None if tensor is None else tensor.float() for tensor in args]
        result = func(*args, **kwargs or {})
        return result.float() if func is F.embedding else result


class Inspector:
    """Runs one voice through both fast_tts and qwen-tts."""

    def __init__(self, session: Session, voice: Voice | str, instruct: str | None, language: str) -> None:
        self._session, self._model = session, session.model
        self._prompt = prompt = session.prompt_options(voice, instruct, language)
        self._arguments: dict[str, Any] = {"language": language, "non_streaming_mode": True}
        if isinstance(voice, Voice) and voice.clip:
            self._arguments["voice_clone_prompt"] = encode_voice(self._model, voice)
            self._method = "generate_voice_clone"
        else:
            self._arguments |= {"instruct": prompt.instruct} | ({"speaker": voice} if prompt.speaker else {})
            self._method = "generate_custom_voice" if prompt.speaker else "generate_voice_design"
        runner = session.loop().runner
        self.dtype = str(runner.state.hidden.dtype).removeprefix("torch.")  # Of the activations.
        self.quantized = runner.kernels.quantizes
        self.has_backends = graphs.can_capture(runner.device)

    def agreement(self, text: str, frames: int) -> Agreement:
        """qwen-tts is fed our codes. Otherwise one near tie, rounded differently, would change the rest."""
        _, codes = self._speak(text, max_new_tokens=frames + 1, **_GREEDY)
        talker = self._model.model.talker
        codebook_size = talker.code_predictor.config.vocab_size
        to_come = codes.flatten().tolist()
        shortfalls: list[float] = []

        def score_and_force(_head: Any, _inputs: Any, logits: Tensor) -> Tensor:
            if len(shortfalls) == len(to_come):
                return logits
            code, scores = to_come[len(shortfalls)], logits[0, -1, :codebook_size].float()
            shortfalls.append(float((scores.max() - scores[code]) / scores.std()))
            forced = torch.zeros_like(logits)
            forced[..., code] = 1
            return forced

        with ExitStack() as hooks, _transformers_quiet():
            if self.dtype == "float32":
                hooks.enter_context(_InFloat32())
            for head in (talker.codec_head, *talker.code_predictor.lm_head):
                hooks.enter_context(head.register_forward_hook(score_and_force))
            getattr(self._model, self._method)(
                text, max_new_tokens=len(codes) + 1, **self._arguments, **_GREEDY
            )
        return Agreement(len(shortfalls), shortfalls.count(0) / len(shortfalls), float(np.mean(shortfalls)))

    @torch.inference_mode()
    def decodes(self, text: str, frames: int) -> Decodes:
        streamed, codes = self._speak(text, max_new_tokens=frames + 1, seed=0)
        for item in self._arguments.get("voice_clone_prompt", ()):
            if item.ref_code is not None:
                codes = torch.cat([item.ref_code.cpu(), codes])
        # Loaded again, so that the reference shares nothing with the codec that it checks.
        loaded = self._model.model.speech_tokenizer
        decoder = type(loaded).from_pretrained(loaded.model.name_or_path, dtype=torch.float32).model.decoder
        return Decodes(streamed, decoder(codes.T[None])[0, 0, -len(streamed) :].numpy())

    def frame_ms(self, backend: str, text: str, frames: int) -> float | None:
        """A frame's time with the codec, or None if that backend falls back to another."""
        before = self._session.options
        try:
            if self._session.prepare(replace(before, backend=backend)) != backend:
                return None
            for count in (2, frames):  # The first run warms up.
                started = time.perf_counter()
                _, codes = self._speak(text, seed=0, min_new_tokens=count, max_new_tokens=count + 1)
            return 1000 * (time.perf_counter() - started) / len(codes)
        finally:
            self._session.use_later(before)

    def likeness(self, reference: Clip, audio: Samples) -> float:
        """The cosine between the two speaker embeddings."""
        clips = (soxr.resample(*reference, SAMPLE_RATE), audio)
        first, second = (
            self._model.model.extract_speaker_embedding(clip, SAMPLE_RATE).float() for clip in clips
        )
        return float(torch.cosine_similarity(first, second, dim=0))

    def _speak(self, text: str, **options: Any) -> tuple[Samples, Tensor]:
        handle = self._session.open(text, self._prompt, checked(StreamOptions, options))
        handle.request = replace(handle.request, keeps_codes=True)
        return np.concatenate([chunk.audio for chunk in handle]), handle.codes


@contextmanager
def _transformers_quiet() -> Iterator[None]:
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
