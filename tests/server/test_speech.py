"""`POST /v1/audio/speech` and the lists."""

import base64
import gc
import io
import json
import tracemalloc
import wave
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from unittest.mock import Mock

import httpx
import numpy as np
import openai
import pytest
import soundfile

from fast_tts import Voice
from fast_tts._patch.runtime.runner import Runner
from fast_tts.audio.encoders import encoder_for
from fast_tts.voices import library
from tests.support.demo import RECORDINGS
from tests.support.server import SHORT, decoded, file_of, is_same, pcm, say, serving, utterance
from tests.support.speech import FRAME, TEXT, clip, eventually

OPTIONS = {"seed": 1, "max_new_tokens": 6}
OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()  # noqa: SIM905


def events_of(response):
    assert response.headers["content-type"] == "text/event-stream"
    return [json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line]


def test_in_a_full_batch_each_request_gives_its_audio_alone(server, monkeypatch):
    requests = [
        {"input": TEXT[: 12 + 3 * seed], "seed": seed, "max_new_tokens": 30 + seed, "voice": voice}
        for seed, voice in enumerate(["ryan", "sohee", "nova", "eric", "ryan", "dylan"])
    ]
    alone = [pcm(server.post(**request).content) / 32767 for request in requests]
    batches, advance = [], Runner.advance
    monkeypatch.setattr(
        Runner, "advance", lambda r, slots, n: batches.append(len(slots)) or advance(r, slots, n)
    )
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda request: server.post(**request).content, requests))
    assert max(batches) == 4
    assert all(is_same(*pair) for pair in zip(together, alone, strict=True))


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {}),
        ({"voice": "Uncle Fu", "language": "zh"}, {"speaker": "uncle_fu", "language": "Chinese"}),
        ({"voice": {"id": "vivian"}, "speed": 1.5}, {"speaker": "vivian", "speed": 1.5}),
        ({"voice": "onyx", "model": "tts-1", "task_type": "CustomVoice"}, {"speaker": "ryan"}),
        ({"speaker": "Eric"}, {"speaker": "eric"}),
        ({"voice": "alloy", "speaker": "Eric"}, {"speaker": "eric"}),
        ({"voice": "ryan", "speaker": "Eric"}, {"speaker": "ryan"}),
        ({"input": f"[voice onyx] {TEXT}", "voice_tags": True}, {"speaker": "ryan"}),
        ({"speed": None, "voice": None, "stream": True, "ref_audio": None, "word_timestamps": False}, {}),
    ],
)
def test_a_request_gives_the_librarys_audio(server, library_audio, fields, options):
    assert is_same(server.post(**fields).content, library_audio(TEXT, **OPTIONS, **options))


def test_a_body_from_curl_or_from_a_windows_file(server):
    body = b"\xef\xbb\xbf" + json.dumps(SHORT, indent=1).replace("\n", "\r\n").encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.http.post("/v1/audio/speech", content=body, headers=form).content == server.post().content


