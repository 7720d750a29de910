"""What is spoken of marked-up text, and that nothing is lost without being counted."""

import html
import json
import random
import re
from itertools import count
from pathlib import Path

import pytest

from fast_tts import InputError, read_document, split_segments
from fast_tts.text.items import Pause, describe_left_out
from fast_tts.text.normalize import TextNormalizer
from fast_tts.text.parsed import ParsedText
from fast_tts.text.segments import Segmenter
from fast_tts.text.words import written_words
from tests.support.documents import words, write_book
from tests.text.test_segments import arriving, cut_at_random

CASES = json.loads(Path(__file__).with_name("misread.json").read_bytes())  # Model-labelled.


def from_file(tmp_path, kind, text, **options):
    file = tmp_path / f"a.{kind}"
    write_book(file, {"a.xhtml": text}) if kind == "epub" else file.write_bytes(text.encode())
    return words(file, **options)


def words_in_pieces(pieces):
    return " ".join(item for item in arriving(pieces, buffer_low=False) if isinstance(item, str))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_text_that_is_often_misread_is_right_as_a_string_in_pieces_and_as_a_file(tmp_path, case):
    kind, text = case["kind"].replace("string", "md"), case["text"]
    ways = [from_file(tmp_path, kind.removeprefix("file of "), text)]
    if not kind.startswith("file of "):  # A string has no layout to join two boxes by.
        ways += [" ".join(split_segments(text)), words_in_pieces(text)]
    if case["kind"] == "string":
        ways.append(from_file(tmp_path, "txt", text))
    for spoken in ways:
        assert [part for part in case["has"] if part not in spoken] == []
        assert [part for part in case["lacks"] if part in spoken] == []
        assert written_words(spoken) == written_words(ways[0])


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        (r"So $\foo{3}{4}$ and $\log_2 x$ hold.", "So foo 3 4 and log_2 x hold."),
        (r"It is $\frac{a+1}{2}$ or $$\sqrt{2}$$.", "It is (a+1)/2 or √(2)."),
        (r"Take $\underset{n}{\max} x$ or $\oiint f$.", "Take max_n x or ∯ f."),
        ("Bees dance well\xa0[2]. Press\xa0[1].", "Bees dance well. Press [1]."),
        ("Buy 3 *5 kg* bags.", "Buy 3 5 kg bags."),
        ("Well. <answer>Twelve</answer>", "Well. Twelve"),
        ("See https://a.org/wiki/A_(b) now.", "See a.org now."),
        ("Look ![a](data:image/png;base64,AAAA) here.", "Look here."),
        ("From $5 to $10, or $3.50/kg and 20$.", "From $5 to $10, or $3.50/kg and 20$."),
        ("Use the <think> tag, then stop.", "Use the <think> tag, then stop."),
        ("On 3/4/2025 at 9:30, 5 km cost 1,200.50.", "On 3/4/2025 at 9:30, 5 km cost 1,200.50."),
        ("The list is [1, 2] and x[3] too.", "The list is [1, 2] and x[3] too."),
        ("In 1932[^4]5 came.", "In 1932 5 came."),
    ],
)
def test_replies(text, spoken):
    assert ParsedText(text).spoken_text == " ".join(arriving(text)) == spoken


def test_raw_text_is_spoken_as_written(tmp_path):
    text = "# A <b>bold</b> $x^2$ **move** [1] &amp; https://a.org/b 🎉"
    assert ParsedText(f"{text} [pause 1s]", raw=True).spoken_text == text
    (tmp_path / "a.md").write_bytes(text.encode())
    assert read_document(tmp_path / "a.md", raw_text=True) == text


