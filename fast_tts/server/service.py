"""The model behind every route: loading it, who may use it, and a client's choices as its options."""

import asyncio
import gc
import time
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.clips import Clip
from fast_tts.audio.encoders import choose_rate
from fast_tts.checkpoint import BASE, KIND_OF_TASK, CheckpointInfo, first_of_kind, read_info
from fast_tts.engine import FastTTS
from fast_tts.errors import InputError
from fast_tts.server.errors import CANCELLED, APIError, bad_value, param_errors, to_api_error
from fast_tts.server.limits import CharacterCount, MemoryPermit, check_pauses
from fast_tts.server.metrics import Metrics
from fast_tts.server.model import ServedModel
from fast_tts.server.schemas import LIBRARY_OPTIONS, ClientSegment, SpeechParams, SpeechRequest
from fast_tts.server.settings import Settings
from fast_tts.server.speech import Speech, SpeechConfig
from fast_tts.server.uploads import read_clip
from fast_tts.server.voices import Voices, is_alias
from fast_tts.text.items import Pause
from fast_tts.text.lexicon import open_lexicon
from fast_tts.text.parsed import ParsedText
from fast_tts.text.words import NothingToSay, check_speakable, check_string
from fast_tts.voices.choice import check_instruction, no_voice, usable_instruction
from fast_tts.voices.samples import Sample
from fast_tts.voices.voice import Voice, make_clone

_PERMITS_FOR_EACH_SLOT = 2  # One request is being spoken, and one is being read or sent.
_REQUESTS_PER_COLLECTION = 16
_LEAST_SEC_BETWEEN_COLLECTIONS = 1.0  # Each one stalls all streams for some milliseconds.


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
        # Wyoming has no key, so it must not give out the voices that a key protects.
        is_limited = settings.api_key is not None or settings.wyoming_voice
        only_saved = settings.wyoming_voice if is_limited else None
        self.wyoming_voices = Voices(self.infos, settings.speaker, only_saved)
        self.model = ServedModel(settings, lambda: self.in_flight)
        self._lexicon = open_lexicon(settings.lexicon)
        self.created = int(time.time())
        self.state: Literal["loading", "ready", "draining"] = "loading"
        self.streams = self.in_flight = self.sockets = 0
        self._uncollected, self._collect_after = 0, 0.0
        self.metrics = Metrics()
        self.metrics.in_flight.set_function(lambda: self.in_flight)

    @property
    def capacity(self) -> int:
        return self.streams + self.settings.max_queue

    @property
    def tts(self) -> FastTTS:
        return self.model.tts

    def load(self) -> None:
        """Whoever calls it makes the state "ready"."""
        model = self.model
        model.load()
        self.streams = sum(session.slots for session in model.sessions)
        self._memory_permits = asyncio.Semaphore(_PERMITS_FOR_EACH_SLOT * model.sessions[0].slots)
        for info in self.infos:
            self._warm_up(info)
        self.metrics.slots.set(self.streams)
        self.metrics.busy_slots.set_function(lambda: sum(each.busy_slots for each in model.sessions))
        self.metrics.model_loaded.set_function(lambda: bool(model.sessions))
        if self.settings.idle_unload_sec:
            model.watch_for_idleness(self.settings.idle_unload_sec)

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
            self.model.used_at = time.monotonic()
            self.in_flight -= 1
            self.metrics.requests.labels(outcome).inc()
            self._collect_garbage()

    def _collect_garbage(self) -> None:
        """A request leaves a few large objects in cycles, and Python's collector only counts objects."""
        self._uncollected += 1
        if self._uncollected >= _REQUESTS_PER_COLLECTION and time.monotonic() >= self._collect_after:
            gc.collect()
            self._uncollected, self._collect_after = 0, time.monotonic() + _LEAST_SEC_BETWEEN_COLLECTIONS

    def character_count(self, param: str) -> CharacterCount:
        return CharacterCount(param, self.settings.max_text_chars)

    def memory_permit(self) -> MemoryPermit:
        return MemoryPermit(self._memory_permits)

    async def configure(
        self, params: SpeechParams, permit: MemoryPermit, voices: Voices | None = None
    ) -> SpeechConfig:
        voices = voices or self.voices
        for param, text in (("instructions", params.instructions), ("ref_text", params.ref_text)):
            self.check_text(param, text)
        with param_errors("sample_rate"):
            rate = choose_rate(params.response_format, params.sample_rate)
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
        else:
            with param_errors("voice"):
                if voices.may_read_a_file(name):
                    voice = await asyncio.to_thread(voices.find, name, params.instructions, kind)
                else:
                    voice = voices.find(name, params.instructions, kind)
        with param_errors("language"):
            info = self.infos[voices.checkpoint_of(voice)]
            language = info.language(params.language or self.settings.language)
        # OpenAI's clients send instructions unasked. Our own client's are the user's wish.
        segment = params.segment if isinstance(params, SpeechRequest) else None
        if segment and segment.sample and (isinstance(voice, str) or not name):
            with param_errors("instructions"):
                check_instruction(info, params.instructions)
        options = {
            "speaker" if isinstance(voice, str) else "voice": voice,  # Only `voice` could name a file.
            "language": language,
            "instruct": usable_instruction(info, params.instructions),
            "lexicon": self._lexicon,
            "raw_text": self.settings.raw_text,
            **params.model_dump(include=set(LIBRARY_OPTIONS), exclude_none=True),
        }
        return SpeechConfig(
            params.response_format, rate, options, voices.find if params.voice_tags else no_voice
        )

    def check_text(self, param: str, text: str) -> None:
        self.character_count(param).add(text)
        with param_errors(param):
            check_string(param, text)

    async def clone(self, clip: Clip, ref_text: str, clip_param: str) -> Voice:
        with param_errors("ref_text"):
            transcript = check_speakable(ref_text.strip(), "transcript") if ref_text.strip() else None
        with param_errors(clip_param):
            checkpoint = first_of_kind(self.infos, BASE).published_name(BASE)
            return await asyncio.to_thread(make_clone, checkpoint, clip, transcript)

    async def speak(
        self,
        text: str | ParsedText | AsyncIterable[Any],
        config: SpeechConfig,
        param: str,
        segment: ClientSegment | None = None,
    ) -> Speech:
        """Start a text whose characters have been counted. `param` is its name in errors."""
        dispatcher, pause_sec = (await self.model.when_loaded()).dispatcher, 0.0
        with param_errors(param):
            if isinstance(text, str):
                # An LLM may repeat a caller's words, so by default the text cannot choose a voice.
                is_voice = (lambda _: False) if config.find_voice is no_voice else None
                text = ParsedText(text, config.options["raw_text"], is_voice=is_voice)
                # `Speech` counts pauses too, but can no longer change the status. Most texts have none.
                if "[" in text.text or "<" in text.text:
                    pause_sec = sum(item.seconds for item in text if isinstance(item, Pause))
                    check_pauses(param, pause_sec)
            try:
                request = dispatcher.request(text, config.options, config.find_voice)
            except NothingToSay:
                return Speech(None, param, self.metrics, pause_sec)
        if segment:
            sample = Sample(*segment.sample) if segment.sample else None
            request = replace(request, sample=sample, identifies=segment.is_whole_text)
        runner = dispatcher.for_listener(replace(request, may_be_empty=True))
        return Speech(runner.async_chunks(), param, self.metrics)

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
