"""The server's model. With `--idle-unload-sec` it is freed when nobody uses it, and loaded again later."""

import asyncio
import gc
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from fast_tts._threads import Worker
from fast_tts.engine import FastTTS
from fast_tts.errors import FastTTSError, ModelError
from fast_tts.options import EngineOptions
from fast_tts.server.settings import Settings

logger = logging.getLogger(__name__)


class ServedModel:
    """`is_in_use` must be true from before a request calls `when_loaded` until that request has ended."""

    tts: FastTTS  # It is closed while the model is unloaded.

    def __init__(self, settings: Settings, is_in_use: Callable[[], object]) -> None:
        self._settings, self._is_in_use = settings, is_in_use
        self.sessions: Sequence[Any] = ()  # Empty while it is not loaded.
        self.used_at = time.monotonic()
        self._weights_ids: list[str | None] = []
        self._changing, self._waiting = threading.Lock(), asyncio.Lock()
        self._stopped = threading.Event()

    def load(self) -> None:
        settings = self._settings
        engine = {option.name: getattr(settings, option.name) for option in fields(EngineOptions)}
        engine["max_streams"] = settings.max_streams or "auto"
        engine |= {"dtype": settings.dtype, "extra_models": settings.extra_model}
        self.tts = FastTTS(settings.model, settings.torch_device, **engine)
        self.sessions, self.used_at = self.tts.dispatcher.load(), time.monotonic()

    async def when_loaded(self) -> FastTTS:
        if not self.sessions:
            async with self._waiting:  # Or the waiting requests would take all of asyncio's threads.
                await asyncio.to_thread(self._load_again)
        return self.tts

    def weights_ids(self) -> list[str | None]:
        """Return what identifies each checkpoint's weights. It is empty until the first load."""
        if sessions := self.sessions:
            self._weights_ids = [session.weights_id for session in sessions]
        return self._weights_ids

    def watch_for_idleness(self, seconds: float) -> None:
        def watch() -> None:
            while not self._stopped.wait(min(1, seconds)):
                self.unload_if_idle_since(time.monotonic() - seconds)

        self.used_at = time.monotonic()
        Worker("idle", watch, self._stopped.set).start()

    def unload_if_idle_since(self, moment: float) -> None:
        from fast_tts._patch.runtime.memory import release_freed_memory  # Late, because it imports torch.

        with self._changing:
            if not self.sessions or self._is_in_use() or self.used_at > moment:
                return
            self.weights_ids()  # The list of models still states them.
            # A request that comes now either sees no sessions and waits for the lock, or is seen here.
            sessions, self.sessions = self.sessions, ()
            if self._is_in_use():
                self.sessions = sessions
                return
            device = sessions[0].model.device
            del sessions
            self.tts.close()
            _collect_and_freeze_again()
            release_freed_memory(device)
            logger.info("unloaded the model, because it was idle")

    def close(self) -> None:
        self._stopped.set()
        self.tts.close()

    def _load_again(self) -> None:
        with self._changing:
            if self.sessions:
                return
            try:
                self.load()
            except FastTTSError as error:  # Not the client's fault. The next request tries again.
                raise ModelError(f"the model cannot be loaded again: {error}") from error
            _collect_and_freeze_again()
            logger.info("loaded the model again, in %.1f s", self.tts.load_sec)


def _collect_and_freeze_again() -> None:
    """The collector skips frozen objects, and the model is among them."""
    was_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    gc.collect()
    if was_frozen:
        gc.freeze()
