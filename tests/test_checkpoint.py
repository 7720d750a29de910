import errno
import os
import re
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest
from huggingface_hub import constants, file_download, hf_api

from fast_tts import FastTTS, ModelError
from fast_tts.checkpoint import find_checkpoint, read_configs, read_info
from fast_tts.options import DEFAULT_MODEL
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
