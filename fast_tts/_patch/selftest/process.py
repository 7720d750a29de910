"""Starts the self-test's child process, and reads its reports until it ends, crashes or hangs."""

import json
import math
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import asdict, replace
from queue import Empty, SimpleQueue
from time import monotonic, time

import psutil

from fast_tts._patch.kernels.tuning import Tuning
from fast_tts._patch.selftest.spec import Spec, Verdict
from fast_tts._system.process import start_python
from fast_tts.errors import first_line

REPORT_MARK = "fast_tts self-test: "  # Starts each of the child's JSON lines. Libraries print lines too.
HANG_SEC = 300.0  # For one stage. Compiling all the kernels can take two minutes on a slow CPU.
_TUNING_SEC = 270.0  # With the command's own start, this stays under five minutes.
_LAST_TRIAL_SEC = 30.0  # No trial starts this close to the limit.
_CHILD = "fast_tts._patch.selftest.child"
# Sent by a user, or by the system when memory is short. A faulty kernel does not cause them.
_OUTSIDE_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")


class ChildProcess:
    """`status` and `stop` may be used from any thread."""

    def __init__(self) -> None:
        self.status = "waiting for another process"
        self.is_stopped = False
        self._lines: SimpleQueue[str | None] = SimpleQueue()  # None is the end of the output.

    def stop(self) -> None:
        self.is_stopped = True
        self._lines.put(None)

    def run(self, spec: Spec, tuning: Tuning, tunes: bool) -> Verdict:
        self.status, self._verdict = "starting", Verdict("graphs", tuning)
        tune_until = time() + _TUNING_SEC - _LAST_TRIAL_SEC if tunes else None
        try:
            process = _start({"spec": asdict(spec), "tuning": asdict(tuning), "tune_until": tune_until})
        except OSError as error:
            return self._failed(f"its process did not start: {first_line(error)}", is_temporary=True)
        threading.Thread(
            target=self._read, args=[process], name="fast-tts-self-test-output", daemon=True
        ).start()
        try:
            return self._follow(process, monotonic() + (_TUNING_SEC if tunes else math.inf))
        finally:
            _kill(process)

    def _read(self, process: "subprocess.Popen[str]") -> None:
        with process:  # Closes the pipe, and waits for the exit code.
            for line in process.stdout or ():
                self._lines.put(line)
        self._lines.put(None)

    def _follow(self, process: "subprocess.Popen[str]", deadline: float) -> Verdict:
        hangs_at, has_started, last_output = monotonic() + HANG_SEC, False, ""
        try:
            while line := self._lines.get(timeout=max(0, min(hangs_at, deadline) - monotonic())):
                _, mark, content = line.partition(REPORT_MARK)
                if not (mark and content.endswith("\n")):
                    last_output = line.strip() or last_output
                    continue
                report = json.loads(content)
                self.status, self._verdict = report["status"], Verdict.from_json(report["verdict"])
                has_started, hangs_at = True, monotonic() + HANG_SEC
                if report["is_last"]:
                    return self._verdict
        except Empty:
            if deadline <= hangs_at:
                return self._failed(f"time ran out while {self.status}", not self._verdict.tuned_ms)
            hung = self._failed(f"its process hung while {self.status}", is_temporary=not has_started)
            return replace(hung, timeouts=1)

        if self.is_stopped:
            return self._failed("it was stopped", is_temporary=True)
        cause = _exit_cause(process.returncode)
        failure = f"its process ended with {cause} while {self.status}"
        if not has_started and last_output:
            failure += f": {last_output:.200}"
        return self._failed(failure, is_temporary=cause in _OUTSIDE_SIGNALS or not has_started)

    def _failed(self, failure: str, is_temporary: bool) -> Verdict:
        """The variants that passed before the failure still count."""
        return replace(self._verdict, failure=failure, is_temporary=is_temporary)


def _start(job: dict[str, object]) -> "subprocess.Popen[str]":
    code = f"import fast_tts; fast_tts.apply_patch(); from {_CHILD} import main; main(sys.argv[1])"
    return start_python(code, json.dumps(job))


def _kill(process: "subprocess.Popen[str]") -> None:
    """Also its compilers. The wait lets it give the card's memory back."""
    with suppress(psutil.Error):
        for compiler in (
            psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ()
        ):
            compiler.kill()
    process.kill()
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)


def _exit_cause(code: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit code {code}"
