from pathlib import Path

import numpy as np
import pytest

from fast_tts import InputError
from fast_tts.text.lexicon import Lexicon, open_lexicon
from tests.support.demo import RECORDINGS
from tests.support.speech import snr_db

ENTRIES = {
    "SQL": "sequel",
    "C++": "see plus plus",
    "new york": "Noo York",
    "York": "Yorke",
    "重庆": "虫庆",
    "&": "and",
}


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("SQL, MySQL, sql and SQL's", "sequel, MySQL, sql and sequel's"),
        ("C++ in NEW York, not York", "see plus plus in Noo York, not Yorke"),
        ("我在重庆用SQL。", "我在虫庆用sequel。"),
        ("R&D", "R and D"),
    ],
)
def test_whole_words_match_and_the_longest_wins(text, spoken):
    assert Lexicon(ENTRIES).apply(text) == spoken


def test_a_file_as_people_save_it(tmp_path):
    text = "# names\r\n\r\n  Zoe\u0308=Zo ee \r\nE=mc2 = the formula\r\nC# = see sharp"
    (tmp_path / "a.txt").write_bytes(text.encode("utf-8-sig"))
    assert open_lexicon(tmp_path / "a.txt").apply("Zoë, E=mc2, C#") == "Zo ee, the formula, see sharp"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = b\nSQL sequel", "line 2: write `written = spoken`"),
        ("a = b\na = c", "already has"),
        ("a = ?", "no letters"),
    ],
)
def test_a_bad_file(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        open_lexicon(tmp_path / "a.txt")


@pytest.mark.parametrize("word_by_word", [False, True])
def test_the_model_gets_the_spoken_form_and_subtitles_keep_the_written_one(demo, tmp_path, word_by_word):
    options = {"lexicon": {"Hi there": "hello world"}, "word_by_word": word_by_word, "seed": 0}
    chunks = list(demo.stream(iter("Hi there."), **options))
    expected = np.concatenate([RECORDINGS["hello"], RECORDINGS["world"]])
    assert snr_db(expected, np.concatenate([chunk.audio for chunk in chunks])) > 40
    demo.save("Hi there.", tmp_path / "a.wav", subtitles=tmp_path / "a.srt", **options)
    assert chunks[-1].segment == Path(tmp_path / "a.srt").read_text().splitlines()[2] == "Hi there."
