import random
import zipfile

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from fast_tts import InputError, read_document
from fast_tts.text.words import written_words
from tests.support.documents import spoken, words

NAMESPACES = nsdecls("w", "m", "r") + ' xmlns:v="urn:schemas-microsoft-com:vml"'
STYLES = """<w:style w:type="character" w:styleId="Secret"><w:rPr><w:vanish/></w:rPr></w:style>
<w:style w:type="paragraph" w:styleId="Aside"><w:rPr><w:vanish/></w:rPr></w:style>
<w:style w:type="paragraph" w:styleId="Answer"><w:basedOn w:val="Aside"/></w:style>"""
LISTS = {
    90: [("decimal", "%1."), ("lowerLetter", "(%2)")],
    91: [("upperRoman", "Part %1"), ("decimal", "%1.%2")],
}


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(content, properties="", style=None, number=None):
    properties = f'<w:pStyle w:val="{style}"/>' * bool(style) + properties
    if number:
        properties += f'<w:numPr><w:ilvl w:val="{number[1]}"/><w:numId w:val="{number[0]}"/></w:numPr>'
    return f"<w:p><w:pPr>{properties}</w:pPr>{content if content[:1] in '<' else run(content)}</w:p>"


def math(text):
    return f"<m:r><m:t>{text}</m:t></m:r>"


def text_box(text):
    return f"<w:r><w:pict><v:shape><v:textbox><w:txbxContent>{paragraph(text)}</w:txbxContent></v:textbox></v:shape></w:pict></w:r>"


def write(tmp_path, *body):
    document, numbering = docx.Document(), ""
    for id, levels in LISTS.items():
        numbering += f'<w:abstractNum w:abstractNumId="{id}">' + "".join(
            f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{kind}"/><w:lvlText w:val="{text}"/></w:lvl>'
            for n, (kind, text) in enumerate(levels)
        )
        numbering += f'</w:abstractNum><w:num w:numId="{id}"><w:abstractNumId w:val="{id}"/></w:num>'
    for parent, xml in (
        (document.element.body, "".join(body)),
        (document.part.numbering_part.element, numbering),
        (document.styles.element, STYLES),
    ):
        parent.extend(parse_xml(f"<w:body {NAMESPACES}>{xml}</w:body>"))
    document.save(file := tmp_path / "a.docx")
    return file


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


def test_lists_and_headings_have_the_numbers_that_word_shows(tmp_path):
    file = write(
        tmp_path,
        paragraph("", style="Heading1", number=(91, 0)),
        paragraph("Mix it.", number=(90, 0)),
        paragraph("Use a fork.", number=(90, 1)),
        paragraph("Let it rest."),
        paragraph("Bake it.", number=(90, 0)),
        paragraph("Serving", style="Heading2", number=(91, 1)),
    )
    assert words(file) == "Part I 1. Mix it. (a) Use a fork. Let it rest. 2. Bake it. I.1 Serving"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (run("Add ") + f"<m:oMath><m:f><m:num>{math(3)}</m:num><m:den>{math(4)}</m:den></m:f></m:oMath>" + run(" cup."), "Add 3/4 cup."),
        (f"<m:oMathPara><m:oMath><m:sSup><m:e>{math('x')}</m:e><m:sup>{math(5)}</m:sup></m:sSup></m:oMath></m:oMathPara>", "x^5"),
        ('<w:r><w:t>An X</w:t><w:noBreakHyphen/><w:t xml:space="preserve">ray of 5 </w:t><w:sym w:font="Symbol" w:char="F06D"/><w:t>m</w:t></w:r>', "An X-ray of 5 μm"),
        (f"<w:r><w:ruby><w:rt>{run('みなと')}</w:rt><w:rubyBase>{run('港')}</w:rubyBase></w:ruby></w:r>{run('へ。')}", "港へ。"),
        (run("It was ") + text_box("See below.") + run("late."), "It was late. See below."),
        (f"<w:del>{run('Old')}</w:del><w:ins>{run('New')}</w:ins>{run(' text.')}", "New text."),
    ],
    ids=["inline equation", "equation", "symbols", "ruby", "text box", "tracked changes"],
)  # fmt: skip
def test_what_a_paragraph_may_hold(tmp_path, content, text):
    assert words(write(tmp_path, paragraph(content))) == text


def test_a_drop_cap_joins_its_word(tmp_path):
    initial = paragraph("W", '<w:framePr w:dropCap="margin"/>')
    assert words(write(tmp_path, initial, paragraph("inter came."))) == "Winter came."


