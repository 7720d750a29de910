"""The GPU's path, on a CPU: the same graph code, with recorded graphs and with a fake device."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from fast_tts import GenerationError
from fast_tts._patch.model.predictor import Predictor
from fast_tts._patch.model.prompt import Reference
from fast_tts._patch.model.talker import Talker
from fast_tts._patch.runtime import graphs
from fast_tts._patch.runtime.decoder import Decoded, PendingAudio
from fast_tts._patch.runtime.request import RequestBuilder
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.runtime.stream import Stream
from fast_tts._patch.runtime.warmup import probe_request
from fast_tts._patch.session import Session
from fast_tts.options import EngineOptions, StreamOptions
from tests.support.replay import NotCapturable, RecordedGraph, pretend_card, pretend_cuda
from tests.support.speech import (
    GREEDY,
    TEXT,
    clip,
    eventually,
    is_paused,
    joined,
    qwen_tts_codes,
    snr_db,
    speak,
)


def test_replays_equal_the_eager_step_request_after_request(captured, shared_model):
    eager, model = shared_model(size="tiny-wide"), captured(size="tiny-wide", max_seq_len=256)
    for options in (
        {"frames": 120, "seed": 1},  # Grows into a longer attention graph.
        {"frames": 9, "seed": 2, "temperature": 2.0, "subtalker_top_k": 3, "non_streaming_mode": False},
        {"frames": 70, "chunk_size": 21, **GREEDY},
    ):
        before = RecordedGraph.replays
        chunks = list(speak(model, **options))
        assert RecordedGraph.replays - before >= 2 * options["frames"] + len(chunks)
        assert snr_db(joined(speak(eager, **options)), joined(chunks)) > 80


def test_streams_that_stop_inside_a_chunk_share_a_padded_batch(captured, shared_model):
    eager, model = shared_model(stops=True), captured(stops=True, max_streams=3)
    requests = [{"seed": seed, "frames": 40, "chunk_size": 3 + seed} for seed in range(8)]
    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(lambda options: list(speak(model, **options)), requests))
    assert sum(chunks[-1][2]["finish_reason"] == "stop" for chunks in together) > 3
    for options, chunks in zip(requests, together, strict=True):
        alone = list(speak(eager, **options))
        assert [len(chunk[0]) for chunk in chunks] == [len(chunk[0]) for chunk in alone]
        assert snr_db(joined(alone), joined(chunks)) > 80


def test_prompts_in_two_buckets_and_one_too_long_for_any(captured, model):
    padded = captured(max_seq_len=1024)
    prefill = Session(padded).loop().runner._prefill
    for repeats in (1, 20, 200):
        for leftover in (prefill._text.device, prefill._reference, prefill._scratch_cache):
            leftover.fill_(torch.nan)  # As a damaged request leaves it.
        options, before = {"text": "Hello world, " * repeats, "frames": 1, "seed": 1}, RecordedGraph.replays
        assert snr_db(joined(speak(model, **options)), joined(speak(padded, **options))) > 80
        assert RecordedGraph.replays - before == 3 + (repeats < 200)


def test_the_next_frames_are_always_queued_before_the_host_waits_for_the_card(captured, monkeypatch):
    model, events, advance, wait = captured(), [], Runner.advance, PendingAudio.wait

    def note_wait(pending):
        audio = wait(pending)
        events.append(f"audio {len(audio[0].peaks)}")
        return audio

    monkeypatch.setattr(
        Runner, "advance", lambda r, slots, n: events.append(f"make {n}") or advance(r, slots, n)
    )
    monkeypatch.setattr(PendingAudio, "wait", note_wait)
    assert [timing["chunk_steps"] for _, _, timing in speak(model, frames=10)] == [1, 2, 4, 3]
    assert ", ".join(events) == ("make 2, audio 1, make 2, audio 2, make 2, make 2, audio 4, make 1, audio 3")


@pytest.mark.parametrize(
    ("is_captured", "options", "order"),
    [
        (False, {}, "predictor codec sent talker"),
        (True, {}, "predictor codec talker predictor talker predictor talker codec sent"),
        # Only the talker's step can tell whether these chunks are the last.
        (False, {"min_new_tokens": 1}, "predictor talker codec sent"),
        (False, {"frames": 1}, "predictor talker codec sent"),
    ],
)
def test_the_first_chunk_does_not_wait_for_the_talker(
    captured, model, monkeypatch, is_captured, options, order
):
    model, events, call, send = (
        captured() if is_captured else model,
        [],
        graphs.StepGraph.__call__,
        Stream.send,
    )
    names = {graphs.PredictorGraph: "predictor", graphs.TalkerGraph: "talker", graphs.CodecGraph: "codec"}
    monkeypatch.setattr(
        graphs.StepGraph, "__call__", lambda g, *a: events.append(names.get(type(g))) or call(g, *a)
    )
    monkeypatch.setattr(Stream, "send", lambda *a: events.append("sent") or send(*a))
    list(speak(model, **{"frames": 4} | options))
    assert " ".join(filter(None, events)).startswith(order)


def test_a_first_chunk_that_fails_leaves_its_slot_clean(own_model, model):
    expected = joined(speak(model, seed=1))
    own_model.prepare_streaming(max_streams=1)
    runner = Session(own_model).loop().runner
    books = runner.codec._codebooks
    runner.codec._codebooks = books * torch.nan
    with pytest.raises(GenerationError, match="NaN in the codec's audio"):
        next(speak(own_model))
    runner.codec._codebooks = books
    assert snr_db(expected, joined(speak(own_model, seed=1))) > 80


def test_admitting_a_request_is_one_upload_and_one_replay(captured, monkeypatch):
    from fast_tts._patch.diagnostics.without_checkpoint import LaunchCounter

    model = captured(max_streams=2)
    runner = Session(model).loop().runner
    replays = []
    monkeypatch.setattr(RecordedGraph, "replay", lambda graph: replays.append(graph))
    request = probe_request(20)
    request = replace(request, prompt=replace(request.prompt, later_text_ids=[5]))
    with torch.inference_mode():
        assert (LaunchCounter().of(lambda: runner.admit(1, request)), len(replays)) == (1, 1)


def test_a_request_that_fills_the_cache_stays_in_bounds_beside_one_that_goes_on(captured, own_model):
    eager, model = own_model, captured(max_streams=2, max_seq_len=64)
    eager.prepare_streaming(max_seq_len=64)
    requests = [{"text": TEXT * 2, "frames": 99, "seed": 1}, {"text": "Hello", "frames": 99, "seed": 2}]
    streams = [speak(model, **options) for options in requests]
    for stream in streams:
        stream._handle.prefetch(99)
    for options, stream in zip(requests, streams, strict=True):
        chunks = list(stream)
        assert chunks[-1][2]["finish_reason"] == "max_seq_len"
        assert snr_db(joined(speak(eager, **options)), joined(chunks)) > 80


def test_a_free_slot_in_a_batch_does_not_count_code_zero_as_sampled(captured):
    model = captured(max_streams=2)
    runner = Session(model).loop().runner
    with torch.inference_mode():
        runner.admit(1, probe_request(4))
        runner.advance([1], 1)
        runner.admit(0, probe_request(4))
    assert runner.talker._sampled[0].nonzero()[:, 0].tolist() == [runner.state.first_code[0]]


def test_pending_audio_reaches_a_paused_stream(captured, model):
    overlapping, options = captured(), {"frames": 20, "chunk_size": 2, "seed": 1}
    paused = speak(overlapping, **options)
    first = next(paused)
    (job,) = Session(overlapping).loop().scheduler.jobs.values()
    eventually(lambda: is_paused(paused) and job.frames_sent == job.frames < 20)
    assert snr_db(joined(speak(model, **options)), joined([first, *paused])) > 80


def test_a_cancelled_streams_pending_audio_cannot_fail_the_slots_next_request(captured, model, monkeypatch):
    overlapping, start = captured(), Runner.start_decode
    cancelled, following = speak(overlapping, frames=50), speak(overlapping, frames=2, seed=1)

    def cancel_meanwhile(runner, frames, exclusive):
        pending = start(runner, frames, exclusive)
        if frames[0] == 4:
            eventually(lambda: following._handle._stream)
            cancelled.close()
            pending.wait = lambda: {0: Decoded(np.full(9, np.nan), [0], [np.nan], None)}
        return pending

    monkeypatch.setattr(Runner, "start_decode", cancel_meanwhile)
    next(cancelled)
    assert snr_db(joined(following), joined(speak(model, frames=2, seed=1))) > 80


def test_nan_in_pending_audio_is_an_error(captured):
    model = captured()
    stream = speak(model, frames=60, chunk_size=2)
    next(stream)
    model.model.speech_tokenizer.model.decoder.decoder[-1].conv.bias.data[0] = torch.nan
    with pytest.raises(GenerationError, match="NaN in the codec's audio"):
        list(stream)


def test_the_codec_is_captured_apart_from_the_steps_that_run_beside_it(own_model, monkeypatch):
    cuda = pretend_cuda(monkeypatch)
    streams = cuda.Stream.side_effect = [Mock(), Mock()]
    own_model.prepare_streaming(max_streams=1, max_seq_len=32, backend="graphs")
    assert cuda.graph_pool_handle.call_count == 2
    assert Session(own_model).loop().runner.decoder.stream is streams[1]


def test_a_clone_replays(captured, shared_model):
    options = {"ref_audio": clip(3), "ref_text": "Hello world", "seed": 1, "max_new_tokens": 12}
    expected = joined(shared_model("base").generate_voice_clone_streaming(TEXT, **options))
    assert snr_db(expected, joined(captured("base").generate_voice_clone_streaming(TEXT, **options))) > 80


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 8, 21])
def test_frames_that_were_queued_past_the_stop_token_are_dropped_and_the_codec_never_sees_it(
    captured, shared_model, monkeypatch, chunk_size
):
    model, highest, read = captured(stops=True), [], Runner.read_status
    monkeypatch.setattr(Runner, "read_status", lambda r: highest.append(int(r.state.codes.max())) or read(r))
    for seed in range(3):
        options = {"frames": 60, "seed": seed, "chunk_size": chunk_size, "min_new_tokens": 3 * seed}
        chunks, expected = (list(speak(each, **options)) for each in (model, shared_model(stops=True)))
        assert chunks[-1][2]["finish_reason"] == "stop"
        assert [len(chunk[0]) for chunk in chunks] == [len(chunk[0]) for chunk in expected]
        assert snr_db(joined(expected), joined(chunks)) > 80
    assert max(highest) < 2048


def test_qwen_tts_is_unchanged_and_no_layer_is_held_twice(captured, model):
    streaming = captured()
    arguments = ("generate_custom_voice", TEXT, "Sohee")
    expected = qwen_tts_codes(model, *arguments, max_new_tokens=5, **GREEDY)
    assert qwen_tts_codes(streaming, *arguments, max_new_tokens=5, **GREEDY).equal(expected)
    (qkv,) = Session(streaming).loop().runner.talker.transformer.layers[0].qkv
    their_weight = streaming.model.talker.model.layers[0].self_attn.v_proj.weight
    assert their_weight.untyped_storage().data_ptr() == qkv.untyped_storage().data_ptr()


def test_a_model_loaded_in_inference_mode_is_captured(captured, model):
    with torch.inference_mode():
        assert snr_db(joined(speak(model, seed=1)), joined(speak(captured(), seed=1))) > 80


def test_a_capture_that_raises_gives_one_warning_and_eager_output(captured, model, monkeypatch, caplog):
    step = Talker.step

    def step_with_a_sync(talker, *arguments):
        talker._state.frames.tolist()
        step(talker, *arguments)

    monkeypatch.setattr(Talker, "step", step_with_a_sync)
    fallen_back, before = captured(expect="eager"), RecordedGraph.replays
    assert snr_db(joined(speak(model, seed=1)), joined(speak(fallen_back, seed=1))) > 80
    assert RecordedGraph.replays == before
    assert caplog.messages == [
        "CUDA graphs failed (tolist reads the device); using the eager step, which is slower"
    ]


def test_graphs_that_do_not_match_are_not_used(captured, monkeypatch, caplog):
    step, calls = Predictor.step, []

    def step_that_counts_on_the_host(predictor, *arguments):
        calls.append(None)
        step(predictor, *arguments)
        predictor._state.embedding.mul_(len(calls))

    monkeypatch.setattr(Predictor, "step", step_that_counts_on_the_host)
    captured(expect="eager")
    assert len(caplog.messages) == 1
    assert "differs from the eager step" in caplog.text


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x + torch.tensor([1.0]),
        lambda x: x.numpy(),
        lambda x: x.nonzero(),
        lambda x: torch.rand_like(x),
    ],
)
def test_the_recorder_refuses_what_a_graph_cannot_hold(step):
    x, graph = torch.ones(3), RecordedGraph()
    graph.capture_begin()
    try:
        with pytest.raises(NotCapturable):
            step(x)
    finally:
        graph.capture_end()


def test_capture_happens_on_the_models_device(monkeypatch):
    cuda, device = pretend_cuda(monkeypatch), torch.device("cuda:1")
    graphs.capture([graphs.StepGraph(lambda rows: None, 1, padded=True)], device)
    for call in (cuda.device, cuda.Stream, cuda.current_stream):
        call.assert_called_once_with(device)
    cuda.stream.assert_called_once_with(cuda.Stream.return_value)


def can_fake_a_gpu():
    if os.environ.get("WINEPREFIX"):  # There, the error below can crash the process.
        return False
    with FakeTensorMode(), suppress(RuntimeError):
        return torch.empty(2, device="cuda:1")[None].is_cuda
    return False


@pytest.mark.skipif(not (os.environ.get("CI") or can_fake_a_gpu()), reason="this torch cannot fake a GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_step_stays_on_a_second_gpu(shared_model, dtype, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)  # These two need a driver.
    monkeypatch.setattr(torch.cuda, "current_stream", current_stream := Mock())
    pretend_card(monkeypatch)
    model, device = shared_model("base", "tiny-wide"), torch.device("cuda:1")
    reference = Reference(np.zeros(72), np.zeros((30, 16), np.int64), "Hello world")
    prompt = Session(model).prompts.build(TEXT, "auto", False, reference=reference)
    request = RequestBuilder(StreamOptions(seed=0), model._merge_generate_kwargs(), 256).build(prompt)
    original = copy.deepcopy(model.model, {id(model.model.supported_speakers): []})

    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        for root, its_dtype in ((original, dtype), (original.speech_tokenizer.model, torch.float32)):
            for module in root.modules():
                for name, weight in list(module.named_parameters(recurse=False)):
                    fake = torch.empty(weight.shape, dtype=its_dtype, device=device)
                    setattr(module, name, torch.nn.Parameter(fake, requires_grad=False))
        runner = Runner(original, EngineOptions(2, 256))
        runner.admit(1, request)
        runner.advance([1], 2)  # A fake tensor has no values, so a host sync would raise.
        runner.start_decode({1: 2})
        runner.release(1)

    parts = (runner.talker, runner._prefill, runner.predictor, runner.codec)
    held = [
        *runner.state,
        *runner.codec._memory,
        *(value for part in parts for value in vars(part).values()),
    ]
    assert {value.device for value in held if isinstance(value, torch.Tensor)} == {device}
    current_stream.assert_called_with(device)
    assert runner.codec.audio.dtype == torch.float32


def test_no_global_torch_setting_is_left_changed(captured):
    def settings():
        cuda = torch.backends.cuda
        return (
            cuda.cudnn_sdp_enabled(),
            cuda.matmul.allow_tf32,
            torch.is_grad_enabled(),
            torch.get_num_threads(),
        )

    before = settings()
    assert np.isfinite(joined(speak(captured()))).all()
    assert settings() == before
