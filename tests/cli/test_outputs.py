"""Outputs that would destroy something, or cannot be written."""

import errno
import io
import os
import signal
import sys
from pathlib import Path

import pytest
import soundfile

from fast_tts import InputError, _system
from fast_tts.audio.tags import Tags
from fast_tts.cli import main
from fast_tts.output.files import FileSettings, OutputFiles
from tests.support.platforms import needs_linux, needs_posix
from tests.support.speech import FRAME, clip

CLONE = ("Hello", "--ref-audio", "me.wav", "--ref-text", "Hi")


@pytest.fixture
def inputs(run, checkpoint, monkeypatch):
    monkeypatch.setenv("MODEL_PATH", str(checkpoint("base")))
    soundfile.write("me.wav", *clip())
    Path("a.srt").write_text("Hello there.")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    yield
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("arguments", "victim"),
    [
        ((*CLONE, "-o", "./me.wav"), "the reference clip"),
        ((*CLONE, "--ref-end", "0.5", "-o", "me.wav"), "the reference clip"),
        (("--file", "a.srt", *CLONE[1:], "--subtitles", "a.srt"), "the document"),
    ],
)
def test_an_input_is_never_overwritten(run, inputs, no_model_may_load, arguments, victim):
    status, _, (line,) = run(*arguments)
    assert (status, f"would overwrite {victim}" in line) == (2, True)


@needs_posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_nor_through_a_link(run, inputs, no_model_may_load, link):
    link("me.wav", "out.wav")
    assert "would overwrite the reference clip" in run(*CLONE, "-o", "out.wav")[2][0]
    Path("new.srt").symlink_to("new.wav")
    assert "would overwrite the subtitles" in run(*CLONE, "-o", "new.wav", "--subtitles", "new.srt")[2][0]


def test_nor_the_file_on_stdin_nor_by_the_library(inputs, cloning, monkeypatch, capsysbinary):
    with Path("a.srt").open() as text:
        with pytest.raises(InputError, match="would overwrite the text"):
            cloning.save(text, "out.wav", subtitles="a.srt", ref_audio="me.wav")
        monkeypatch.setattr(sys, "stdin", text)
        assert main([*CLONE[1:], "-o", "out.wav", "--subtitles", "a.srt"]) == 2
    assert b"would overwrite the text on stdin" in capsysbinary.readouterr().err
    with pytest.raises(InputError, match="would overwrite the reference clip"):
        cloning.generate_and_play("Hello", save_wav="me.wav", ref_audio=Path("me.wav"))


@pytest.mark.parametrize("flags", [("-o", "a.wav"), ("-o", "b.wav", "--subtitles", "a.srt")])
def test_a_second_run_on_the_same_file_is_refused_before_loading(run, no_model_may_load, flags):
    first = OutputFiles("a.wav", "a.srt", FileSettings("wav"), Tags())
    status, _, (line,) = run("Hello", *flags)
    first.close()
    assert (status, line.endswith("another run is writing it"), list(Path().iterdir())) == (1, True, [])


@needs_posix
@pytest.mark.parametrize(
    ("name", "number"), [("a.wav", "SIGTERM"), ("a.flac", "SIGTERM"), ("a.wav", "SIGHUP")]
)
def test_a_stop_signal_leaves_a_valid_file(run, monkeypatch, name, number):
    number, write = getattr(signal, number), OutputFiles.write

    def write_and_signal(files, *chunk):
        write(files, *chunk)
        assert callable(signal.getsignal(number)), "it would end the tests"
        signal.raise_signal(number)

    monkeypatch.setattr(OutputFiles, "write", write_and_signal)
    before = signal.signal(number, signal.SIG_DFL)
    try:
        assert run("Hello", "-o", name, "--max-new-tokens", "9") == (128 + number, b"", [])
        assert signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, before)
    assert len(soundfile.read(name)[0]) == FRAME


@needs_linux
def test_subtitles_on_a_full_disk(run):
    Path("a.srt").symlink_to("/dev/full")
    status, _, (line,) = run("Hello", "-o", "a.wav", "--subtitles", "a.srt", "--max-new-tokens", "3")
    assert (status, line.endswith("a.srt (No space left on device); is the disk full?")) == (1, True)


class Failing(io.RawIOBase):
    def __init__(self, code):
        self.code = code

    def writable(self):
        return True

    def write(self, data):
        if code := self.code:
            raise OSError(code, os.strerror(code))
        return len(data)


@pytest.mark.parametrize(
    "arguments", ["Hi --dry-run", "--list-speakers", "--help", "Hi -o - --max-new-tokens 2"]
)
@pytest.mark.parametrize(("code", "status"), [(errno.ENOSPC, 1), (errno.EPIPE, 141), (errno.EINVAL, 141)])
def test_a_full_or_closed_stdout(run, monkeypatch, capsysbinary, arguments, code, status):
    monkeypatch.setattr(_system, "IS_WINDOWS", code == errno.EINVAL)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(io.BufferedWriter(raw := Failing(code), 1 << 16)))
        assert main(arguments.split()) == status
        raw.code = None
    assert capsysbinary.readouterr().err.count(b"\n") == (status == 1)


def test_text_for_a_file_is_utf_8_in_any_locale(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert (main(["--dry-run", "Привет"]), stdout.buffer.getvalue().decode().strip()) == (0, "Привет")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("voices add NUL --ref-audio me.wav", "nul.safetensors"),
        ("Hi -o nul.wav", "nul.wav"),
        ("Hi -o Com1.old.mp3", "Com1.old.mp3"),
        ("Hi -o a?b.wav", "a?b.wav"),
        ("Hi -o null.wav --subtitles ab:c.srt", "ab:c.srt"),
    ],
)
def test_names_that_windows_does_not_allow(run, no_model_may_load, monkeypatch, arguments, cause):
    monkeypatch.setattr(_system, "IS_WINDOWS", True)
    status, _, (line,) = run(*arguments.split())
    assert (status > 0, f"Windows does not allow the name {cause!r}" in line) == (True, True)
