"""`--server`: the command speaks through a running server."""

import io
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from fast_tts import FastTTS, GenerationError, InputError
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.session import Session
from fast_tts.cli import main
from fast_tts.voices import library
from fast_tts.voices.voice import make_clone
from tests.support.server import serving
from tests.support.speech import TEXT, clip, snr_db

FLAGS = ("--seed=1", "--max-new-tokens=6")


@pytest.fixture(scope="module")
def server(checkpoint):
    with serving(
        checkpoint(), extra_model=(str(checkpoint("base")),), max_streams=2, max_queue=0, api_key="k"
    ) as client:
        yield client


@pytest.fixture
def run(server, tmp_path, monkeypatch, capsys, no_model_may_load):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAST_TTS_SERVER", server.url)
    monkeypatch.setenv("FAST_TTS_API_KEY", "k")
    return lambda *flags: (main(flags), capsys.readouterr())


def assert_same(file, result):
    assert snr_db(result.audio, soundfile.read(file)[0]) > 50


def test_it_gives_the_librarys_audio_without_torch(run, tts):
    text = f"{TEXT} [pause 0.5s] [voice Eric] {TEXT}"
    code = "import sys, fast_tts.cli as c; assert c.main() == 0; assert 'torch' not in sys.modules"
    flags = [text, "--speaker=Ryan", "--speed=1.5", "--language=de", "-oa.wav", *FLAGS]
    subprocess.run([sys.executable, "-c", code, *flags], check=True)
    assert_same(
        "a.wav", tts.synthesize(text, speaker="Ryan", speed=1.5, language="de", seed=1, max_new_tokens=6)
    )


def test_a_clip_and_stdin(run, cloning, monkeypatch):
    soundfile.write("me.wav", *clip())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert run("--ref-audio=me.wav", "--ref-text=Hello world", "-oa.wav", *FLAGS)[0] == 0
    assert_same(
        "a.wav",
        cloning.synthesize(TEXT, ref_audio="me.wav", ref_text="Hello world", seed=1, max_new_tokens=6),
    )


def test_playback(run, speakers):
    status, (_, err) = run(TEXT, *FLAGS)
    assert (status, err.startswith("0.40 s of audio, first"), list(Path().iterdir())) == (0, True, [])


def test_a_document_is_resumed_and_a_full_server_is_waited_for(run):
    Path("a.md").write_text("".join(f"Paragraph number {n}.\n\n" for n in range(8)))
    assert run("-fa.md", "-oa.m4b", "--keep-resume", "--max-streams=8", *FLAGS)[0] == 0
    Path("a.md").write_text(Path("a.md").read_text().replace("3", "nine"))
    assert "generated 1 of 8 segments" in run("-fa.md", "-oa.m4b", "--resume", *FLAGS)[1].err
    assert run("--batch=a.md", "-oout/", *FLAGS)[0] == 0
    assert json.loads(Path("out/manifest.jsonl").read_text().splitlines()[7])["seconds"] == 0.4


def test_errors_name_their_cause(run, server, monkeypatch):
    def error(*flags):
        status, (_, err) = run("Hello", "-oa.wav", *flags)
        return f"{status} {err.splitlines()[-1]}"

    assert "Ryan\n" in run("--list-speakers")[1].out
    assert error("--speaker=nobody").startswith("2 fast-tts: error: unknown speaker")
    assert "2 fast-tts: error: --temperature needs the model" in error(
        "--server", server.url, "--temperature=1"
    )
    assert "as a URL" in error("--server=ftp://x")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "is fast-tts serve running?" in error(f"--server=127.0.0.1:{unused.getsockname()[1]}")
    monkeypatch.setattr(Runner, "admit", lambda *_: 1 / 0)
    assert "division by zero" in error()
    monkeypatch.setenv("FAST_TTS_API_KEY", "wrong")
    assert "FAST_TTS_API_KEY" in error()
    assert not Path("a.wav").exists()


def test_the_library_connects_and_refuses_what_a_server_cannot_do(server, tts):
    options = {"text": f"{TEXT}\n\nSay `[voice Ryan]` now.", "seed": 1, "max_new_tokens": 6}
    with FastTTS.connect(server.url, "k") as remote:
        assert snr_db(tts.synthesize(**options).audio, remote.synthesize(**options).audio) > 50
        assert list(remote.stream(**options))[-1].timing["total_steps_so_far"] == 5
        with pytest.raises(InputError, match="temperature needs the model in this process"):
            remote.stream("Hello", temperature=0.5)


def test_only_one_side_retries_and_applies_a_lexicon(checkpoint, tmp_path, monkeypatch):
    (tmp_path / "words.txt").write_text("cat = big cat")
    texts, attempts, open_text = [], [], Session.open
    with serving(checkpoint(), lexicon=str(tmp_path / "words.txt"), max_streams=1) as server:
        remote = FastTTS.connect(server.url)
        monkeypatch.setattr(
            Session, "open", lambda s, text, *a, **k: texts.append(text) or open_text(s, text, *a, **k)
        )
        remote.synthesize("A cat came.", max_new_tokens=2)
        remote.synthesize("A cat came.", max_new_tokens=2, lexicon={"cat": "black cat"})
        assert texts == ["A big cat came.", "A black cat came."]
        monkeypatch.setattr(Runner, "admit", lambda *_: attempts.append(1) or 1 / 0)
        with pytest.raises(GenerationError):
            remote.synthesize("A cat came.")
    assert len(attempts) == 3


def test_a_name_that_means_two_voices_is_refused(run, server, saved_voices, monkeypatch):
    mine, theirs = (make_clone("base", clip(seed=seed), None) for seed in range(2))
    library.add("me", mine)
    assert run("Hello", "--speaker=me", "-oa.wav", *FLAGS)[0] == 0
    monkeypatch.setattr(server.service.voices, "find", lambda *_: theirs)  # Both read one folder here.
    status, (_, err) = run("Hello", "--speaker=me", "-oa.wav", *FLAGS)
    assert (status, "is not the one that you saved" in err) == (2, True)


def test_a_named_model_overrides_the_variable(run):
    with pytest.raises(pytest.fail.Exception, match="the model was loaded"):
        run("Hello", "-oa.wav", "--model=demo")
