"""Many texts to many files."""

import json
from pathlib import Path

import pytest
import soundfile

from fast_tts import InputError
from fast_tts.text.batch_file import Row, read_batch_file
from tests.support.speech import snr_db

FLAGS = ("-o", "out/", "--max-new-tokens", "3")


def manifest():
    return [json.loads(line) for line in Path("out/manifest.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'Name,Text,Speaker\r\nx,"Hi, é",Ryan\r\n'),
        ("a.csv", "\ufeffsep=;\nname;text;voice\n\nx;Hi, é;Ryan\n;;\n"),
        ("a.tsv", "text\tname\tspeaker\tnotes\nHi, é\tx\tRyan\tany"),
        ("a.csv", 'Text,,\nName,Text,Speaker\nx,"Hi, é",Ryan'),
        ("a.csv", '```csv\nname,text,speaker\nx,"Hi, é",Ryan\n```\n'),
        ("a.txt", "Lines of act 1\nname\ttext\tspeaker\nx\tHi, é\tRyan"),
        ("a.jsonl", '\n{"text": "Hi, é", "name": "x", "speaker": "Ryan", "language": null}\n'),
    ],
)
def test_tables_as_programs_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert [row[1:] for row in read_batch_file(tmp_path / name, None)] == [Row(0, "Hi, é", "x", "Ryan")[1:]]


def test_excels_unicode_text(tmp_path):
    for content in ('name\ttext\r\nx\t"Say ""é"""\r\n', 'text\r\n"Say ""é"""\r\n'):
        (tmp_path / "a.txt").write_bytes(content.encode("utf-16"))
        assert [row.text for row in read_batch_file(tmp_path / "a.txt", None)] == ['Say "é"']


@pytest.mark.parametrize("texts", [['"Hi," she said.', "Bye."], ['"It began', 'and it ended."', "Bye."]])
def test_quotation_marks_in_a_tsv_file_are_text(tmp_path, texts):
    (tmp_path / "a.tsv").write_text("name\ttext\n" + "\n".join(f"x\t{text}" for text in texts))
    assert [row.text for row in read_batch_file(tmp_path / "a.tsv", None)] == texts


def test_a_dry_run_shows_the_spoken_words_and_names_unused_columns(run, no_model_may_load):
    Path("a.csv").write_text(
        "name;text;speed;sped;note\nui/ok;Use **SQL** 🎉;1,5;2;x\nbad;Hi;fast;3;y", "utf-8"
    )
    Path("words.txt").write_text("SQL = sequel")
    _, out, (warning,) = run("--batch", "a.csv", "--dry-run", "--lexicon", "words.txt")
    assert out.decode().splitlines() == [
        "ui/ok\t\t\tUse sequel",
        "bad\t\t\tits speed is not a number: 'fast'",
    ]
    assert "not used: 'sped', 'note';" in warning


@pytest.mark.parametrize(
    ("content", "message"), [("Hello\nBye", "header row"), ('text\n"Hi\nBye', "line 2"), ("text", "no texts")]
)
def test_a_table_that_cannot_be_read(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_batch_file(tmp_path / "a.csv", None)


def test_only_new_changed_and_missing_rows_are_made_again(run, made_codes):
    Path("a.txt").write_text("One came.\n\nTwo came.\nThree came.\n")
    assert run("--batch", "a.txt", *FLAGS)[0] == 0
    assert [(e["file"], e["seconds"], e["finish_reason"]) for e in manifest()] == [
        (f"000{n}.wav", 0.16, "max_new_tokens") for n in (1, 2, 3)
    ]
    first = Path("out/0001.wav").read_bytes()
    Path("out/0003.wav").unlink()
    Path("a.txt").write_text("One came.\n\nTen came.\nThree came.\nFour came.")
    assert run("--batch", "a.txt", *FLAGS)[2][-1].startswith("1 done before, 3 written")
    assert (len(made_codes), len(manifest()), Path("out/0001.wav").read_bytes()) == (6, 4, first)


def test_bad_rows_do_not_stop_the_rest_and_names_stay_in_the_folder(run):
    text = '=1+1 "said"\u2028\\n.'
    rows = [{"text": text, "name": name} for name in ("../up", "/etc/x", "NUL", "a.wav", "A")]
    rows += [{"text": "Hi.", "speaker": "Nobody"}, {"text": "..."}, {"text": ["Hi."]}, {"text": "Last."}]
    Path("a.jsonl").write_text("{broken\n" + "\n".join(map(json.dumps, rows)))
    status, _, err = run("--batch", "a.jsonl", *FLAGS, "--format", "flac")
    assert (status, err[-1].partition(";")[0]) == (2, "5 failed, 5 written")
    assert Path("out/etc/x.flac").exists()
    assert [entry["line"] for entry in manifest() if "error" in entry] == [1, 6, 7, 8, 9]
    assert manifest()[1]["text"] == text
    assert sorted(path.name for path in Path().iterdir()) == ["a.jsonl", "out"]
    assert [soundfile.info(Path("out", entry["file"])).format for entry in manifest() if entry["file"]] == [
        "FLAC"
    ] * 5


def test_synthesize_batch_fills_the_slots_and_keeps_the_order(tts, batch_sizes):
    rows = [
        {"text": "The train left.", "max_new_tokens": frames, "speaker": "Ryan"} for frames in (20, 3, 9, 12)
    ]
    alone = [tts.synthesize(**row, seed=1).audio for row in rows]
    for audio, result in zip(alone, tts.synthesize_batch(rows, seed=1, speaker="Aiden"), strict=True):
        assert snr_db(audio, result.audio) > 80
    assert max(batch_sizes) > 2


def test_synthesize_batch_raises_or_yields_an_error_in_its_place(tts):
    texts = ["One.", "", "Two."]
    results = tts.synthesize_batch(texts, return_exceptions=True, max_new_tokens=2)
    assert [isinstance(result, InputError) for result in results] == [False, True, False]
    results = tts.synthesize_batch(texts, max_new_tokens=2)
    assert next(results).duration == 0.08
    with pytest.raises(InputError, match="nothing to say"):
        next(results)
    with pytest.raises(InputError, match="a list"):
        tts.synthesize_batch("One.")
