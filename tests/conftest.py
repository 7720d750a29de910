import gc
import os
import sys
from functools import cache
from importlib import import_module

import pytest
import torch

from fast_tts import FastTTS, ModelError, apply_patch, asr
from fast_tts._patch.loading import load_model
from fast_tts._patch.model.transfer import Download
from fast_tts._patch.runtime.job import Job
from fast_tts._patch.runtime.runner import Runner
from fast_tts.audio import PlaybackClock
from fast_tts.testing import make_checkpoint
from fast_tts.testing.demo import make_base_twin
from fast_tts.text.words import words_of
from tests.support import sound_card
from tests.support.hub import online
from tests.support.replay import pretend_cuda


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def import_or_skip(name):
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        skip_outside_ci(f'needs {error.name}; run: pip install -e ".[ci]"')


def pytest_configure():
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # Before anything imports Triton.
    if os.environ.get("PYTEST_XDIST_WORKER"):  # The workers have a core each, and so have their children.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def quiet_environment(tmp_path_factory):
    """No test plays on the real speakers, downloads a voice, or uses the user's cache, voices or model."""
    folder = tmp_path_factory.mktemp("environment")
    (folder / "alsa.conf").write_text("pcm.none { type hw card 31 }")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALSA_CONFIG_PATH", str(folder / "alsa.conf"))
        patch.setenv("PULSE_SERVER", f"unix:{folder / 'none'}")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setenv("HF_ASSETS_CACHE", str(folder))
        patch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(folder))
        patch.setattr("platformdirs.user_data_path", lambda *_, **__: folder / "data")
        patch.setenv("FAST_TTS_CACHE", str(folder))
        patch.setenv("XDG_DATA_HOME", str(folder))
        for name in ("MODEL_PATH", "FAST_TTS_SERVER", "FAST_TTS_API_KEY"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_garbage_collection(quiet_environment):
    """Otherwise every collection walks all that torch and transformers have imported."""
    apply_patch()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def head_search(quick_garbage_collection):
    """Random weights have no head for word times, and only a test with an `empty_cache` searches them.

    Otherwise, whichever test first loads a checkpoint would count the search's speech as its own.
    """
    from fast_tts._patch.selftest import heads

    def search_the_demo(runner, *rest):
        stack = runner.talker.transformer
        is_demo = ("custom_voice", len(stack.layers), len(stack.final_norm)) in heads.KNOWN_HEADS
        return search(runner, *rest) if is_demo else None

    search = heads._find
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heads, "_find", search_the_demo)
        yield search


@pytest.fixture(autouse=True)
def given_sample(monkeypatch):
    """Random weights would try for hundreds of frames to make a described voice's sample, and fail."""
    monkeypatch.setattr("fast_tts._patch.designed._generate", lambda *_: [[1] * 16, [2] * 16])


@pytest.fixture
def empty_cache(monkeypatch, tmp_path, head_search):
    """Gives the test a cache of its own, and returns that folder."""
    monkeypatch.setattr("fast_tts._patch.selftest.heads._find", head_search)
    monkeypatch.setenv("FAST_TTS_CACHE", str(tmp_path))
    return tmp_path / "fast-tts"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Folders of tiny checkpoints. They never stop by themselves, unless asked to."""

    @cache
    def make(kind, size, stops):
        return make_checkpoint(tmp_path_factory.mktemp(kind), kind, size, stops=stops)

    return lambda kind="custom_voice", size="tiny", stops=False: make(kind, size, stops)


@pytest.fixture(scope="session")
def shared_model(checkpoint):
    """Models that tests share, and so must not change. qwen-tts's methods on them are the oracle."""
    load = cache(lambda folder: load_model(folder, "cpu", "float32"))
    return lambda *which, **how: load(checkpoint(*which, **how))


@pytest.fixture
def model(shared_model):
    return shared_model()


@pytest.fixture
def own_model(checkpoint):
    return load_model(checkpoint(), "cpu", "float32")


@pytest.fixture
def captured(checkpoint, monkeypatch):
    """Models that take the GPU's path, on recorded graphs."""

    def load(
        *which, max_streams=1, max_seq_len=128, backend="graphs", expect="graphs", dtype="float32", **how
    ):
        model = load_model(checkpoint(*which, **how), "cpu", dtype)
        monkeypatch.setattr(Download, "is_ready", lambda download: False)  # A card is behind the host.
        with monkeypatch.context() as patch:
            pretend_cuda(patch)
            assert (
                model.prepare_streaming(max_streams=max_streams, max_seq_len=max_seq_len, backend=backend)
                == expect
            )
        return model

    return load


@pytest.fixture(scope="session")
def tts(checkpoint):
    with FastTTS(checkpoint(), "cpu", quantize=None) as tts:
        yield tts


@pytest.fixture(scope="session")
def cloning(checkpoint):
    with FastTTS(checkpoint("base"), "cpu", quantize=None) as tts:
        yield tts


@pytest.fixture(scope="session")
def designing(checkpoint):
    with FastTTS(checkpoint("voice_design", "tiny-wide"), "cpu", quantize=None) as tts:
        yield tts


@pytest.fixture
def saved_voices(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: tmp_path / "data")
    return tmp_path / "data" / "voices"


@pytest.fixture(scope="session")
def demo():
    with FastTTS("demo", "cpu") as tts:
        yield tts


@pytest.fixture(scope="session")
def base_twin(tmp_path_factory):
    return make_base_twin(tmp_path_factory.mktemp("twin"))


@pytest.fixture(scope="session")
def hear():
    """The words that Whisper hears. It is the one download that the tests make."""
    try:
        with online():
            asr.whisper()
    except ModelError as error:
        skip_outside_ci(str(error))
    return lambda audio: words_of(asr.transcribe(audio))


@pytest.fixture
def made_codes(monkeypatch):
    """The codes of each utterance, in the order that they end."""
    utterances, release = [], Runner.release

    def note_and_release(runner, slot):
        utterances.append(runner.codes(slot))
        release(runner, slot)

    monkeypatch.setattr(Runner, "release", note_and_release)
    return utterances


@pytest.fixture
def batch_sizes(monkeypatch):
    """Of each step. Nobody may count as a listener, because the scheduler delays a prefill for one."""
    sizes, advance = [], Runner.advance
    monkeypatch.setattr(
        Runner, "advance", lambda r, slots, n: sizes.append(len(slots)) or advance(r, slots, n)
    )
    monkeypatch.setattr(PlaybackClock, "add", lambda *_: 1 / 0)
    return sizes


@pytest.fixture
def device_speed(monkeypatch):
    """Sets the multiple of real time that each chunk reports, whatever this machine's speed is."""
    end_chunk = Job.end_chunk

    def set_speed(speed):
        def report(job, frames):
            timing = end_chunk(job, frames)
            return timing | {"decode_ms": 80 * timing["chunk_steps"] / speed}

        monkeypatch.setattr(Job, "end_chunk", report)

    return set_speed


@pytest.fixture(scope="session")
def sound_server():
    if missing := sound_card.missing_package():
        skip_outside_ci(f"a recordable audio output needs {missing}")
    with sound_card.SoundServer() as server:
        yield server


@pytest.fixture
def speakers(sound_server):
    """Real PortAudio outputs, whose sound can be recorded."""
    with sound_server.plugged_in():
        yield sound_server


@pytest.fixture
def no_speakers():
    if sys.platform != "linux":
        pytest.skip("only ALSA can be told to hide the audio outputs")
