"""A kept resume file: only what changed is generated again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fast_tts import InputError
from tests.support.demo import RECORDINGS
from tests.support.speech import snr_db

THREE = "One came.\n\nTwo came.\n\nThree came."


@pytest.fixture
def make(tts, tmp_path):
    """Each segment's text and samples in the file, and the texts that were generated."""

    def make(text, **options):
        chunks = []
        tts.save(
            text, tmp_path / "a.wav", keep_resume=True, on_chunk=chunks.append, max_new_tokens=3, **options
        )
        audio, ends = (
            soundfile.read(tmp_path / "a.wav", dtype="int16")[0],
            np.cumsum([len(c.audio) for c in chunks]),
        )
        finals = [(chunk, end) for chunk, end in zip(chunks, ends, strict=True) if chunk.is_final]
        parts = np.split(audio, [end for _, end in finals[:-1]])
        segments = [(chunk.segment, part.tobytes()) for (chunk, _), part in zip(finals, parts, strict=True)]
        return segments, [chunk.segment for chunk, _ in finals if not chunk.is_reused]

    return make


def test_one_edit_in_a_hundred_leaves_the_others_sample_for_sample(make):
    paragraphs = [f"Train number {n} left the station." for n in range(100)]
    before, _ = make("\n\n".join(paragraphs))
    paragraphs[40] = "A much longer sentence is here now. " * 12
    after, generated = make("\n\n".join(paragraphs))
    assert " ".join(generated) == paragraphs[40].strip()
    assert len(generated) > 1
    assert after[:40] + after[-59:] == before[:40] + before[41:]


def test_moved_and_repeated_paragraphs_keep_their_own_audio(make):
    before, _ = make("One came.\n\nTwo came.\n\nOne came.\n\nThree came.")
    assert before[0] != before[2]
    assert make("Three came.\n\nOne came.\n\nTwo came.\n\nOne came.") == ([before[3], *before[:3]], [])


def test_a_new_voice_or_pronunciation_counts_as_a_change(make):
    make(THREE)
    assert make(THREE.replace("Three", "[voice Ryan] Three"))[1] == ["Three came."]
    assert make(THREE, lexicon={"Two": "Too"})[1] == ["Two came."]
    assert make(THREE)[1] == []
    assert len(make(THREE, speaker="Aiden")[1]) == 3


def test_redo_gives_new_audio_each_time_even_with_a_seed(make):
    first, _ = make(THREE, seed=1)
    second, generated = make(THREE, seed=1, redo="0:00:00.2")
    third, _ = make(THREE, seed=1, redo=[0.2])
    assert generated == ["Two came."]
    assert len({first[1], second[1], third[1]}) == 3
    assert first[::2] == third[::2]
    with pytest.raises(InputError, match="the audio lasts"):
        make(THREE, redo="3:12:45")
    with pytest.raises(InputError, match="not a time"):
        make(THREE, redo="noon")
    assert make(THREE, seed=1) == (third, [])


@pytest.mark.parametrize("version", [1, 2])
def test_stored_resume_files_can_be_kept_and_then_edited(demo, tmp_path, version):
    shutil.copy(Path(__file__).parents[1] / "stored" / f"journal-{version}.resume", tmp_path / "a.wav.resume")
    text = "[pause 0.5s] Yes. [pause 0.25s] Stop."
    assert demo.save(text, tmp_path / "a.wav", keep_resume=True).reused_segments == version
    assert (
        demo.save(text.replace("Yes", "No. [pause 0s] Yes"), tmp_path / "a.wav", resume=True).reused_segments
        == 2
    )
    expected = [np.zeros(12_000), RECORDINGS["no"], RECORDINGS["yes"], np.zeros(6000), RECORDINGS["stop"]]
    assert snr_db(np.concatenate(expected), soundfile.read(tmp_path / "a.wav")[0]) > 40
