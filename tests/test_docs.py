"""The manual's examples, run as they are written. Tiny checkpoints answer to the published names."""

import io
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from fast_tts import checkpoint as checkpoints
from fast_tts.audio.files import seconds_of
from fast_tts.cli import main
from fast_tts.demo import REFERENCE_CLIP
from tests.support.demo import RECORDINGS
from tests.support.documents import write_book
from tests.support.server import decoded, is_same, serving
from tests.support.speech import clip

DOCS = Path(__file__).parents[1] / "docs"
KINDS = {"CustomVoice": "custom_voice", "Base": "base", "VoiceDesign": "voice_design"}


@pytest.fixture(autouse=True)
def at_home(checkpoint, monkeypatch, tmp_path, saved_voices):
    local_folder = checkpoints._local_folder

    def tiny_folder(name):
        is_published = str(name).startswith("Qwen/")
        return checkpoint(KINDS[name.rpartition("-")[2]], stops=True) if is_published else local_folder(name)

    monkeypatch.setattr(checkpoints, "_local_folder", tiny_folder)
    monkeypatch.chdir(tmp_path)
    soundfile.write("me.wav", *clip())
    Path("book.md").write_text("# Dawn\n\nThe train left.\n")
    torch.manual_seed(0)


def run_examples(page, monkeypatch):
    names = {}
    for language, code in re.findall(
        r"```(python|sh)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL
    ):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Once upon a time.")))
            command, *arguments = shlex.split(line.rpartition("| ")[2])
            assert (command, main(arguments)) == ("fast-tts", 0)
    return names


def test_live_text(speakers, monkeypatch):
    playback = run_examples("live.md", monkeypatch)["playback"]
    assert playback.wait(20)
    assert "Your train leaves at nine. It is on time.".startswith(playback.spoken_text)


def test_documents(monkeypatch, capsys):
    run_examples("documents.md", monkeypatch)
    assert capsys.readouterr().out == "Dawn\nThe train left.\n"
    assert all(soundfile.info(name).duration > 0.7 for name in ("book.mp3", "book.flac"))
    assert all("The train left." in Path(name).read_text() for name in ("book.srt", "book.vtt"))


def test_audiobooks(monkeypatch):
    write_book(Path("book.epub"), {f"{n}.html": f"<h1>Part {n}</h1><p>The train left.</p>" for n in range(7)})
    Path("lines.csv").write_text("name,text\nbye,Goodbye.")
    monkeypatch.setattr("fast_tts.jobs.verify._faults", lambda *_: 0)  # Random weights say no words.
    monkeypatch.setattr("fast_tts.asr.whisper", lambda: None)
    run_examples("audiobooks.md", monkeypatch)
    assert len(list(Path("chapters").glob("*.mp3"))) == 5
    assert all(Path(name).stat().st_size for name in ("book.m4b", "story.m4b", "audio/bye.flac"))


@pytest.fixture
def stock_loads_tiny_checkpoints(monkeypatch):
    from qwen_tts import Qwen3TTSModel

    load = Qwen3TTSModel.from_pretrained
    monkeypatch.setattr(
        Qwen3TTSModel,
        "from_pretrained",
        lambda name, **how: load(str(checkpoints._local_folder(name)), **how),
    )


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("speak", "morgen.mp3"),
        ("llm_reply", None),
        ("clone", "clone.wav"),
        ("book", "book.m4b"),
        ("accelerate_qwen_tts", "line-2.wav"),
    ],
)
def test_the_example_programs(speakers, stock_loads_tiny_checkpoints, name, result):
    names = runpy.run_path(str(DOCS / "examples" / f"{name}.py"))
    assert seconds_of(Path(result)) > 0 if result else names["playback"].wait(20)


def test_migration(monkeypatch, no_speakers, stock_loads_tiny_checkpoints):
    names = run_examples("migration.md", monkeypatch)
    assert min(len(names["chunks"]), len(names["waveforms"][0]), soundfile.info("out.wav").frames) > 0


def test_every_link_leads_to_a_file_and_a_heading():
    for page in (DOCS.with_name("README.md"), *DOCS.glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            file = page.parent / target if target else page
            assert file.is_file(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], page


def test_voices(monkeypatch, saved_voices, hear):
    soundfile.write("interview.mp3", np.pad(soundfile.read(REFERENCE_CLIP)[0], (76 * 24_000, 0)), 24_000)
    run_examples("voices.md", monkeypatch)
    assert sorted(file.stem for file in saved_voices.iterdir()) == ["host", "narrator"]
    assert all(soundfile.info(name).frames for name in ("hello.wav", "story.wav"))


def test_server():
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "server.md").read_text("utf-8"), re.DOTALL)
    names = {}
    with serving("demo", max_streams=1) as server:
        for code in examples:
            exec(code.replace(":8000", f":{server.port}"), names)
    assert is_same(names["audio"], np.concatenate([RECORDINGS["hello"], RECORDINGS["world"]]))
    assert len(decoded(Path("hello.mp3").read_bytes())[1]) >= len(names["audio"]) / 2
