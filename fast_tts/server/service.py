"""The model behind every route: loading it, who may use it, and a client's choices as its options."""

import asyncio
import time
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fast_tts.audio import SAMPLE_RATE
from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, read_info
from fast_tts.engine import FastTTS
from fast_tts.errors import InputError
from fast_tts.options import EngineOptions
from fast_tts.server.errors import CANCELLED, APIError, bad_value, param_errors, to_api_error
from fast_tts.server.garbage import collect_periodically
from fast_tts.server.limits import InputLimits
from fast_tts.server.metrics import Metrics
from fast_tts.server.schemas import SpeechParams, TaskType
from fast_tts.server.settings import Settings
from fast_tts.server.speech import Speech
from fast_tts.server.uploads import read_clip
from fast_tts.server.voices import Voices
from fast_tts.text.checks import check_speakable, check_string
from fast_tts.text.lexicon import open_lexicon
from fast_tts.voices.voice import make_clone

_KINDS: dict[TaskType, str] = {"CustomVoice": CUSTOM_VOICE, "Base": BASE, "VoiceDesign": VOICE_DESIGN}


class Service:
    """Creating it checks the settings against the checkpoint's config. `load` reads the weights."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.info = read_info(settings.model)
        self.info.language(settings.language)
        self.voices = Voices(self.info, settings.speaker)
        self._lexicon = open_lexicon(settings.lexicon)
        folder = Path(settings.model).expanduser()
        self.model_id = folder.resolve().name if folder.is_dir() else settings.model
        self.task_type = next(name for name, kind in _KINDS.items() if kind == self.info.kind)
        self.created = int(time.time())
        self.state: Literal["loading", "ready", "draining"] = "loading"
        self.streams = self.in_flight = self.sockets = 0
        self._ended = count(1)
        self.metrics = Metrics()
        self.metrics.in_flight.set_function(lambda: self.in_flight)

    @property
    def capacity(self) -> int:
        return self.streams + self.settings.max_queue

    def load(self) -> None:
        """Whoever calls it makes the state "ready"."""
        settings = self.settings
        engine = {option.name: getattr(settings, option.name) for option in fields(EngineOptions)}
        engine["max_streams"] = settings.max_streams or "auto"
        self.tts = FastTTS(settings.model, settings.torch_device, dtype=settings.dtype, **engine)
        self.streams = self.tts.session.slots
        self._warm_up()
        self.metrics.slots.set(self.streams)
        self.metrics.busy_slots.set_function(lambda: self.tts.session.busy_slots)

    def check_ready(self) -> None:
        if self.state != "ready":
            reason = "still loading its model" if self.state == "loading" else "shutting down"
            raise APIError(503, self.state, f"the server is {reason}")

    @contextmanager
    def admit(self, was_accepted: bool = False) -> Iterator[None]:
        """Counts a request while this block runs. Any error inside is raised as an `APIError`."""
        outcome = "cancelled"
        self.in_flight += 1  # Before the state is read, so that draining either sees it or refuses it.
        try:
            if not was_accepted:
                self.check_ready()
            if self.in_flight > self.capacity:
                raise APIError(429, "queue_full", f"the server has {self.capacity} requests; try again soon")
            yield
            outcome = "complete"
        except Exception as error:
            api_error = to_api_error(error)
            outcome = {CANCELLED: "cancelled", 500: "failed"}.get(api_error.status, "refused")
            raise api_error from None
        finally:
            self.in_flight -= 1
            self.metrics.requests.labels(outcome).inc()
            collect_periodically(next(self._ended))

    def input_limits(self, param: str) -> InputLimits:
        return InputLimits(param, self.settings.max_text_chars)

    async def options(self, params: SpeechParams) -> dict[str, Any]:
        """The keywords for `FastTTS`."""
        for param, text in (("instructions", params.instructions), ("ref_text", params.ref_text)):
            self.input_limits(param).add(text)
            with param_errors(param):
                check_string(param, text)
        with param_errors("language"):
            language = self.info.language(params.language or self.settings.language)
        with param_errors("task_type"):
            self.info.require(_KINDS[params.task_type or self.task_type])
        if params.ref_audio:  # OpenAI's clients must send a voice too, so that is ignored.
            transcript = None if params.x_vector_only_mode else params.ref_text.strip() or None
            with param_errors("ref_text"):
                transcript = transcript and check_speakable(transcript, "transcript")
            with param_errors("ref_audio"):
                self.info.require(BASE)
                clip = await read_clip(params.ref_audio, self.settings)
                voice: Any = await asyncio.to_thread(make_clone, self.model_id, clip, transcript)
        elif params.ref_text.strip():
            raise bad_value("ref_text", "a transcript needs its reference clip (ref_audio)")
        elif not self.voices.may_read_a_file(params.voice):
            voice = self.voices.find(params.voice, params.instructions)
        else:
            voice = await asyncio.to_thread(self.voices.find, params.voice, params.instructions)
        return {
            "speaker" if isinstance(voice, str) else "voice": voice,  # Only `voice` could name a file.
            "language": language,
            "instruct": params.instructions,
            "lexicon": self._lexicon,
            "_find_voice": lambda name: self.voices.find(name, ""),
            "raw_text": self.settings.raw_text if params.raw_text is None else params.raw_text,
            **params.model_dump(include={"speed", "seed", "max_new_tokens"}),
        }

    def speak(self, text: str | AsyncIterable[str], options: dict[str, Any]) -> Speech:
        with param_errors("input"):
            return Speech(self.tts.astream(text, **options), self.metrics)

    def _warm_up(self) -> None:
        """A first utterance pays for lazy imports, and a first clip for librosa's compiler."""
        options: dict[str, Any] = {"max_new_tokens": 2, "skip_guards": "all", "speed": 1.1}
        if self.info.kind == BASE:
            noise = np.random.default_rng(0).uniform(-0.1, 0.1, SAMPLE_RATE)
            options |= {"ref_audio": (noise, SAMPLE_RATE), "ref_text": "Well."}
        else:
            voice = self.voices.find("", "")
            options["speaker" if isinstance(voice, str) else "voice"] = voice
        with suppress(InputError):  # max_seq_len may be too small for it.
            self.tts.synthesize("Hello.", **options)
