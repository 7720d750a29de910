"""What was finished survives, and what is called done is current."""

import json
import os
import shutil
import threading
from pathlib import Path

import pytest
import soundfile
from PIL import Image

from fast_tts import FastTTS, FastTTSError, GenerationError, InputError, OutputError, read_document
from fast_tts._patch.runtime.runner import Runner
from fast_tts.audio import file_encoders
from fast_tts.pipeline.runner import SegmentRunner
from fast_tts.testing import make_checkpoint
from tests.jobs.conftest import BOOK
from tests.support.speech import clip

SHORT = {"max_new_tokens": 3}
FLAGS = ("-f", "book.md", "--max-new-tokens=3")


def stop_at(words):
    def on_chunk(chunk):
        if words in chunk.segment:
            raise KeyboardInterrupt

    return on_chunk


def files(folder="."):
    return {path.as_posix(): path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def statuses(rows):
    return [row.status for row in rows]


@pytest.mark.parametrize("how", ["save", "resume", "play", "fail"])
def test_a_second_run_that_stops_leaves_the_finished_book(tts, no_speakers, monkeypatch, caplog, how):
    book, options = read_document("book.md"), {"subtitles": "a.srt", **SHORT}
    tts.save(book, "a.wav", **options)
    before, admit = files(), Runner.admit
    if how == "fail":
        monkeypatch.setattr(Runner, "admit", lambda r, s, q: admit(r, s, q) if q.seed < 3 else 1 / 0)
    with pytest.raises(GenerationError if how == "fail" else KeyboardInterrupt):
        if how == "play":
            tts.generate_and_play(book, save_wav="a.wav", on_chunk=stop_at("two"), **options)
        else:
            on_chunk = None if how == "fail" else stop_at("two")
            tts.save(book, "a.wav", resume=how == "resume", on_chunk=on_chunk, seed=0, **options)
    assert before.items() <= files().items()
    assert 0 < soundfile.info("a.unfinished.wav").duration < soundfile.info("a.wav").duration
    assert "a.unfinished.wav" in caplog.text


def test_a_document_keeps_its_progress_and_the_same_call_continues_it(tts, generated):
    with pytest.raises(KeyboardInterrupt):
        tts.save(read_document("book.md"), "a.wav", on_chunk=stop_at("three train"), **SHORT)
    generated.clear()
    assert tts.save(read_document("book.md"), "a.wav", **SHORT).reused_segments == 6
    assert (generated, sorted(files())) == ([], ["a.wav", "book.md"])


def test_one_chapter_leaves_the_progress_of_the_others(tts, generated):
    with pytest.raises(KeyboardInterrupt):
        tts.save(read_document("book.md"), "c/", on_chunk=stop_at("three train"), **SHORT)
    generated.clear()
    tts.save(read_document("book.md", chapters="1"), "c/", resume=True)
    tts.save(read_document("book.md"), "c/", resume=True)
    assert (generated, len(files("c"))) == ([], 3)


def test_redo_alone_keeps_the_voice_the_cover_and_the_loudness(run, generated, monkeypatch):
    Image.new("RGB", (8, 8), "red").save("c.png")
    settings = (
        "--speaker=Ryan",
        "--loudness=-16",
        "--cover=c.png",
        "--no-do-sample",
        "--no-subtalker-dosample",
    )
    assert run(*FLAGS, "-oa.mp3", *settings, "--keep-resume")[0] == 0
    before = Path("a.mp3").read_bytes()
    Path("c.png").unlink()
    monkeypatch.delenv("MODEL_PATH")
    generated.clear()
    assert run("-fbook.md", "-oa.mp3", "--redo=0:01")[0] == 0
    assert (generated, Path("a.mp3").read_bytes()) == ([("The one train left.", "ryan")], before)
    assert run("-fbook.md", "-oa.mp3", "--resume", "--forget=cover")[0] == 0
    assert (len(generated), b"PNG" in before, b"PNG" in Path("a.mp3").read_bytes()) == (1, True, False)


def test_a_resumed_run_writes_its_subtitles_again_unless_they_were_edited(tts, caplog):
    tts.save("One came.", "a.wav", subtitles="a.srt", keep_resume=True, **SHORT)
    tts.save("Two came.", "a.wav", resume=True)
    assert "Two came." in Path("a.srt").read_text()
    Path("a.srt").write_text("Edited")
    os.utime("a.srt", (4e9, 4e9))
    tts.save("Ten came.", "a.wav", resume=True)
    assert (Path("a.srt").read_text(), "a.srt has been edited" in caplog.text) == ("Edited", True)


def test_a_cut_off_segment_is_listed_and_can_be_redone(tts, generated, caplog):
    Path("book.md").write_text("[pause 2s] Hi")
    tts.save(read_document("book.md"), "a.wav", skip_guards="all")
    assert "a segment was cut off at 0:00:02.0: Hi" in caplog.text
    tts.save(read_document("book.md"), "a.wav", redo="0:00:02.0")
    assert len(generated) == 2


def test_redo_in_one_chapter_then_in_another_and_after_a_failure(tts, generated, monkeypatch):
    tts.save(read_document("book.md"), "c/", keep_resume=True, **SHORT)
    generated.clear()
    tts.save(read_document("book.md", chapters="2"), "c/", redo="2@0")
    with monkeypatch.context() as patch, pytest.raises(GenerationError):
        patch.setattr(Runner, "admit", lambda *_: 1 / 0)
        tts.save(read_document("book.md", chapters="3"), "c/", redo="3@0")
    tts.save(read_document("book.md"), "c/", redo="1@0")
    assert [text for text, _ in generated] == ["Part two.", "Part three.", "Part one.", "Part three."]


def test_a_finished_folder_is_not_made_again_and_loses_only_its_own_stale_files(tts, generated):
    tts.save(read_document("book.md"), "c/", speaker="Ryan", **SHORT)
    Path("c/09 Mine.mp3").write_text("mine")
    Path("c/03 Part three.mp3").write_text("edited")
    generated.clear()
    assert tts.save(read_document("book.md", chapters="1-2"), "c/", resume="strict").reused_segments == 4
    assert generated == []
    Path("book.md").write_text(BOOK.replace("# Part two", "# New\n\nIt is new.\n\n# Part two"))
    tts.save(read_document("book.md"), "c/", resume=True)
    assert [name[2:-4] for name in sorted(files("c"))] == [
        *("01 Part one", "02 New", "03 Part three", "03 Part two", "04 Part three", "09 Mine")
    ]
    assert {speaker for _, speaker in generated} == {"ryan"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"temperature": 0.5}, "temperature (from the default to 0.5)"),
        ({"ref_text": "Other words"}, "the voice's transcript"),
        ({"ref_audio": clip(seed=1), "ref_text": "Hi"}, "voice (from clip"),
        ({"model": True}, "the model's weights"),
        ({"quantize": "int8"}, "quantize (from none to int8)"),
    ],
)
def test_a_change_of_sound_is_named_and_generated(cloning, checkpoint, generated, caplog, change, named):
    def make(tts, **options):
        generated.clear()
        options = {"ref_audio": clip(), "ref_text": "Hi", **SHORT, **options}
        tts.save("Hello.", "a.wav", keep_resume=True, **options)
        tts.save_batch(["Hello."], "out", **options)
        return len(generated)

    assert (make(cloning), make(cloning), caplog.messages) == (2, 0, [])
    if change.keys() & {"model", "quantize"}:
        model = make_checkpoint("tuned", "base", seed=1) if "model" in change else checkpoint("base")
        with FastTTS(model, "cpu", quantize=change.get("quantize"), lazy=True) as other:
            assert make(other) == 2
    else:
        assert make(cloning, **change) == 2
    assert [named in message for message in caplog.messages] == [True, True]


