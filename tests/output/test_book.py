"""Chapters, tags and covers in the files, as ffprobe reads them."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from PIL import Image
from scipy.signal import correlate

from fast_tts import Chunk, InputError, OutputError, read_document
from fast_tts.audio.files import audio_file
from fast_tts.audio.tags import Mark, Tags
from fast_tts.pipeline.runner import SegmentRunner
from tests.conftest import skip_outside_ci
from tests.support.demo import RECORDINGS
from tests.support.documents import page, write_book
from tests.support.platforms import needs_linux
from tests.support.server import decoded
from tests.support.speech import clip, eventually

TITLES = ['The "start": a/b', "Déjà 第二", "CON"]
WORDS = ["hello", "morning", "orange"]  # The first of each chapter.


def probe(path):
    if not shutil.which("ffprobe"):
        skip_outside_ci("needs ffprobe, from the ffmpeg package")
    flags = ["-v", "error", "-of", "json", "-show_chapters", "-show_format", "-show_streams"]
    return json.loads(subprocess.check_output(["ffprobe", *flags, path]))


def tags_of(path):
    report = probe(path)
    return {
        k.lower(): v
        for k, v in (report["streams"][0].get("tags", {}) | report["format"].get("tags", {})).items()
    }


def audio_of(path):
    return decoded(Path(path).read_bytes())[1]


@pytest.fixture(autouse=True)
def book(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (60, 90), "red").save("cover.jpg")
    links = "".join(f'<li><a href="{n}.html">{title}</a></li>' for n, title in enumerate(TITLES))
    pages = {
        f"{n}.html": f"<p>{word} one two three.</p><p>Four five six seven.</p>"
        for n, word in enumerate(WORDS)
    }
    files = {
        "nav.html": page(f'<nav epub:type="toc"><ol>{links}</ol></nav>'),
        "c.jpg": Path("cover.jpg").read_bytes(),
    }
    items = '<item id="n" href="nav.html" properties="nav"/>'
    items += '<item id="c" href="c.jpg" properties="cover-image" media-type="image/jpeg"/>'
    metadata = "<dc:title>A=1; #2 \\ é</dc:title><dc:creator>The Author</dc:creator>"
    return read_document(write_book(tmp_path / "book.epub", pages, files, items, metadata))


@pytest.mark.parametrize("name", ["a.m4b", "a.m4a", "a.mp3"])
def test_marks_are_at_the_chapters_first_words(demo, book, hear, name):
    result = demo.save(book, name)
    report, audio = probe(name), audio_of(name)
    assert [chapter["tags"]["title"] for chapter in report["chapters"]] == TITLES
    for chapter, word in zip(report["chapters"], WORDS, strict=True):
        start = correlate(audio, RECORDINGS[word], "valid").argmax() / 24_000
        assert float(chapter["start_time"]) == pytest.approx(start, abs=0.05)
    assert float(report["chapters"][-1]["end_time"]) == pytest.approx(result.duration, abs=0.05)
    assert hear(audio[round(float(report["chapters"][-1]["start_time"]) * 24_000) :])[0] == WORDS[-1]
    assert (tags_of(name)["title"], tags_of(name)["artist"]) == ("A=1; #2 \\ é", "The Author")
    (cover,) = (stream for stream in report["streams"] if stream["disposition"]["attached_pic"])
    assert (cover["codec_name"], cover["width"]) == ("mjpeg", 60)


@pytest.mark.parametrize("picture", ["c.png", "c.webp"])
def test_given_tags_replace_the_documents(demo, book, picture):
    Image.new("RGB", (31, 17), "blue").save(picture)
    demo.save(book, "a.m4b", title="Mine\n$(x)", author="Me", cover=picture)
    assert (tags_of("a.m4b")["title"], tags_of("a.m4b")["artist"]) == ("Mine $(x)", "Me")
    assert [s["width"] for s in probe("a.m4b")["streams"] if s["codec_type"] == "video"] == [31]


@pytest.mark.parametrize("kind", ["mp3", "opus", "flac", "m4a"])
def test_a_folder_gets_a_tagged_file_for_each_chapter(demo, book, kind):
    result = demo.save(book, "out/", format=kind)
    files = sorted(Path("out").glob("[!.]*"))
    assert [file.stem for file in files] == ["01 The start a b", "02 Déjà 第二", "03 CON"]
    assert [(tags_of(file)["title"], tags_of(file)["track"]) for file in files] == list(
        zip(TITLES, "123", strict=True)
    )
    assert sum(len(audio_of(file)) for file in files) / 24_000 == pytest.approx(result.duration, abs=0.25)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3", "a.opus", "a.m4b"])
def test_another_sample_rate_keeps_the_length_and_the_marks(demo, book, name):
    result = demo.save(book, name, sample_rate=48_000)
    report = probe(name)
    assert report["streams"][0]["sample_rate"] == "48000"
    assert float(report["format"]["duration"]) == pytest.approx(result.duration, abs=0.1)
    for chapter in report["chapters"][-1:]:
        assert float(chapter["end_time"]) == pytest.approx(result.duration, abs=0.05)


def test_an_mp3s_table_of_contents_lists_hundreds_of_chapters():
    marks = [Mark(f"Part {n}", 100 * n) for n in range(259)]
    with closing(audio_file("a.mp3", Tags({"title": "Long"}, None, [m.title for m in marks], marks))) as file:
        file.write(clip(2)[0])
    tables = re.findall(rb"(?s)CTOC.{6}(\w+)\0(.)(.)((?:(?:toc|ch)\d+\0)+)", Path("a.mp3").read_bytes())
    entries = {name: names.split(b"\0")[: count[0]] for name, _, count, names in tables}
    assert [flags for _, flags, _, _ in tables] == [b"\3", b"\1", b"\1"]
    assert [name for part in entries[b"toc"] for name in entries[part]] == [b"ch%d" % n for n in range(259)]
    assert [chapter["tags"]["title"] for chapter in probe("a.mp3")["chapters"]] == [m.title for m in marks]


def test_chosen_chapters_keep_their_numbers(demo):
    text = read_document("book.epub", chapters="3,1")
    assert [(chapter.number, chapter.words) for chapter in text.chapters] == [(1, 8), (3, 8)]
    demo.save(text, "out/")
    assert sorted(file.name[:2] for file in Path("out").glob("[!.]*")) == ["01", "03"]


@pytest.mark.parametrize("chapters", ["0", "4", "3-1", "one", "", [9]])
def test_bad_chapter_lists(chapters):
    with pytest.raises(InputError, match="chapter"):
        read_document("book.epub", chapters=chapters)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("a.mp3", {"cover": "book.epub"}, "not a JPEG"),
        ("a.mp3", {"format": "flac"}, "comes from its name"),
        ("out/", {"format": "aiff"}, "must be one of"),
        ("out/", {"subtitles": "a.srt"}, "only their format"),
        ("a.mp3", {"loudness": 18}, "from -40 to -10"),
    ],
)
def test_bad_options(demo, book, path, options, message):
    with pytest.raises(InputError, match=message):
        demo.save(book, path, **options)
    assert not Path(path).exists()


@needs_linux
@pytest.mark.parametrize("name", ["a.m4b", "a.opus"])
def test_a_full_disk_is_an_error(demo, book, name):
    Path(name).symlink_to("/dev/full")
    with pytest.raises(OutputError, match="No space"):
        demo.save(book, name)


@pytest.mark.parametrize("path", ["a.m4b", "a.opus", "out/"])
def test_ctrl_c_leaves_files_that_play_and_resume_completes_them(demo, book, path):
    def interrupt(chunk):
        if "morning" in chunk.segment and chunk.is_final:
            raise KeyboardInterrupt

    def seconds():
        files = Path(path).glob("*.mp3") if path == "out/" else [path]
        return sum(len(audio_of(file)) for file in files) / 24_000

    with pytest.raises(KeyboardInterrupt):
        demo.save(book, path, resume=True, on_chunk=interrupt)
    assert 6 < seconds() < 10
    result = demo.save(book, path, resume=True)
    assert (result.reused_segments >= 3, len(result.finish_reasons)) == (True, 6)
    assert seconds() == pytest.approx(result.duration, abs=0.25)
    assert not list(Path().rglob("*.resume"))


@pytest.mark.slow
def test_a_killed_run_is_resumed(demo):
    Path("long.md").write_text("".join(f"# Hello {w}\n\n" + "One two three four.\n\n" * 20 for w in WORDS))
    command = [sys.executable, "-m", "fast_tts", "--model=demo", "--torch-device=cpu", "-flong.md", "-oa.m4b"]
    with subprocess.Popen(command) as process:
        eventually(
            lambda: Path("a.m4b.resume").exists() and Path("a.m4b.resume").stat().st_size > 300_000, 200
        )
        process.kill()
    result = demo.save(read_document("long.md"), "a.m4b", resume=True)
    assert 0 < result.reused_segments < len(result.finish_reasons) == 63
    assert len(probe("a.m4b")["chapters"]) == 3


@pytest.mark.slow
@pytest.mark.timeout(2400)
def test_ten_hours_are_written_resumed_and_tagged_with_level_memory(tts, monkeypatch):
    audio, memory = clip(20)[0], []

    def without_the_model(runner, task):
        if task.segment and task.is_needed:
            labels = {"segment": task.segment.text, "chapter": task.segment.chapter}
            task.chunks = [Chunk(audio=audio, finish_reason="stop", **labels)]
        runner._order.append(task)
        runner.finish(task)

    def watch(chunk, stop_at=0):
        if chunk.is_final:
            memory.append(psutil.Process().memory_info().rss)
            if len(memory) == stop_at:
                raise KeyboardInterrupt

    monkeypatch.setattr(SegmentRunner, "_start", without_the_model)
    numbers = count()
    parts = (
        f"# Part {n}\n\n" + "".join(f"This is paragraph {next(numbers)}.\n\n" for _ in range(59))
        for n in range(30)
    )
    Path("long.md").write_text("".join(parts))
    with pytest.raises(KeyboardInterrupt):
        tts.save(read_document("long.md"), "a.mp3", resume=True, on_chunk=lambda chunk: watch(chunk, 200))
    result = tts.save(read_document("long.md"), "a.mp3", resume=True, on_chunk=watch)
    assert (result.reused_segments >= 200, result.duration > 36_000) == (True, True)
    assert [file.name for file in Path().glob("a.*")] == ["a.mp3"]
    rises = memory[100:] - np.minimum.accumulate(memory[100:])  # It may fall, as unused pages are released.
    assert rises.max() < 100e6  # The audio is 3.5 GB.
    with av.open("a.mp3") as file:
        last = file.chapters()[-1]
        assert (len(file.chapters()), float(last["end"] * last["time_base"])) == (
            30,
            pytest.approx(result.duration, abs=0.05),
        )
