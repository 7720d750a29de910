"""What web pages, books and subtitles hold beside their text, and what only looks like that."""

import pytest

from fast_tts import InputError, read_document
from tests.support.documents import page, words, write_book

ONE = "The mill stood idle for forty years, until a family from the coast bought it and mended the wheel."
TWO = "They grind rye on Mondays and wheat on Fridays, and sell the flour from a table beside the stream."
THREE = "Visitors may climb to the loft, where the old sacks still hang from the beams above the stones."
BODY = f"<p>{ONE}</p><p>{TWO}</p><p>{THREE}</p>"
TEXT = f"{ONE} {TWO} {THREE}"
NAV = '<nav><a href="/">Home</a></nav>'


def of_file(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return words(tmp_path / name, **options)


@pytest.mark.parametrize(
    "rest",
    [
        '<div id="respond"><h3>Have your say</h3><p>We never show your address.</p></div>',
        '<div><h3>More for you</h3><p><a href="/b">The bakery</a></p><p>A baker tells us about her day.</p></div>',
        '<section id="comments"><h2>Comments</h2><p>Bo says that it is good.</p><form></form></section>',
        "<figure><img src=a.png><figcaption>The wheel in 1920.</figcaption></figure>",
    ],
    ids=["comment form", "teaser", "comments", "caption"],
)
def test_what_follows_an_article_is_left_out_and_counted(tmp_path, rest):
    html = f"{NAV}<article><h1>The mill</h1>{BODY}</article>{rest}"
    assert of_file(tmp_path, "a.html", html) == f"The mill {TEXT}"
    left_out = read_document(tmp_path / "a.html").document.left_out()
    assert left_out.total() == 1 + len(words(tmp_path / "a.html", read_all=True).split()) - len(
        f"The mill {TEXT}".split()
    )


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (f'{BODY}<div id="share-the-work"><h2>Share the work</h2><p>All take turns.</p></div>', f"{TEXT} Share the work All take turns."),
        (f'{BODY}<div id="sharing-water"><h2>3. Sharing it</h2><p id="related-work">All take turns.</p></div>', f"{TEXT} 3. Sharing it All take turns."),
        (f"<h1>Mill</h1><noscript>{BODY}</noscript><noscript>Please turn on JavaScript to see all of this page.</noscript>", f"Mill {TEXT}"),
        (f"{BODY}<noscript><p>{ONE}</p></noscript>", TEXT),
        (f"{BODY}<figure><figcaption>The wheel.</figcaption></figure>", f"{TEXT} The wheel."),
        (f"{NAV}<h1>Mill</h1><div>It runs again.</div><article>{BODY}<p>Go!</p></article>", f"Mill It runs again. {TEXT} Go!"),
    ],
    ids=["section's name", "section's subject", "noscript", "copy in noscript", "caption of a plain document", "short lines"],
)  # fmt: skip
def test_prose_that_looks_like_something_else_is_spoken(tmp_path, html, text):
    assert of_file(tmp_path, "a.html", html) == text


def test_prompts_inside_an_article_are_left_out(tmp_path):
    prompts = '<p>Read also: <a href="/b">The bakery on the hill has a new oven and a new owner</a></p><h3>Share this:</h3>'
    html = f"{NAV}<article>{BODY}{prompts}<p>Read more: it is good for you.</p><p>{ONE.upper()}</p></article>"
    assert of_file(tmp_path, "a.html", html) == f"{TEXT} Read more: it is good for you. {ONE.upper()}"


def test_a_few_bad_bytes_are_passed_over_but_a_wrong_encoding_is_refused(tmp_path, caplog):
    assert of_file(tmp_path, "a.html", b"<!-- \xe4 -->" + "<p>Süße Grüße.</p>".encode()) == "Süße Grüße."
    assert of_file(tmp_path, "a.html", b"<meta charset=utf-8><p>Tea \xff time.</p>") == "Tea time."
    assert "has bytes that are not utf-8 (1)" in caplog.text
    late = f"<!--{' ' * 5000}--><meta charset=windows-1251><p>Привет</p>"
    assert of_file(tmp_path, "a.html", late.encode("cp1251")) == "Привет"
    for wrong in (
        "<meta charset=utf-8><p>Привет, мельница</p>".encode("cp1251"),
        "<p>Café</p>".encode("cp1252"),
    ):
        with pytest.raises(InputError, match="--encoding"):
            of_file(tmp_path, "a.html", wrong)