MARKDOWN_SPANS = [
    *("{}", "{}", "{}.", "**{}**", "*{}*", "_{}_", "`{}`", "~~{}~~", "[{}](https://a.org/x_y)", "<b>{}</b>", "({})"),
    *("{} [2]", "{}[^a]", "{}<br>", "${}", "{}&nbsp;", "{}🎉", '<a href="x">{}</a>', "{} <", "{} *", "[{}", '"{}"'),
    *("[{}]", "[{}]", "[{}].", "<{}>", "【{}】", "~{}", "~~~ {}", "{} ~~~", "![{}](a.png)", "`[{}]`", "[{}]:", "{}]"),
]  # fmt: skip
MARKDOWN_BLOCKS = [
    *("{}", "{}\n{}", "# {}", "### {} ###", "- {}\n- {}", "> {}\n> {}", "{}\n===", "***\n\n{}", "    {}"),
    *("| {} | {} |\n|--|--|\n|{}|{}|", "<div>{}</div>", "```\n{}\n```", "<think>\n{}\n</think>", "- [x] {}"),
    *("~~~\n\n{}", "~~~ {}", "~~~\n{}\n~~~", "~~~\n{}", "<tool_call>{}</tool_call>", "<THINK> {}\n{}</THINK>"),
]  # fmt: skip
HTML_SPANS = [
    *("{} ", "{} ", "{}. ", "<b>{}</b> ", "<a href='x'>{}</a> ", "{}<br/>", "<span hidden=''>{}</span>", "{}<img/>"),
    *("<![CDATA[{} ]]>", "<span class='noprint'>{}</span> ", "<a id='x'/>{} ", "{}<!-- c --> ", "*{}* ", "_{} "),
    *("[{}] ", "[{}]. ", "&lt;{}&gt; ", "【{}】", "~~~ {} ", "<img alt='{}'/>", "<sup>[{}]</sup> "),
]  # fmt: skip
HTML_BLOCKS = [
    *("<p>{}</p>", "<p>{}", "<h1>{}</h1>", "<h2>{}</h2>", "<ul><li>{}<li>{}</ul>", "<nav>{}</nav>", "<hr/>{}"),
    *("<table><tr><td>{}</td><td><p>{}</p></td></tr></table>", "<article><p>{}</p>{}</article>", "<pre>{}\n\n{}</pre>"),
    *("<aside epub:type='footnote'>{}</aside>", "<div class='share'>{}</div>", "<footer>{}</footer>"),
]  # fmt: skip


def generate(rng, spans, blocks):
    """A text, and its words. They are all different, and half of them are numbers that could be citations."""
    numbers, written = count(100), []

    def run():
        new = [rng.choice(["", "w"]) + str(next(numbers)) for _ in range(rng.randint(1, 5))]
        written.extend(new)
        return (" " if spans is MARKDOWN_SPANS else "").join(rng.choice(spans).format(word) for word in new)

    chosen = rng.choices(blocks, k=rng.randint(1, 8))
    text = "\n\n".join(block.format(*(run() for _ in range(block.count("{}")))) for block in chosen)
    return f"<p>Start.</p>\n\n{text}", ["Start", *written]


@pytest.mark.parametrize("kind", ["md", "txt", "html", "epub"])
def test_every_word_is_spoken_once_and_in_order_or_is_counted(tmp_path, kind):
    rng = random.Random(0)
    for _ in range(100):
        text, written = generate(
            rng, *((MARKDOWN_SPANS, MARKDOWN_BLOCKS) if kind in ("md", "txt") else (HTML_SPANS, HTML_BLOCKS))
        )
        spoken = written_words(from_file(tmp_path, kind, text))
        document = read_document(tmp_path / f"a.{kind}").document
        counted = {word for block in document.blocks if block.left_out for word in block.words}
        # A "[2]" may stay, where it looks like an index. Fused numbers would be a word that was not written.
        assert [word for word in spoken if word != "2"] == [w for w in written if w not in counted], text
        if kind == "md":
            assert written_words(" ".join(arriving(cut_at_random(text, rng)))) == spoken, text
            # The warning for a string counts what that for the file counts.
            assert ParsedText(text).left_out == describe_left_out(document.left_out()), text