def test_a_copy_of_the_checkpoint_is_the_same_model_and_is_not_even_loaded(tts, checkpoint):
    tts.save("Hello.", "a.wav", keep_resume=True, **SHORT)
    with FastTTS(shutil.copytree(checkpoint(), "copy"), "cpu", lazy=True) as copy:
        assert (copy.save("Hello.", "a.wav", resume=True).reused_segments, copy.load_sec) == (1, None)


def test_a_batch_is_not_done_until_it_is_verified(tts, monkeypatch):
    monkeypatch.setattr("fast_tts.jobs.verify._faults", lambda *_: 0)  # Random weights say no words.
    monkeypatch.setattr("fast_tts.asr.whisper", lambda: None)
    runs = [
        tts.save_batch(["Hello."], "out", verify=verify, **SHORT) for verify in (False, True, True, False)
    ]
    assert [row.status for (row,) in runs] == ["written", "written", "done before", "done before"]


def test_a_batch_never_replaces_or_removes_what_it_did_not_make(tts):
    Path("out").mkdir()
    Path("out/a.wav").write_text("an actor's recording")
    Path("a.csv").write_text("name,text\na,One.\nb,Two.\nui/c,Three.\nd,Four.")
    Path("other.csv").write_text("name,text\ne,Five.")
    assert statuses(tts.save_batch("a.csv", "out", **SHORT)) == ["failed", *["written"] * 3]
    tts.save_batch("other.csv", "out", **SHORT)
    Path("out/d.wav").write_text("edited")
    Path("a.csv").write_text("name,text\nb,Two.")
    assert statuses(tts.save_batch("a.csv", "out", **SHORT)) == ["done before"]
    assert sorted(path.name for path in Path("out").glob("[!.m]*")) == ["a.wav", "b.wav", "d.wav", "e.wav"]
    assert Path("out/a.wav").read_text() == "an actor's recording"