def test_hidden_text_is_counted_and_never_spoken(tmp_path, caplog):
    file = write(
        tmp_path,
        paragraph(
            run("We ")
            + run("one ", "<w:vanish/>")
            + run("two ", '<w:rStyle w:val="Secret"/>')
            + run("agree.")
        ),
        paragraph(run("three ") + run("Sign here.", '<w:vanish w:val="0"/>'), style="Answer"),
    )
    assert words(file, read_all=True) == "We agree. Sign here."
    assert caplog.messages == ["left out: hidden text (3 words)"]


def test_a_hidden_part_of_an_equation_is_counted(tmp_path):
    hidden = "<m:r><w:rPr><w:vanish/></w:rPr><m:t>=42</m:t></m:r>"
    file = write(tmp_path, paragraph(f"{run('Find ')}<m:oMath>{math('x')}{hidden}</m:oMath>{run(' now.')}"))
    assert (words(file), read_document(file).document.left_out()) == ("Find x now.", {"hidden text": 1})


def test_headers_are_counted(tmp_path, caplog):
    document = docx.Document()
    document.add_paragraph("The text.")
    document.sections[0].header.paragraphs[0].text = "Annual report"
    document.save(tmp_path / "a.docx")
    assert words(tmp_path / "a.docx") == "The text."
    assert "headers and stamps (2 words)" in caplog.text


def test_an_inserted_file_needs_consent(tmp_path):
    file = write(tmp_path, paragraph("The text."), '<w:altChunk r:id="rId99"/>')
    with pytest.raises(InputError, match=r"inserted files.*--skip-unreadable"):
        read_document(file)
    assert words(file, skip_unreadable=True) == "The text."


@pytest.mark.parametrize(
    "xml", ["<w:document", "<a>" * 500 + "</a>" * 500, "<a/>"], ids=["cut", "deep", "other"]
)
def test_a_damaged_body_is_refused(tmp_path, xml):
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as zipped:
        zipped.writestr("word/document.xml", xml)
    with pytest.raises(InputError, match="not a whole Word document"):
        read_document(tmp_path / "a.docx")


@pytest.mark.parametrize("seed", range(12))
def test_no_word_of_a_generated_document_is_lost_silently(tmp_path, seed):
    """What shows is spoken in order, and what is hidden is counted."""
    rng, shown, hidden = random.Random(seed), [], []

    def new(kept=shown):
        kept.append("".join(rng.choices("bdgkmnprstaeiou", k=7)))
        return kept[-1]

    def inline():
        tag = rng.choice(["w:ins", "w:smartTag", "w:hyperlink", "w:fldSimple", "w:customXml"])
        return rng.choice(
            [
                lambda: run(
                    rng.choice(["{} ", "[{}] ", "&lt;{}&gt; ", "~~~ {} ", "*{}* ", "{}. "]).format(new())
                ),
                lambda: run(
                    f"{new()} ", rng.choice(["<w:b/>", "<w:strike/>", "<w:smallCaps/>", "<w:webHidden/>"])
                ),
                lambda: run(f"{new(hidden)} ", "<w:vanish/>"),
                lambda: f"<{tag}>{run(f'{new()} ')}</{tag}>",
                lambda: f"<w:sdt><w:sdtContent>{run(f'{new()} ')}</w:sdtContent></w:sdt>",
                lambda: f"<m:oMath>{math(new())}</m:oMath>{run(' ')}",
                lambda: f"<w:r><w:{rng.choice(['br', 'tab', 'cr'])}/></w:r>",
            ]
        )()

    def block(depth=2):
        if depth and rng.random() < 0.2:
            rows = ("".join(f"<w:tc>{block(depth - 1)}</w:tc>" for _ in range(2)) for _ in range(2))
            return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in rows)}</w:tbl>"
        content = "".join(inline() for _ in range(rng.randint(1, 6)))
        content += text_box(new()) if rng.random() < 0.1 else ""
        style = rng.choice([None, None, "Heading1", "Heading3", "Quote", "ListBullet", "Caption"])
        return paragraph(content, style=style, number=rng.choice([None, None, (90, 0), (90, 1), (91, 1)]))

    file = write(tmp_path, *(block() for _ in range(25)))
    assert [word for word in written_words(words(file)) if len(word) >= 7 and word.islower()] == shown
    assert read_document(file).document.left_out() == {"hidden text": len(hidden)}


def test_too_many_paragraphs_are_refused_before_they_are_parsed(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("word/document.xml", "<w:p></w:p>" * 100_001)
    with pytest.raises(InputError, match="over 100,000 paragraphs"):
        read_document(tmp_path / "a.docx")
