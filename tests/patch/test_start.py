"""A start on the CPU: the choice of int8, what the cache keeps, and compiling."""

import logging
import os
import shutil
import subprocess
import sys
import threading
from importlib.util import module_from_spec, spec_from_file_location
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from numba.core.caching import IndexDataCacheFile
from safetensors.torch import load_file, save_file

from fast_tts import FastTTS, accelerate
from fast_tts._patch.kernels import cpu
from fast_tts._patch.kernels.cpu import compiling, convolution, matrices, stored
from fast_tts._patch.loading import load_model
from fast_tts._patch.selftest import cache, int8
from fast_tts._patch.session import Session
from fast_tts._patch.weights import giving_back_read_pages
from fast_tts._system import process
from fast_tts.options import DEFAULT_MODEL
from tests.patch.test_cpu import plant_outliers
from tests.support.hub import Hub
from tests.support.speech import joined, speak

pytestmark = pytest.mark.usefixtures("empty_cache")


def start(folder, **options):
    """Return what a start runs on, and its audio. The cache is written by then."""
    with FastTTS(folder, "cpu", **options) as tts:
        audio = tts.synthesize("Hello world", seed=1, max_new_tokens=5).audio
        for thread in threading.enumerate():
            if thread.name == "fast-tts-storing":
                thread.join()
        return tts.session.runs_on, audio.tobytes()


@pytest.fixture
def slow_work(monkeypatch):
    """The kinds of slow work that were done."""
    done = set()
    assert cpu.compiled_kernels_work()  # Now, because its trial packs weights too.

    def watch(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: done.add(name) or function(*arguments))

    watch(int8, "divergence"), watch(matrices, "quantise"), watch(convolution, "panels_of")
    return done


@pytest.fixture
def edited(checkpoint, tmp_path):
    def edit(change, file="model.safetensors"):
        folder = shutil.copytree(checkpoint(), tmp_path / "edited")
        weights = load_file(checkpoint() / file)
        change(weights)
        save_file(weights, folder / file, {"format": "pt"})
        return folder

    return edit


def defeat_the_quantiser(weights, stack):
    """Huge weights meet an input that is always zero. They only take their blocks' precision."""
    layer = f"talker.{stack}.layers.0"
    weights[f"{layer}.post_attention_layernorm.weight"][0] = 0
    weights[f"{layer}.mlp.up_proj.weight"][:, 0] = 1e4


def test_int8_is_the_default_only_of_fasttts_with_no_dtype(checkpoint, slow_work):
    unasked = [{"quantize": None}, {"dtype": "bfloat16"}, {"dtype": "float32"}]
    assert [start(checkpoint(), **each)[0] for each in unasked] == ["cpu, bfloat16"] * 2 + ["cpu, float32"]
    model = load_model(checkpoint(), "cpu")
    list(speak(model)), accelerate(model).generate_custom_voice("Hello", "Sohee", max_new_tokens=2)
    assert (Session(model).is_quantized, slow_work) == (False, {"panels_of"})
    assert start(checkpoint()) == start(checkpoint(), quantize="int8")
    assert start(checkpoint())[0] == "cpu, int8"


@pytest.mark.parametrize("stack", ["model", "code_predictor.model"])
def test_outliers_that_defeat_the_quantiser_fall_back_with_one_warning(edited, slow_work, caplog, stack):
    folder = edited(lambda weights: defeat_the_quantiser(weights, stack))
    unquantised = start(folder, quantize=None)
    assert start(folder) == unquantised
    (warning,) = caplog.messages
    assert warning.startswith("int8 changes this checkpoint's predictions too much")

    slow_work.clear()
    assert (start(folder), slow_work, caplog.messages) == (unquantised, set(), [warning] * 2)
    assert start(folder, quantize="int8")[0] == "cpu, int8"


@pytest.mark.parametrize("which", [("custom_voice", "tiny"), ("base", "tiny"), ("voice_design", "tiny-wide")])
def test_massive_activations_which_the_kernels_handle_pass_the_check(checkpoint, which):
    plant_outliers(model := load_model(checkpoint(*which), "cpu"))
    assert 1e-6 < int8.divergence(model) < int8.MOST_DIVERGENCE / 5


