"""Web pages and EPUB books."""

import pytest

from fast_tts import InputError, read_document
from tests.support.documents import page, spoken, words, write_book

STORY = "The river rose through the night, and by morning the lower town stood in a metre of water."
MENU = "".join(f'<li><a href="/{name}">{name}</a></li>' for name in ("Home", "World", "Sport"))
ARTICLE = f"""<h1>Flood</h1><p>By a reporter</p><div class="share-tools">Share this</div><p>{STORY}</p>
<h2>Help<span class="mw-editsection">[<a href="/e">edit</a>]</span></h2><p>Boats came.<sup><a href="#c">[1]</a></sup></p>
<h2>References</h2><ol class="references"><li id="c">A newspaper of that week.</li></ol>"""


@pytest.mark.parametrize(
    "layout",
    [
        "<header><h1>Daily</h1><ul>{menu}</ul></header><main><article>{article}</article><p>More soon</p></main>",
        "<div><p>Tuesday</p><ul>{menu}</ul></div><div>{article}</div><ul>{menu}</ul>",
        "<form><div class='has-sidebar menu-open'>{article}<aside>Most read.</aside></div></form>",
        "<style>.x {{display: none}} @media print {{p {{display: none}}}}</style><p class=x>Ad.</p>{article}",
        "<div id='cookie-notice'>We use cookies.</div><div aria-hidden='true'>{article}</div>",
    ],
)
def test_only_the_article_of_a_page_is_spoken(tmp_path, layout):
    (file := tmp_path / "a.html").write_text(layout.format(menu=MENU, article=ARTICLE))
    assert words(file) == f"Flood By a reporter {STORY} Help Boats came."
    assert "Share this" in words(file, read_all=True)


def test_hidden_text_and_navigation_are_never_spoken(tmp_path, caplog):
    (file := tmp_path / "a.html").write_text("<nav>Go home</nav><p>Hello <i hidden>secret</i> there.</p>")
    assert words(file, read_all=True) == "Hello there."
    assert caplog.messages == ["left out: navigation (2 words), hidden text (1 word)"]


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("10<sup>3</sup> l, 5 m<sup>2</sup>, H<sub>2</sub>O", "10^3 l, 5 m², H2O"),
        ("1<sup>1</sup>/<sub>2</sub> cups", "1 1/2 cups"),
        ("In 1932<a href='#n'>4</a> or <a href='#p'>12</a> days", "In 1932 or 12 days"),
        ("<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> of it", "1/2 of it"),
        (
            "so<span epub:type='pagebreak'/>me <a epub:type='noteref' href='#n'>real words</a>",
            "some real words",
        ),
        ('<table><tr><td>Ann</td><td>"</td><td><p>31</p></td></tr></table>', "Ann, 31"),
        ("<epub:switch><epub:case>C</epub:case><epub:default>Water</epub:default></epub:switch>", "Water"),
    ],
)
def test_inline_markup(tmp_path, body, text):
    assert words(write_book(tmp_path / "a.epub", {"a.xhtml": body})) == text


def test_a_page_may_state_its_encoding(tmp_path):
    (tmp_path / "a.htm").write_bytes('<meta charset="windows-1251"><p>Привет</p>'.encode("cp1251"))
    assert words(tmp_path / "a.htm") == "Привет"


def test_each_file_of_a_book_has_its_own_encoding(tmp_path):
    pages = {"a.xhtml": page("<p>Déjà vu.</p>", "utf-16"), "b.xhtml": page("<p>你好吗。</p>", "gb2312")}
    book = write_book(tmp_path / "a.epub", pages, metadata="<dc:title>书名</dc:title>", encoding="gb2312")
    assert (words(book), read_document(book).document.title) == ("Déjà vu. 你好吗。", "书名")


def test_missing_pages_other_cases_and_fallbacks(tmp_path, caplog):
    items = '<item id="art" href="a.svg" media-type="image/svg+xml" fallback="text"/><item id="text" href="t.xhtml"/>'
    files = {"b.xhtml": page("<h2>I</h2><p>First.</p><hr/>"), "t.xhtml": page("A picture.")}
    book = write_book(tmp_path / "a.epub", {"gone.xhtml": None, "B.XHTML": None, "art": None}, files, items)
    with pytest.raises(InputError, match=r"lacks pages \(1\): gone.xhtml; --skip-unreadable"):
        read_document(book)
    caplog.clear()
    assert spoken(book, skip_unreadable=True) == ["I", 0.7, "First.", 1.5, "A picture."]
    assert [message.split("a.epub ")[1] for message in caplog.messages] == [
        "names pages in another case (1): b.xhtml",
        "lacks pages (1): gone.xhtml",
    ]


NAV = '<nav epub:type="toc"><ol><li><a href="1.xhtml">One</a></li><li><a href="1.xhtml#b">Two</a></li></ol></nav>'
POINT = '<navPoint><navLabel><text>{}</text></navLabel><content src="{}"/></navPoint>'
NCX = f"<ncx><navMap>{POINT.format('One', '1.xhtml')}{POINT.format('Two', '1.xhtml#b')}</navMap></ncx>"


@pytest.mark.parametrize(
    ("item", "outline"),
    [('properties="nav"', page(NAV)), ('media-type="application/x-dtbncx+xml"', NCX)],
    ids=["EPUB 3", "EPUB 2"],
)
def test_a_books_matter_chapters_and_metadata(tmp_path, item, outline):
    pages = {
        "rights.xhtml": "<p>First published in 2001</p><p>© A Press. All rights reserved.</p>",
        "list.xhtml": f"<h1>In this book</h1><ul>{MENU}</ul>",
        "1.xhtml": '<p>It began.</p><p id="b">It ended.</p>',
        "last.xhtml": "<p>Set in Garamond.</p>",
    }
    book = write_book(
        tmp_path / "a.epub",
        pages,
        {"outline": outline, "c.png": b"picture"},
        f'<item id="o" href="outline" {item}/><item id="c" href="c.png" media-type="image/png"/>',
        '<dc:creator>A. Writer</dc:creator><meta name="cover" content="c"/>',
        '<reference type="colophon" href="last.xhtml"/>',
    )
    assert words(book) == "It began. It ended."
    document = read_document(book).document
    assert (document.author, document.cover) == ("A. Writer", b"picture")
    assert [chapter.title for chapter in document.chapters] == ["One", "Two"]
    assert document.blocks[document.chapters[1].start].text == "It ended."
