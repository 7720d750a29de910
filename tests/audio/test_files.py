import gzip
import io
import os
import signal
import threading
import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import soundfile

from fast_tts import OutputError
from fast_tts.audio import files
from fast_tts.audio.files import audio_file
from tests.support.platforms import needs_linux, needs_posix
from tests.support.speech import clip


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def write(destination, audio):
    with closing(audio_file(destination)) as file:
        for piece in np.array_split(audio, 3):
            file.write(piece)
        file.close(is_complete=True)


def test_a_pipe_gets_one_header_and_a_seekable_file_true_sizes(tmp_path):
    audio = np.append(clip()[0], np.float32([1, -1]))
    for destination in (pipe := Pipe(), seekable := io.BytesIO(), tmp_path / "out.wav"):
        write(destination, audio)
    assert seekable.getvalue() == (tmp_path / "out.wav").read_bytes()
    assert pipe.getvalue()[44:] == seekable.getvalue()[44:]
    with wave.open(io.BytesIO(seekable.getvalue())) as saved:
        assert saved.getnframes() == len(audio)
    np.testing.assert_allclose(soundfile.read(io.BytesIO(pipe.getvalue()))[0], audio, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.txt", "must end in"),
        ("out", "must end in"),
        ("~nobody9/a.wav", "no folder"),
        ("no/out.wav", "no folder"),
        ("a.wav", "is a folder"),
    ],
)
def test_bad_destinations_are_refused_at_once(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").mkdir()
    with pytest.raises(OutputError, match=message):
        audio_file(name)


@needs_linux
@pytest.mark.parametrize("name", ["out.wav", "out.flac", "out.ogg", "out.mp3"])
def test_a_full_disk_is_an_error(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(OutputError, match="disk full"):
        write(tmp_path / name, clip(5)[0])


@pytest.mark.parametrize(("opener", "mode"), [(open, "wb"), (open, "ab"), (gzip.open, "wb")])
def test_any_open_binary_file_gets_one_header(tmp_path, opener, mode):
    with opener(tmp_path / "out", mode) as file:
        write(file, clip()[0])
    with opener(tmp_path / "out", "rb") as file:
        assert len(file.read()) == 44 + 2 * 24_000


def test_a_text_file_is_refused():
    with pytest.raises(OutputError, match="binary file"):
        audio_file(io.StringIO())


@needs_posix
@pytest.mark.parametrize("name", ["out.wav", "out.flac", "out.ogg", "out.mp3"])
def test_a_disk_that_fills_in_the_last_bytes_is_an_error(tmp_path, name):
    import resource

    write(path := tmp_path / name, audio := clip(2)[0])
    size, limits = path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    for missing in (1, 100, 2000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size - missing, limits[1]))
        try:
            with pytest.raises(OutputError, match="disk full"):
                write(path, audio)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_minutes_of_audio_in_one_write_need_little_stack(tmp_path):
    before = threading.stack_size(1 << 20)  # As on Windows.
    try:
        with closing(audio_file(tmp_path / "out.ogg")) as file:
            file.write(np.zeros(90 * 24_000, np.float32))
    finally:
        threading.stack_size(before)
    assert soundfile.info(tmp_path / "out.ogg").duration == 90


def test_a_second_writer_is_refused_and_harms_nothing(tmp_path):
    path, (audio, _) = tmp_path / "out.wav", clip()
    with closing(audio_file(path)) as first:
        for _ in range(2):  # Before the first audio, and after it.
            with pytest.raises(OutputError, match="another run is writing it"):
                audio_file(path)
            first.write(audio)
        assert len(path.read_bytes()) == 44 + 4 * len(audio)  # Readers are not locked out.
    write(path, audio)
    assert soundfile.info(path).frames == len(audio)


@needs_posix
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_old_file_stays_until_the_new_one_is_complete_and_keeps_its_links_and_mode(tmp_path, link):
    (old := tmp_path / "old.wav").write_bytes(b"precious")
    old.chmod(0o640)
    if link:
        link(old, tmp_path / "link.wav")
    path, (audio, _) = tmp_path / ("link.wav" if link else "old.wav"), clip()
    with closing(audio_file(path)) as file:
        file.write(audio)
    (unfinished,) = tmp_path.glob("*.unfinished.wav")
    assert (old.read_bytes(), soundfile.info(unfinished).frames) == (b"precious", len(audio))
    assert unfinished.stat().st_mode == old.stat().st_mode
    write(path, audio[:100])
    assert (soundfile.info(old).frames, old.stat().st_mode & 0o777, unfinished.exists()) == (
        100,
        0o640,
        False,
    )
    assert path.samefile(old)


def test_no_audio_leaves_no_new_file(tmp_path):
    audio_file(tmp_path / "out.wav").close()
    assert not list(tmp_path.iterdir())


@needs_posix
def test_ctrl_c_in_the_middle_of_a_write_is_not_lost_and_tears_nothing(tmp_path, monkeypatch):
    sink_write, signals = files.Sink.write, [signal.SIGINT]

    def interrupted(sink, data):
        if len(data) > 1000 and signals:
            signal.pthread_kill(threading.main_thread().ident, signals.pop())
        return sink_write(sink, data)

    monkeypatch.setattr(files.Sink, "write", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write(tmp_path / "out.flac", clip(3)[0])
    finally:
        signal.signal(signal.SIGINT, before)
    np.testing.assert_allclose(soundfile.read(tmp_path / "out.flac")[0], clip(3)[0][:24_000], atol=1e-4)


@needs_posix
def test_a_named_pipe_is_opened_only_for_audio(tmp_path):
    os.mkfifo(path := tmp_path / "out.ogg")
    audio_file(path).close()
    with ThreadPoolExecutor(1) as reader:
        data = reader.submit(path.read_bytes)
        write(path, clip()[0])
    assert soundfile.info(io.BytesIO(data.result())).frames == 24_000
