"""Each check fails when its fault is planted."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fast_tts import FastTTS
from fast_tts._patch.kernels import Kernels
from fast_tts._patch.runtime import runner
from fast_tts._patch.runtime.decoder import Decoded
from fast_tts._patch.runtime.runner import Runner
from fast_tts._threads.channel import Channel
from fast_tts.doctor import speech
from fast_tts.doctor.model_checks import ModelChecks
from fast_tts.doctor.speech import harmonic_to_noise_db

SHORT = "Hello world.\n\nGood morning."


def failures(tts, text=None, with_whisper=False):
    findings = dict(ModelChecks(tts, text).findings(with_whisper))
    assert all(finding.advice for finding in findings.values() if finding.status != "ok")
    return {name for name, finding in findings.items() if finding.status == "fail"}


@pytest.fixture
def spoil(monkeypatch):
    """Changes the codec's output, given the frames that have been made."""

    def plant(change):
        start = Runner.start_decode

        def decode_badly(runner, frames, exclusive):
            pending, decoded = start(runner, frames, exclusive), {}
            for slot, (audio, codes, _, attention) in pending.wait().items():
                audio = change(audio, int(runner.state.frames[slot]))
                decoded[slot] = Decoded(
                    audio, codes, np.abs(audio).reshape(-1, 1920).max(1).tolist(), attention
                )
            pending.wait = lambda: decoded
            return pending

        monkeypatch.setattr(Runner, "start_decode", decode_badly)

    return plant


def test_a_codec_that_gives_nan(demo, spoil):
    spoil(lambda audio, frames: audio * np.nan)
    assert {"audio", "codec"} <= failures(demo, SHORT)


def test_silence(demo, spoil):
    spoil(lambda audio, frames: audio * 0)
    assert failures(demo, SHORT) == {"audio", "codec", "harmonics"}


def test_clicks_at_the_joins(demo, spoil):
    spoil(lambda audio, frames: audio + 0.03 * frames)
    assert "audio" in failures(demo, SHORT)


def test_noise_that_sets_in_after_two_seconds(base_twin, spoil):
    noise = np.random.default_rng(0).standard_normal
    spoil(lambda audio, frames: audio + 0.1 * (frames > 31) * noise(len(audio), np.float32))
    assert failures(FastTTS(base_twin, "cpu"), "Hello world good morning one nine seven") == {
        "codec",
        "harmonics",
        "likeness",
    }


def test_a_clone_whose_codec_loses_its_reference_after_the_first_chunk(checkpoint, monkeypatch):
    tts, decode = FastTTS(checkpoint("base", stops=True), "cpu"), Runner.start_decode
    assert failures(tts) == set()

    def decode_and_forget(runner, *arguments):
        audio = decode(runner, *arguments)
        if runner.state.frames[0] <= 1:  # Only the attention's window, so that nothing clicks.
            runner.codec._memory.cache[0, :, : runner.state.reference_frames[0]] = 0
        return audio

    monkeypatch.setattr(Runner, "start_decode", decode_and_forget)
    assert "codec" in failures(tts)


def test_a_dropped_segment(demo, hear, monkeypatch):
    put = Channel.put
    monkeypatch.setattr(
        Channel, "put", lambda p, item: "Good" in getattr(item, "segment", "") or put(p, item)
    )
    assert failures(demo, SHORT, with_whisper=True) == {"segments", "words"}


@pytest.mark.parametrize("arithmetic", ["float32", "bfloat16", "int8"])
def test_a_wrong_forward_pass_fails_and_rounding_does_not(checkpoint, monkeypatch, arithmetic):
    if arithmetic == "bfloat16":  # As on a GPU.
        monkeypatch.setattr(runner, "kernels_for", lambda *_: Kernels())
    tts = FastTTS(checkpoint(stops=True), "cpu", quantize="int8" if arithmetic == "int8" else None)
    model_checks, kind = ModelChecks(tts), type(runner.kernels_for(torch.device("cpu"), torch.bfloat16))
    healthy, run_layers = model_checks._codes(), kind.run_layers_
    assert healthy.status == "ok"
    assert (healthy.values["same"] == 1) == (arithmetic == "float32")
    assert ("unquantised model's" in healthy.summary) == (arithmetic == "int8")

    def run_without_rope(kernels, stream, layers, eps, cache, metadata, part):
        unturned = metadata.rope[:1].expand_as(metadata.rope).contiguous()
        run_layers(kernels, stream, layers, eps, cache, replace(metadata, rope=unturned), part)

    monkeypatch.setattr(kind, "run_layers_", run_without_rope)
    assert model_checks._codes().status == "fail"


def tone(seconds, noise=0.0):
    times = np.arange(24_000 * seconds) / 24_000
    return (
        0.3 * np.sin(2 * np.pi * 200 * times) + np.random.default_rng(0).normal(0, noise, len(times))
    ).astype("f")


def test_the_harmonic_to_noise_ratio():
    # One period's lag overlaps 5/6 of a frame, so r is 5/6 of the tone's share of the power.
    assert harmonic_to_noise_db(tone(1)) == pytest.approx(10 * np.log10(5), abs=0.05)
    # Taking the best of many noisy lags adds a little.
    assert 0 < harmonic_to_noise_db(tone(2, noise=0.3 / 2**0.5)) - 10 * np.log10(5 / 7) < 0.5
    assert harmonic_to_noise_db(np.append(tone(1), 0.02 * tone(3, 0.02))) > 6.5  # Quiet frames do not count.
    assert harmonic_to_noise_db(0 * tone(1)) is None


@pytest.mark.parametrize(
    ("audio", "status"),
    [
        (tone(5), "ok"),
        (tone(5, 0.3), "ok"),
        (np.append(tone(2), tone(3, 0.3)), "fail"),
        (np.append(tone(2, 0.07), tone(3, 0.15)), "ok"),  # As far as clean recordings fall.
        (np.append(tone(2, 0.07), tone(3, 0.21)), "warn"),
        (tone(5, 9), "warn"),
    ],
)
def test_a_voice_that_degrades_in_the_qwen_tts_decode_too(audio, status):
    assert speech.check_harmonics(audio, audio).status == status


def test_a_voice_that_drifts_from_its_reference_warns():
    audio = np.append(tone(2), 0.5 * tone(2))
    assert speech.check_likeness(lambda part: float(3 * part.max()), audio, audio).status == "warn"
