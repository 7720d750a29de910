"""The step loop: one thread that owns the runner, and never waits for a listener."""

import threading
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import torch

from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.scheduler import Scheduler
from fast_tts._patch.runtime.stepper import Stepper
from fast_tts._patch.runtime.stream import Stream
from fast_tts._patch.runtime.warmup import Plan, warm_up
from fast_tts._threads import Worker
from fast_tts.errors import GenerationError, ModelError, wrap_error
from fast_tts.options import EngineOptions
from fast_tts.results import Backend


class StepLoop:
    """Creating it allocates the state and warms up. `submit`, `wake` and `close` work from any thread."""

    runner: Runner

    def __init__(self, qwen_model: Any, options: EngineOptions, plan: Plan) -> None:
        self.options = options
        self.scheduler = Scheduler(options.slots)
        self._inbox: SimpleQueue[Stream | None] = SimpleQueue()
        self._closed = False
        ready: Future[Backend] = Future()
        self._thread = Worker("step", partial(self._main, qwen_model, plan, ready), self.close)
        self._thread.start()
        try:
            self.backend = ready.result()
        except BaseException:
            self.close()
            raise

    def submit(self, stream: Stream) -> None:
        self._inbox.put(stream)
        if self._closed:
            stream.send(_closed_error())

    def wake(self) -> None:
        """Call after a stream was cancelled or extended, or its receiver has room again."""
        self._inbox.put(None)

    def close(self) -> None:
        self._closed = True
        self.wake()
        if threading.current_thread() is not self._thread:  # The garbage collector may call from there.
            self._thread.join()

    def _main(self, qwen_model: Any, plan: Plan, ready: Future[Backend]) -> None:
        device = qwen_model.talker.codec_head.weight.device
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            try:
                with torch.no_grad():  # Not inference mode: the model's parameters become views of ours.
                    self.runner = Runner(qwen_model, self.options)
                with torch.inference_mode():
                    ready.set_result(warm_up(self.runner, plan))
            except Exception as error:
                ready.set_exception(wrap_error(error, ModelError, "cannot prepare the model for streaming"))
                return
            with torch.inference_mode():
                self._serve(Stepper(self.runner, self.scheduler))
        del self.runner

    def _serve(self, stepper: Stepper) -> None:
        is_busy = False
        while not self._closed:
            self._read_inbox(wait=not is_busy)
            is_busy = stepper.step()
        self._read_inbox(wait=False)
        for stream in self.scheduler.remove_all():
            stream.send(_closed_error())

    def _read_inbox(self, wait: bool) -> None:
        with suppress(Empty):
            while wait or not self._inbox.empty():
                if stream := self._inbox.get(timeout=self.scheduler.seconds_until_change()):
                    self.scheduler.submit(stream)
                wait = False


def _closed_error() -> GenerationError:
    return GenerationError("the model was closed or prepared again while it was speaking")
