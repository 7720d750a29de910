"""The step loop: one thread that owns the runner, and never waits for a listener."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import torch

from fast_tts._patch.kernels import StoredWeights
from fast_tts._patch.model.alignment import Head
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.scheduler import Scheduler
from fast_tts._patch.runtime.stepper import Stepper
from fast_tts._patch.runtime.stream import Stream
from fast_tts._patch.runtime.warmup import Plan, warm_up
from fast_tts._threads import Worker, run_into
from fast_tts.errors import GenerationError, ModelError, wrap_error
from fast_tts.options import EngineOptions
from fast_tts.results import Backend

T = TypeVar("T")
ChooseHead = Callable[[Runner], Head | None]

# MPS aborts the process if two threads use it at once.
SINGLE_THREAD_DEVICES = ("mps",)
_device_lock = threading.RLock()
_ALIVE_CHECK_SEC = 0.1


def exclusive_use(device: torch.device) -> AbstractContextManager[object]:
    """Keeps the threads of different models apart, on a device that needs it."""
    return _device_lock if device.type in SINGLE_THREAD_DEVICES else nullcontext()


class StepLoop:
    """Creating it allocates the state and warms up. `submit`, `wake` and `close` work from any thread."""

    runner: Runner

    def __init__(
        self,
        qwen_model: Any,
        options: EngineOptions,
        plan: Plan,
        stored: StoredWeights | None,
        choose_head: ChooseHead,
    ) -> None:
        self.options = options
        self.scheduler = Scheduler(options.slots)
        self._inbox: SimpleQueue[Stream | Callable[[], None] | None] = SimpleQueue()
        self._closed = False
        self._exclusive = exclusive_use(qwen_model.talker.codec_head.weight.device)
        ready: Future[Backend] = Future()
        self._thread = Worker(
            "step", partial(self._main, qwen_model, plan, stored, choose_head, ready), self.close
        )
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

    def call(self, work: Callable[[], T]) -> T:
        """Run `work` on the loop's thread, between two steps, and wait for it."""
        if threading.current_thread() is self._thread:
            return work()
        outcome: Future[T] = Future()
        self._inbox.put(partial(run_into, outcome, work))
        while not wait([outcome], _ALIVE_CHECK_SEC).done:
            if not self._thread.is_alive() and not outcome.done():
                raise _closed_error()
        return outcome.result()

    def wake(self) -> None:
        """Call after a stream was cancelled or extended, or its receiver has room again."""
        self._inbox.put(None)

    def close(self) -> None:
        self._closed = True
        self.wake()
        if threading.current_thread() is not self._thread:  # The garbage collector may call from there.
            self._thread.join()

    def _main(
        self,
        qwen_model: Any,
        plan: Plan,
        stored: StoredWeights | None,
        choose_head: ChooseHead,
        ready: Future[Backend],
    ) -> None:
        device = qwen_model.talker.codec_head.weight.device
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            try:
                # Not inference mode: the model's parameters become views of ours.
                with self._exclusive, torch.no_grad():
                    self.runner = Runner(qwen_model, self.options, stored=stored)
                with self._exclusive, torch.inference_mode():
                    head = choose_head(self.runner)
                with self._exclusive, torch.no_grad():
                    self.runner.read_head(head)
                with self._exclusive, torch.inference_mode():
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
            self._read_inbox(block=not is_busy)
            with self._exclusive:
                is_busy = stepper.step()
        self._read_inbox(block=False)
        for stream in self.scheduler.remove_all():
            stream.send(_closed_error())

    def _read_inbox(self, block: bool) -> None:
        with suppress(Empty):
            while block or not self._inbox.empty():
                item, block = self._inbox.get(timeout=self.scheduler.seconds_until_change()), False
                if isinstance(item, Stream):
                    self.scheduler.submit(item)
                elif item:
                    with self._exclusive:
                        item()


def _closed_error() -> GenerationError:
    return GenerationError("the model was closed or prepared again while it was speaking")
