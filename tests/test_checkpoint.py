import errno
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import pytest
from huggingface_hub import constants, file_download, hf_api, hf_hub_download
from safetensors.torch import load_file, save_file

from fast_tts import FastTTS, ModelError
from fast_tts import checkpoint as checkpoints
from fast_tts._patch.session import Session
from fast_tts.checkpoint import find_checkpoint, read_configs, read_info, weights_id
from fast_tts.options import DEFAULT_MODEL
from fast_tts.testing.configs import synthetic_configs
from fast_tts.testing.tokenizer import PUBLISHED_VOCABULARY, write_tokenizer
from tests.support.hub import Hub, online

OTHER = "someone/fine-tuned"


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint(), tmp_path / "model")


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Puts a folder on a local hub under the default model's name, with an empty cache."""
    hubs = []
    if sys.platform == "win32":  # As for most of its users. Wine reports that it made a link, and makes none.
        monkeypatch.setattr(file_download, "are_symlinks_supported", lambda *_, **__: False)

    def start(folder, name=DEFAULT_MODEL):
        hubs.append(hub := Hub(name, folder))
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {"ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache")}.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
        return hub

    with online():
        yield start
    for hub in hubs:
        hub.go_down()


def test_the_default_model_downloads_with_progress_then_loads_without_the_network(serve, folder, capsys):
    write_tokenizer(
        folder, PUBLISHED_VOCABULARY
    )  # Only a vocabulary this large makes transformers go online.
    hub = serve(folder)
    FastTTS(device="cpu").close()
    assert "100%" in capsys.readouterr().err
    hub.requests.clear()
    FastTTS(device="cpu").close()
    assert not hub.requests
    hub.go_down()
    FastTTS(device="cpu").close()


def test_listing_speakers_downloads_only_the_config_and_the_rest_follows_later(serve, folder):
    hub = serve(folder, OTHER)
    assert "sohee" in read_info(OTHER).speakers
    assert {path.rpartition("/")[2] for path in hub.requests if "/resolve/" in path} == {"config.json"}
    assert (find_checkpoint(OTHER) / "speech_tokenizer" / "model.safetensors").is_file()


@pytest.mark.timeout(15, func_only=True)
@pytest.mark.parametrize("config_is_cached", [False, True])
def test_no_network_and_no_cache(serve, folder, config_is_cached):
    hub = serve(folder)
    if config_is_cached:
        read_configs(DEFAULT_MODEL)
    hub.go_down()
    with pytest.raises(ModelError, match=r"^[^\n]{0,200}check the network[^\n]{0,80} .demo.$"):
        FastTTS()


@pytest.mark.parametrize(
    ("name", "kind", "size"),
    [
        ("0.6B-CustomVoice", "custom_voice", "tiny"),
        ("0.6B-Base", "base", "tiny"),
        ("1.7B-CustomVoice", "custom_voice", "tiny-wide"),
        ("1.7B-Base", "base", "tiny-wide"),
        ("1.7B-VoiceDesign", "voice_design", "tiny-wide"),
    ],
)
def test_the_published_checkpoints_are_known_with_no_network_and_no_cache(
    monkeypatch, tmp_path, name, kind, size
):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    expected = checkpoints.CheckpointInfo.from_config(synthetic_configs(size, kind)[0])
    info = read_info(f"Qwen/Qwen3-TTS-12Hz-{name}")
    assert replace(info, text_rules=expected.text_rules) == expected


def shard(folder):
    weights = load_file(folder / "model.safetensors")
    files = {name: f"model-0000{index % 2 + 1}-of-00002.safetensors" for index, name in enumerate(weights)}
    for file in set(files.values()):
        save_file(
            {name: weights[name] for name in weights if files[name] == file}, folder / file, {"format": "pt"}
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    del weights
    (folder / "model.safetensors").unlink()
    return folder


def test_an_interrupted_download_of_shards_is_finished_later(serve, folder):
    hub = serve(shard(folder))
    hub.lost = "00002-of-00002.safetensors"
    with pytest.raises(ModelError, match="cannot download"):
        find_checkpoint(DEFAULT_MODEL)
    hub.lost = ()
    downloaded = find_checkpoint(DEFAULT_MODEL)
    assert len(list(downloaded.glob("model-*.safetensors"))) == 2
    assert weights_id(DEFAULT_MODEL) == weights_id(folder)
    with FastTTS(device="cpu") as tts:
        assert tts.synthesize("Hello", max_new_tokens=3).duration == 0.16


@pytest.mark.parametrize(
    ("damage", "lacking"),
    [
        (lambda folder: next(folder.glob("model-00002*")).unlink(), "model-00002-of-00002.safetensors"),
        (
            lambda folder: (folder / "model.safetensors.index.json").write_text('{"weight_'),
            "model.safetensors",
        ),
    ],
)
def test_a_folder_without_all_its_shards(folder, damage, lacking):
    damage(shard(folder))
    with pytest.raises(ModelError, match=f"lacks {lacking}; download the whole"):
        FastTTS(folder)


def test_a_whole_copy_is_used_offline_after_another_program_fetched_a_newer_config(serve, folder):
    hub = serve(folder)
    whole = find_checkpoint(DEFAULT_MODEL)
    hub.publish("b" * 40)
    hf_hub_download(DEFAULT_MODEL, "config.json")
    hub.go_down()
    assert (find_checkpoint(DEFAULT_MODEL), read_configs(DEFAULT_MODEL)) == (whole, read_configs(folder))
    FastTTS(device="cpu").close()

    # Another branch may be another model.
    (whole.parents[1] / "refs" / "experiment").write_text(whole.name)
    with pytest.raises(ModelError, match="it is not cached"):
        find_checkpoint(DEFAULT_MODEL)


def test_online_the_newer_revision_is_completed(serve, folder):
    hub = serve(folder)
    find_checkpoint(DEFAULT_MODEL)
    hub.publish("b" * 40)
    hf_hub_download(DEFAULT_MODEL, "config.json")
    assert find_checkpoint(DEFAULT_MODEL).name == "b" * 40


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((401, "GatedRepo"), f"is gated; ask for access at https://huggingface.co/{DEFAULT_MODEL}"),
        ((403, "GatedRepo"), "is gated"),
        ((401, "RepoNotFound"), "if it is private"),
    ],
)
def test_a_repository_that_needs_a_login_says_so(serve, folder, refusal, message):
    serve(folder).refusal = refusal
    with pytest.raises(ModelError, match=f"{message}.*log in with `hf auth login`"):
        FastTTS()


