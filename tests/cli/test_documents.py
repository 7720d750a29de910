"""Documents to files: side by side, with subtitles, and resumed."""

import io
import os
import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fast_tts import InputError, OutputError
from fast_tts._patch.runtime.runner import Runner
from fast_tts.cli import main
from fast_tts.output.files import OutputFiles
from fast_tts.pipeline.runner import SegmentRunner
from tests.support.demo import RECORDINGS
from tests.support.speech import FRAME, eventually, snr_db

BOOK = "# The <b>ride</b>\n\nThe train left.\n\n[pause 1.5s]\n\nA &lt;b&gt; came --> in.\n\nNobody spoke.\n"
FLAGS = ("--file", "book.md", "--max-new-tokens", "6", "--seed", "1")
OPTIONS = {"seed": 1, "max_new_tokens": 3}
THREE = "One came. [pause 0.1s] Two came. [pause 0.2s] Three came."


@pytest.fixture(autouse=True)
def book(run):
    Path("book.md").write_text(BOOK)


def interrupt_at(words):
    def on_chunk(chunk):
        if words in chunk.segment:
            raise KeyboardInterrupt

    return on_chunk


def test_a_dry_run_prints_bounded_segments_and_needs_no_model(run, no_model_may_load):
    status, out, _ = run("--file", "book.md", "--dry-run", "--max-chars", "15", "--model", "./nowhere")
    assert (status, out.decode().splitlines()) == (
        0,
        ["The ride", "The train left.", "A <b> came -->", "in.", "Nobody spoke."],
    )


@pytest.mark.parametrize(
    ("name", "start", "cue"),
    [
        (
            "a.srt",
            "1\n00:00:00,000 --> 00:00:00,400\nThe ride\n\n",
            "3\n00:00:03,000 --> 00:00:03,400\nA <\u2060b> came --\u2060> in.\n",
        ),
        (
            "A.VTT",
            "WEBVTT\n\n1\n00:00:00.000 --> ",
            "3\n00:00:03.000 --> 00:00:03.400\nA &lt;b&gt; came --&gt; in.\n",
        ),
    ],
)
def test_pauses_and_subtitles(run, name, start, cue):
    assert run(*FLAGS, "-o", "book.flac", "--subtitles", name)[0] == 0
    subtitles, audio = Path(name).read_text("utf-8"), soundfile.read("book.flac")[0]
    assert subtitles.startswith(start)
    assert cue in subtitles
    assert len(audio) == 4 * 5 * FRAME + 24_000 * 26 // 10
    assert not audio[36_000:72_000].any()
    assert not Path("book.flac.resume").exists()


def test_segments_run_side_by_side_and_sound_as_they_do_alone(tts, monkeypatch):
    options = {"text": "The morning train.\n\n" * 6, "seed": 1, "max_new_tokens": 12}
    alone = np.concatenate([chunk.audio for chunk in tts.stream(**options)])
    batches, advance = [], Runner.advance
    monkeypatch.setattr(
        Runner, "advance", lambda r, slots, n: batches.append(len(slots)) or advance(r, slots, n)
    )
    assert snr_db(alone, tts.synthesize(**options).audio) > 80
    assert max(batches) > 2


def test_a_terminal_sees_a_progress_bar_with_the_time_left(run):
    assert "left" in "".join(run(*FLAGS, "-o", "a.wav", terminal=True)[2][:-1])


@pytest.mark.parametrize("name", ["out.wav", "out.mp3"])
def test_ctrl_c_then_resume_gives_the_uninterrupted_files(run, monkeypatch, name):
    assert run(*FLAGS, "-o", f"whole-{name}", "--subtitles", "whole.srt")[0] == 0
    command, write = (*FLAGS, "-o", name, "--subtitles", "out.srt"), OutputFiles.write
    with monkeypatch.context() as patch:
        patch.setattr(OutputFiles, "write", lambda r, c, *a: interrupt_at("came")(c) or write(r, c, *a))
        status, _, err = run(*command)
    assert (status, "--resume" in err[-1], soundfile.info(name).duration) == (130, True, 3)

    assert "voice (from sohee to ryan)); continue with --resume" in run(*command, "--speaker", "Ryan")[2][0]
    assert run(*command, "--resume")[0] == 0
    assert snr_db(soundfile.read(f"whole-{name}")[0], soundfile.read(name)[0]) > (70 if "wav" in name else 15)
    assert Path("out.srt").read_bytes() == Path("whole.srt").read_bytes()
    assert "nothing to resume" in run(*command, "--resume")[2][0]


def test_the_text_of_an_unfinished_run_may_change(tts):
    with pytest.raises(KeyboardInterrupt):
        tts.save(THREE, "a.wav", resume=True, on_chunk=interrupt_at("Two"), **OPTIONS)
    chunks = []
    result = tts.save(THREE.replace("One", "None"), "a.wav", resume=True, on_chunk=chunks.append, **OPTIONS)
    spoken = {chunk.segment: chunk.is_reused for chunk in chunks if chunk.is_final}
    assert (spoken["None came."], spoken["Two came."]) == (False, True)
    assert result.duration == soundfile.info("a.wav").duration == pytest.approx(0.3 + 6 * 0.08)


def test_segments_that_were_cut_at_another_length_stay_and_must_then_keep_their_text(tts):
    text = THREE + " Four came." * 20
    for limit, words in ((12, "Two"), (5, "Four")):
        with pytest.raises(KeyboardInterrupt):
            tts.save(text, "a.wav", resume=True, max_chars=limit, on_chunk=interrupt_at(words), **OPTIONS)
    with pytest.raises(InputError, match="the text has changed"):
        tts.save(text.replace("One", "None"), "a.wav", resume=True)
    chunks = []
    tts.save(text, "a.wav", resume=True, on_chunk=chunks.append)
    spoken = [chunk.segment for chunk in chunks if chunk.is_final]
    assert (spoken[:2], spoken[-1], "".join(spoken).count("Four")) == (
        ["One came.", "Two came."],
        "came.",
        20,
    )


