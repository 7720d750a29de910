import gc
import io
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import soundfile

import fast_tts
from fast_tts import AudioDeviceError, FastTTS, GenerationError, InputError, OutputError
from fast_tts._patch.runtime.runner import Runner
from fast_tts.audio.devices import portaudio
from tests.support.sound_card import sound_of
from tests.support.speech import FRAME, TEXT, clip, eventually, joined, speak

THREE = {"text": "The morning train. The valley opened. Nobody spoke.", "max_chars": 20, "seed": 1}
SHORT = {"max_new_tokens": 7}


def producers():
    return [thread for thread in threading.enumerate() if thread.name == "fast-tts-producer"]


def test_one_segment_is_exactly_the_patched_methods_audio(tts, model):
    result = tts.synthesize(TEXT, seed=1, language="en", **SHORT)
    assert np.array_equal(result.audio, joined(speak(model, seed=1, language="English")))
    assert (result.sample_rate, result.duration, result.backend, result.underruns) == (
        24_000,
        0.48,
        "eager",
        0,
    )
    assert (result.finish_reasons, result.complete) == (("max_new_tokens",), False)
    assert min(result.time_to_first_audio, result.speed) > 0


def test_a_model_that_stops_is_complete(checkpoint):
    result = fast_tts.FastTTSv14(checkpoint(stops=True), "cpu").synthesize(**THREE)
    assert (result.finish_reasons, result.complete) == (("stop",) * 3, True)


def test_segments_come_in_order_and_join_without_a_click(tts, model):
    chunks = list(tts.stream(**THREE, **SHORT))
    segments = list(dict.fromkeys(chunk.segment for chunk in chunks))
    assert segments == ["The morning train.", "The valley opened.", "Nobody spoke."]

    audio = np.concatenate([chunk.audio for chunk in chunks])
    raw = np.concatenate([joined(speak(model, text, seed=1 + i)) for i, text in enumerate(segments)])
    untouched = np.ones(len(raw), bool)
    for join in (6 * FRAME, 12 * FRAME):
        assert np.abs(raw[join - 3 : join + 3]).max() > 0.01
        assert np.abs(audio[join - 3 : join + 3]).max() < 0.001
        untouched[join - 120 : join + 120] = False
    assert np.array_equal(audio[untouched], raw[untouched])


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("base", {}, "give it a reference clip .*, or use Qwen/.*CustomVoice"),
        ("base", {"speaker": "Ryan"}, "Base checkpoint cannot speak as a preset speaker; use Qwen/"),
        ("base", {"speaker": "Ryan", "ref_audio": clip()}, "not both"),
        ("base", {"ref_text": "Hello"}, "needs its reference clip"),
        ("voice_design", {}, "give it a description"),
        ("custom_voice", {"ref_audio": clip()}, "cannot clone a voice; use Qwen/.*Base"),
        ("custom_voice", {"max_chars": 0}, "max_chars must be"),
        ("custom_voice", {"speed": 4.1}, "speed must be a number from 0.25 to 4"),
        ("custom_voice", {"skip_guards": ["silence"]}, "unknown guard 'silence'"),
        ("custom_voice", {"voice": 3}, "voice must be"),
        ("base", {"ref_audio": clip(), "ref_text": "Hello", "word_by_word": True}, "clone with a transcript"),
    ],
)
def test_options_that_do_not_fit_are_refused_at_the_call(tts, cloning, designing, kind, options, message):
    with pytest.raises(InputError, match=message):
        {"custom_voice": tts, "base": cloning, "voice_design": designing}[kind].stream(TEXT, **options)


def test_an_instruction_that_would_be_ignored_is_refused(tts, cloning):
    for engine, voice in ((tts, {}), (cloning, {"ref_audio": clip()})):
        with pytest.raises(InputError, match="cannot follow instruct"):
            engine.stream("Hello.", instruct="Whisper.", **voice)


@pytest.mark.parametrize("name", ["out.wav", "out.flac", "out.ogg", "OUT.MP3", "речь 1.wav"])
def test_three_segments_make_one_file_of_the_true_length(tts, tmp_path, name):
    result = tts.save(path=tmp_path / name, **THREE, **SHORT)
    expected, (audio, rate) = tts.synthesize(**THREE, **SHORT).audio, soundfile.read(tmp_path / name)
    assert (rate, len(audio), result.audio) == (24_000, 18 * FRAME, None)
    assert np.corrcoef(audio, expected)[0, 1] > 0.8
    if name.endswith(("wav", "flac")):
        assert np.abs(audio - expected).max() < 1e-4
    if name.endswith("wav"):
        assert (tmp_path / name).stat().st_size == 44 + 2 * len(audio)


def test_a_failure_before_any_audio_leaves_an_old_file_alone(tts, tmp_path):
    (tmp_path / "old.wav").write_bytes(b"precious")
    with pytest.raises(InputError, match="positions"):
        tts.save("a " * 3000, tmp_path / "old.wav", max_chars=9000)
    assert (tmp_path / "old.wav").read_bytes() == b"precious"
    with pytest.raises(OutputError, match="no folder"):
        tts.save(TEXT, tmp_path / "missing" / "new.wav")


