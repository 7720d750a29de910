"""Subtitles for files, folders and batches, and speech that keeps the times of a subtitle file."""

import json
import random
import re
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fast_tts import InputError, Word, read_document
from fast_tts.output.cues import cues_of
from fast_tts.text.words import word_spans
from tests.support.demo import true_starts

STORED = Path(__file__).parents[1] / "stored"
BOOK = "# Hello\n\nOne two.\n\n# Welcome\n\nThree four."


def cut(text, seconds_a_word=0.3):
    spans = enumerate(word_spans(text))
    words = [Word(text[a:b], n * seconds_a_word, (n + 1) * seconds_a_word) for n, (a, b) in spans]
    return cues_of(text, words, words[-1].end)


def cues_in(path):
    found = re.findall(r"(\d\d):(\d\d)[,.](\d+) --> .*\n((?:.+\n)+)", Path(path).read_text())
    return [(60 * int(minutes) + float(f"{whole}.{ms}"), text.strip()) for minutes, whole, ms, text in found]


def test_cues_are_cut_at_sentences_and_then_at_clauses():
    text = (
        "Dr. Lee came home late. No. The house was dark and cold when she opened the heavy door, "
        "and nobody had thought to leave a light on for her."
    )
    assert [cue.text for cue in cut(text)] == [
        "Dr. Lee came home late. No.",
        "The house was dark and cold\nwhen she opened the heavy door,",
        "and nobody had thought to\nleave a light on for her.",
    ]


def test_every_cue_fits_the_screen_and_no_letter_is_lost():
    rng = random.Random(0)
    pieces = [
        "a ",
        "word ",
        "extraordinarily ",
        "so, ",
        "end. ",
        "日",
        "本。",
        "한국어 ",
        "x" * 95 + " ",
        "Да! ",
    ]
    for _ in range(100):
        text = "".join(rng.choices(rng.sample(pieces, 4), k=rng.randint(1, 60))).strip()
        cues = cut(text, rng.choice([0.1, 0.4, 2, 9]))
        assert "".join("".join(cue.text.split()) for cue in cues) == "".join(text.split())
        assert (times := [time for cue in cues for time in cue[1:]]) == sorted(times)
        for cue in cues:
            lines = cue.text.split("\n")
            widths = [sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in lines]
            assert (len(lines) <= 2, max(widths) <= 42, cue.end - cue.start <= 7.001) == (True,) * 3, cue


def test_subtitles_do_not_change_the_speech_and_json_has_its_words(demo):
    text = "Hello world. Good morning.\n\nOne, two!"
    demo.save(text, "plain.wav", seed=0)
    result = demo.save(text, "a.wav", subtitles="a.json", seed=0)
    demo.save(text, "b.wav", subtitles="vtt", seed=0)
    assert Path("a.wav").read_bytes() == Path("b.wav").read_bytes() == Path("plain.wav").read_bytes()
    words = [word._asdict() | {"source": "attention"} for word in result.words]
    assert json.loads(Path("a.json").read_text()) == {"version": 1, "words": words}
    texts = ["Hello world.", "Good morning.", "One, two!"]
    assert cues_in("b.vtt") == list(zip([word.start for word in result.words[::2]], texts, strict=True))


def test_the_json_of_an_interrupted_run_is_valid(demo):
    def stop(chunk):
        if chunk.segment == "Two.":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        demo.save("One.\n\nTwo.", "a.wav", subtitles="a.json", on_chunk=stop)
    assert [word["text"] for word in json.loads(Path("a.json").read_text())["words"]] == ["One."]


def test_a_job_keeps_its_word_times(demo, generated):
    first = demo.save("One two three.\n\nFour five.", "a.wav", keep_resume=True, speed=1.5)
    again = demo.save("One two three.\n\nFour five.", "a.wav", resume=True)
    assert (len(generated), again.words, again.word_sources) == (2, first.words, ("attention",) * 2)


def test_segments_and_rows_of_an_earlier_release_get_estimates(demo, generated):
    shutil.copytree(STORED / "batch-1", "out")
    Path("a.csv").write_text("name,text\nyes,Yes.\nui/no,No. [pause 0.1s]")
    demo.save_batch("a.csv", "out", format="flac", speed=2, subtitles="json")
    (word,) = json.loads(Path("out/ui/no.json").read_text())["words"]
    assert (generated, word["text"], word["source"]) == ([], "No.", "estimate")
    assert word["start"] < 0.1 < 0.2 < word["end"] < soundfile.info("out/ui/no.flac").duration

    Path("book.md").write_text(
        "# Hello\n\nOne.\n\n# Welcome\n\nTwo three four.\n\n# Morning\n\nFive six seven."
    )
    Path("c").mkdir()
    shutil.copy(STORED / "chapters-2.resume", "c/chapters.resume")
    result = demo.save(read_document("book.md"), "c/", resume=True, format="wav")
    assert (result.word_sources[0], result.word_sources[-1], len(result.words)) == (
        "estimate",
        "attention",
        10,
    )


