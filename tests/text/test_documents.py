import zipfile

import pytest

from fast_tts import InputError, read_document
from fast_tts.text.segments import Segment, Segmenter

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


def spoken(path, encoding=None):
    items = Segmenter(300, None).of(read_document(path, encoding))
    return [item.text if isinstance(item, Segment) else item.seconds for item in items]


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
        *("1999. That was the year.", 0.4, "Buy milk", 0.4, "Name, Age", 0.4, "Ann, 31", 1.0, "7. The end"),
    ]
    assert caplog.messages == ["fenced code is not spoken (blocks: 1)"]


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
    assert spoken(tmp_path / "a.txt") == [lines[0], 0.4, lines[1].strip()]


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
        ("a.txt", lambda path: path.mkdir(), "Is a directory"),
        ("a.txt", lambda path: path.write_bytes(b"a" * 32_000_001), "over 32 MB"),
        ("a.PDF", lambda path: path.write_text("%PDF-1.4"), "save it as plain text"),
        ("a.epub", lambda path: path.write_text("Hello"), "not a whole EPUB"),
        ("a.epub", lambda path: write_epub(path, dict(list(CHAPTERS.items())[:1])), "not a whole EPUB"),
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