def test_an_error_in_the_producer_reaches_the_caller_and_leaves_a_valid_file(tts, tmp_path, monkeypatch):
    admit = Runner.admit

    def fail_the_second(runner, slot, request):
        return admit(runner, slot, request) if request.seed == THREE["seed"] else 1 / 0

    monkeypatch.setattr(Runner, "admit", fail_the_second)
    with pytest.raises(GenerationError, match="division by zero"):
        tts.save(path=tmp_path / "out.wav", **THREE, **SHORT)
    assert soundfile.info(tmp_path / "out.wav").frames == 6 * FRAME


def test_an_unread_stream_is_bounded_and_a_dropped_one_stops(tts, made_codes, device_speed):
    device_speed(10)
    chunks = tts.stream("Hello world.\n\n" * 500, max_new_tokens=2)
    for read in range(1, 30):
        next(chunks)
        eventually(lambda read=read: len(made_codes) >= read + 16)
        assert len(made_codes) == read + 16
    del chunks
    eventually(lambda: not producers())


def test_memory_does_not_grow_with_the_text_when_saving(tts, tmp_path):
    def peak(paragraphs):
        gc.collect()
        tracemalloc.start()
        tts.save("Hello world.\n\n" * paragraphs, tmp_path / "out.wav", max_new_tokens=16)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    more_audio = 32 * 15 * FRAME * 4  # Up to 12 finished segments may wait for the writer.
    assert peak(38) - peak(6) < more_audio / 2


def test_closing_ends_streams_and_threads(checkpoint):
    gc.collect()
    before = set(threading.enumerate())
    with FastTTS(checkpoint(), "cpu") as tts:
        chunks = tts.stream(TEXT * 5)
        next(chunks)
    eventually(lambda: set(threading.enumerate()) <= before)  # The step loop ends with its model.
    with pytest.raises(GenerationError, match="closed"):
        list(chunks)
    with pytest.raises(InputError, match="closed"):
        tts.synthesize(TEXT)


def test_closing_cancels_what_other_threads_are_starting_and_frees_the_model(checkpoint):
    tts, streams = FastTTS(checkpoint(), "cpu"), []
    model = weakref.ref(tts.session.model)

    def start_streams():
        with suppress(InputError):
            while True:
                streams.append(tts.stream("Hello"))

    interval = sys.getswitchinterval()
    with ThreadPoolExecutor(3) as threads:
        starters = [threads.submit(start_streams) for _ in range(3)]
        eventually(lambda: len(streams) > 500)
        sys.setswitchinterval(1e-6)
        try:
            tts.close()
        finally:
            sys.setswitchinterval(interval)
    assert [starter.result() for starter in starters] == [None] * 3
    assert model() is None  # Although no stream has been started or dropped.
    for stream in streams:
        with pytest.raises(GenerationError, match="closed"):
            next(stream)


def test_what_is_heard_is_what_was_generated(tts, speakers, tmp_path):
    one_segment = {"text": TEXT, "seed": 2, "max_new_tokens": 20}
    with speakers.recording() as heard:
        result = tts.generate_and_play(save_wav=tmp_path / "out.wav", min_start_sec=5, **one_segment)
    assert np.array_equal(sound_of(heard()), tts.synthesize(**one_segment).audio)
    assert (soundfile.info(tmp_path / "out.wav").frames, result.underruns) == (19 * FRAME, 0)


def test_a_slow_model_buffers_rather_than_stutters_and_says_so(tts, speakers, device_speed, caplog):
    options = {"text": TEXT, "seed": 2, "max_new_tokens": 20}
    expected = tts.synthesize(**options).audio
    device_speed(0.01)  # So slow that the whole segment must be buffered.
    with speakers.recording() as heard:
        assert tts.generate_and_play(**options).underruns == 0
    assert np.array_equal(sound_of(heard()), expected)
    assert caplog.text.count("slower than real time") == 1


@pytest.mark.parametrize("portaudio_is_installed", [True, False])
def test_with_no_output_a_file_is_still_written(
    tts, no_speakers, monkeypatch, caplog, portaudio_is_installed
):
    if not portaudio_is_installed:
        monkeypatch.setitem(sys.modules, "sounddevice", None)
    tts.generate_and_play(TEXT, save_wav=(file := io.BytesIO()), **SHORT)
    assert soundfile.info(io.BytesIO(file.getvalue())).frames == 6 * FRAME
    assert len(caplog.messages) == 1
    with pytest.raises(AudioDeviceError):
        tts.generate_and_play(TEXT)


def test_an_output_that_is_lost_half_way_does_not_cost_the_file(tts, speakers, tmp_path, monkeypatch, caplog):
    def unplugged(buffer, block):
        raise portaudio().CallbackAbort

    monkeypatch.setattr("fast_tts.audio.sample_queue.SampleQueue.fill", unplugged)
    tts.generate_and_play(**THREE, save_wav=tmp_path / "out.wav", **SHORT)
    assert soundfile.info(tmp_path / "out.wav").frames == 18 * FRAME
    assert caplog.text.count("unplugged") == 1
