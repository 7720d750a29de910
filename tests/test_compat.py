import gc
import subprocess
import sys
from importlib import import_module, metadata

import pytest

from fast_tts import CompatibilityError, FastTTS, _compat, _patch
from tests.support.speech import speak


@pytest.fixture
def no_weights_may_load(model, monkeypatch):
    monkeypatch.setattr(type(model), "from_pretrained", lambda *a, **k: pytest.fail("weights were loaded"))
    _compat.check.cache_clear()


@pytest.mark.parametrize(
    ("name", "version", "message"),
    [
        (
            "transformers",
            "5.0.0rc1",
            'transformers 5.0.0rc1 is not supported; run: pip install "transformers>=4.57,<5"',
        ),
        ("qwen-tts", "0.2.0", 'pip install "qwen-tts>=0.1.1,<0.2"'),
        ("torch", "2.4.1+cu121", 'pip install "torch>=2.5.1"'),
        ("qwen3-tts-streaming", "0.1.2", "pip uninstall qwen3-tts-streaming"),
        (
            "qwen-tts-hf",
            "0.1.1.post1",
            'pip uninstall -y qwen-tts-hf qwen-tts, then: pip install "qwen-tts>=',
        ),
    ],
)
def test_an_unsupported_version_is_refused(
    no_weights_may_load, checkpoint, monkeypatch, name, version, message
):
    real = metadata.version
    monkeypatch.setattr(metadata, "version", lambda asked: version if asked == name else real(asked))
    with pytest.raises(CompatibilityError, match=message):
        FastTTS(checkpoint())


def test_qwen_tts_hf_is_named_before_the_transformers_that_it_brings(monkeypatch):
    versions = {"qwen-tts-hf": "0.1.1.post1", "transformers": "5.15.1"}
    monkeypatch.setattr(_compat, "installed_version", versions.get)
    with pytest.raises(CompatibilityError, match=r"^qwen-tts-hf is installed"):
        _compat.check_versions()


@pytest.mark.parametrize("collects", [True, False])
def test_the_collector_is_left_as_the_program_had_it(collects):
    frozen = gc.get_freeze_count()
    (gc.enable if collects else gc.disable)()
    try:
        with _compat.without_garbage_collection():
            assert not gc.isenabled()
        assert (gc.isenabled(), gc.get_freeze_count() > frozen / 2) == (collects, True)
    finally:
        gc.enable()


def test_a_renamed_attribute_is_refused(no_weights_may_load, checkpoint, monkeypatch):
    attention = import_module("qwen_tts.core.models.modeling_qwen3_tts").Qwen3TTSTalkerAttention
    construct = attention.__init__

    def construct_renamed(self, *arguments):
        construct(self, *arguments)
        self.query_norm = self._modules.pop("q_norm")

    monkeypatch.setattr(attention, "__init__", construct_renamed)
    with pytest.raises(CompatibilityError, match=r"q_norm.*pip install --force-reinstall"):
        FastTTS(checkpoint())


def test_importing_a_changed_qwen_tts_warns_and_streaming_raises(own_model, monkeypatch, caplog):
    monkeypatch.delattr(type(own_model), "_merge_generate_kwargs")
    _compat.check.cache_clear()
    _patch._on_import(sys.modules["qwen_tts"])
    assert "streaming will not work" in caplog.text
    with pytest.raises(CompatibilityError, match="_merge_generate_kwargs"):
        speak(own_model)


def test_a_mismatched_torchaudio_names_both_versions(model, tmp_path, monkeypatch):
    (tmp_path / "torchaudio.py").write_text(
        "raise OSError('libcudart.so.13: cannot open shared object file')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("qwen_tts", "torchaudio"):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(CompatibilityError, match="pip install --force-reinstall torch torchaudio") as caught:
        _compat.import_qwen_tts()
    assert all(f"{name} {metadata.version(name)}" in str(caught.value) for name in ("torch", "torchaudio"))


def test_the_checked_versions_are_the_declared_ones():
    from packaging.requirements import Requirement

    declared = {r.name: r.specifier for r in map(Requirement, metadata.requires("qwen3-fast-tts"))}
    assert all(declared[name] == supported for name, supported in _compat.SUPPORTED_VERSIONS.items())


@pytest.mark.parametrize(
    "imports",
    [
        "import fast_tts; from fast_tts import FastTTS; assert 'torch' not in sys.modules; import qwen_tts",
        "sys.modules.update(sounddevice=None, yasbd=None, py3langid=None); import qwen_tts, fast_tts",
    ],
)
def test_either_import_order_patches(checkpoint, imports):
    program = f"""
import sys; {imports}
model = qwen_tts.Qwen3TTSModel.from_pretrained(sys.argv[1])
# The exit must be clean, though the step loop is still at work.
unfinished = model.generate_custom_voice_streaming("Hello", "Sohee", chunk_size=100)
print(len(next(unfinished)[0]))
"""
    run = subprocess.run([sys.executable, "-c", program, checkpoint()], capture_output=True, text=True)
    assert (run.returncode, run.stdout.split()[-1:]) == (0, ["1920"]), run.stderr
