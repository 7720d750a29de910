"""Word times on the WebSocket, in server-sent events, and through `FastTTS.connect`."""

import base64
import json

import numpy as np
import pytest

from fast_tts import FastTTS
from tests.support.demo import true_starts
from tests.support.server import decoded, say, utterance

FIRST, SECOND = "Hello world, one two three four five.", "Good morning."
TEXT = f"{FIRST} [pause 1.5s] **Good** morning."
WORDS = ["hello world one two three four five", "good morning"]


def starts_of(timestamps):
    return np.array([word["start_ms"] for word in timestamps]) / 1000


def spoken(server, **config):
    with server.socket() as socket:
        say(socket, "session.config", **config)
        say(socket, "input.text", text=TEXT)
        say(socket, "input.done")
        return utterance(socket)


def events_of(server, **fields):
    response = server.post(input=TEXT, max_new_tokens=None, stream_format="sse", **fields).raise_for_status()
    return [json.loads(line.removeprefix("data:")) for line in response.text.splitlines() if line]


@pytest.mark.parametrize(
    "config",
    [{"response_format": "pcm"}, {"speed": 1.5, "sample_rate": 16_000}, {"stream_audio": False}],
)
def test_the_websocket_times_each_sentences_words_from_its_start(demo_server, config):
    events, binary = spoken(demo_server, word_timestamps=True, **config)
    assert not any(binary)
    plain = spoken(demo_server, **config)[1]
    for number, (text, words) in enumerate([(FIRST, WORDS[0]), ("", ""), (SECOND, WORDS[1])]):
        start, *chunks, last, done = (event for event in events if event.get("sentence_index") == number)
        assert (start["word_timestamps"], last["audio_b64"]) == (True, "")
        assert [chunk["chunk_id"] for chunk in (*chunks, last)] == list(range(len(chunks) + 1))
        assert [chunk["chunk_start_ms"] for chunk in chunks] == [0, *(c["chunk_end_ms"] for c in chunks[:-1])]
        audio = b"".join(base64.b64decode(chunk["audio_b64"]) for chunk in chunks)
        assert len(audio) == len(plain[number]) == done["total_bytes"]
        assert number or audio == plain[0]
        assert {chunk["timestamps"] for chunk in chunks} == {None}
        assert [word for chunk in chunks for word in chunk["words"]] == last["timestamps"]
        assert [word["word"] for word in last["timestamps"]] == text.split()
        if words:
            expected = true_starts(words, config.get("speed", 1))
            assert starts_of(last["timestamps"]) == pytest.approx(expected, abs=0.12)
            assert last["word_source"] == "attention"


def test_a_word_is_sent_long_before_its_sentence_ends(demo_server):
    events = spoken(demo_server, word_timestamps=True)[0]
    chunks = [event for event in events if event["type"] == "audio.chunk" and event["sentence_index"] == 0]
    assert (
        next(chunk for chunk in chunks if chunk["words"])["chunk_end_ms"] < chunks[-1]["chunk_end_ms"] - 500
    )


def test_estimated_times_say_so(server):
    events = spoken(server, word_timestamps=True, max_new_tokens=20)[0]
    assert [event["word_source"] for event in events if "word_source" in event] == [
        "estimate",
        None,
        "estimate",
    ]


@pytest.mark.parametrize("kind", ["wav", "aac"])
def test_events_have_the_words_from_the_start_of_the_speech(demo_server, kind):
    *deltas, done = events_of(demo_server, word_timestamps=True, response_format=kind)
    words = [word for event in (*deltas, done) for word in event["words"]]
    expected = demo_server.service.tts.synthesize(TEXT)
    assert [word["word"] for word in words] == f"{FIRST} {SECOND}".split()
    assert starts_of(words) == pytest.approx([word.start for word in expected.words], abs=0.02)
    assert done["word_sources"] == ["attention"] * 2
    audio = decoded(b"".join(base64.b64decode(delta["audio"]) for delta in deltas))[1]
    assert len(audio) / 24_000 == pytest.approx(words[-1]["end_ms"] / 1000, abs=0.4)


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_subtitles_are_the_librarys_and_come_alone_if_asked(demo_server, tmp_path, kind):
    events = events_of(demo_server, subtitles=kind)
    demo_server.service.tts.save(TEXT, tmp_path / "a.wav", subtitles=tmp_path / f"a.{kind}")
    assert events[-1]["subtitles"] == (tmp_path / f"a.{kind}").read_text()
    assert not any("words" in event for event in events)


@pytest.mark.parametrize("options", [{}, {"speed": 1.5}, {"lexicon": {"Hi": "Hello world"}}])
def test_a_connected_instance_has_the_servers_words(demo_server, options):
    text = TEXT.replace("Hello", "Hi") if "lexicon" in options else TEXT
    expected = demo_server.service.tts.synthesize(text, **options).words
    with FastTTS.connect(demo_server.url) as remote:
        result, chunks = remote.synthesize(text, **options), list(remote.stream(text, **options))
    assert result.word_sources == ("attention",) * 2
    for words in (result.words, [word for chunk in chunks for word in chunk.words]):
        assert [word.text for word in words] == [word.text for word in expected]
        assert np.array([w[1:] for w in words]) == pytest.approx(
            np.array([w[1:] for w in expected]), abs=0.02
        )
    assert any(chunk.words and not chunk.is_final for chunk in chunks)