@pytest.mark.parametrize("kind", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_every_encoder_gives_audio_for_the_first_frame_and_one_stream_for_all(kind):
    samples, encoder = clip(2)[0], encoder_for(kind)
    pieces = [encoder.encode(samples[start : start + FRAME]) for start in range(0, len(samples), FRAME)]
    assert len(pieces[kind == "aac"]) > 200  # AAC's encoder looks 85 ms ahead.
    data = b"".join([*pieces, encoder.finish()])
    heard = pcm(data) / 32767 if kind == "pcm" else decoded(data)[1]
    assert 0 <= len(heard) - len(samples) < 2400  # mp3 and aac pad.
    delay = np.correlate(heard[:12_000], samples[:9000]).argmax()
    assert np.corrcoef(heard[delay : delay + len(samples)], samples)[0, 1] > 0.95


def test_an_encoder_that_is_abandoned_in_a_cycle_is_closed(monkeypatch):
    container = Mock()
    monkeypatch.setattr("av.open", lambda *_, **__: container)
    encoder = encoder_for("mp3")
    encoder.cycle = encoder
    del encoder
    gc.collect()
    container.close.assert_called_once()


def test_audio_arrives_while_the_model_is_still_speaking(server):
    with server.stream(input=TEXT, max_new_tokens=1900) as response:
        chunks = response.iter_raw()
        assert next(chunks)
        assert response.headers["content-type"] == "audio/mpeg"
        assert server.metric("slots_busy") == 1
    server.wait_until_idle()


def test_server_sent_events(server):
    *deltas, done = events_of(server.post(stream_format="sse"))
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == server.post().content
    tokens = len(server.service.tts.session.model.processor.tokenizer.encode(TEXT))
    assert done == {
        "type": "speech.audio.done",
        "usage": {"input_tokens": tokens, "output_tokens": 5, "total_tokens": tokens + 5},
        "finish_reasons": ["max_new_tokens"],
    }


@pytest.mark.parametrize(
    ("fields", "status", "param", "message"),
    [
        ({"input": None}, 400, "input", "input: Field required"),
        ({"input": ["a"]}, 400, "input", "valid string"),
        ({"input": " \n"}, 400, "input", "nothing to say: the text has no letters or digits"),
        ({"input": "a\x00b"}, 400, "input", "not text"),
        ({"input": "Wait [pause 99s]"}, 400, "input", "at most 60 s"),
        ({"input": "a" * 4097}, 413, "input", "4096 characters"),
        ({"input": "Wait" + " [pause 60]" * 11}, 413, "input", "600 s of pauses"),
        ({"instructions": "a\x00"}, 400, "instructions", "not text"),
        ({"instructions": "a" * 4097}, 413, "instructions", "4096 characters"),
        ({"voice": "nobody"}, 400, "voice", "unknown voice 'nobody'; choose from aiden"),
        ({"voice": {"name": "ryan"}}, 400, "voice", "valid string"),
        ({"voice": "x" * 5000}, 400, "voice", "at most 100"),
        ({"language": "Klingon"}, 400, "language", "unknown language"),
        ({"response_format": "ogg"}, 400, "response_format", "'opus'"),
        ({"stream_format": "json"}, 400, "stream_format", "'sse'"),
        ({"speed": 4.1}, 400, "speed", "less than or equal to 4"),
        ({"speed": "NaN"}, 400, "speed", "speed"),
        ({"sample_rate": 7999}, 400, "sample_rate", "8000"),
        ({"sample_rate": 44_100, "response_format": "opus"}, 400, "sample_rate", "choose from 8000, 12000"),
        ({"speaker": "nobody"}, 400, "voice", "unknown voice 'nobody'"),
        ({"input": "Hi. [voice nobody] Bye.", "voice_tags": True}, 400, "input", "unknown voice 'nobody'"),
        ({"speaker_embedding": [0.1] * 1024}, 400, "speaker_embedding", "send ref_audio"),
        ({"word_timestamps": True}, 400, "word_timestamps", "send stream_format"),
        ({"subtitles": "srt"}, 400, "subtitles", "send stream_format"),
        ({"input": "Wait" + '<break time="60s"/>' * 11}, 413, "input", "600 s of pauses"),
        ({"seed": -1}, 400, "seed", "greater than or equal to 0"),
        ({"task_type": "Base"}, 400, "task_type", "use Qwen/Qwen3-TTS-12Hz-0.6B-Base"),
        ({"ref_audio": "data:;base64,"}, 400, "ref_audio", "cannot clone a voice"),
        ({"ref_text": "Hello"}, 400, "ref_text", "needs its reference clip"),
    ],
)
def test_a_bad_request_gets_one_of_openais_errors(server, fields, status, param, message):
    response = server.post(**fields)
    error = response.json()["error"]
    assert (response.status_code, error["param"], error["type"]) == (status, param, "invalid_request_error")
    assert message in error["message"]
    assert set(error) == {"message", "type", "param", "code"}


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"[" * 9999, b'{"input": "caf\xe9"}', b'{"input": "\\ud800"}']
)
def test_a_body_that_is_no_json_object(server, body):
    response = server.http.post("/v1/audio/speech", content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_json")


def test_a_base_url_without_v1_is_told_so(server):
    with pytest.raises(openai.NotFoundError, match="ends in /v1"):
        server.openai().with_options(base_url=server.url).audio.speech.create(
            model="m", voice="ash", input="Hi"
        )


def test_a_failure_before_the_first_byte_is_a_500(server, monkeypatch):
    monkeypatch.setattr(Runner, "admit", lambda *_: 1 / 0)
    with pytest.raises(openai.InternalServerError, match="division by zero"):
        server.openai().audio.speech.create(model="tts-1", voice="alloy", input=TEXT)


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
def test_a_failure_after_the_first_byte_breaks_the_response(server, monkeypatch, stream_format):
    failed, received = server.metric("requests_total", outcome="failed"), b""
    with server.stream(**SHORT | {"max_new_tokens": 1900, "stream_format": stream_format}) as response:
        monkeypatch.setattr(Runner, "advance", lambda *_: 1 / 0)
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            for piece in response.iter_raw():
                received += piece
    monkeypatch.undo()
    assert (response.status_code, b"speech.audio.done" in received) == (200, False)
    assert (b'"type": "error"' in received) == (stream_format == "sse")
    assert server.metric("requests_total", outcome="failed") == failed + 1
    assert server.post().status_code == 200


def test_speech_that_is_cut_off_ends_normally_and_says_why(checkpoint, caplog):
    request = {"input": "Hello there", "max_new_tokens": None}
    with serving(checkpoint(), max_streams=1, max_seq_len=64) as small:
        audio = small.post(**request).content
        assert "filled the KV cache" in caplog.text
        assert is_same(audio, small.service.tts.synthesize("Hello there", seed=1).audio)
        assert events_of(small.post(**request, stream_format="sse"))[-1]["finish_reasons"] == ["max_seq_len"]
        assert small.post(**request, stream=False).headers["x-finish-reason"] == "max_seq_len"
        assert small.metric("segments_total", finish_reason="max_seq_len") == 3


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("😊", 0.1), ("...", 0.1), ("---", 0.1), ("```\nx = 1\n```", 0.1), ("[pause 2s]", 2)],
)
def test_input_with_no_words_is_a_moment_of_silence(server, text, seconds):
    assert server.post(input=text).content == bytes(round(48_000 * seconds))
    assert not decoded(server.post(input=text, response_format="mp3").content)[1].any()


