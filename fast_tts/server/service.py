"""The model behind every route: loading it, who may use it, and a client's choices as its options."""

import asyncio
import gc
import time
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.clips import Clip
from fast_tts.audio.encoders import choose_rate
from fast_tts.checkpoint import BASE, KIND_OF_TASK, CheckpointInfo, first_of_kind, read_info
from fast_tts.engine import FastTTS
from fast_tts.errors import InputError
from fast_tts.options import EngineOptions
from fast_tts.results import Chunk
from fast_tts.server.errors import CANCELLED, APIError, bad_value, param_errors, to_api_error
from fast_tts.server.limits import ClipPermit, InputLimits
from fast_tts.server.metrics import Metrics
from fast_tts.server.schemas import LIBRARY_OPTIONS, SpeechParams
from fast_tts.server.settings import Settings
from fast_tts.server.speech import Speech, SpeechConfig
from fast_tts.server.uploads import read_clip
from fast_tts.server.voices import Voices, is_alias
from fast_tts.text.lexicon import open_lexicon
from fast_tts.text.parsed import ParsedText
from fast_tts.text.words import check_speakable, check_string
from fast_tts.voices.voice import Voice, make_clone

_CLIPS_FOR_EACH_SLOT = 2  # One is being spoken, and one is being read and encoded.
_REQUESTS_PER_COLLECTION = 16


class Service:
    """Creating it checks the settings against the checkpoints' configs. `load` reads the weights."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        models = [settings.model, *settings.extra_model]
        self.infos, self.model_ids = [read_info(model) for model in models], list(map(_model_id, models))
        self.infos[0].language(settings.language)
        if settings.allow_voice_upload and all(info.kind != BASE for info in self.infos):
            base = self.infos[0].published_name(BASE)
            raise InputError(f"uploaded voices need a Base checkpoint; add --extra-model {base}")
        self.voices = Voices(self.infos, settings.speaker)
        self._lexicon = open_lexicon(settings.lexicon)
        self.created = int(time.time())
        self.state: Literal["loading", "ready", "draining"] = "loading"
        self.streams = self.in_flight = self.sockets = 0
        self.sessions: Any = ()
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
        engine |= {"dtype": settings.dtype, "extra_models": settings.extra_model}
        self.tts = tts = FastTTS(settings.model, settings.torch_device, **engine)
        self.sessions = tts.dispatcher.load()
        self.streams = sum(session.slots for session in self.sessions)
        self._clip_permits = asyncio.Semaphore(_CLIPS_FOR_EACH_SLOT * tts.session.slots)
        for info in self.infos:
            self._warm_up(info)
        self.metrics.slots.set(self.streams)
        self.metrics.busy_slots.set_function(lambda: sum(each.busy_slots for each in self.sessions))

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
            # A request leaves a few large objects in cycles, and Python's collector only counts objects.
            if next(self._ended) % _REQUESTS_PER_COLLECTION == 0:
                gc.collect()

    def input_limits(self, param: str) -> InputLimits:
        return InputLimits(param, self.settings.max_text_chars)

    def clip_permit(self) -> ClipPermit:
        return ClipPermit(self._clip_permits)

    async def configure(self, params: SpeechParams, permit: ClipPermit) -> SpeechConfig:
        for param, text in (("instructions", params.instructions), ("ref_text", params.ref_text)):
            self.check_text(param, text)
        with param_errors("sample_rate"):
            rate = choose_rate(params.response_format, params.sample_rate)
        with param_errors("language"):
            language = self.infos[0].language(params.language or self.settings.language)
        with param_errors("task_type"):
            kind = (
                first_of_kind(self.infos, KIND_OF_TASK[params.task_type]).kind if params.task_type else None
            )
        # OpenAI's clients must send a voice, even beside `speaker` or a clip.
        name = params.speaker if params.speaker and is_alias(params.voice) else params.voice
        if params.ref_audio:
            with param_errors("ref_audio"):
                first_of_kind(self.infos, BASE)
                await permit.take()
                clip = await read_clip(params.ref_audio, self.settings)
            params.ref_audio = ""  # Megabytes.
            voice: Any = await self.clone(
                clip, "" if params.x_vector_only_mode else params.ref_text, "ref_audio"
            )
        elif params.ref_text.strip():
            raise bad_value("ref_text", "a transcript needs its reference clip (ref_audio)")
        elif not self.voices.may_read_a_file(name):
            voice = self.voices.find(name, params.instructions, kind)
        else:
            voice = await asyncio.to_thread(self.voices.find, name, params.instructions, kind)
        options = {
            "speaker" if isinstance(voice, str) else "voice": voice,  # Only `voice` could name a file.
            "language": language,
            "instruct": params.instructions,
            "lexicon": self._lexicon,
            "raw_text": self.settings.raw_text,
            **params.model_dump(include=set(LIBRARY_OPTIONS), exclude_none=True),
        }
        return SpeechConfig(params.response_format, rate, options)

    def check_text(self, param: str, text: str) -> None:
        self.input_limits(param).add(text)
        with param_errors(param):
            check_string(param, text)

    async def clone(self, clip: Clip, ref_text: str, clip_param: str) -> Voice:
        with param_errors("ref_text"):
            transcript = check_speakable(ref_text.strip(), "transcript") if ref_text.strip() else None
        with param_errors(clip_param):
            checkpoint = first_of_kind(self.infos, BASE).published_name(BASE)
            return await asyncio.to_thread(make_clone, checkpoint, clip, transcript)

    def speak(
        self, text: str | ParsedText | AsyncIterable[str], config: SpeechConfig, limits: InputLimits
    ) -> Speech:
        """`limits` has counted the text, or counts it as it comes."""
        dispatcher = self.tts.dispatcher

        def start() -> AsyncGenerator[Chunk, None]:
            return dispatcher.for_listener(
                dispatcher.request(text, config.options, self.voices.find)
            ).async_chunks()

        with param_errors("input"):
            return Speech(start, limits, self.metrics)

    def _warm_up(self, info: CheckpointInfo) -> None:
        """A first utterance pays for lazy imports, and a first clip for librosa's compiler."""
        options: dict[str, Any] = {"max_new_tokens": 2, "skip_guards": "all", "speed": 1.1}
        if info.kind == BASE:
            noise = np.random.default_rng(0).uniform(-0.1, 0.1, SAMPLE_RATE)
            options |= {"ref_audio": (noise, SAMPLE_RATE), "ref_text": "Well."}
        else:
            voice = Voices([info], None).find("")
            options["speaker" if isinstance(voice, str) else "voice"] = voice
        with suppress(InputError):  # max_seq_len may be too small for it.
            self.tts.synthesize("Hello.", **options)


def freeze_loaded_objects() -> None:
    """Hide what is loaded from the garbage collector. A pass over torch would stall every stream."""
    gc.collect()
    gc.freeze()


def _model_id(model: str) -> str:
    folder = Path(model).expanduser()
    return folder.resolve().name if folder.is_dir() else model
