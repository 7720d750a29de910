"""A whole text is parsed once, and its checks see what its segments see."""

import subprocess
import sys

import pytest

from fast_tts import InputError, read_document
from fast_tts.text.cast import Cast
from fast_tts.text.items import Pause
from fast_tts.text.normalize import TextNormalizer
from fast_tts.text.parsed import ParsedText
from fast_tts.text.segments import Segment, Segmenter
from fast_tts.text.words import NothingToSay


def only_ryan(name):
    if name != "Ryan":
        raise InputError(f"unknown voice {name}")


@pytest.fixture
def parsed_sizes(monkeypatch):
    sizes, read = [], TextNormalizer._append

    def counting(normalizer, text, **options):
        sizes.append(len(text))
        return read(normalizer, text, **options)

    monkeypatch.setattr(TextNormalizer, "_append", counting)
    return sizes


def test_a_long_text_is_parsed_as_far_as_it_is_read_and_only_once(parsed_sizes):
    text = "It rained. [pause 1s] " * 500 + "[voice Ryan] It stopped."
    parsed = ParsedText(text)
    parsed.check(only_ryan)
    assert next(Segmenter(300, None).of(parsed)).text == "It rained."
    assert sum(parsed_sizes) <= 2000
    assert list(Segmenter(300, None).of(parsed)) == list(Segmenter(300, None).of(parsed))
    assert (parsed.voice_names, parsed.left_out) == (["Ryan"], "")
    assert sum(parsed_sizes) == len(text) + 1  # Its end counts as a line break.


def test_a_document_is_not_parsed_again(tmp_path, parsed_sizes):
    (tmp_path / "a.md").write_text("Type `[voice Ann]` or `[pause 90s]`.\n\n**Bo:** Fine.\n\nDone.")
    document = read_document(tmp_path / "a.md")
    parsed_sizes.clear()
    parsed = ParsedText(document, cast=Cast({"Bo": "Ryan"}))
    parsed.check(only_ryan)
    items = [(i.text, i.voice) if isinstance(i, Segment) else i for i in Segmenter(300, None).of(parsed)]
    assert items == [
        *(("Type [voice Ann] or [pause 90s].", None), Pause(0.4)),
        *(("Fine.", "Ryan"), Pause(0.4), ("Done.", None)),
    ]
    assert sum(parsed_sizes) == 0


@pytest.mark.parametrize("tag", ["[pause 90s]", "[voice Ann]"])
def test_a_wrong_tag_is_refused_unless_it_is_in_code(tag):
    start = "It rained. " * 300
    parsed = ParsedText(f"{start}{tag} Then.")
    for _ in range(2):
        with pytest.raises(InputError, match=r"too long|unknown voice Ann"):
            parsed.check(only_ryan)
    in_code = ParsedText(f"{start}`{tag}`\n```\n{tag}\n```\nThen.")
    in_code.check(only_ryan)
    assert (in_code.voice_names, in_code.left_out) == ([], "left out: code (2 words)")


@pytest.mark.parametrize(
    ("text", "message"),
    [("[pause 1s] ***", "digits$"), ("```\nx = 1\n```", r"code \(2 words\)"), ("", "digits$")],
)
def test_nothing_to_say(text, message):
    with pytest.raises(NothingToSay, match=message):
        ParsedText(text).check()


def test_a_plain_string_needs_no_library_for_documents():
    libraries = {"anydoc", "lxml", "pypdfium2", "selectolax", "tinycss2", "trafilatura", "w3lib"}
    code = "import sys, fast_tts.engine; fast_tts.split_segments('Hello **you**.'); print(*sys.modules)"
    assert not libraries & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_a_plain_text_has_no_tags():
    parsed = ParsedText.plain("Type [voice Ann] or **[pause 90s]**.")
    parsed.check(only_ryan)
    assert [segment.text for segment in Segmenter(300, None).of(parsed)] == [parsed.text]


def test_a_document_knows_its_file_and_all_its_chapters(tmp_path, monkeypatch):
    (tmp_path / "a.md").write_text(
        "---\ntitle: Rain\nauthor: Bo\n---\n# One\n\nIt came.\n\n# Two\n\nIt went."
    )
    monkeypatch.chdir(tmp_path)
    part = read_document("a.md", chapters="2")
    assert (part.source, part.title, part.author, part.cover) == (tmp_path / "a.md", "Rain", "Bo", None)
    assert (part, part.chapter_count) == ("Two [pause 0.7s]\n\nIt went.", 2)
    assert part.whole() == read_document("a.md")
    assert [chapter.title for chapter in part.whole().chapters] == ["One", "Two"]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("layout", ["{}", "<ol><li>{}</li></ol>"])
def test_a_tag_whose_name_is_no_voice_is_text(raw, layout):
    text = layout.format("Leave a [voice message] now. [voice Ryan] Beep.")
    parsed = ParsedText(text, raw, is_voice="Ryan".__eq__)
    parsed.check(only_ryan)
    assert parsed.voice_names == ["Ryan"]
    for source in (parsed, text):
        first, second = Segmenter(300, None, raw=raw, is_voice="Ryan".__eq__).of(source)
        assert (first.text.endswith("a [voice message] now."), first.voice, second.voice) == (
            True,
            None,
            "Ryan",
        )