def test_a_model_of_the_users_own_is_checked_when_auto_is_asked_for(own_model, caplog):
    own_model.prepare_streaming(quantize="auto")
    assert (Session(own_model).runs_on, caplog.messages) == ("cpu, int8", [])
    own_model.model.talker.codec_head.weight.data[0, 0] = torch.nan
    own_model.prepare_streaming(quantize="auto", max_streams=1)
    assert (Session(own_model).runs_on, len(caplog.messages)) == ("cpu, float32", 1)


@pytest.mark.parametrize("quantize", ["auto", None])
def test_a_second_start_does_no_slow_work_and_gives_the_same_bits(checkpoint, slow_work, tmp_path, quantize):
    first = start(checkpoint(), quantize=quantize)
    assert slow_work == ({"divergence", "quantise", "panels_of"} if quantize else {"panels_of"})
    slow_work.clear()
    assert (start(shutil.copytree(checkpoint(), tmp_path / "copy"), quantize=quantize), slow_work) == (
        first,
        set(),
    )


@pytest.mark.parametrize(
    ("file", "name", "done_again"),
    [
        ("model.safetensors", "talker.model.layers.1.mlp.up_proj.weight", {"divergence", "quantise"}),
        ("speech_tokenizer/model.safetensors", "decoder.decoder.0.conv.weight", {"panels_of"}),
    ],
)
def test_a_fine_tune_never_gets_another_checkpoints_weights(
    checkpoint, edited, slow_work, file, name, done_again
):
    original = start(checkpoint())
    slow_work.clear()
    assert start(edited(lambda weights: weights[name].neg_(), file)) != original
    assert slow_work == done_again


def test_weights_that_change_after_loading_are_packed_again(checkpoint):
    start(checkpoint())
    with FastTTS(checkpoint(), "cpu") as tts:
        model = tts.session.model
        before = joined(speak(model, seed=1))
        model.model.talker.model.layers[0].mlp.up_proj.weight.data.neg_()
        model.prepare_streaming(quantize="int8", max_streams=1)
        assert (joined(speak(model, seed=1)) != before).any()


def test_another_version_replaces_the_files_of_this_one(checkpoint, empty_cache, slow_work, monkeypatch):
    first, files = start(checkpoint()), set(empty_cache.glob("*/*"))
    slow_work.clear()
    monkeypatch.setattr(cache, "_SOURCES", ())
    cache.code_version.cache_clear()
    try:
        assert (start(checkpoint()), len(slow_work)) == (first, 3)
    finally:
        cache.code_version.cache_clear()
    assert (len(list(empty_cache.glob("*/*"))), files & set(empty_cache.glob("*/*"))) == (len(files), set())


def test_a_damaged_cache_costs_one_slow_start(checkpoint, empty_cache, slow_work, caplog):
    first = start(checkpoint())
    for path in empty_cache.glob("*/*"):
        content = bytearray(path.read_bytes())
        content[-9] ^= 1
        path.write_bytes(content)
    for expected in (3, 0):
        slow_work.clear()
        assert (start(checkpoint()), len(slow_work), caplog.messages) == (first, expected, [])


def test_a_read_only_cache_costs_only_time(checkpoint, empty_cache, caplog):
    empty_cache.touch()  # Even root cannot make a folder inside a file.
    without = start(checkpoint())
    empty_cache.unlink()
    assert (start(checkpoint()), caplog.messages) == (without, [])


def test_stored_arrays_are_aligned_and_any_damage_is_seen(empty_cache):
    path = empty_cache / "weights" / "a.1.bin"
    arrays = stored.StoredArrays(path)
    arrays.weights += [
        [np.arange(15, dtype=np.int8).reshape(3, 5), np.ones(3, np.float32)],
        [np.ones((1, 2))],
    ]
    arrays.store()
    for expected, got in zip(arrays.weights, stored.StoredArrays(path).weights, strict=True):
        np.testing.assert_equal(got, expected)
        assert all(array.ctypes.data % 64 == 0 and array.flags.writeable for array in got)
    whole = path.read_bytes()
    changed = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(len(whole))]
    for index, content in enumerate(
        [*changed, *(whole[:at] for at in range(len(whole))), bytes(4), bytes(99)]
    ):
        (damaged := path.with_stem(str(index))).write_bytes(content)
        assert not stored.StoredArrays(damaged).weights


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says which pages are a file's")
def test_the_pages_of_weights_that_were_only_copied_are_given_back(tmp_path):
    save_file({"weight": torch.ones(4096, 4096)}, path := tmp_path / "w")
    module = torch.nn.ParameterDict(load_file(path))

    def resident():
        return sum(area.rss for area in psutil.Process().memory_maps() if area.path == str(path))

    with giving_back_read_pages(
        SimpleNamespace(talker=module, speech_tokenizer=SimpleNamespace(model=module))
    ):
        assert (module["weight"][:2048].mean(), resident() > 32e6) == (1, True)
    assert (resident() < 8e6, module["weight"].mean()) == (True, 1)


