import subprocess
import sys

PROGRAM = """
import threading, time
from fast_tts._threads import Worker

stopped = threading.Event()
Worker("test", lambda: (stopped.wait(), time.sleep(0.2), print("finished")), stopped.set).start()
"""


def test_exit_stops_a_worker_and_waits_for_it():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=30) == "finished\n"


def test_background_work_starts_after_the_main_thread_ends_and_is_stopped_at_exit():
    script = """
import threading, time
from fast_tts._threads import in_background
stopped = threading.Event()
in_background("endless", stopped.wait, stopped.set)
threading.Thread(target=lambda: (time.sleep(0.2), print(in_background("late", lambda: 42).result()))).start()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (run.returncode, run.stdout.strip()) == (0, b"42")
