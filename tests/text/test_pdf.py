import random
import textwrap
from collections import Counter

import pytest
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont, stringWidth
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import PageBreak, Paragraph, SimpleDocTemplate

from fast_tts import CompatibilityError, InputError, read_document
from fast_tts.text import documents
from fast_tts.text.documents import pdf
from fast_tts.text.words import written_words
from tests.support.documents import words


def texts(file):
    return [(block.kind, block.text) for block in read_document(file).document.blocks if not block.left_out]


def test_a_pdfs_lines_and_pages_are_joined_without_its_running_heads(tmp_path, caplog):
    def decorate(canvas, template):
        canvas.setFont("Helvetica", 9)
        canvas.drawString(
            72, 800, "A Short History" if template.page % 2 else f"{template.page + 10} The River"
        )
        canvas.drawString(280, 30, f"Page {template.page}")

    styles, story, expected = getSampleStyleSheet(), [], []
    for chapter in ("The Source", "The Sea"):
        story.append(Paragraph(chapter, styles["Heading1"]))
        expected.append(("heading", chapter))
        for number in range(14):
            text = " ".join(
                f"Boat {n} passed the mill, and went on down to the bridge." for n in range(9 + number)
            )
            story.append(Paragraph(text, styles["BodyText"]))
            expected.append(("paragraph", text))
        story.append(PageBreak())
    SimpleDocTemplate(str(tmp_path / "a.pdf"), title="River").build(
        story, onFirstPage=decorate, onLaterPages=decorate
    )
    assert texts(tmp_path / "a.pdf") == expected
    assert "headers and stamps" in caplog.text


def test_hyphens_raised_numbers_and_notes_of_a_pdf(tmp_path):
    canvas = Canvas(str(tmp_path / "a.pdf"))
    for number, lines in enumerate(
        [["A thousand men, and then another thou-", "sand, crossed the well-"], ["known bridge."]]
    ):
        text = canvas.beginText(72, 700)
        text.textLines(lines)
        if number:
            text.textLine()
            text.textOut("It opened in 1932")
            text.setRise(4), text.setFont("Helvetica", 8), text.textOut("4")
            text.setRise(0), text.setFont("Helvetica", 12), text.textOut(" and stands.")
        canvas.drawText(text)
        if number:
            canvas.setFont("Helvetica", 8)
            canvas.drawString(72, 100, "4 Some say 1933.")
        canvas.showPage()
    canvas.save()
    assert words(tmp_path / "a.pdf") == (
        "A thousand men, and then another thousand, crossed the well-known bridge. "
        "It opened in 1932 and stands."
    )


@pytest.mark.parametrize(
    ("pages", "options", "message"),
    [
        (1, {}, "has no text; if it is a scan"),
        (1, {"encrypt": "x"}, "has a password"),
        (4, {}, "over 3 pages"),
    ],
)
def test_a_pdf_that_cannot_be_read(tmp_path, monkeypatch, pages, options, message):
    monkeypatch.setattr(pdf, "MOST_PAGES", 3)
    canvas = Canvas(str(tmp_path / "a.pdf"), **options)
    for _ in range(pages):
        canvas.showPage()
    canvas.save()
    with pytest.raises(InputError, match=message):
        read_document(tmp_path / "a.pdf")


@pytest.mark.parametrize("name", ["a.pdf", "a.docx"])
def test_a_missing_package_names_the_extra(monkeypatch, name):
    monkeypatch.setattr(documents, "find_spec", lambda name: None)
    with pytest.raises(CompatibilityError, match=r"qwen3-fast-tts\[documents\]"):
        read_document(name)


FIRST = (
    "The ferry left the island at six with a load of empty crates and one passenger, who sat in the bow "
    "and watched the harbour wall sink into the haze until nothing was left of it but the light."
)
SECOND = (
    "Her brother met the boat on the other side with a handcart, and they walked up through the town "
    "without a word, past the chapel and the shut school, to the house where both had been born."
)


def column(text, x=72, y=700, width=40, size=11):
    """Each wrapped line as (x, y, text, size)."""
    return [(x, y - 1.3 * size * n, line, size) for n, line in enumerate(textwrap.wrap(text, width))]


