import zipfile

import docx
import pytest
from reportlab.pdfgen.canvas import Canvas

from fast_tts import InputError, read_document
from fast_tts.text.words import written_words
from tests.support.documents import spoken, words, write_book

PROSE = "Café society\n\nIt was a well-\nknown place,\nopen late.\n\n\n[pause 2s]\n\nWe left.\n"
SPOKEN = ["Café society", 0.4, "It was a well-known place, open late.", 2, "We left."]
MARKDOWN = """\
---
title: Not spoken
---
# The **plan**

See [the report](https://example.com "title")[^1] &amp; ![a chart](a.png) **注意：**不要

    Indented prose is
    spoken.

<div>So is <b>this</b>.<!-- not this --><script>nor(this)</script></div>

```python
print("not spoken")
```

1999. That was the year.

- [x] Buy milk

| Name | Age |
| --- | --- |
| Ann | 31 |

## 7

The end
"""


def write_epub(path, chapters, extra=()):
    items = "".join(
        f'<item id="c{n}" href="{href}" media-type="application/xhtml+xml"/>'
        for n, href in enumerate(chapters)
    )
    spine = '<itemref idref="nav"/><itemref idref="c1"/>'
    spine += '<itemref idref="c2" linear="no"/><itemref idref="c0"/>'
    files = {
        "META-INF/container.xml": '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
        '<rootfiles><rootfile full-path="book/package.opf"/></rootfiles></container>',
        "book/package.opf": f'<package xmlns="http://www.idpf.org/2007/opf"><manifest>{items}'
        f'<item id="nav" href="nav.xhtml" properties="nav"/></manifest><spine>{spine}</spine></package>',
        **dict(chapters.values()),
        **dict(extra),
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for name, text in files.items():
            book.writestr(name, text)
    return path


CHAPTERS = {
    "../last%20one.xhtml": (
        "last one.xhtml",
        "<p><ruby>漢字<rp>(</rp><rt>かんじ</rt><rp>)</rp></ruby>です。</p>",
    ),
    "first.xhtml": (
        "book/first.xhtml",
        '<?xml version="1.0"?><html><head><title/><style>p {}</style></head><body><h1>Dawn</h1>'
        '<p>It be<i>gan</i>&#8230;<a epub:type="noteref">1</a><br/>slowly.</p></body></html>',
    ),
    "notes.xhtml": ("book/notes.xhtml", "<p>A note.</p>"),
}


@pytest.mark.parametrize(
    ("name", "data", "encoding"),
    [
        ("a.txt", PROSE.encode(), None),
        ("A.TXT", PROSE.replace("\n", "\r\n").encode("utf-8-sig"), None),
        ("README", PROSE.replace("\n", "\r").replace("é", "e\u0301").encode(), None),
        ("A.MD", PROSE.encode("utf-8-sig"), "utf8"),
        ("a.txt", PROSE.encode("utf-16"), "utf-16"),
        ("a.md", ("\ufeff" + PROSE).encode("utf-16-le"), "UTF-16LE"),
        ("a.txt", PROSE.encode("cp1252"), "cp1252"),
    ],
)
def test_files_as_people_save_them(tmp_path, name, data, encoding):
    (tmp_path / name).write_bytes(data)
    assert spoken(tmp_path / name, encoding) == SPOKEN


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_another_encoding_is_refused_with_the_flag(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes(PROSE.encode(encoding))
    with pytest.raises(InputError, match=r"not UTF-8.*--encoding"):
        read_document(tmp_path / "a.txt")


def test_markdown(tmp_path, caplog):
    (tmp_path / "a.md").write_text(MARKDOWN, "utf-8")
    assert spoken(tmp_path / "a.md") == [
        *(
            "The plan",
            0.7,
            "See the report & 注意：不要",
            0.4,
            "Indented prose is spoken.",
            0.4,
            "So is this.",
            0.4,
        ),
        *(
            "1999. That was the year.",
            0.4,
            "Buy milk",
            0.4,
            "Name, Age",
            0.4,
            "Ann, 31",
            1.0,
            "7",
            0.7,
            "The end",
        ),
    ]
    assert caplog.messages == [
        "left out: front matter (3 words), code (3 words), descriptions of pictures (2 words), "
        "citation marks (1 word); --read-all (read_all=True) reads more"
    ]


def test_a_tag_that_is_named_or_left_open_hides_nothing_after_it(tmp_path):
    (tmp_path / "a.md").write_text("Add a <script> tag to List<String>, <b>now</b>.\n\nThen go.")
    assert spoken(tmp_path / "a.md") == ["Add a <script> tag to List<String>, now.", 0.4, "Then go."]
    (tmp_path / "a.html").write_text("<p>One page<span epub:type='pagebreak'>12</p><p>Then go.</p>")
    assert spoken(tmp_path / "a.html") == ["One page", 0.4, "Then go."]


@pytest.mark.parametrize(
    "lines", [["第二章 开始", "\u3000\u3000他走了。"], ["Chapter two", "He walked on and on. " * 9 + "Yes."]]
)
def test_a_paragraph_to_a_line(tmp_path, lines):
    (tmp_path / "a.txt").write_text("\n".join(lines), "utf-8")
    assert spoken(tmp_path / "a.txt") == [lines[0], 0.7, lines[1].strip()]


def test_epub(tmp_path):
    assert spoken(write_epub(tmp_path / "A.EPUB", CHAPTERS)) == [
        "Dawn",
        0.7,
        "It began… slowly.",
        0.4,
        "漢字です。",
    ]


LOCK = '<encryption><CipherReference xmlns="urn:x" URI="book/first.xhtml"/></encryption>'


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.txt", lambda path: path.write_text("[pause 1s] ***"), "nothing to say"),
        ("a.txt", lambda path: path.mkdir(), "cannot read"),
        ("a.txt", lambda path: path.write_bytes(b"a" * 32_000_001), "over 32 MB"),
        ("a.RTF", lambda path: path.write_text("{"), "save it as plain text"),
        ("a.PDF", lambda path: path.write_text("%PDF-1.4"), "not a whole PDF"),
        ("a.docx", lambda path: path.write_text("Hello"), "not a whole Word document"),
        ("a.html", lambda path: path.write_text("<div>" * 200_000), "nested over 1000"),
        ("a.md", lambda path: path.write_text("```\nx = 1\n```"), r"code \(2 words\); --read-all"),
        ("a.epub", lambda path: path.write_text("Hello"), "not a whole EPUB"),
        ("a.epub", lambda path: write_epub(path, {}), "not a whole EPUB"),
        ("a.epub", lambda path: write_epub(path, CHAPTERS, {"META-INF/encryption.xml": LOCK}), "DRM"),
        (
            "a.epub",
            lambda path: write_epub(path, CHAPTERS, {"last one.xhtml": "a" * 32_000_001}),
            "over 32 MB",
        ),
    ],
)
def test_what_cannot_be_read(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(InputError, match=message):
        read_document(tmp_path / name)


def test_plain_text_has_headings_scene_breaks_and_whole_words(tmp_path):
    text = "CHAPTER I.\n\nA thou-\nsand well-\nknown men.\n\n~~~\n\nA _thousand_ more.\n\n * * *\n\n"
    (tmp_path / "a.txt").write_text(text + "Chapter two was long.\n\nII\n\nThe end.")
    assert spoken(tmp_path / "a.txt") == [
        *("CHAPTER I.", 0.7, "A thousand well-known men.", 1.5, "A thousand more.", 1.5),
        *("Chapter two was long.", 1.0, "II", 0.7, "The end."),
    ]


GUTENBERG = """\
The Project Gutenberg eBook of Rain

Title: Rain

Author: A. Writer

*** START OF THE PROJECT GUTENBERG EBOOK RAIN ***
Rain

Copyright 1901 by the publisher.

Contents

{contents}

CHAPTER I. The Cloud

It came from the west.

CHAPTER II. The Flood

It went to the east.

*** END OF THE PROJECT GUTENBERG EBOOK RAIN ***

Please donate.
"""


@pytest.mark.parametrize("separator", ["\n", "\n\n"])
@pytest.mark.parametrize(
    "entries", [("CHAPTER I. The Cloud", "CHAPTER II. The Flood"), ("I. The Cloud 1", "II. The Flood 9")]
)
def test_front_and_back_matter_is_counted_and_can_be_kept(tmp_path, caplog, entries, separator):
    (file := tmp_path / "a.txt").write_text(GUTENBERG.format(contents=separator.join(entries)))
    assert (
        words(file)
        == "Rain CHAPTER I. The Cloud It came from the west. CHAPTER II. The Flood It went to the east."
    )
    (report,) = caplog.messages
    assert (
        "licence (27 words), table of contents (9 words), imprint or colophon (5 words); --read-all" in report
    )
    document = read_document(file).document
    assert (document.title, document.author, len(document.chapters)) == ("Rain", "A. Writer", 2)
    assert written_words(words(file, read_all=True)) == written_words(file.read_text())


def test_a_list_under_the_title_contents_is_not_always_a_table_of_contents(tmp_path):
    (tmp_path / "a.md").write_text("# Contents\n\n- Two cables\n- One charger\n\n# Use\n\nPlug it in.")
    assert words(tmp_path / "a.md") == "Contents Two cables One charger Use Plug it in."


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.srt", "1\r\n00:00:01,000 --> 00:00:02,000\r\n{\\an8}<i>It was</i>\r\n\r\n2\r\n00:00:02,000 --> 00:00:03,000"
         "\r\n1984\r\n&amp; cold.\r\n3\r\n00:00:09,000 --> 00:00:10,000\r\n- Yes. Go.\r\n"),
        ("a.vtt", "WEBVTT - a film\n\nNOTE unspoken\n\nintro\n00:01.000 --> 00:02.000 align:start\n<v Ann>It was\n\nnext\n"
         "00:02.000 --> 00:03.000\n1984 &amp; cold.\n\nNOTE too\n\n00:09.000 --> 00:10.000\nYes. Go."),
    ],
)  # fmt: skip
def test_subtitles(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert spoken(tmp_path / name) == ["It was 1984 & cold.", 0.4, "Yes. Go."]


def test_the_language_that_a_file_states(tmp_path):
    (tmp_path / "a.html").write_text('<html lang="fr-CA"><p>Allo.</p>')
    (tmp_path / "a.txt").write_text("Hello.")
    write_book(tmp_path / "a.epub", {"a.xhtml": "Hallo."}, metadata="<dc:language>de</dc:language>")
    canvas = Canvas(str(tmp_path / "a.pdf"), lang="it-IT")
    canvas.drawString(72, 700, "Ciao.")
    canvas.save()
    document = docx.Document()
    document.add_paragraph("Hello.")
    document.save(tmp_path / "a.docx")
    stated = [
        read_document(tmp_path / f"a.{kind}").language for kind in ("html", "txt", "epub", "pdf", "docx")
    ]
    assert stated == ["fr-CA", "", "de", "it-IT", "en-US"]