def test_rows_keep_their_audio_when_a_line_is_added_before_them(tts, generated):
    Path("a.txt").write_text("One.\nTwo.\nThree.")
    before = [row.path.read_bytes() for row in tts.save_batch("a.txt", "out", **SHORT)]
    Path("a.txt").write_text("Zero.\nOne.\nTwo.\nThree.")
    assert [row.path.read_bytes() for row in tts.save_batch("a.txt", "out", **SHORT)][1:] == before
    assert len(generated) == 4


def test_an_interrupted_batch_writes_the_finished_rows_that_waited_for_their_turn(tts, monkeypatch):
    def interrupt(*_):
        assert all(finished.acquire(timeout=60) for _ in range(4))
        raise KeyboardInterrupt

    texts, options = ["One.", "Two came. [pause 0.1s] Two left.", "Three."], SHORT | {"seed": 1}
    clean = [row.path.read_bytes() for row in tts.save_batch(texts, "clean", **options)]
    finished, finish = threading.Semaphore(0), SegmentRunner.finish
    monkeypatch.setattr(SegmentRunner, "finish", lambda *given: finish(*given) or finished.release())
    with pytest.raises(KeyboardInterrupt):
        tts.save_batch(texts, "out", on_row=interrupt, **options)
    rows = tts.save_batch(texts, "out", **options)
    assert statuses(rows) == ["done before"] * 3
    assert [row.path.read_bytes() for row in rows] == clean


def test_a_row_has_its_own_options_and_is_redone_by_name(tts, generated):
    rows = [{"name": "a", "text": "Use **SQL**.", "seed": 1}, {"name": "b", "text": "Use SQL.", "seed": 1}]
    rows.append({"name": "c", "text": "Use SQL.", "seed": 1, "speed": 0.5})
    a, b, c = (
        row.path for row in tts.save_batch(rows, "out", speaker="Ryan", lexicon={"SQL": "it"}, **SHORT)
    )
    assert a.read_bytes() == b.read_bytes()
    assert soundfile.info(c).frames > 1.5 * soundfile.info(a).frames
    assert json.loads(Path("out/manifest.jsonl").read_text().splitlines()[0])["spoken"] == "Use it."
    assert statuses(tts.save_batch(rows, "out", redo="b.wav")) == ["done before", "written", "done before"]
    assert (generated[3:], a.read_bytes() == b.read_bytes()) == ([("Use it.", "ryan")], False)


