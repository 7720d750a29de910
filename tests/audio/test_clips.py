import io

import av
import numpy as np
import pytest
import soundfile

from fast_tts import InputError
from fast_tts.audio.clips import load_clip
from fast_tts.audio.encoders import encoder_for
from tests.support.speech import clip

SAMPLES, RATE = clip(0.5, 44_100)
STEREO = np.stack([SAMPLES * 1.2, SAMPLES * 0.8], 1)


@pytest.mark.parametrize(
    "samples", [STEREO, STEREO.T, SAMPLES.astype(float), (STEREO * 32768).astype(np.int16)]
)
def test_arrays_in_any_layout(samples):
    mono, rate = load_clip((samples, RATE))
    assert (mono.dtype, rate) == (np.float32, RATE)
    np.testing.assert_allclose(mono, SAMPLES, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "kind"), [("a.wav", "WAV"), ("Голос 1.FLAC", "FLAC"), ("misnamed.mp3", "WAV")]
)
def test_files(tmp_path, name, kind):
    soundfile.write(tmp_path / name, STEREO, RATE, "PCM_24", format=kind)
    np.testing.assert_allclose(load_clip(str(tmp_path / name))[0], SAMPLES, atol=1e-4)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("http://127.0.0.1:9/voice.wav", "never fetched"),
        ("missing.wav", "cannot read the reference clip missing.wav: No such file"),
        ("~nobody9/me.wav", "No such file"),
        (__file__, "not audio"),
        (SAMPLES, "tuple"),
        ((SAMPLES, 0), "sample rate"),
        ((SAMPLES[:100], RATE), "lasts 0.00 s"),
        ((SAMPLES, 100), "lasts 220.50 s"),
        ((SAMPLES * 0, RATE), "silent"),
        ((SAMPLES * np.nan, RATE), "NaN"),
    ],
)
def test_bad_clips(source, message):
    with pytest.raises(InputError, match=message):
        load_clip(source)


def encoded(samples, rate, container, codec, container_options=None, **options):
    with av.open(
        file := io.BytesIO(), "w", container, container_options=container_options or {}
    ) as recording:
        stream = recording.add_stream(codec, rate, options=options, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = rate
        recording.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.fixture
def load(tmp_path):
    def of(data, *seconds):
        (tmp_path / "clip").write_bytes(data)
        return load_clip(tmp_path / "clip", *seconds)

    return of


@pytest.mark.parametrize(
    ("container", "codec"),
    [("webm", "libopus"), ("ipod", "aac"), ("mp4", "aac"), ("mp3", "libmp3lame"), ("ogg", "libopus")],
)
def test_what_browsers_and_phones_record(load, container, codec):
    samples, rate = clip(rate=48_000)
    heard, heard_rate = load(encoded(samples, rate, container, codec))
    delay = np.correlate(heard[:12_000], samples[:9000]).argmax()
    assert heard_rate == rate
    assert np.corrcoef(heard[delay : delay + 40_000], samples[:40_000])[0, 1] > 0.9


@pytest.mark.parametrize("order", [1, -1], ids=["loud first", "quiet first"])
def test_a_variable_bit_rate_mp3_with_no_length_in_its_header(load, order):
    samples = np.concatenate([clip(1.6, RATE)[0], np.zeros(12 * RATE, np.float32)][::order])
    data = encoded(
        samples, RATE, "mp3", "libmp3lame", {"write_xing": "0"}, flags="+qscale", global_quality="0"
    )
    assert len(load(data)[0]) / RATE == pytest.approx(13.6, abs=0.1)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "opus", "aac"])
def test_what_our_own_server_streams(load, kind):
    encoder = encoder_for(kind)
    samples, rate = load(encoder.encode(clip(2)[0]) + encoder.finish())
    assert len(samples) / rate == pytest.approx(2, abs=0 if kind in ("wav", "flac") else 0.1)


def test_telephone_codecs(load):
    samples = np.sin(np.arange(8000, dtype=np.float32) / 5) / 2
    files = {subtype: io.BytesIO() for subtype in ("GSM610", "ULAW", "G721_32")}
    for subtype, file in files.items():
        soundfile.write(file, samples, 8000, subtype, format="WAV")
    with pytest.raises(InputError, match="not audio that can be read"):  # It would be decoded as noise.
        load(files.pop("G721_32").getvalue())
    assert all(np.corrcoef(load(file.getvalue())[0][:8000], samples)[0, 1] > 0.95 for file in files.values())


def test_joined_mp3s_of_different_rates(load):
    samples, rate = load(b"".join(encoded(*clip(1, rate), "mp3", "libmp3lame") for rate in (44_100, 22_050)))
    assert len(samples) / rate == pytest.approx(2, abs=0.2)


def test_a_part_of_a_long_recording(load):
    samples, rate = clip(200, 8000)
    soundfile.write(file := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    for start, end in ((150.25, 153), (None, 2.5), (190, None), (190, 999)):
        expected = samples[round((start or 0) * rate) : end and round(end * rate)]
        assert np.array_equal(load(file.getvalue(), start, end)[0], expected)
        assert np.array_equal(load_clip((samples, rate), start, end)[0], expected)
    for seconds, message in (
        ((), "more than 120 s; choose a part with --ref-start"),
        ((300,), "ends at 200.0 s, before the start at 300 s"),
        ((5, 4), "end must be a number of 5.25 or more"),
        ((-1,), "start must be"),
    ):
        with pytest.raises(InputError, match=message):
            load(file.getvalue(), *seconds)
