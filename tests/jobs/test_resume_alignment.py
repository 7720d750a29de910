"""Resuming a run of the first release, which chose other words to speak."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fast_tts import InputError, read_document
from fast_tts.jobs.migrations import spoken_words

PAGE = """<ul><li><a href=a>Home</a><li><a href=b>The bridge</a><li><a href=c>Contact</a></ul><h1>The bridge</h1>
<p>It opened in 1932<sup><a href="#n">4</a></sup> and carried 10<sup>3</sup> carts a day, as https://a.org/the/bridge/report says.</p>
<p>The bridge fell.[2] A new bridge stands there.</p><footer>Write to us</footer>"""
# Each segment of the first release, and the last word that is spoken today up to its end.
OLD = [
    ("Home", ""),
    ("The bridge", ""),
    ("Contact", ""),
    ("The bridge", "The bridge"),
    ("It opened in 19324", "in 1932"),
    ("and carried 103 carts a day, as https://a.org/the/bridge/report", "a org"),
    ("says.", "org says"),
    ("The bridge fell.[2]", "bridge fell"),
    ("A new bridge stands there.", "stands there"),
    ("Write to us", "stands there"),
]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "a.html").write_text(PAGE)
    return read_document(tmp_path / "a.html")


@pytest.mark.parametrize("count", range(1, len(OLD) + 1))
def test_the_place_is_found_after_every_segment(text, count):
    prefix = [
        word for words in spoken_words([old for old, _ in OLD[:count]], text.document) for word in words
    ]
    assert " ".join(prefix[-2:]) == OLD[count - 1][1]


def test_the_run_is_resumed_to_its_end_but_not_after_an_edit(tts, text, tmp_path):
    output, stored = tmp_path / "a.wav", Path(__file__).parents[1] / "stored" / "journal-1.resume"
    shutil.copy(stored, f"{output}.resume")
    with closing(sqlite3.connect(f"{output}.resume")) as database, database:
        (flac,) = database.execute("SELECT flac FROM segments").fetchone()
        database.executescript("DELETE FROM segments; DELETE FROM settings WHERE name != 'speed'")
        rows = [(number, segment, flac) for number, (segment, _) in enumerate(OLD[:8])]
        database.executemany("INSERT INTO segments VALUES (?, ?, 0, 'stop', '', ?)", rows)
    (tmp_path / "b.html").write_text(PAGE.replace("opened", "closed"))
    with pytest.raises(InputError, match="the text has changed"):
        tts.save(read_document(tmp_path / "b.html"), output, resume=True)
    chunks = []
    tts.save(text, output, resume=True, max_new_tokens=3, on_chunk=chunks.append)
    assert [chunk.segment for chunk in chunks if chunk.is_final] == [segment for segment, _ in OLD[:9]]