def test_each_chapter_gets_subtitles_even_after_it_was_made(demo, generated):
    Path("book.md").write_text(BOOK)
    demo.save(read_document("book.md"), "c/", format="wav")
    generated.clear()
    demo.save(read_document("book.md"), "c/", resume=True, subtitles="srt")
    (start, title), (later, text) = cues_in("c/02 Welcome.srt")
    assert (generated, title, text, start < 0.2, 1.3 < later < 1.7) == (
        [],
        "Welcome",
        "Three four.",
        True,
        True,
    )

    # The job remembers the format. It removes its own stale subtitles, and never edited ones.
    Path("c/01 Hello.srt").write_text("Mine.")
    Path("book.md").write_text(BOOK.replace("Welcome", "Morning").replace("One", "Six"))
    demo.save(read_document("book.md"), "c/", resume=True)
    assert sorted(path.name for path in Path("c").glob("*.srt")) == ["01 Hello.srt", "02 Morning.srt"]
    assert Path("c/01 Hello.srt").read_text() == "Mine."
    with pytest.raises(InputError, match="only their format"):
        demo.save(read_document("book.md"), "c/", subtitles="all.srt")


def test_a_rows_subtitles_follow_its_audio(run, demo):
    Path("a.txt").write_text("One.\nTwo three.\n")
    assert run("--model", "demo", "--batch", "a.txt", "-o", "out/", "--subtitles", "vtt")[0] == 0
    Path("a.txt").write_text("Two three.\n")  # Its file moves up, and the other one goes.
    demo.save_batch("a.txt", "out")
    assert [(path.name, cues_in(path)[0][1]) for path in Path("out").glob("*.vtt")] == [
        ("0001.vtt", "Two three.")
    ]


def dub(demo, *cues, **options):
    def clock(seconds):
        return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", ",")

    Path("a.srt").write_text("".join(f"1\n{clock(a)} --> {clock(b)}\n{text}\n\n" for a, b, text in cues))
    result = demo.save(read_document("a.srt"), "a.wav", keep_timing=True, seed=0, **options)
    sound = np.flatnonzero(np.abs(soundfile.read("a.wav")[0]) > 0.005) / 24_000
    runs = np.split(sound, np.flatnonzero(np.diff(sound) > 0.6) + 1)
    return result, [(run[0], run[-1]) for run in runs]


@pytest.mark.parametrize("loudness", [None, -20])
def test_cues_start_at_their_own_times(demo, generated, loudness):
    cues = (5.25, 8, "Hello world"), (20, 22, "good morning."), (95, 97.5, "[Music] Thanks.")
    result, runs = dub(demo, *cues, loudness=loudness)
    assert [start for start, _ in runs] == pytest.approx([5.25, 20, 95], abs=0.05)
    assert [word.start for word in result.words[::2]] == pytest.approx([5.25, 20, 95], abs=0.05)
    assert (result.duration, result.too_long) == (97.5, ())
    assert [text for text, _ in generated] == ["Hello world,", "good morning.", "Thanks."]


def test_a_long_cue_is_sped_up_and_listed_if_it_still_does_not_fit(demo, caplog):
    text = "One two three four."
    ((start, end),) = dub(demo, (0, 9, text))[1]
    natural = end - start
    result, (fits, too_long) = dub(demo, (1, 1 + natural / 1.15, text), (10, 11, text))
    assert fits[1] == pytest.approx(1 + natural / 1.15, abs=0.06)
    assert too_long[1] - too_long[0] == pytest.approx(natural / 1.25, abs=0.06)
    assert result.too_long == ((10, text),)
    assert "the cue at 0:00:10 ends 0.8 s late" in caplog.text
    true = true_starts("one two three four", 1.25)
    assert [word.start for word in result.words[4:]] == pytest.approx(10 + true - true[0], abs=0.12)


def test_overlapping_and_unordered_cues_lose_no_words(demo, generated):
    cues = (6, 7, "Five."), (1, 3, "One two."), (1, 3, "Three."), (2, 1.5, "Four."), (4, 5, "")
    result, _ = dub(demo, *cues, keep_resume=True)
    assert [word.text for word in result.words] == ["One", "two.", "Three.", "Four.", "Five."]
    assert result.words[-1].start == pytest.approx(6, abs=0.05)
    before, _ = Path("a.wav").read_bytes(), generated.clear()
    again = demo.save(read_document("a.srt"), "a.wav", resume=True)  # It remembers keep_timing.
    assert (generated, len(Path("a.wav").read_bytes()), again.words) == ([], len(before), result.words)


def test_keep_timing_needs_a_subtitle_file_and_one_output(demo):
    Path("a.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nOne.\n")
    Path("late.srt").write_text("1\n99:00:01,000 --> 99:00:02,000\nOne.\n")
    Path("a.md").write_text("One.")
    for text, output in [("a.md", "a.wav"), ("a.srt", "c/"), ("late.srt", "a.wav"), (None, "a.wav")]:
        with pytest.raises(InputError, match="timing"):
            demo.save(read_document(text) if text else "One.", output, keep_timing=True)
