"""Score the estimate of word times on English recordings, against a forced alignment by wav2vec2.

    python -m tests.alignment.measure FOLDER

The folder has the recordings, and `index.json`: a list of objects with a "file", a "text" and a "language".
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import soxr
import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

from fast_tts.alignment.words import SegmentWords
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.decoding import read_speech
from fast_tts.text.lexicon import Wording
from fast_tts.text.words import word_spans

MODEL, RATE, STEP_SEC = "facebook/wav2vec2-base-960h", 16_000, 0.02


def forced_starts(scores, words, vocabulary):
    """Return when each word's first letter is heard, on the likeliest CTC path that spells the words."""
    spelled = [re.sub("[^A-Z']+", "|", word.upper()).strip("|") + "|" for word in words]
    labels = np.zeros(2 * len("".join(spelled)) + 1, int)  # With the blank, 0, around each letter.
    labels[1::2] = [vocabulary[letter] for letter in "".join(spelled)]
    may_skip = (labels != 0) & (labels != np.roll(labels, 2))
    best, moves = np.r_[-np.inf, -np.inf, 0, np.full(len(labels) - 1, -np.inf)], []
    for frame in scores:
        choices = np.array([best[2:], best[1:-1], np.where(may_skip, best[:-2], -np.inf)])
        best[2:] = choices.max(0) + frame[labels]
        moves.append(choices.argmax(0))
    states = [len(labels) - 4 + int(best[-4:].argmax())]
    for move in reversed(moves[1:]):
        states.append(states[-1] - move[states[-1]])
    first_letters = np.cumsum([0, *map(len, spelled[:-1])])
    return STEP_SEC * np.searchsorted(states[::-1], 2 * first_letters + 1)


@torch.inference_mode()
def main(folder):
    processor, model = Wav2Vec2Processor.from_pretrained(MODEL), Wav2Vec2ForCTC.from_pretrained(MODEL)
    errors = {"the estimate": [], "characters spread evenly": []}
    for clip in json.loads((folder / "index.json").read_bytes()):
        if clip["language"] != "en":
            continue
        audio, text = read_speech(folder / clip["file"]), clip["text"]
        inputs = processor(soxr.resample(audio, SAMPLE_RATE, RATE), sampling_rate=RATE, return_tensors="pt")
        scores = model(inputs.input_values).logits[0].log_softmax(-1).numpy()
        words = SegmentWords.estimated(Wording(text, text), audio, 1.0).all()
        true = forced_starts(scores, [word.text for word in words], processor.tokenizer.get_vocab())
        even = [start / len(text) * len(audio) / SAMPLE_RATE for start, _ in word_spans(text)]
        for found, starts in zip(errors.values(), ([word.start for word in words], even), strict=True):
            found.append(starts - true)
    for name, found in errors.items():
        sizes = np.abs(np.concatenate(found))
        print(
            f"{name}: {np.mean(sizes <= 0.2):.0%} of {len(sizes)} words in {len(found)} recordings start "
            f"within 200 ms; the median error is {1000 * np.median(sizes):.0f} ms"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
