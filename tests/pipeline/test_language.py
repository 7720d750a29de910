"""The language that the model is told, and lists of whole texts."""

import shutil
from pathlib import Path

import pytest

from fast_tts import FastTTS, InputError, read_document
from fast_tts._patch.session import Session
from fast_tts.text.identification import identify_language
from fast_tts.text.languages import LANGUAGE_CODES
from fast_tts.voices import library
from fast_tts.voices.samples import Sample
from fast_tts.voices.voice import make_clone
from tests.support.server import serving
from tests.support.speech import clip

TEXTS = {code: Sample(0, name).script("", ())[0] for name, code in LANGUAGE_CODES.items()}
POLISH = "Pociąg odjechał ze stacji wcześnie rano. Przez długi czas nikt się nie odzywał."


@pytest.fixture
def told(monkeypatch):
    """The text and the language of each segment."""
    asked, open_text = [], Session.open

    def note(session, text, prompt, *rest, **options):
        asked.append((text, prompt.language))
        return open_text(session, text, prompt, *rest, **options)

    monkeypatch.setattr(Session, "open", note)
    return asked


@pytest.mark.parametrize("code", TEXTS)
def test_a_clear_text_is_identified_and_a_mixed_one_is_not(code):
    text, other = TEXTS[code], TEXTS["fr" if code == "de" else "de"]
    assert identify_language(text) == identify_language(f"{text}\n\n" * 99) == code
    assert identify_language(f"{text} {other}") is None
    assert identify_language(f"{text}\n" * 50 + f"{other}\n" * 50) is None


@pytest.mark.parametrize(
    ("text", "declared", "expected"),
    [
        ("Guten Morgen.", "", None),
        ("東京", "", None),
        ("1234567890 " * 20, "", None),
        ("Giovanni Rossi, Wojciech Kowalski, Anna Nowak and Piotr Zielinski", "", None),
        ("東京", "ja-JP", "ja"),
        ("東京", "und", None),
        (TEXTS["de"], "en_US", "de"),  # A word processor's default.
        (f"{TEXTS['de']}\n" * 80 + f"{TEXTS['fr']}\n" * 20, "DE", "de"),
        (f"{TEXTS['de']} {TEXTS['fr']}", "de", None),
    ],
    ids=range(9),
)
def test_short_texts_and_a_documents_own_tag(text, declared, expected):
    assert identify_language(text, declared) == expected


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        (f"はい、どうぞ。\n\n{TEXTS['ja']}", None, ["japanese"] * 2),
        (TEXTS["ja"], "ko", ["korean"]),
        ("Hello there.", None, ["auto"]),
        (["Ja, gern.\n\n", f"{TEXTS['de']}\n\n", TEXTS["en"]], None, ["auto", "german", "auto"]),
    ],
    ids=range(4),
)
def test_the_model_is_told(tts, told, caplog, text, language, expected):
    tts.synthesize(text, language=language, max_new_tokens=2)
    assert ([language for _, language in told], caplog.messages) == (expected, [])


def test_a_documents_own_tag_reaches_the_model(tts, told, tmp_path):
    (tmp_path / "a.html").write_text('<html lang="ja"><p>東京</p>', encoding="utf-8")
    tts.save(read_document(tmp_path / "a.html"), tmp_path / "a.wav", max_new_tokens=2)
    assert [language for _, language in told] == ["japanese"]


def test_a_server_names_the_language_and_refuses_only_our_own_clients_instruction(checkpoint, told):
    with serving(checkpoint(), max_streams=1) as server, FastTTS.connect(server.url) as client:
        told.clear()
        server.post(input=TEXTS["de"], instructions="Cheerful.", max_new_tokens=2).raise_for_status()
        for text in (TEXTS["de"], f"Ja, gern.\n\n{TEXTS['de']}", f"{TEXTS['de']}\n\n{TEXTS['fr']}"):
            client.synthesize(text, max_new_tokens=2)
        assert [language for _, language in told] == ["german"] * 4 + ["auto"] * 2
        with pytest.raises(InputError, match="cannot follow instruct"):
            client.synthesize("Hello.", instruct="Cheerful.")


def test_rules_and_language_are_those_of_the_checkpoint_that_speaks(
    checkpoint, base_twin, told, saved_voices
):
    """The twin knows only the demo's words, eight at a time."""
    library.add("me", make_clone("demo", clip(), None))
    text = f"{TEXTS['de']} [voice me] {'yes ' * 9}"
    with FastTTS(base_twin, "cpu", extra_models=[checkpoint()], lazy=True, quantize=None) as tts:
        with pytest.raises(InputError, match="cannot say 'morgen'"):
            tts.synthesize(f"{text} Morgen.")
        assert tts.runs_on is None
        tts.synthesize(text, max_new_tokens=2)
    assert told[0] == (TEXTS["de"], "german")
    assert [language for _, language in told[1:]] == ["auto"] * 2


def test_a_language_that_the_model_lacks_gets_one_warning(tts, told, caplog, tmp_path):
    tts.synthesize(f"{POLISH}\n\n" * 3, max_new_tokens=2)
    tts.save_batch([POLISH] * 3, tmp_path, max_new_tokens=2)
    assert {language for _, language in told} == {"auto"}
    assert ['"pl"' in message for message in caplog.messages] == [True, True]


def test_a_batch_of_the_first_release_names_no_language(tts, told, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "batch-1", tmp_path / "old")
    for folder in ("old", "new"):
        tts.save_batch([TEXTS["de"]], tmp_path / folder, max_new_tokens=2)
    assert [language for _, language in told] == ["auto", "german"]


@pytest.mark.parametrize(
    ("pieces", "spoken"),
    [
        (["Good morning", "Good evening"], ["Good morning.", "Good evening."]),
        (("good morning", "", "good evening"), ["good morning.", "good evening."]),
        (["早上好。", "晚上好。"], ["早上好。", "晚上好。"]),
        (["Good", " morn", "ing"], ["Good morning."]),
        (["Good morn", "ing to you"], ["Good morning to you."]),
        (["早上", "好。"], ["早上好。"]),
    ],
)
def test_a_list_of_whole_texts_is_spoken_as_paragraphs(tts, told, caplog, pieces, spoken):
    tts.synthesize(pieces, max_new_tokens=2)
    assert ([text for text, _ in told], caplog.messages) == (spoken, [])
