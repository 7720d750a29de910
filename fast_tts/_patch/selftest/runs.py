"""Gets a verdict in the background: from the cache, or else from a child process."""

import logging
import threading
from concurrent import futures
from dataclasses import replace
from typing import Literal

from fast_tts._patch.selftest import cache
from fast_tts._patch.selftest.process import ChildProcess
from fast_tts._patch.selftest.spec import Spec, Verdict
from fast_tts._threads import in_background

progress = logging.getLogger("fast_tts.progress")

Task = Literal["test", "retest", "tune"]

_REFRESH_SEC = 0.2
_TITLES = {"tune": "tuning the GPU kernels, for up to five minutes"}
_FIRST_TEST = "testing the GPU kernels, once for this card and model"
_runs: dict[str, "Run"] = {}  # By the spec's name. With a read-only cache, this is the only record.
_runs_lock = threading.Lock()


class Run:
    """Starts when it is created."""

    def __init__(self, spec: Spec, task: Task) -> None:
        self.is_stored = False
        self._spec, self._task = spec, task
        self._child = ChildProcess()
        self._verdict = in_background("self-test", self._find_verdict, self._child.stop)

    def wait(self) -> Verdict:
        """Return the verdict. Meanwhile, log each stage as progress."""
        shown = None
        while not futures.wait([self._verdict], _REFRESH_SEC).done:
            if shown != (status := self._child.status):
                progress.info("%s: %s", _TITLES.get(self._task, _FIRST_TEST), status)
                shown = status
        return self._verdict.result()

    def stop(self) -> None:
        self._child.stop()
        self.forget()

    def forget(self) -> None:
        with _runs_lock:
            if _runs.get(self._spec.name) is self:
                del _runs[self._spec.name]

    def _find_verdict(self) -> Verdict:
        spec, task = self._spec, self._task
        earlier = cache.find(spec) if task == "test" else None
        if earlier and not earlier.needs_another_try:
            return earlier
        with cache.locked(spec, lambda: self._child.is_stopped):
            if task == "test" and (verdict := cache.find(spec)) and verdict != earlier:
                return verdict  # Another process has just tested.
            tuning = cache.default_tuning(spec) if task == "tune" else cache.best_tuning(spec)
            verdict = self._child.run(spec, tuning, tunes=task == "tune")
            if earlier and verdict.timeouts:
                verdict = replace(verdict, timeouts=earlier.timeouts + 1)
            if not verdict.is_temporary:
                self.is_stored = cache.store(spec, verdict, replaces_others=task != "test")
            return verdict


def start(spec: Spec, task: Task = "test") -> Run:
    """A "test" joins one that this process has already started."""
    with _runs_lock:
        if task != "test":
            _runs.clear()
        if spec.name not in _runs:
            cache.make_triton_cache_writable()
            _runs[spec.name] = Run(spec, task)
        return _runs[spec.name]


def verdict_for(spec: Spec, task: Task = "test") -> Verdict:
    run = start(spec, task)
    verdict = run.wait()
    if verdict.is_temporary:
        run.forget()
    return verdict
