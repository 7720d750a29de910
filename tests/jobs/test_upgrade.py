"""What each release has stored continues, and nothing in it is generated again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import soundfile

from fast_tts import InputError, read_document
from fast_tts.voices.voice import fingerprint_of, make_clone
from tests.support.speech import clip

STORED = Path(__file__).parents[1] / "stored"
BOOK = "# Hello\n\nOne.\n\n# Welcome\n\nTwo three four.\n\n# Morning\n\nFive six seven."
ROWS = "name,text\nyes,Yes.\nui/no,No. [pause 0.1s]"


@pytest.mark.parametrize("version", [2, 3])
def test_an_unfinished_folder_continues_with_its_settings(demo, generated, version):
    Path("book.md").write_text(BOOK)
    Path("c").mkdir()
    shutil.copy(STORED / f"chapters-{version}.resume", "c/chapters.resume")
    result = demo.save(read_document("book.md"), "c/", resume=True, format="wav")
    assert result.reused_segments >= 3
    assert not {"Hello.", "One.", "Welcome."} & {text for text, _ in generated}
    normal = demo.synthesize("Morning. [pause 0.7s] Five six seven.").duration
    assert soundfile.info("c/03 Morning.wav").duration < 0.7 * normal  # The stored speed is 2.


@pytest.mark.parametrize("version", [1, 2])
def test_a_batch_is_done_and_then_notices_new_settings(demo, generated, version):
    shutil.copytree(STORED / f"batch-{version}", "out")
    Path("a.csv").write_text(ROWS)
    rows = demo.save_batch("a.csv", "out", format="flac", speed=2)
    assert ([row.status for row in rows], generated) == (["done before"] * 2, [])
    assert rows[1].path == Path("out/ui/no.flac")
    demo.save_batch("a.csv", "out", resume=True, temperature=0.1)
    assert len(generated) == 2


def test_the_stub_of_a_failed_write_is_not_done(demo):
    shutil.copytree(STORED / "batch-1", "out")
    Path("out/yes.flac").write_bytes(Path("out/yes.flac").read_bytes()[:500])
    Path("a.csv").write_text(ROWS)
    assert demo.save_batch("a.csv", "out", format="flac", speed=2)[0].status == "failed"
    assert demo.save_batch("a.csv", "out", redo="yes")[0].status == "written"


def test_a_refused_run_leaves_an_old_resume_file_as_it_was(demo):
    shutil.copy(STORED / "journal-2.resume", "a.wav.resume")
    with pytest.raises(InputError):
        demo.save("Yes.", "a.wav", resume=True, speaker="Nobody")
    assert Path("a.wav.resume").read_bytes() == (STORED / "journal-2.resume").read_bytes()


def test_a_run_that_cloned_an_mp3_through_libsndfile_is_resumed(cloning):
    soundfile.write("me.mp3", *clip())
    as_first_released = fingerprint_of(make_clone("", soundfile.read("me.mp3", dtype="float32"), None))[
        "voice"
    ]
    shutil.copy(STORED / "journal-1.resume", "a.wav.resume")
    with closing(sqlite3.connect("a.wav.resume")) as database, database:
        database.execute("DELETE FROM settings WHERE name = 'model'")
        database.execute("UPDATE settings SET json = json_quote(?) WHERE name = 'voice'", [as_first_released])
    text = "[pause 0.5s] Yes. [pause 0.25s] Stop."
    with pytest.raises(InputError, match="give that voice again"):
        cloning.save(text, "a.wav", resume=True)
    assert cloning.save(text, "a.wav", resume=True, ref_audio="me.mp3", max_new_tokens=2).reused_segments == 1
