"""Checks requests against the checkpoints, and starts them. It loads the model when that is first needed."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from fast_tts._patch.loading import load_sessions
from fast_tts.backend import Models, Session
from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, CheckpointInfo, read_info, weights_id
from fast_tts.errors import InputError
from fast_tts.options import EngineOptions, FilePath
from fast_tts.pipeline.request import EDITION, AnyText, Script, SynthesisRequest
from fast_tts.pipeline.runner import SegmentRunner
from fast_tts.pipeline.tasks import Task
from fast_tts.results import Backend
from fast_tts.text.sentences import load_rules
from fast_tts.voices import library
from fast_tts.voices.choice import FindVoice, can_speak, model_for_options
from fast_tts.voices.voice import Voice, fingerprint_of

progress = logging.getLogger("fast_tts.progress")

_UNCHOSEN = {"dtype": "auto", "quantize": "auto"}


class Cancellable(Protocol):
    def cancel(self) -> None: ...


Running = TypeVar("Running", bound=Cancellable)


class LocalModels:
    """Checkpoints in this process. Until they are loaded, a call may add those that its voices need."""

    is_local = True

    def __init__(
        self,
        main: FilePath | None,
        extra: Sequence[FilePath],
        device: str,
        dtype: str,
        options: EngineOptions,
        fill: bool,
    ) -> None:
        self.main, self._extra = main, list(extra)
        self._device, self._dtype, self._options, self._fill = device, dtype, options, fill
        self._infos: list[CheckpointInfo] = []
        self._loaded: list[weakref.ref[Any]] = []  # Closing must free them.
        given = {
            "model": main,
            "extra_models": list(extra) or None,
            "dtype": dtype,
            "quantize": options.quantize,
        }
        self.choices = {name: value for name, value in given.items() if value != _UNCHOSEN.get(name)}

    def choose_unless_given(self, remembered: Mapping[str, Any]) -> None:
        """Take an earlier run's `choices`, where there are no others and nothing is loaded yet."""
        if self._loaded:
            return
        self.choices = choices = {**remembered, **self.choices}
        self.main, self._extra, self._infos = choices.get("model"), list(choices.get("extra_models", ())), []
        self._dtype = choices.get("dtype", "auto")
        self._options = replace(self._options, quantize=choices.get("quantize", "auto"))

    def choose(
        self, options: Mapping[str, Any], voice_names: Callable[[], list[str]]
    ) -> list[CheckpointInfo]:
        if self._loaded:
            return self._infos
        self.main = model_for_options(options) if self.main is None else self.main
        infos = self._infos = self._infos or [read_info(model) for model in (self.main, *self._extra)]
        for name in voice_names():
            if any(info.has_speaker(name) for info in infos):
                continue
            saved = library.find(name)
            kind = (BASE if saved.clip else VOICE_DESIGN) if saved else CUSTOM_VOICE
            if (saved or library.is_preset(name)) and all(info.kind != kind for info in infos):
                model = saved.checkpoint if saved else infos[0].published_name(kind)
                infos.append(read_info(model))
                self._extra.append(model)
        return infos

    def fingerprint(self, voice: Voice | str, as_made: bool) -> dict[str, Any]:
        index = next(index for index, info in enumerate(self._infos) if can_speak(info, voice))
        session = self._loaded[index]() if self._loaded else None
        weights = session.weights_id if session else weights_id([self.main or "", *self._extra][index])
        sound: dict[str, Any] = {"model": weights, "size": self._infos[0].size, **fingerprint_of(voice)}
        if self._options.quantize != "auto" or self._dtype != "auto":
            sound["quantize"] = "int8" if self._options.quantize == "int8" else "none"
        elif as_made and session:
            sound["quantize"] = "int8" if session.is_quantized else "none"
        return sound

    def load(self) -> Sequence[Session]:
        names = [model_for_options({}) if self.main is None else self.main, *self._extra]
        progress.info("loading %s", " and ".join(map(str, names)))
        with ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(load_rules)
            sessions = load_sessions(names, self._device, self._dtype, self._options, self._fill)
        self._infos, self._loaded = [session.info for session in sessions], list(map(weakref.ref, sessions))
        return sessions


class Dispatcher:
    """It knows all that is running, so that `close` can cancel it. Threads may share it."""

    def __init__(self, models: Models, default_speaker: str) -> None:
        self.models, self.default_speaker = models, default_speaker
        self.backend: Backend | None = None  # These three are set by loading.
        self.runs_on: str | None = None
        self.load_sec: float | None = None
        self._sessions: Sequence[Session] = ()
        self._running: weakref.WeakKeyDictionary[Cancellable, None] = weakref.WeakKeyDictionary()
        self._is_closed = False
        self._lock = threading.RLock()  # A signal handler may call `close`.

    def load(self) -> Sequence[Session]:
        """Return a session for each checkpoint, with the main one first. Only the first call takes time."""
        with self._lock:
            self._check_open()
            if not self._sessions:
                started, self._sessions = time.perf_counter(), self.models.load()
                self.backend, self.runs_on = self._sessions[0].backend, self._sessions[0].runs_on
                self.load_sec = time.perf_counter() - started
            return self._sessions

    def request(
        self,
        text: AnyText,
        options: Mapping[str, Any],
        find_voice: FindVoice | None = None,
        edition: int = EDITION,
    ) -> SynthesisRequest:
        self._check_open()
        script = Script.of(text, options)
        return SynthesisRequest.check(script, self.models, self.default_speaker, find_voice, edition)

    def for_listener(self, request: SynthesisRequest) -> SegmentRunner:
        # A server could not tell a segment that is ahead from a listener who waits.
        sessions, is_local = self.load(), self.models.is_local
        width = sessions[0].slots if is_local else 1
        return self.track(SegmentRunner(sessions, request, width, by_chunk=True, is_local=is_local))

    def side_by_side(self, source: SynthesisRequest | Iterable[Task]) -> SegmentRunner:
        sessions, is_local = self.load(), self.models.is_local
        return self.track(
            SegmentRunner(sessions, source, sessions[0].slots, by_chunk=False, is_local=is_local)
        )

    def track(self, running: Running) -> Running:
        with self._lock:
            if self._is_closed:  # It was closed a moment ago.
                running.cancel()
            self._running[running] = None
        return running

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._sessions, running = True, (), list(self._running)
        # The latest first, so that a playback ends as cancelled, and not with its runner's error.
        for each in reversed(running):
            each.cancel()

    def _check_open(self) -> None:
        if self._is_closed:
            raise InputError("this FastTTS is closed")
