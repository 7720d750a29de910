import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fast_tts._threads.channel import Channel, Signal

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


def test_a_channel_wakes_a_reader_on_a_thread_or_in_a_task_and_loses_nothing():
    async def read_async(channel):
        return [await channel.get_async() for _ in range(5000)]

    for read in (lambda channel: [channel.get() for _ in range(5000)], lambda c: asyncio.run(read_async(c))):
        channel = Channel(4)
        with ThreadPoolExecutor(1) as reader:
            items = reader.submit(read, channel)
            for item in range(5000):
                channel.put(item)
                if item % 7 == 0:
                    time.sleep(0)  # Lets the reader empty the channel, and fall asleep.
            assert items.result(20) == list(range(5000))


def test_a_signal_ends_at_its_deadline_and_ignores_a_waiter_whose_loop_has_closed():
    signal = Signal()
    signal.wait_for(lambda: False, time.monotonic() + 0.01)
    assert signal._waiters == []
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(signal.until(lambda: False), 0.01))
    signal.notify()
    assert signal._waiters == []