def test_a_version_1_resume_file_is_resumed(demo):
    shutil.copy(Path(__file__).parents[1] / "stored" / "journal-1.resume", "a.wav.resume")
    result = demo.save("[pause 0.5s] Yes. [pause 0.25s] Stop.", "a.wav", resume=True, seed=0)
    expected = np.concatenate([np.zeros(12_000), RECORDINGS["yes"], np.zeros(6000), RECORDINGS["stop"]])
    assert snr_db(expected, soundfile.read("a.wav")[0]) > 40
    assert result.finish_reasons == ("stop", "stop")


def test_a_resume_file_that_cannot_be_used_is_left_as_it_is(tts):
    with closing(sqlite3.connect("a.wav.resume")) as other:
        other.execute("PRAGMA user_version = 99")
        with pytest.raises(InputError, match="newer fast_tts"):
            tts.save(THREE, "a.wav", resume=True)
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(OutputError, match="another run is using it"):
            tts.save(THREE, "a.wav", resume=True)
    Path("b.wav.resume").write_text("My own notes, which are precious.")
    with pytest.raises(OutputError, match="not a database"):
        tts.save(THREE, "b.wav", resume=True)
    assert Path("b.wav.resume").read_text().endswith("precious.")


def test_ctrl_c_inside_the_first_segment_leaves_what_was_made(tts, monkeypatch):
    def interrupt_the_wait(runner):
        runner._begin()
        eventually(lambda: any(len(task.chunks) > 1 for task in runner.unread()))
        runner.cancel()
        raise KeyboardInterrupt

    monkeypatch.setattr(SegmentRunner, "tasks", interrupt_the_wait)
    with pytest.raises(KeyboardInterrupt):
        tts.save("The morning train.", "a.wav", max_new_tokens=1900, resume=True)
    assert Path("a.wav.resume").exists()
    assert soundfile.info("a.wav").frames >= 3 * FRAME


@pytest.mark.parametrize("text", ["[pause 1s]", ["[pause 1s]"]])
def test_only_a_pause_leaves_an_old_file_alone(tts, text):
    Path("a.wav").write_bytes(b"precious")
    with pytest.raises(InputError, match="nothing to say"):
        tts.save(text, "a.wav")
    assert Path("a.wav").read_bytes() == b"precious"


def test_stdin_is_spoken_as_it_comes_even_when_cut_inside_a_character(run, monkeypatch):
    reading, writing = os.pipe()
    data, spoken, first_is_out = "Un café noir. Il pleut déjà fort.".encode(), [], threading.Event()

    def type_slowly():
        cut = data.index("é".encode(), 10) + 1
        os.write(writing, data[:cut])
        first_is_out.wait(60)
        os.write(writing, data[cut:])
        os.close(writing)

    monkeypatch.setattr(
        OutputFiles, "write", lambda _, chunk: spoken.append(chunk.segment) or first_is_out.set()
    )
    threading.Thread(target=type_slowly).start()
    with io.TextIOWrapper(io.BufferedReader(io.FileIO(reading))) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main(["-o", "-", "--torch-device=cpu", "--max-new-tokens=2", "--stall-sec=99"]) == 0
    assert spoken == ["Un café noir.", "Il pleut déjà fort."]


def test_text_options_in_a_dry_run(run, no_model_may_load):
    Path("a.md").write_text("Use **SQL**.\n\n```\nselect\n```")
    Path("words.txt").write_text("SQL = sequel")
    assert run("-f", "a.md", "--dry-run", "--lexicon", "words.txt")[1].split() == [b"Use", b"sequel."]
    assert run("-f", "a.md", "--dry-run", "--read-all")[1].split() == [b"Use", b"SQL.", b"select"]
    assert run("Use **SQL**", "--dry-run", "--raw-text")[1].strip() == b"Use **SQL**"
    assert run("--text", "a.md", "--dry-run")[2] == []


def test_chapters_and_voices_are_listed_and_checked_with_no_model(run, no_model_may_load):
    Path("a.md").write_text("# Book\n\n## One\n\nAnna: Hello there.\n\n## Two\n\n" + "Word " * 300)
    Path("cast.txt").write_text("Anna = Ryan")
    lines = [line.split("\t") for line in run("-f", "a.md", "--list-chapters")[1].decode().splitlines()]
    assert [line[:3] for line in lines] == [["1", "One", "5 words"], ["2", "Two", "301 words"]]
    assert "0:01:" < lines[1][3] < "0:03:"
    out = run("-f", "a.md", "--chapters", "1", "--cast", "cast.txt", "--dry-run")[1]
    assert out.decode().splitlines() == ["Book", "One", "[voice Ryan] Hello there."]
    Path("cast.txt").write_text("Anna = Nobody")
    assert "Nobody" in run("-f", "a.md", "--cast", "cast.txt", "-o", "a.m4b")[2][0]


def test_a_second_run_says_how_many_segments_it_generated(run):
    assert "--keep-resume" in run(*FLAGS, "-o", "a.m4b", "--redo", "1")[2][0]
    assert run(*FLAGS, "-o", "a.m4b", "--keep-resume")[0] == 0
    Path("book.md").write_text(BOOK.replace("train", "bus"))
    assert "generated 1 of 4 segments" in run(*FLAGS, "-o", "a.m4b", "--resume")[2][-1]
    assert "generated 2 of 4 segments" in run(*FLAGS, "-o", "a.m4b", "--redo", "0", "--redo", "0:03.1")[2][-1]