def draw(tmp_path, *pages, turn=0):
    """Write each page's (x, y, text, size, angle) in the order given."""
    canvas = Canvas(str(file := tmp_path / "a.pdf"), pagesize=(842, 842))
    for page in pages:
        canvas.translate(421, 421), canvas.rotate(turn), canvas.translate(-421, -421)
        for x, y, text, size, *angle in page:
            canvas.saveState()
            canvas.translate(x, y), canvas.rotate(sum(angle)), canvas.setFont("Helvetica", size)
            canvas.drawString(0, 0, text)
            canvas.restoreState()
        canvas.showPage()
    canvas.save()
    return file


def write_by_hand(file, *contents):
    """A PDF whose font does not name its glyphs below 32. For None, the page's object is missing."""
    names = "".join(f"/g{code}" for code in range(1, 32))
    font = f"<</Subtype/Type1/BaseFont/Times-Roman/FirstChar 1/LastChar 126/Widths[{'500 ' * 126}]/Encoding<</Differences[1{names}]>>>>"
    kids = " ".join(f"{10 + n} 0 R" for n in range(len(contents)))
    objects = {
        1: "<</Type/Catalog/Pages 2 0 R>>",
        2: f"<</Type/Pages/Kids[{kids}]/Count {len(contents)}>>",
        3: font,
    }
    for n, text in enumerate(contents):
        if text is not None:
            stream = f"BT /F 11 Tf 72 700 Td <{text.encode().hex()}> Tj ET"
            objects[10 + n] = (
                f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>/Contents {50 + n} 0 R>>"
            )
            objects[50 + n] = f"<</Length {len(stream)}>>stream\n{stream}\nendstream"
    body = "".join(f"{number} 0 obj\n{value}\nendobj\n" for number, value in objects.items())
    file.write_text(f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF")
    return file


@pytest.mark.parametrize("turn", [0, 90, 180])
@pytest.mark.parametrize("order", ["columns", "rows", "backwards", "right first", "shuffled"])
def test_columns_are_read_in_the_order_of_the_layout(tmp_path, order, turn):
    left, right = column(FIRST), column(SECOND, 320)
    title, end = (
        (200, 740, "Across the Sound and Home", 18),
        (72, 560, "This line runs on under both of the columns, from one edge to the other.", 11),
    )
    lines = [title, *left, *right, end]
    lines = {
        "rows": sorted(lines, key=lambda line: -line[1]),
        "backwards": lines[::-1],
        "right first": [end, *right, *left, title],
        "shuffled": random.Random(1).sample(lines, len(lines)),
    }.get(order, lines)
    assert words(draw(tmp_path, lines, turn=turn)) == f"{title[2]} {FIRST} {SECOND} {end[2]}"


def test_a_table_is_read_row_by_row_however_it_is_stored(tmp_path):
    rows = [
        ("Monday", "Bread and soup for all"),
        ("Tuesday", "Fish with potatoes"),
        ("Friday", "What is left over"),
    ]
    cells = [(72 + 150 * x, 700 - 16 * y, row[x], 11) for x in (0, 1) for y, row in enumerate(rows)]
    for stored in (cells, sorted(cells, key=lambda cell: -cell[1])):
        assert [text for _, text in texts(draw(tmp_path, stored))] == [" ".join(row) for row in rows]
    tall = column(FIRST) + column(SECOND, 320) + column(SECOND, 72, 600) + column(FIRST, 320, 600)
    assert words(draw(tmp_path, tall)) == f"{FIRST} {SECOND} {SECOND} {FIRST}"


@pytest.mark.parametrize(
    "marks",
    [
        [(100, 620, "CONFIDENTIAL", 50, 40)],
        [(80, 660, "COPY", 50)],
        [(25, 600, "Downloaded on 3 May", 9, 90)],
        [(45, line[1], str(n), 11) for n, line in enumerate(column(FIRST), 1)],
        [(320, line[1], str(n), 8) for n, line in enumerate(column(FIRST), 31)],
    ],
    ids=["watermark", "upright watermark", "stamp", "line numbers", "line numbers on the right"],
)
def test_marks_stay_out_of_sentences_and_are_counted(tmp_path, caplog, marks):
    file = draw(tmp_path, sorted(column(FIRST) + marks, key=lambda line: -line[1]))
    assert words(file) == FIRST
    assert f"stamps ({sum(len(mark[2].split()) for mark in marks)} word" in caplog.text


def test_the_numbers_of_a_list_and_a_turned_label_are_spoken(tmp_path):
    items = ["Lift the lid", "Add the water", "Wait for the bell", "Pour it out"]
    lines = [
        (x, 700 - 14 * n, text, 11)
        for n, item in enumerate(items)
        for x, text in ((72, str(n + 1)), (95, item))
    ]
    spoken = words(draw(tmp_path, [*lines, (300, 400, "Litres", 11, 90)]))
    assert (
        spoken.replace(".", "") == "1 Lift the lid 2 Add the water 3 Wait for the bell 4 Pour it out Litres"
    )


@pytest.mark.parametrize(
    ("foot", "head", "after"),
    [
        ([(72, 600, "1 It ran until 1961.", 8)], [], ""),
        ([(72, 500, "Figure 2: The harbour.", 11)], [], " Figure 2: The harbour."),
        (
            [],
            [(72, 760, "Table 1. Fares.", 9), (72, 740, "Child", 11), (200, 740, "4", 11)],
            " Table 1. Fares. Child 4",
        ),
        ([], [(72, 750, "A quiet crossing", 20)], " A quiet crossing"),
    ],
    ids=["footnote", "caption", "table", "pull quote"],
)
def test_a_sentence_is_finished_before_what_interrupts_it(tmp_path, foot, head, after):
    lines = column(FIRST)
    assert words(draw(tmp_path, lines[:3] + foot, head + lines[3:])) == FIRST + after
    beside = [(x + 300, *rest) for x, *rest in head + column(" ".join(line[2] for line in lines[3:]))]
    assert words(draw(tmp_path, lines[:3] + foot + beside)) == FIRST + after


@pytest.mark.parametrize(
    ("initial", "rest"),
    [("T", FIRST[1:]), ("A", FIRST[3:] + " The ferry sank."), ("A", "fter that, " + FIRST)],
)
def test_a_drop_cap_joins_its_word(tmp_path, initial, rest):
    lines = [(x + 34 * (n < 3), y, text.strip(), size) for n, (x, y, text, size) in enumerate(column(rest))]
    assert words(draw(tmp_path, [*lines, (72, lines[2][1], initial, 46)])) == initial + rest


@pytest.mark.parametrize("size", [9, 18], ids=["caption", "quotation"])
def test_text_under_a_picture_follows_the_sentence_that_it_interrupts(tmp_path, size):
    lines = column(FIRST, width=70)
    page = [lines[0], (150, 560, "At low tide", size), *((x, y - 170, *rest) for x, y, *rest in lines[1:])]
    assert words(draw(tmp_path, page)) == f"{FIRST} At low tide"


def test_accents_that_are_drawn_apart(tmp_path):
    x, pieces = 72, []
    for piece in ("Un caf", "´", "e et une cr", "`", "eme, gar", "¸", "con, 2^3 fois."):
        pieces.append((x + (len(piece) == 1), 700, piece, 11))
        x += stringWidth(piece, "Helvetica", 11) * (len(piece) > 1)
    assert words(draw(tmp_path, pieces)) == "Un café et une crème, garçon, 2^3 fois."


@pytest.mark.parametrize(
    ("end", "start", "word"),
    [("harmo-", "nium", "harmonium"), ("self-", "taught", "self-taught"), ("Anglo-", "Irish", "Anglo-Irish"),
     ("lumi-", "nous", "luminous"), ("low-", "er", "lower"),
     ("ferry-", "island", "ferry-island"), ("1914–", "1918", "1914–1918"), ("pre-", "and", "pre- and")],
)  # fmt: skip
def test_a_word_that_is_broken_at_the_end_of_a_line(tmp_path, end, start, word):
    lines = [
        (72, 700, f"The ferry to the island had one {end}", 11),
        (72, 686, f"{start} thing on board that day.", 11),
    ]
    assert f" one {word} thing " in words(draw(tmp_path, lines))


@pytest.mark.parametrize("codes", ["\x1b\x1c\x1d\x1e\x1f", "\x0b\x0c\x0d\x0e\x0f"], ids=["T1", "OT1"])
def test_the_ligatures_of_tex(tmp_path, codes):
    text = "The sta{} {}nd {}at tra{}c ba{}ing."
    file = write_by_hand(tmp_path / "a.pdf", text.format(*codes), codes[1])
    assert words(file) == "The staff find flat traffic baffling."


@pytest.mark.parametrize("page", [None, "\x01\x05\x06\x03" * 10], ids=["missing", "unknown characters"])
def test_a_page_that_cannot_be_read_is_named_and_needs_consent(tmp_path, caplog, page):
    file = write_by_hand(tmp_path / "a.pdf", "It began.", page, "It ended.")
    with pytest.raises(InputError, match=r"cannot be read \(1\): 2; --skip-unreadable"):
        read_document(file)
    assert words(file, skip_unreadable=True) == "It began. It ended."
    assert caplog.messages == [f"{file} has pages that cannot be read (1): 2"]


def test_japanese_that_runs_downwards(tmp_path):
    lines = ["朝の港には、霧が立ちこめて", "いたので、船は出なかったと", "祖父は何度も話してくれた。"]
    registerFont(UnicodeCIDFont("HeiseiMin-W3", isVertical=True))
    canvas = Canvas(str(tmp_path / "a.pdf"))
    canvas.setFont("HeiseiMin-W3", 12)
    for number, line in enumerate(lines):
        canvas.drawString(500 - 20 * number, 700, line)
    canvas.save()
    assert words(tmp_path / "a.pdf") == "".join(lines)


@pytest.mark.parametrize("seed", range(25))
def test_no_word_of_a_generated_pdf_is_lost_silently(tmp_path, seed):
    """The prose is spoken in order, and every other word is spoken or counted."""
    rng, prose, pages = random.Random(seed), [], []

    def new(count):
        return ["".join(rng.choices("bdgkmnprstaeiou", k=rng.randint(5, 8))) for _ in range(count)]

    columns = rng.randint(1, 3)
    for number in range(1, rng.randint(2, 4)):
        page = [(400, 25, str(number), 9), (72, 815, "Harbour Notes", 9)]
        for x in range(72, 72 + 240 * columns, 240):
            y = 740
            for _ in range(rng.randint(1, 3)):
                prose += (written := new(rng.randint(30, 60)))
                page += column(" ".join(written).capitalize() + ".", x, y, [80, 32, 30][columns - 1])
                y = page[-1][1] - 30
            page += [(x, 110, "3 " + " ".join(new(4)) + ".", 8)] * rng.randint(0, 1)
        page += [(200, 400, "PROOF", 70, 45)] * rng.randint(0, 1)
        pages.append(rng.choice([page, page[::-1], sorted(page, key=lambda line: -line[1])]))
    file = draw(tmp_path, *pages)
    heard, wanted = written_words(words(file).lower()), set(prose)
    assert [word for word in heard if word in wanted] == prose
    drawn = Counter(word for page in pages for line in page for word in written_words(line[2].lower()))
    assert Counter(written_words(words(file, read_all=True).lower())) == drawn
    assert len(heard) + read_document(file).document.left_out().total() == drawn.total()


def test_an_outlines_chapter_starts_at_its_heading(tmp_path):
    canvas = Canvas(str(file := tmp_path / "a.pdf"))
    for title, lines in (
        ("Out", [(700, "Out", 18), (660, "The ferry left.", 11)]),
        ("Home", [(740, "It was far.", 11), (700, "Home", 18), (660, "The ferry came back.", 11)]),
    ):
        canvas.bookmarkPage(title), canvas.addOutlineEntry(title, title)
        for y, text, size in lines:
            canvas.setFont("Helvetica", size), canvas.drawString(72, y, text)
        canvas.showPage()
    canvas.setTitle("Ferry"), canvas.save()
    assert [words(file, chapters=[n]) for n in (1, 2)] == [
        "Out The ferry left. It was far.",
        "Home The ferry came back.",
    ]
