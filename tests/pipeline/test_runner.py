"""A listener's next segments run side by side on a slow device, and only with spare capacity."""

import threading

import numpy as np
import pytest

from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.scheduler import Scheduler
from fast_tts._threads import Worker
from tests.support.speech import eventually, snr_db

TEXT = {"text": "The morning train. [pause 0.1s]\n\n" * 8, "seed": 1, "max_new_tokens": 24}


def audio_of(chunks):
    return np.concatenate([chunk.audio for chunk in chunks])


@pytest.fixture
def steps(monkeypatch):
    """The seeds of the segments in each step. A lone segment's first frame is not a step."""
    seeds, advance, admit, in_slot = [], Runner.advance, Runner.admit, {}

    def note_seed(runner, slot, request):
        in_slot[slot] = request.seed
        admit(runner, slot, request)

    def note_step(runner, slots, frames):
        seeds.append([in_slot[slot] for slot in slots])
        advance(runner, slots, frames)

    monkeypatch.setattr(Runner, "admit", note_seed)
    monkeypatch.setattr(Runner, "advance", note_step)
    return seeds


def test_a_slow_device_runs_the_next_segments_side_by_side_with_the_same_audio(tts, device_speed, steps):
    device_speed(5)
    alone = audio_of(tts.stream(**TEXT))
    assert max(map(len, steps)) == 1
    steps.clear()
    device_speed(0.5)
    assert snr_db(alone, audio_of(tts.stream(**TEXT))) > 80
    assert (steps[:6], max(map(len, steps))) == ([[1]] * 6, 4)


def test_a_players_first_segment_runs_alone(tts, device_speed, steps, no_speakers, tmp_path):
    device_speed(0.5)
    tts.generate_and_play(save_wav=tmp_path / "a.wav", **TEXT)
    assert steps[:22] == [[1]] * 22
    assert max(map(len, steps)) == 4


def test_another_listener_gets_a_slot_at_once_and_nothing_runs_ahead_meanwhile(
    tts, device_speed, steps, monkeypatch
):
    options = {**TEXT, "max_new_tokens": 40}
    device_speed(5)
    alone, cancelled, is_full = audio_of(tts.stream(**options)), Scheduler.cancelled, threading.Event()

    def wait_for_the_newcomer(scheduler):
        if len(scheduler.jobs) == 4 and not is_full.is_set():
            is_full.set()
            eventually(lambda: submitted)
        return cancelled(scheduler)

    loop, submitted, heard = tts.session.loop(), [], []
    submit = loop.submit
    monkeypatch.setattr(loop, "submit", lambda s: submit(s) or (s.request.seed == 99 and submitted.append(s)))
    monkeypatch.setattr(Scheduler, "cancelled", wait_for_the_newcomer)
    steps.clear()
    device_speed(0.5)
    (listener := threading.Thread(target=lambda: heard.extend(tts.stream(**options)))).start()
    assert is_full.wait(60)
    list(tts.stream("A newcomer.", seed=99, max_new_tokens=6))
    listener.join()
    assert [sorted(step) for step in steps if 99 in step] == [[1, 99]] * 5
    assert snr_db(alone, audio_of(heard)) > 80


def test_a_short_text_needs_no_thread(tts, monkeypatch):
    monkeypatch.setattr(Worker, "start", lambda worker: pytest.fail(f"{worker.name} was started"))
    assert len(audio_of(tts.stream("Hello.", max_new_tokens=2))) == 1920
    assert tts.synthesize("Hello.", max_new_tokens=2).duration == 0.08