FRAGMENTS = [
    *"ab 12\n*_`$[]()<>|\\#&!-~.=:/好",
    *("<b>", "</b>", "<think>", "</think>", "```", "[1]", "](a.b)", "\n\n", "http://a.b/", "&amp;", "\\(", "\\)"),
    *("<!--", "-->", "<sup>", "</sup>", "🎉", "1. ", "word ", "\r\n", "\n~~~\n", "Word ", "[14]", "<A>", "<run>"),
    *("<THINK>", "</THINK>", "<tool_call>", "</tool_call>", "<ol>", "<li>", "</ol>", "<p hidden>", "</p>"),
]  # fmt: skip


def test_any_text_gives_the_same_words_in_pieces_and_as_a_file(tmp_path):
    rng = random.Random(1)
    for _ in range(500):
        text = "Start " + "".join(rng.choices(FRAGMENTS, k=rng.randint(1, 30)))
        whole = arriving([text], buffer_low=False)
        assert arriving(cut_at_random(text, rng), buffer_low=False) == whole, text
        assert written_words(from_file(tmp_path, "md", text)) == written_words(" ".join(whole)), text


def test_a_documents_text_is_not_read_as_markup_again(tmp_path):
    rng = random.Random(2)
    fragments = [part for part in FRAGMENTS if not re.search(r"\\\(|\[1|http|🎉|\n", part)]
    for _ in range(300):
        texts = [f"{''.join(rng.choices(fragments, k=rng.randint(0, 15)))}word" for _ in range(3)]
        spoken = from_file(tmp_path, "html", "".join(f"<p>{html.escape(text)}</p>" for text in texts))
        document = read_document(tmp_path / "a.html")
        assert spoken == " ".join(block.text for block in document.document.blocks), texts
        # A program that edits the string has a plain one, which must give the same speech.
        assert " ".join(split_segments(document + " ")) == spoken, texts


@pytest.mark.parametrize("unit", ["[", "<", "\\", r"\frac{", "[a](", "<!--", "<ol>", "<THINK>"])
def test_the_work_on_unclosed_marks_in_pieces_is_in_proportion(monkeypatch, unit):
    scanned, match = [], TextNormalizer._match

    def counting(normalizer, at, *patterns):
        scanned.append(at)
        return match(normalizer, at, *patterns)

    monkeypatch.setattr(TextNormalizer, "_match", counting)
    normalizer = TextNormalizer()
    for character in (text := "A " + unit * (1500 // len(unit))):
        normalizer.add(character)
    assert len(scanned) < 10 * len(text)


def test_a_long_open_element_is_not_scanned_again_for_each_piece(monkeypatch):
    sizes, read = [], TextNormalizer._read
    monkeypatch.setattr(
        TextNormalizer, "_read", lambda self, is_final: sizes.append(len(self._text)) or read(self, is_final)
    )
    normalizer = TextNormalizer()
    for character in (text := "<pre>" + "x " * 5000):
        normalizer.add(character)
    assert sum(sizes) < 25 * len(text)
    assert normalizer.add("</pre> Done. ") + normalizer.flush_on_stall()  # A stall reads what waits.


def test_reasoning_that_is_in_doubt_is_not_spoken_when_its_source_stalls():
    segmenter = Segmenter(300, None)
    segmenter.add("<think> well, they ask the hour. ")
    assert segmenter.take(True, True, True) is None
    assert [item.text for item in segmenter.of("</think>It is nine.")] == ["It is nine."]
    assert segmenter.left_out == "left out: reasoning (5 words)"


def test_an_ssml_break_is_a_pause(tmp_path):
    text = 'One<break time="250ms"/>two<break strength="strong" />three<break/>four <break> five'
    expected = ["One", Pause(0.25), "two", Pause(0.75), "three", Pause(0.5), "four <break> five"]
    assert arriving(text, buffer_low=False) == expected
    (tmp_path / "a.html").write_text('<p>One<break time="2s"/>two</p>')
    assert read_document(tmp_path / "a.html") == "One [pause 2s] two"
    with pytest.raises(InputError, match="too long"):
        ParsedText("Wait. " * 400 + '<break time="61s"/>').check()