def test_the_weights_id_is_the_same_in_every_release(folder):
    (folder / "model.safetensors").write_bytes(b"talker")
    (folder / "speech_tokenizer" / "model.safetensors").write_bytes(b"codec")
    assert weights_id(folder) == "92f524d8761ab46b"


@pytest.mark.parametrize("file", ["model.safetensors", "speech_tokenizer/model.safetensors"])
def test_the_weights_id_follows_the_content_and_each_file_is_read_once(checkpoint, folder, monkeypatch, file):
    monkeypatch.setattr(checkpoints, "_READ_BYTES", 1000)
    original = weights_id(checkpoint())
    assert weights_id(folder) == original

    hashed, sha256 = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda *content: hashed.append(content) or sha256(*content))
    assert (weights_id(folder), hashed.count(())) == (original, 0)

    status, content = (folder / file).stat(), bytearray((folder / file).read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "changed").write_bytes(content)
    os.utime(folder / "changed", ns=(status.st_atime_ns, status.st_mtime_ns))
    (folder / "changed").replace(folder / file)
    assert (weights_id(folder) != original, hashed.count(())) == (True, 1)


def test_only_a_model_that_we_loaded_has_a_weights_id(checkpoint, tts, model):
    assert (tts.session.weights_id, Session(model).weights_id) == (weights_id(checkpoint()), None)


def test_an_unknown_name(serve, folder):
    serve(folder)
    with pytest.raises(ModelError, match="models/mine is neither a folder nor a public model"):
        FastTTS("models/mine")


@pytest.mark.parametrize(
    "name", ["", "./nowhere", "/no/such/folder", "mine", "~nobody9/x", "x" * 5000, "docs/api.md"]
)
def test_a_missing_folder_is_not_looked_up_online(name):
    with pytest.raises(ModelError, match="no model folder at"):
        FastTTS(name)


def test_a_folder_without_its_codec(folder):
    shutil.rmtree(folder / "speech_tokenizer")
    with pytest.raises(
        ModelError, match=r"lacks speech_tokenizer/config.json.*download the whole checkpoint"
    ):
        FastTTS(folder)


@pytest.mark.parametrize("config", ["", "[]", '{"model_type": "whisper"}', None])
def test_a_folder_that_is_something_else(folder, config):
    (folder / "config.json").unlink()
    if config is not None:
        (folder / "config.json").write_text(config)
    with pytest.raises(ModelError, match=r"not a (Qwen3-TTS 12Hz )?checkpoint"):
        FastTTS(folder)


@pytest.mark.parametrize(
    ("storage", "message"),
    [
        (("xet", 403), "HTTP 403 from its storage.*HF_HUB_DISABLE_XET=1"),
        (("xet", 200), "HF_HUB_DISABLE_XET=1"),  # An empty answer.
        (("redirect", 403), r"\(HTTP 403\).*check the network"),
    ],
)
def test_a_failure_of_the_hubs_storage_is_one_line(serve, folder, tmp_path, storage, message):
    pytest.importorskip("hf_xet")
    serve(folder).storage = storage
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": constants.ENDPOINT, "NO_PROXY": "*"}
    environment |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1"}
    program = f"from fast_tts.checkpoint import find_checkpoint; find_checkpoint({DEFAULT_MODEL!r})"
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert re.match(f"fast_tts.errors.ModelError: cannot download .*{message}", run.stderr.splitlines()[-1])


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RuntimeError("Data processing error: CAS service error"), "cannot download"),  # From older hf_xet.
        (OSError(errno.EROFS, "Read-only file system"), "set HF_HOME to a writable folder"),
        (OSError(errno.ENOSPC, "No space left on device"), "with enough space"),
    ],
)
def test_other_failures_of_a_download(serve, folder, monkeypatch, error, message):
    serve(folder)
    monkeypatch.setattr(file_download, "http_get", Mock(side_effect=error))
    with pytest.raises(ModelError, match=message):
        find_checkpoint(DEFAULT_MODEL)
