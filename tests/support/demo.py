"""The demo voice plays exactly its recordings, so what it said can be checked without a recogniser."""

import json

import numpy as np
import soundfile

from fast_tts.demo import DEMO_FILES
from tests.support.speech import FRAME, snr_db

FRAMES = json.loads((DEMO_FILES / "words.json").read_text())
SAMPLES = soundfile.read(DEMO_FILES / "words.flac", dtype="float32")[0]
RECORDINGS = dict(zip(FRAMES, np.split(SAMPLES, FRAME * np.cumsum(list(FRAMES.values()))[:-1]), strict=True))


def assert_says(audio, words):
    assert snr_db(np.concatenate([RECORDINGS[word] for word in words.split()]), audio) > 80


def true_starts(words, speed=1.0):
    """When each word's sound begins, in seconds from the start of its segment."""
    clips = [RECORDINGS[word] for word in words.split()]
    starts = np.cumsum([0, *map(len, clips[:-1])]) + [np.argmax(np.abs(clip) > 0.01) for clip in clips]
    return starts / 24_000 / speed
