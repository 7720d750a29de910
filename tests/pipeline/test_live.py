"""Text that is still arriving, and speech that is cut short."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

from fast_tts import FastTTS, GenerationError, InputError
from fast_tts._patch.runtime.runner import Runner
from fast_tts.audio.sample_queue import SampleQueue
from fast_tts.text.words import words_of
from tests.support.demo import assert_says
from tests.support.speech import FRAME, clip, eventually, snr_db

SHORT = {"seed": 1, "max_new_tokens": 4}


class Typist:
    """A source that gives each piece only when the test says so."""

    def __init__(self, *pieces):
        self._queue = SimpleQueue()
        self.type(*pieces)

    def type(self, *pieces):
        for piece in pieces:
            self._queue.put(piece)

    def __iter__(self):
        return iter(self._queue.get, ...)


def next_segment(chunks):
    return next(chunk.segment for chunk in chunks if chunk.timing["is_final"])


def audio_of(chunks):
    return np.concatenate([chunk.audio for chunk in chunks])


def jobs_of(tts):
    return tts.session.loop().scheduler.jobs


def test_the_first_sentence_is_spoken_while_the_source_is_open_and_later_ones_are_packed(tts):
    typist = Typist(None, "Dr. Vale paid $4.", "75 today.[pause 30s]")
    chunks = tts.stream(typist, stall_sec=60, **SHORT)
    assert next_segment(chunks) == "Dr. Vale paid $4.75 today."
    assert next(chunks).duration == 30  # So much audio is buffered now.
    for piece in ("When the rain stopped,", " we walked. ", "It was late. ", "We slept"):
        typist.type(piece)
        time.sleep(0.05)
    typist.type(...)
    assert {chunk.segment for chunk in chunks} == {"When the rain stopped, we walked. It was late. We slept"}


def test_a_stalled_source_is_flushed_at_a_word_and_no_sooner_than_asked(tts):
    typist, started = Typist("It rained. We walked ho"), time.monotonic()
    chunks = tts.stream(typist, stall_sec=1.5, **SHORT)
    assert [next_segment(chunks) for _ in range(2)] == ["It rained.", "We walked"]
    assert time.monotonic() - started >= 1.5
    typist.type("me again.", ...)
    assert next_segment(chunks) == "home again."


def test_pieces_to_an_array_give_the_whole_strings_audio(tts):
    text = "The morning train. The valley opened. Nobody spoke."
    options = {"max_chars": 40, **SHORT}
    assert snr_db(tts.synthesize(text, **options).audio, tts.synthesize(iter(text), **options).audio) > 80


def test_a_failing_source_is_spoken_as_far_as_it_got(tts):
    def source():
        yield "It rained."
        raise ConnectionError("the LLM went away")

    chunks = tts.stream(source(), **SHORT)
    assert next_segment(chunks) == "It rained."
    with pytest.raises(ConnectionError):
        next(chunks)


@pytest.mark.parametrize(
    ("pieces", "message"), [([], "nothing to say"), (["🎉", "[pause]"], "nothing to say"), ([b"Hi"], "piece")]
)
def test_bad_pieces(tts, pieces, message):
    with pytest.raises(InputError, match=message):
        tts.synthesize(pieces)


def test_a_listeners_pieces_may_have_nothing_to_say(tts, speakers):
    assert list(tts.stream(iter([None, " ", "🎉"]))) == []
    assert [chunk.duration for chunk in tts.stream(iter(["[pause 2s]"]))] == [2]
    result = tts.speak(iter([])).wait(20)
    assert (result.duration, result.complete) == (0, True)
    with pytest.raises(InputError, match="nothing to say"):
        tts.generate_and_play(iter(["🎉"]))


def test_closing_the_stream_stops_reading_the_source(tts):
    closed = threading.Event()

    def endless():
        try:
            while True:
                yield "It goes on. "
        finally:
            closed.set()

    chunks = tts.stream(endless(), **SHORT)
    next(chunks)
    chunks.close()
    assert closed.wait(20)


@pytest.mark.parametrize("kind", ["preset", "embedding"])
def test_word_by_word_starts_early_pauses_for_text_and_equals_the_whole_string(tts, cloning, kind):
    engine, voice = {
        "preset": (tts, {}),
        "embedding": (cloning, {"ref_audio": clip()}),
    }[kind]
    options = {"word_by_word": True, "stall_sec": 60, "seed": 1, "max_new_tokens": 45, **voice}
    pieces = ["The morning train left the sta", "tion, 今天天气", "很好，and then it stop", "ped"]
    expected = audio_of(engine.stream("".join(pieces), **options))

    typist = Typist(pieces[0])
    chunks = engine.stream(typist, **options)
    heard = [next(chunks)]
    for piece in pieces[1:]:
        (job,) = jobs_of(engine).values()
        eventually(lambda job=job: job.frames_sent == job.request.frames_with_text < 44)
        known = job.request
        typist.type(piece)
        eventually(lambda job=job, known=known, piece=piece: job.request is not known or piece == "ped")
    typist.type(...)
    heard += chunks
    assert snr_db(expected, audio_of(heard)) > 80
    assert heard[-1].segment == "".join(pieces)


def test_word_by_word_over_several_utterances(demo):
    text = "Hello world good morning please stop. Seven three nine five zero eight six one two four"

    def slowly():
        for start in range(0, len(text), 3):
            time.sleep(0.01)
            yield text[start : start + 3]

    chunks = list(demo.stream(slowly(), word_by_word=True, seed=0, stall_sec=60))
    segments = [chunk.segment for chunk in chunks if chunk.timing["is_final"]]
    assert (" ".join(segments), len(segments)) == (text, 2)


def test_astream_takes_async_pieces_and_leaves_the_loop_free(demo):
    async def tokens():
        for piece in ("Hel", None, "lo wor", "ld, good mor", "ning."):
            await asyncio.sleep(0.01)
            yield piece

    async def collect(text):
        return audio_of([chunk async for chunk in demo.astream(text, seed=0, stall_sec=60)])

    async def main():
        return await asyncio.gather(collect(tokens()), collect("Seven nine."), collect(["Yes ", "please."]))

    for audio, words in zip(
        asyncio.run(main()), ("hello world good morning", "seven nine", "yes please"), strict=True
    ):
        assert_says(audio, words)
    with pytest.raises(InputError, match="unknown speaker"):
        demo.astream("Hello", speaker="Nobody")


def test_cancelling_an_astream_frees_its_slot_and_its_source(tts):
    async def main():
        speaking, closed = asyncio.Event(), asyncio.Event()

        async def tokens():
            try:
                yield "The morning train left the station. And then "
                await asyncio.sleep(99)
            finally:
                closed.set()

        async def listen():
            async for _ in tts.astream(tokens(), max_new_tokens=1900):
                speaking.set()

        task = asyncio.create_task(listen())
        await speaking.wait()
        task.cancel()
        await asyncio.wait_for(closed.wait(), 20)

    asyncio.run(main())
    eventually(lambda: not jobs_of(tts), seconds=5)


def test_barge_in_stops_the_sound_and_knows_what_was_heard(demo, speakers, monkeypatch):
    first, second = "Hello world, good morning.", "Seven three nine five zero eight six."
    lengths = [len(demo.synthesize(text, seed=0).audio) for text in (first, second)]
    fill, halfway = SampleQueue.fill, threading.Event()

    def fill_until_halfway(queue, block):
        """The output then gets silence, so the place is the same however late the test cancels."""
        if queue.taken > lengths[0] + lengths[1] // 2:
            halfway.set()
            block[:] = 0
            return None
        return fill(queue, block)

    monkeypatch.setattr(SampleQueue, "fill", fill_until_halfway)
    playback = demo.speak([f"{first}\n\n{second}", "\n\nWelcome."], seed=0, min_start_sec=8)
    assert (playback.done, playback.spoken_text, playback.wait(0)) == (False, "", None)
    assert halfway.wait(120)
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(playback.cancel).result()
    halfway.clear()
    result = playback.wait(60)
    assert not halfway.is_set()  # The output has asked for nothing since.
    assert (result.cancelled, result.complete, playback.done) == (True, False, True)
    assert playback.spoken_text.startswith(first)
    assert f"{first} {second}".startswith(playback.spoken_text)
    assert 2 <= len(words_of(playback.spoken_text)) - 4 <= 5


def test_cancel_stops_generation_within_a_chunk(tts, speakers, monkeypatch):
    frames, advance = [], Runner.advance
    monkeypatch.setattr(Runner, "advance", lambda *arguments: frames.append(1) or advance(*arguments))
    playback = tts.speak("The morning train.", max_new_tokens=1900, min_start_sec=99)
    eventually(lambda: len(frames) > 3)
    playback.cancel()
    at_cancel = len(frames)
    assert playback.wait(20).cancelled
    eventually(lambda: not jobs_of(tts))
    assert (len(frames) - at_cancel <= 8, playback.spoken_text) == (True, "")


def test_closing_silences_what_is_buffered(checkpoint, speakers):
    with FastTTS(checkpoint(), "cpu") as tts, pytest.raises(GenerationError, match="closed"):
        on_chunk = lambda chunk: chunk.segment or threading.Timer(0.3, tts.close).start()  # noqa: E731
        tts.generate_and_play("Hello. [pause 25s]", on_chunk=on_chunk, **SHORT)


def test_speech_that_is_not_cancelled_is_all_heard(tts, speakers):
    playback = tts.speak(
        ["你好世界。[pause 0.1s]今天天气", "很好。\n\nHello there."], skip_guards="joins", **SHORT
    )
    result = playback.wait()
    playback.cancel()
    assert (result.cancelled, round(result.duration * 24_000)) == (False, 9 * FRAME + 2400)
    assert playback.spoken_text == "你好世界。今天天气很好。 Hello there."
