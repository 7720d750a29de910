"""Who is served first, on a clock that the test sets; and the codec's batches."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fast_tts import FastTTS
from fast_tts._patch.model.codec import Codec
from fast_tts._patch.runtime.decoder import batches_of
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.scheduler import Scheduler
from fast_tts._patch.runtime.stream import Stream
from fast_tts._patch.runtime.warmup import probe_request
from fast_tts.audio import PlaybackClock
from tests.support.speech import eventually, is_paused, joined, snr_db, speak


@pytest.fixture
def clock():
    return SimpleNamespace(now=100.0)


def stream_of(playing_until, positions):
    receiver = SimpleNamespace(clock=PlaybackClock(playing_until), is_full=lambda: False, is_ahead=False)
    return Stream(probe_request(positions), receiver)


def waiting(scheduler, playing_until=0.0, positions=10):
    stream = stream_of(playing_until, positions)
    scheduler.submit(stream)
    return stream


def one_playing(clock, frame_sec=0.02):
    """It has 80 ms buffered, and a short prefill takes 10 ms."""
    scheduler = Scheduler(2, lambda: clock.now)
    scheduler.record_frames(1, frame_sec)
    scheduler.record_prefill(probe_request(64), 0.01)
    playing = waiting(scheduler)
    scheduler.admit_next()
    playing.clock.add(0.08, clock.now)
    return scheduler, playing


def test_a_free_slot_goes_to_whoever_is_nearest_to_an_underrun(clock):
    scheduler = Scheduler(1, lambda: clock.now)
    first, well_ahead, second, soon_dry, dry = (waiting(scheduler, t) for t in (0, 130, 0, 101, 99))
    for expected in (dry, soon_dry, first, second, well_ahead):
        job = scheduler.admit_next()
        assert job.stream is expected
        scheduler.release(job)


def test_a_long_prefill_waits_until_those_who_play_have_enough_buffered(clock):
    scheduler, playing = one_playing(clock)
    long = waiting(scheduler, positions=1280)  # 200 ms
    assert scheduler.admit_next() is None
    playing.clock.add(0.08, clock.now)
    assert scheduler.admit_next() is None
    playing.clock.add(0.08, clock.now)
    assert scheduler.admit_next().stream is long


def test_a_listener_at_four_times_the_speed_has_a_quarter_as_much_buffered(tts, monkeypatch):
    seconds, add = [], PlaybackClock.add
    monkeypatch.setattr(PlaybackClock, "add", lambda clock, *a: seconds.append(a[0]) or add(clock, *a))
    list(tts.stream("The morning train.", max_new_tokens=51, speed=4))
    assert sum(seconds) == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(
    ("frame_sec", "positions", "playing_until"),
    [(0.02, 10, 0), (0.3, 1280, 0), (0.02, 1280, 100.01)],
    ids=["it is short", "all underrun anyway", "it is nearer to an underrun"],
)
def test_a_prefill_does_not_wait_if(clock, frame_sec, positions, playing_until):
    scheduler, _ = one_playing(clock, frame_sec)
    stream = waiting(scheduler, playing_until, positions)
    assert scheduler.admit_next().stream is stream


def test_prefills_that_are_already_queued_count_against_the_next_one(clock):
    scheduler, _ = one_playing(clock)
    stream = waiting(scheduler, positions=256)  # 40 ms
    assert scheduler.admit_next(after=[SimpleNamespace(request=stream.request)]) is None
    assert scheduler.admit_next().stream is stream


def test_no_request_is_held_back_for_ever(clock):
    scheduler, _ = one_playing(clock)
    long = waiting(scheduler, positions=1280)
    assert scheduler.admit_next() is None
    clock.now += 2.1
    assert scheduler.admit_next().stream is long


@pytest.mark.parametrize(
    ("buffered", "comes", "winner"), [(1, True, "next"), (1, False, "late"), (9, True, "new")]
)
def test_a_slot_is_kept_a_moment_for_an_urgent_listeners_next_segment(clock, buffered, comes, winner):
    scheduler = Scheduler(1, lambda: clock.now)
    ended, new_request = stream_of(clock.now + buffered, 4), waiting(scheduler)
    ended.is_followed = True
    scheduler.reserve_for_next_segment(ended)
    if winner != "new":
        assert (scheduler.admit_next(), scheduler.seconds_until_change()) == (None, 0.25)
    following = waiting(scheduler, ended.clock.ends_at) if comes else None
    clock.now += 0 if comes else 0.3
    assert scheduler.admit_next().stream is (following if winner == "next" else new_request)


def test_a_newcomer_that_has_waited_long_goes_before_those_who_play(clock):
    scheduler = Scheduler(1, lambda: clock.now)
    new_request = waiting(scheduler)
    clock.now += 31
    waiting(scheduler, clock.now)
    assert scheduler.admit_next().stream is new_request


def test_a_listener_keeps_its_slot_from_segment_to_segment(checkpoint, monkeypatch):
    monkeypatch.setattr(
        "fast_tts._patch.runtime.scheduler._RESERVATION_SEC", 20
    )  # However busy this machine is.
    order, admit = [], Runner.admit

    def note(runner, slot, request):
        order.append(request.seed)
        eventually(lambda: len(order) > 1 or tts.session.loop()._inbox.qsize())
        admit(runner, slot, request)

    with FastTTS(checkpoint(), "cpu", max_streams=1) as tts, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(Runner, "admit", note)
        playing = pool.submit(list, tts.stream("A paragraph.\n\n" * 3, max_new_tokens=3, seed=0))
        eventually(lambda: order)
        list(tts.stream("A newcomer.", max_new_tokens=3, seed=100))
        playing.result()
    assert order == [0, 1, 2, 100]


def test_a_later_segment_tells_the_scheduler_what_its_listener_has_buffered(tts, monkeypatch):
    admitted, admit_next = [], Scheduler.admit_next

    def note(*arguments):
        if job := admit_next(*arguments):
            admitted.append(job.stream.clock.ends_at > 0)
        return job

    monkeypatch.setattr(Scheduler, "admit_next", note)
    list(tts.stream("The first paragraph.\n\nThe second paragraph.", max_new_tokens=6))
    assert admitted == [False, True]


def test_the_codec_batches_like_lengths_and_fills_its_graphs():
    counts = dict.fromkeys(range(27), 8) | {40: 1, 41: 5, 42: 2, 43: 1}
    batches = list(batches_of(counts, 16))
    assert [list(batch.values()) for batch in batches] == [[8] * 16, [8] * 8, [8, 8, 8, 5], [1, 1], [2]]
    assert {slot: count for batch in batches for slot, count in batch.items()} == counts


def test_a_chunk_in_the_highest_slot_costs_the_codec_one_row(captured, model, monkeypatch):
    batched, rows = captured(max_streams=3), []
    paused = [speak(batched, frames=100, chunk_size=1, seed=seed) for seed in range(2)]
    heard = [next(stream) for stream in paused]
    eventually(lambda: all(is_paused(stream) for stream in paused))
    with monkeypatch.context() as patch:
        select = Codec.select
        patch.setattr(Codec, "select", lambda codec, counts: rows.append(counts) or select(codec, counts))
        last = joined(speak(batched, frames=7, seed=2))
    assert [counts for counts in rows if 2 in counts] == [{2: 1}, {2: 2}, {2: 4}]
    assert snr_db(joined(speak(model, frames=7, seed=2)), last) > 80
    rest = [next(paused[1]) for _ in range(9)]
    assert snr_db(joined(speak(model, frames=10, seed=1)), joined([heard[1], *rest])) > 80


def test_streams_beyond_the_codecs_widest_batch(shared_model, captured, monkeypatch):
    monkeypatch.setattr("fast_tts._patch.model.codec.MAX_ROWS", 2)
    batched = captured(max_streams=5)
    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(lambda seed: joined(speak(batched, frames=12, seed=seed)), range(5)))
    for seed, audio in enumerate(together):
        assert snr_db(joined(speak(shared_model(), frames=12, seed=seed)), audio) > 80