@pytest.mark.parametrize("rate", [8000, 24_000, 44_100])
def test_a_whole_file_states_its_length_and_rate(server, rate):
    responses = [
        server.post(stream=False, sample_rate=rate, response_format=k) for k in ("wav", "flac", "mp3")
    ]
    with wave.open(io.BytesIO(responses[0].content)) as file:
        assert (file.getframerate(), file.getnframes()) == (rate, 0.4 * rate)
    for response in responses:
        assert int(response.headers["content-length"]) == len(response.content)
        samples, stated = soundfile.read(io.BytesIO(response.content))
        assert (len(samples), stated) == (0.4 * rate, rate)


def test_openais_client_gets_a_flac_that_soundfile_reads(server):
    create = partial(server.openai().audio.speech.create, model="tts-1", voice="alloy", input=TEXT)
    whole = create(response_format="flac", extra_body=OPTIONS).content
    assert soundfile.read(io.BytesIO(whole), dtype="int16")[0].tobytes() == server.post().content
    streamed = server.post(response_format="flac", stream=True)
    assert "content-length" not in streamed.headers
    assert np.array_equal(decoded(streamed.content)[1], decoded(whole)[1])


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_response_is_never_held_in_memory(demo_server, stream):
    fields = {"input": "Hello" + " [pause 60s]" * 3, "response_format": "wav", "sample_rate": 48_000}
    tracemalloc.start()
    try:
        with demo_server.stream(**fields, stream=stream) as response:
            size = sum(map(len, response.iter_raw()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == 44 + 4 * (len(RECORDINGS["hello"]) + 180 * 24_000)
    # The runner's silence is as large as the response, and counts here though it takes no real memory.
    assert peak < 1.7 * size


@pytest.mark.parametrize(
    ("kind", "rate", "subtype"), [("mulaw", None, "ULAW"), ("alaw", None, "ALAW"), ("pcm", 8000, "PCM_16")]
)
def test_telephone_audio_is_understood(demo_server, hear, kind, rate, subtype):
    fields = {"response_format": kind, "sample_rate": rate, "max_new_tokens": None}
    data = demo_server.post(input="Hello world, one two three.", **fields).content
    with demo_server.socket() as socket:
        say(socket, "session.config", seed=1, **fields)
        say(socket, "input.text", text="Hello world, one two three.")
        say(socket, "input.done")
        events, sentences = utterance(socket)
    assert (events[0]["sample_rate"], sentences) == (8000, [data])
    samples, _ = soundfile.read(io.BytesIO(data), format="RAW", subtype=subtype, samplerate=8000, channels=1)
    assert hear(decoded(file_of(samples, 8000))[1]) == ["hello", "world", "one", "two", "three"]


def test_resampling_holds_back_little_and_removes_what_would_alias():
    encoder = encoder_for("pcm", 8000)
    tone = np.sin(2 * np.pi * 6000 * np.arange(FRAME) / 24_000).astype(np.float32) / 2
    resampled = pcm(encoder.encode(tone))
    assert len(resampled) > 600  # Of 640.
    assert np.abs(resampled[50:]).max() < 30


def test_speech_that_fell_silent_cannot_pass_for_complete(server, monkeypatch):
    runner, calls = server.service.tts.session.loop().runner, count()
    step = runner.codec_graph._step

    def fall_silent(*arguments):
        step(*arguments)
        if next(calls) >= 2:
            runner.codec.audio.zero_()
            runner.codec.peaks.zero_()

    monkeypatch.setattr(runner.codec_graph, "_step", fall_silent)
    assert server.post(max_new_tokens=200, stream=False).headers["x-finish-reason"] == "silence"
    assert server.metric("segments_total", finish_reason="silence") == 1
    server.wait_until_idle()


def test_the_lists(server, checkpoint):
    (model,) = server.openai().models.list()
    assert (model.id, model.object) == (checkpoint().name, "model")
    assert server.http.get("/v1/audio/models").json()["models"][0]["id"] == model.id
    voices = server.http.get("/v1/audio/voices").json()["voices"]
    assert {"id": "ryan", "name": "ryan", "model": model.id, "can_delete": False} in voices
    assert {voice["id"] for voice in voices} > set(OPENAI_VOICES)
    assert {server.post(voice=voice["id"], max_new_tokens=2).status_code for voice in voices} == {200}


def test_saved_voices_are_found_as_they_are_saved_and_a_name_is_never_a_path(cloning_server, saved_voices):
    tts = cloning_server.service.tts
    assert "--speaker" in cloning_server.post(voice="alloy").json()["error"]["message"]
    voice = tts.clone_voice(clip(), "Hello world")
    for name in ("мама", "alloy"):
        file = library.add(name, voice)
    library.add("designed", Voice(checkpoint="Qwen/X", description="Calm"))
    listed = cloning_server.http.get("/v1/audio/voices").json()["voices"]
    assert [entry["id"] for entry in listed] == ["alloy", "мама"]
    for name in ("Мама", "alloy"):
        assert is_same(
            cloning_server.post(voice=name).content, tts.synthesize(TEXT, voice=voice, **OPTIONS).audio
        )
    for name in (str(file)[-100:], f"../{saved_voices.name}/alloy", file.name, "designed"):
        assert cloning_server.post(voice=name).json()["error"]["param"] == "voice"


def test_the_operators_speaker_and_language_are_the_defaults(checkpoint, library_audio):
    with serving(checkpoint(), max_streams=1, speaker="Eric", language="de") as own:
        expected = library_audio(TEXT, speaker="eric", language="German", **OPTIONS)
        assert all(is_same(own.post(voice=name).content, expected) for name in (None, "nova"))
        assert not is_same(own.post(voice="ryan").content, expected)


def test_a_design_checkpoint_takes_instructions_or_else_a_description_for_the_name(checkpoint):
    with serving(checkpoint("voice_design", "tiny-wide"), max_streams=1) as design:
        expected = design.service.tts.synthesize(TEXT, instruct="An old sailor", **OPTIONS).audio
        assert is_same(design.post(voice="nova", instructions="An old sailor").content, expected)
        nova, onyx = (design.post(voice=name).raise_for_status().content for name in ("nova", "onyx"))
        assert nova != onyx
        too_long = design.post(instructions="龘" * 4000)
        assert (too_long.status_code, "max_seq_len" in too_long.text) == (400, True)


def test_a_description_goes_to_the_extra_checkpoint_that_follows_it(checkpoint, server, designing):
    sailor = {"instructions": "An old sailor"}
    with serving(
        checkpoint(), extra_model=(str(checkpoint("voice_design", "tiny-wide")),), max_streams=1
    ) as two:
        expected = designing.synthesize(TEXT, instruct="An old sailor", **OPTIONS).audio
        assert is_same(two.post(voice="alloy", **sailor).content, expected)
        assert two.post(voice="ryan", **sailor).content == two.post(voice="ryan").content
        assert not is_same(two.post(voice="alloy").content, expected)
    assert server.post(**sailor).content == server.post().raise_for_status().content


def test_metrics_count_what_was_done(server):
    def read():
        outcomes = [server.metric("requests_total", outcome=name) for name in ("complete", "refused")]
        others = [server.metric(name) for name in ("audio_seconds_total", "first_audio_seconds_count")]
        return np.array([*outcomes, *others, server.metric("segments_total", finish_reason="max_new_tokens")])

    server.wait_until_idle()
    before = read()
    server.post()
    server.post(voice="nobody")
    eventually(lambda: np.allclose(read() - before, [1, 1, 0.4, 1, 1]))
    assert server.metric("slots") == 4


def test_the_servers_lexicon_and_raw_text(tmp_path):
    (tmp_path / "words.txt").write_text("Hi = hello\n")
    with serving("demo", max_streams=1, lexicon=str(tmp_path / "words.txt")) as server:
        audio = server.post(input="<think>unknown</think>Hi.", max_new_tokens=None).content
        assert is_same(audio, RECORDINGS["hello"])
        assert server.post(input="<think>unknown</think>Hi.", raw_text=True).status_code == 400
