from pathlib import Path

import pytest

from fast_tts._patch.session import Session
from tests.cli.conftest import no_model_may_load, run  # noqa: F401

BOOK = "".join(
    f"# Part {name}\n\nThe {name} train left. [pause 0.1s]\n\n" for name in ("one", "two", "three")
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("book.md").write_text(BOOK)


@pytest.fixture
def generated(monkeypatch):
    """The text and the speaker of each segment that the model was asked for."""
    asked, open_text = [], Session.open

    def note(session, text, prompt, *rest, **options):
        asked.append((text, prompt.speaker))
        return open_text(session, text, prompt, *rest, **options)

    monkeypatch.setattr(Session, "open", note)
    return asked
