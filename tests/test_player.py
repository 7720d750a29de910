import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr

from fast_tts import AudioDeviceError, InputError, StreamingAudioPlayer
from fast_tts.audio.devices import choose_format, list_outputs, portaudio
from tests.support.demo import RECORDINGS
from tests.support.server import serving
from tests.support.sound_card import sound_of
from tests.support.speech import clip, eventually


@pytest.fixture
def player(speakers):
    player = StreamingAudioPlayer()
    yield player
    player.stop()


def play(player, audio, pieces=7):
    player.start()
    for piece in (*np.array_split(audio, pieces), None):
        player.add_chunk(piece)
    assert player.wait(20)


@pytest.mark.parametrize("seconds", [0.12, 1.003])
def test_every_sample_is_played(speakers, player, seconds):
    audio, _ = clip(seconds)
    with speakers.recording() as heard:
        play(player, audio)
        player.stop()
    assert np.array_equal(sound_of(heard()), audio)


def test_a_device_that_takes_only_48_khz_stereo(speakers, monkeypatch):
    sounddevice, (audio, _) = portaudio(), clip(0.7)

    def check(device, channels, dtype, samplerate):  # PulseAudio itself would accept anything.
        if (samplerate, channels) != (48_000, 2):
            raise sounddevice.PortAudioError("Invalid sample rate")

    monkeypatch.setattr(sounddevice, "check_output_settings", check)
    player = StreamingAudioPlayer(device_id="studio")
    player.add_chunk(audio[:999])  # Before the device's rate is known.
    with speakers.recording("stereo") as heard:
        play(player, audio[999:], pieces=23)
        player.stop()
    assert np.array_equal(heard()[:, 0], heard()[:, 1])
    np.testing.assert_allclose(sound_of(heard()), soxr.resample(audio, 24_000, 48_000), atol=1e-6)


def test_playback_waits_for_the_preroll_at_first_and_after_an_underrun(player):
    player.start()
    for _ in range(2):
        player.add_chunk(clip(0.2)[0])
        assert not player.wait(0.3)
        assert player.buffered_seconds() == pytest.approx(0.2)
        player.add_chunk(clip(0.11)[0])
        eventually(lambda: player.buffered_seconds() == 0)
    assert not player.is_finished()


def test_stop_is_silent_at_once_and_reset_plays_again(speakers, player):
    with speakers.recording() as heard:
        player.start()
        player.add_chunk(clip(10)[0])
        eventually(lambda: heard().any())
        before = len(sound_of(heard()))
        player.stop()
        time.sleep(0.5)
    assert len(sound_of(heard())) - before < 0.2 * 24_000
    assert (player.is_finished(), player.buffered_seconds()) == (True, 0)

    audio, _ = clip(0.2, seed=1)
    for _ in range(2):  # Once on a closed output, and once on an open one.
        player.reset()
        with speakers.recording() as heard:
            play(player, audio)
        assert np.array_equal(sound_of(heard()), audio)


def test_outputs_by_index_and_by_name(speakers):
    (studio,) = (output for output in list_outputs() if output.name.startswith("studio"))
    for device_id in (studio.number, str(studio.number), "STUD", studio.name):
        assert choose_format(device_id, 24_000).device == studio.number
    assert choose_format(None, 24_000).device != studio.number
    with pytest.raises(AudioDeviceError, match="no audio output 'headphones'"):
        StreamingAudioPlayer(device_id="headphones").start()


def test_an_output_that_appears_is_found_unless_that_would_close_a_stream(speakers, monkeypatch, tmp_path):
    config = tmp_path / "alsa.conf"
    config.write_text("pcm.!default { type pulse device mono }\npcm.headset { type pulse device mono }")
    sounddevice, player = portaudio(), StreamingAudioPlayer(device_id="headset")
    with pytest.raises(AudioDeviceError, match="no audio output 'headset'"):
        player.start()
    with sounddevice.InputStream() as microphone:
        monkeypatch.setenv("ALSA_CONFIG_PATH", str(config))
        with pytest.raises(AudioDeviceError, match="no audio output 'headset'"):
            player.start()
        assert microphone.active
    with speakers.recording() as heard:
        play(player, audio := clip(0.2)[0])
        player.stop()
    assert np.array_equal(sound_of(heard()), audio)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["normal", "error", "blocked source"])
def test_a_script_that_ends_during_speech(speakers, ending):
    script = f"""
import threading
from fast_tts import FastTTS
from fast_tts.output import playback
playback._EXIT_WAIT_FOR_TEXT_SEC = 1
def text():
    yield "Hello world.\\n\\nGood morning.\\n\\n"
    if {ending!r} == "blocked source":
        threading.Event().wait()
    while {ending!r} == "error":
        yield "One two three.\\n\\n"
FastTTS.connect({{url!r}}).speak(text())
assert {ending!r} != "error"
"""
    with serving("demo", max_streams=1) as server, speakers.recording() as heard:
        command = [sys.executable, "-c", script.format(url=server.url)]
        run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (run.returncode, "speech stopped" in run.stderr) == (ending == "error", False)
    if ending != "error":
        words = [RECORDINGS[word] for word in ("hello", "world", "good", "morning")]
        assert np.square(heard()).sum() == pytest.approx(np.square(np.concatenate(words)).sum(), rel=0.01)


@pytest.mark.parametrize("chunk", [np.zeros(9, np.int16), np.zeros((9, 2))])
def test_a_chunk_that_would_be_noise_is_refused(chunk):
    with pytest.raises(InputError, match="mono floats"):
        StreamingAudioPlayer().add_chunk(chunk)


def test_audio_after_the_end_is_refused_rather_than_lost():
    player = StreamingAudioPlayer()
    player.add_chunk(None)
    with pytest.raises(InputError, match="reset"):
        player.add_chunk(np.zeros(9))


def test_adding_while_another_thread_opens_an_output_that_resamples(speakers, monkeypatch):
    resample, inside, overlaps = soxr.ResampleStream.resample_chunk, threading.Lock(), []

    def resample_slowly(*arguments, **options):
        overlaps.append(inside.locked())
        with inside:
            time.sleep(0.002)
            return resample(*arguments, **options)

    def as_48_khz(device_id, rate):
        return choose_format(device_id, rate)._replace(sample_rate=48_000)

    monkeypatch.setattr("fast_tts.audio.devices.choose_format", as_48_khz)
    monkeypatch.setattr(soxr.ResampleStream, "resample_chunk", resample_slowly)
    player, pieces = StreamingAudioPlayer(device_id="studio"), np.split(audio := clip(0.5)[0], 100)
    for piece in pieces[:20]:
        player.add_chunk(piece)
    with speakers.recording("stereo") as heard, ThreadPoolExecutor(1) as thread:
        finished = thread.submit(player.wait, 30)
        eventually(lambda: overlaps)
        for piece in (*pieces[20:], None):
            player.add_chunk(piece)
        assert finished.result()
        player.stop()
    assert not any(overlaps)
    np.testing.assert_allclose(sound_of(heard()), soxr.resample(audio, 24_000, 48_000), atol=1e-6)