@pytest.mark.parametrize(
    ("css", "is_hidden"),
    [
        ("p.x, h1 { color: red; DISPLAY : none }", True),
        ("div > p:last-child { visibility: hidden }", True),
        (".x { display: none } p { display: block }", True),
        ('@import url("../more.css");', True),
        (".x { display: none } @media amzn-mobi { .x { display: block } }", True),
        (".x { display: none } div .x { display: block }", False),
        (".x { display: none } @media (min-width: 9em) { .x { display: block } }", False),
        ("@media print { .x { display: none } } /* .x { display: none } */", False),
        (".x::before, body, $? { display: none }", False),
    ],
)
def test_a_books_stylesheet(tmp_path, css, is_hidden):
    body = page('<div><p>Shown.</p><p class="x">Other.</p></div>')
    links = b'<link rel="stylesheet" href="css/a.css"/><link rel="stylesheet" href="gone.css"/>'
    files = {"css/a.css": css, "more.css": '@import "css/a.css"; .x { display: none }'}
    book = write_book(tmp_path / "a.epub", {"a.xhtml": body.replace(b"<title/>", links)}, files)
    assert words(book) == ("Shown." if is_hidden else "Shown. Other.")


def test_notes_that_link_back_and_line_numbers(tmp_path):
    pages = {
        "a.xhtml": '<p>It froze.<sup id="r1"><a href="#n1">1</a></sup> It thawed.<a id="r2" href="n.xhtml#n2">[2]</a></p>'
        '<p>The reeds bend low<span class="line-number">25</span></p><p id="n1">[<a href="#r1">1</a>] In 1895.</p>'
        '<p><a id="v3" href="n.xhtml#n3">3</a> A verse.</p>',
        "n.xhtml": '<p id="n2">In March. <a href="a.xhtml#r2">↩</a></p>',
    }
    book = write_book(tmp_path / "a.epub", pages)
    assert words(book) == "It froze. It thawed. The reeds bend low 3 A verse."
    assert "In 1895." in words(book, read_all=True)


def test_a_page_that_only_the_navigation_names_is_missing_too(tmp_path):
    entries = [("1.xhtml", "One"), ("2.xhtml#top", "Two"), ("https://example.com/shop", "Shop")]
    nav = page(
        "<nav><ol>" + "".join(f'<li><a href="{to}">{title}</a></li>' for to, title in entries) + "</ol></nav>"
    )
    item = '<item id="n" href="nav" properties="nav"/>'
    book = write_book(tmp_path / "a.epub", {"1.xhtml": "It began."}, {"nav": nav}, item)
    with pytest.raises(InputError, match=r"lacks pages \(1\): 2.xhtml \(Two\); --skip-unreadable"):
        read_document(book)
    assert words(book, skip_unreadable=True) == "It began."


def test_a_story_may_quote_a_legal_notice(tmp_path):
    story = "Keep out. All rights reserved. She read the board twice and climbed the fence."
    notice = "Copyright 2001 A. Writer. All rights reserved. It may not be copied without our permission."
    assert of_file(tmp_path, "a.txt", f"{notice}\n\n{story}") == story


def test_sounds_and_marks_in_subtitles(tmp_path, caplog):
    cues = [
        "[Music]",
        ">> Is it you? >> Yes (I think).",
        "- (wind howls)\n- (SIGHS) Press [1].",
        "♪ La la. ♪ [pause 1s]",
    ]
    text = "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\n{cue}\n\n" for n, cue in enumerate(cues, 1))
    assert of_file(tmp_path, "a.srt", text) == "Is it you? Yes (I think). Press [1]. La la."
    assert caplog.messages == ["left out: descriptions of sounds (4 words)"]
