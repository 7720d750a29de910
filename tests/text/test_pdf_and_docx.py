import docx
import pytest
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import PageBreak, Paragraph, SimpleDocTemplate

from fast_tts import CompatibilityError, InputError, read_document
from fast_tts.text import documents
from fast_tts.text.documents import pdf
from tests.support.documents import spoken, words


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


def test_docx(tmp_path):
    document = docx.Document()
    document.core_properties.author = "A. Writer"
    document.add_heading("Report", 0)
    document.styles.add_style("toc 1", 1)
    document.add_paragraph("Water 1", "toc 1")
    document.add_heading("Water", 1)
    paragraph = document.add_paragraph("It holds <b> 10")
    paragraph.add_run("3").font.superscript = True
    paragraph.add_run(" litres.")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("12", "34"), strict=True):
        cell.text = text
    document.save(file := tmp_path / "a.docx")
    assert spoken(file) == ["Report", 1.0, "Water", 0.7, "It holds <b> 10^3 litres.", 0.4, "12, 34"]
    assert read_document(file).document.author == "A. Writer"


@pytest.mark.parametrize("name", ["a.pdf", "a.docx"])
def test_a_missing_package_names_the_extra(monkeypatch, name):
    monkeypatch.setattr(documents, "find_spec", lambda name: None)
    with pytest.raises(CompatibilityError, match=r"qwen3-fast-tts\[documents\]"):
        read_document(name)