@pytest.mark.parametrize("existed", [False, True])
def test_a_row_that_could_not_be_written_is_not_done(tts, monkeypatch, existed):
    def fail(sink, data):
        sink.error = OSError(28, "No space left on device")
        return sink._file.write(data[:20]) and len(data)

    if existed:
        tts.save_batch(["Before."], "out", **SHORT)
    with monkeypatch.context() as patch, pytest.raises(OutputError, match="disk full"):
        patch.setattr(file_encoders.Sink, "write", fail)
        tts.save_batch(["Hello."], "out", **SHORT)
    assert Path("out/0001.wav").exists() == existed
    assert statuses(tts.save_batch(["Hello."], "out", **SHORT)) == ["written"]
    assert sorted(files("out")) == ["out/0001.wav", "out/manifest.jsonl"]


def test_a_folder_never_holds_a_clones_recording_or_its_words(cloning):
    cloning.save_batch(["Hello."], "out", ref_audio=clip(), ref_text="My secret", **SHORT)
    stored = b"".join(path.read_bytes() for path in Path("out").iterdir() if path.suffix != ".wav")
    assert (len(stored) < 2000, b"secret" in stored) == (True, False)
    with pytest.raises(InputError, match="give that voice again"):
        cloning.save_batch(["Hello."], "out", resume=True)


@pytest.mark.parametrize(
    ("source", "path", "options", "message"),
    [
        ("a.srt", "a.wav", {"subtitles": "a.srt"}, "would overwrite the document"),
        ("book.md", "a.wav", {"cover": "c.png"}, "wav cannot hold a cover"),
        ("book.md", "c/", {"cover": "c.png", "format": "flac"}, "flac cannot hold a cover"),
        ("book.md", "a.wav", {"author": "Me"}, "wav cannot hold a title or an author"),
        ("book.md", "a.opus", {"sample_rate": 44_100}, "opus has no rate of 44100"),
        ("book.md", "a.mp3", {"format": "flac"}, "comes from its name"),
        ("book.md", "c/", {"subtitles": "b.srt"}, "only their format"),
        ("book.md", "a.wav", {"redo": "1"}, "nothing to resume"),
        ("book.md", "old.wav", {"resume": "strict"}, "nothing to resume"),
        ("book.md", "old/", {"resume": "strict"}, "nothing to resume"),
        ("book.md", "a.wav", {"resume": "strict", "forget": "zzz"}, "cannot forget 'zzz'"),
        ("book.md", "a.wav", {"speaker": "Nobody"}, "unknown speaker"),
        ("book.md", "a.wav", {"speed": 9.0}, "speed must be"),
        ("book.md", "no/a.wav", {}, "there is no folder"),
        ("book.md", "b.wav", {}, "not a database"),
        ("book.md", "old.wav", {"lexicon": "old.unfinished.wav"}, "would overwrite the lexicon"),
        ("a.csv", "c/", {"redo": "zzz"}, "no row of that name"),
        ("a.csv", "c/", {"keep_resume": True}, "no resume file to keep"),
        ("a.csv", "old/", {}, "is not a manifest"),
    ],
)
def test_the_command_and_the_library_refuse_alike_before_loading(
    run, checkpoint, no_model_may_load, source, path, options, message
):
    Path("old").mkdir()
    Image.new("RGB", (8, 8)).save("c.png")
    Path("a.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHello.\n")
    for name in ("old.wav", "old/01 One.mp3", "old/manifest.jsonl", "b.wav.resume", "old.unfinished.wav"):
        Path(name).write_text("precious = dear")
    Path("a.csv").write_text("text\nHello.")
    before, tts = sorted(Path().rglob("*")), FastTTS(checkpoint(), "cpu", lazy=True)
    with pytest.raises(FastTTSError, match=message) as caught:
        is_batch = source.endswith(".csv")
        tts.save_batch(source, path, **options) if is_batch else tts.save(
            read_document(source), path, **options
        )
    flags = [f"--{k.replace('_', '-')}" + f"={v}" * (v not in (True, "strict")) for k, v in options.items()]
    assert run("--batch" if is_batch else "-f", source, "-o", path, *flags)[2] == [
        f"fast-tts: error: {caught.value}"
    ]
    assert sorted(Path().rglob("*")) == before
