import sys

import pytest
import torch

from fast_tts._patch.runtime import memory
from fast_tts._system import process
from fast_tts.cli.process import stopping_on_signals
from tests.support.platforms import needs_posix


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": "3000000000"}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "3000000000"}),
        ("5:cpu:/\n4:memory:/docker/x", {"memory/memory.limit_in_bytes": "3000000000"}),
    ],
)
def test_a_containers_memory_limit_counts(tmp_path, monkeypatch, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(process, "_CGROUPS", tmp_path)
    monkeypatch.setattr(process, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.free_memory(torch.device("cpu")) < process.memory_limit() == 3e9


SWALLOWED_SIGNAL = """
import signal, sys, threading
from fast_tts.cli.process import stopping_on_signals

class Swallows:
    def __del__(self):
        signal.raise_signal(int(sys.argv[1]))

signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
try:
    with stopping_on_signals():
        Swallows()
        threading.Event().wait(60)
except KeyboardInterrupt as error:
    print(repr(error))
"""


@needs_posix
@pytest.mark.parametrize(("number", "printed"), [(2, "KeyboardInterrupt()\n"), (15, "Stopped(15)\n")])
def test_a_signal_that_python_swallows_still_stops_the_command(number, printed):
    assert process.start_python(SWALLOWED_SIGNAL, str(number)).communicate()[0] == printed


def test_other_swallowed_errors_are_reported_as_before(monkeypatch):
    class Fails:
        def __del__(self):
            raise ValueError

    seen = []
    monkeypatch.setattr(sys, "unraisablehook", hook := lambda unraisable: seen.append(unraisable.exc_type))
    with stopping_on_signals():
        Fails()
    assert (seen, sys.unraisablehook) == ([ValueError], hook)