@pytest.fixture
def import_kernel(tmp_path, monkeypatch, caplog):
    """Imports a small kernel anew, runs it, and returns whether it had to be compiled."""
    source = tmp_path / "kernel.py"
    source.write_text(
        f"from {compiling.__name__} import kernel\n@kernel()\ndef double(x):\n    return 2 * x\n"
    )
    caplog.set_level(logging.INFO, "fast_tts.progress")

    def run():
        for name in ("_kernels", "_ready", "_reported"):
            monkeypatch.setattr(compiling, name, set())
        caplog.clear()
        spec = spec_from_file_location("small_kernel", source)
        monkeypatch.setitem(sys.modules, spec.name, module := module_from_spec(spec))
        spec.loader.exec_module(module)
        assert module.double(21) == 42
        run.folder = module.double.stats.cache_path
        assert caplog.messages in ([], ["compiling the CPU kernels, once: 0 of 1 done"])
        return bool(caplog.messages)

    return run


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_damaged_kernel_is_compiled_once_more(import_kernel, suffix):
    assert (import_kernel(), import_kernel(), compiling.are_cached()) == (True, False, True)
    (name,) = (name for name in os.listdir(import_kernel.folder) if name.endswith(suffix))  # noqa: PTH208
    os.truncate(f"{import_kernel.folder}/{name}", 30)
    assert (import_kernel(), import_kernel()) == (True, False)


def test_a_kernel_runs_when_the_disk_is_full(import_kernel, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail)
    assert (import_kernel(), import_kernel(), compiling.are_cached()) == (True, True, False)


def test_a_failed_download_stops_the_compiling_and_a_failed_compiling_is_no_error(monkeypatch):
    children = []

    def start_instead(code):
        monkeypatch.setattr(
            cpu, "start_python", lambda _: children.append(process.start_python(code)) or children[-1]
        )

    monkeypatch.setattr(cpu, "_work", None)
    monkeypatch.setattr(compiling, "are_cached", lambda: False)
    start_instead("import time; time.sleep(600)")
    with pytest.raises(ZeroDivisionError), cpu.compiling_meanwhile():
        raise ZeroDivisionError
    start_instead("raise SystemExit(3)")
    with cpu.compiling_meanwhile():
        pass
    assert [child.returncode is not None for child in children] == [True, True]


FIRST_RUN = """
import logging, sys
from fast_tts import FastTTS
logging.basicConfig(stream=sys.stdout, format="%(threadName)s: %(message)s")
logging.getLogger("fast_tts.progress").setLevel(logging.INFO)
with FastTTS(device="cpu") as tts:
    tts.synthesize("Hello world. " * 30, max_new_tokens=12)
    print(tts.session.runs_on)
"""


@pytest.mark.slow
def test_the_first_run_compiles_everything_during_the_download(checkpoint, tmp_path):
    hub = Hub(DEFAULT_MODEL, checkpoint())
    hub.may_send_weights.clear()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    variables |= {
        "HF_HOME": str(tmp_path),
        "HF_ENDPOINT": hub.url,
        "NO_PROXY": "*",
        "HF_HUB_DOWNLOAD_TIMEOUT": "250",
    }
    variables |= {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    command = [sys.executable, "-c", FIRST_RUN]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as child:
        lines = [child.stdout.readline() for _ in range(4)]  # While the weights are held back.
        hub.may_send_weights.set()
        loading, *compiled, checked, head, last = (*lines, *child.stdout)
    hub.go_down()
    # That thread passes on the other process's progress, so this process compiled nothing.
    assert all(line.startswith("fast-tts-compiling: compiling the CPU kernels") for line in compiled), (
        compiled
    )
    assert ("loading" in loading, "attention head" in head) == (True, True)
    assert ("checking int8" in checked, last, child.returncode) == (True, "cpu, int8\n", 0)
