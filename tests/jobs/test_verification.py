"""`verify`, on the demo voice with planted faults."""

import pytest
import soundfile

from fast_tts._patch.session import Session
from fast_tts.jobs.verify import wrong_letters

GOOD = "Good morning, hello world."


@pytest.mark.parametrize(
    ("text", "heard", "is_wrong"),
    [
        ("The morning train left the station.", "the morning train left the station", False),
        ("The morning train left the station.", "The train left the station.", True),
        ("The morning train left.", "The morning morning train left.", True),
        ("Kreutznaer came by to-day.", "Kroits nah came by today.", False),
        ("It cost $1,632 in all.", "It cost one thousand six hundred and thirty-two dollars in all.", False),
        ("It cost $16. Nobody would ever pay that.", "It cost sixteen dollars.", True),
        ("今天天气很好。", "今天很好", True),
        ("Hello there.", "", True),
    ],
)
def test_only_skipped_or_added_words_count(text, heard, is_wrong):
    assert bool(wrong_letters(text, heard)) == is_wrong


@pytest.fixture
def plant(monkeypatch):
    """The model is given these texts in place of `GOOD`, one for each attempt."""

    def plant(*texts):
        left, open_request = list(texts), Session.open

        def open_faulty(session, text, *rest, **options):
            return open_request(session, left.pop(0) if text == GOOD else text, *rest, **options)

        monkeypatch.setattr(Session, "open", open_faulty)
        return left

    return plant


def test_skips_and_repeats_are_tried_again(demo, hear, plant, tmp_path):
    left = plant("good world", "good morning hello world hello world", GOOD)
    result = demo.save(f"Welcome, please stop.\n\n{GOOD}", tmp_path / "a.wav", verify=True)
    assert (left, result.doubtful) == ([], ())
    assert hear(soundfile.read(tmp_path / "a.wav")[0]) == [
        "welcome",
        "please",
        "stop",
        "good",
        "morning",
        "hello",
        "world",
    ]


def test_the_best_attempt_is_kept_and_listed_with_its_time(demo, hear, plant, tmp_path):
    plant("good", "good morning hello", "hello")
    for _ in range(2):  # The second run has the verdict in its resume file.
        result = demo.save(f"[pause 2s] {GOOD}", tmp_path / "a.wav", verify=True, keep_resume=True)
        assert result.doubtful == ((2, GOOD),)
    assert hear(soundfile.read(tmp_path / "a.wav")[0]) == ["good", "morning", "hello"]
