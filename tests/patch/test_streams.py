"""Several streams on one model, and streams that end badly."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import numpy as np
import psutil
import pytest
import torch

from fast_tts import GenerationError, ModelError
from fast_tts._patch.loading import load_model
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.scheduler import Scheduler
from fast_tts._patch.session import Session
from tests.support.speech import FRAME, TEXT, eventually, joined, snr_db, speak


def jobs_of(model):
    return Session(model).loop().scheduler.jobs


def request(model, seed):
    return speak(model, TEXT[: 8 + 5 * seed], frames=20 + seed, seed=seed, chunk_size=2 + seed % 3)


@pytest.fixture(scope="module")
def alone(shared_model):
    return [joined(request(shared_model(), seed)) for seed in range(4)]


@pytest.mark.parametrize("max_streams", [1, 2, 4])
def test_generators_advanced_in_turn_on_one_thread(own_model, alone, max_streams):
    own_model.prepare_streaming(max_streams=max_streams)
    turns = list(zip_longest(*(request(own_model, seed) for seed in range(3))))
    for seed in range(3):
        assert snr_db(alone[seed], joined(turn[seed] for turn in turns if turn[seed])) > 80


def test_four_threads(own_model, alone):
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: joined(request(own_model, seed)), range(4)))
    assert all(snr_db(*pair) > 80 for pair in zip(alone, together, strict=True))


def test_an_unread_stream_pauses_holds_up_nobody_and_resumes_exactly(own_model, alone):
    streams = [request(own_model, seed) for seed in (1, 0, 3)]
    heard = [[next(stream)] for stream in streams]
    eventually(lambda: all(job.stream.receiver.is_full() for job in jobs_of(own_model).values()))
    paused_at = jobs_of(own_model)[1].frames

    for first, last in zip_longest(streams[0], streams[2]):  # The paused slot lies between these two.
        heard[0].append(first)
        heard[2].append(last)
    assert jobs_of(own_model)[1].frames == paused_at < 12
    heard[1] += streams[1]
    for seed, chunks in zip((1, 0, 3), heard, strict=True):
        assert snr_db(alone[seed], joined(filter(None, chunks))) > 80


def test_nothing_runs_until_the_first_chunk_is_asked_for(model):
    unstarted = speak(model, frames=500)
    list(speak(model, frames=2))
    assert unstarted._handle._stream is None


def test_200_dropped_generators(own_model, alone):
    def drop(count):
        for _ in range(count):
            next(speak(own_model, frames=500))
        eventually(lambda: not jobs_of(own_model))
        return threading.active_count(), psutil.Process().memory_info().rss

    gc.collect()
    threads, memory = drop(30)
    threads_after, memory_after = drop(200)
    assert threads_after <= threads
    assert memory_after - memory < 20e6
    assert snr_db(alone[0], joined(request(own_model, 0))) > 80


def test_closing_from_another_thread_ends_the_stream(model):
    stream = speak(model, frames=1900)
    next(stream)
    threading.Timer(0.05, stream.close).start()
    assert sum(len(audio) for audio, _, _ in stream) < 500 * FRAME
    eventually(lambda: not jobs_of(model))


def test_a_stream_keeps_its_model_and_a_dropped_model_frees_everything(checkpoint):
    model = load_model(checkpoint(), "cpu")
    stream, weights, thread = speak(model), weakref.ref(model.model), Session(model).loop()._thread
    del model
    assert len(joined(stream)) == 6 * FRAME
    del stream
    gc.collect()
    assert not thread.is_alive()
    gc.collect()
    assert weights() is None


def test_preparing_again_fails_a_running_stream_rather_than_hang_it(own_model):
    running, unstarted = speak(own_model, frames=500), speak(own_model)
    next(running)
    own_model.prepare_streaming(max_streams=1)
    for stream in (running, unstarted):
        with pytest.raises(GenerationError, match="prepared again"):
            list(stream)


@pytest.mark.parametrize(
    ("owner", "stage"),
    [(Scheduler, "admit_next"), (Runner, "admit"), (Runner, "advance"), (Runner, "start_decode")],
)
def test_an_error_in_the_step_loop_reaches_the_caller_and_the_next_request_works(
    own_model, alone, monkeypatch, owner, stage
):
    def fail(*arguments):
        raise torch.OutOfMemoryError("out of memory\nand a page of advice")

    with monkeypatch.context() as patch:
        patch.setattr(owner, stage, fail)
        with pytest.raises(GenerationError, match=r"^generation failed: out of memory$"):
            list(speak(own_model))
    assert snr_db(alone[0], joined(request(own_model, 0))) > 80


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize(
    ("weight", "where"),
    [
        (lambda m: m.talker.model.layers[1].mlp.down_proj.weight, "scores"),
        (lambda m: m.talker.code_predictor.lm_head[9].weight, "scores"),
        (lambda m: m.speech_tokenizer.model.decoder.decoder[-1].conv.bias, "audio"),
    ],
)
def test_nan_is_an_error_never_silence(own_model, weight, where, value):
    weight(own_model.model).data[0] = value
    with pytest.raises(GenerationError, match=f"NaN in .*{where}.*damaged"):
        next(speak(own_model))


def test_float16_overflow_is_named(own_model):
    own_model.model.half().talker.code_predictor.model.layers[0].mlp.up_proj.weight.data *= 1e5
    with pytest.raises(GenerationError, match="float16 overflows"):
        list(speak(own_model))


def test_a_nan_harms_neither_its_neighbour_nor_its_slots_next_request(own_model, alone):
    own_model.model.talker.model.codec_embedding.weight.data[3061] = torch.nan  # Ryan
    own_model.prepare_streaming(max_streams=2)
    neighbour = request(own_model, 1)
    heard = [next(neighbour)]
    with pytest.raises(GenerationError):
        list(own_model.generate_custom_voice_streaming(TEXT * 3, "Ryan"))
    assert snr_db(alone[0], joined(request(own_model, 0))) > 80
    assert snr_db(alone[1], joined([*heard, *neighbour])) > 80


def test_an_adapter_is_refused_rather_than_ignored(own_model):
    class Adapted(torch.nn.Linear):
        pass

    own_model.model.talker.model.layers[0].self_attn.q_proj.__class__ = Adapted
    with pytest.raises(ModelError, match="merge adapters"):
        speak(own_model)


def test_a_forked_child_gets_an_error_rather_than_a_hang(own_model, monkeypatch):
    own_model.prepare_streaming()
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(ModelError, match=r"before this process forked.*spawn"):
        speak(own_model)


def test_the_earlier_options_stay_when_preparing_fails(own_model, monkeypatch):
    own_model.prepare_streaming(max_streams=2)
    expected, allocate = joined(speak(own_model, seed=1)), Runner.__init__

    def allocate_few(runner, model, options, stored):
        if options.slots > 2:
            raise RuntimeError("out of memory")
        allocate(runner, model, options, stored=stored)

    monkeypatch.setattr(Runner, "__init__", allocate_few)
    with pytest.raises(ModelError, match="out of memory"):
        own_model.prepare_streaming(max_streams=200)
    assert np.array_equal(joined(speak(own_model, seed=1)), expected)
