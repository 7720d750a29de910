"""Puts recordings of a real model through the pipeline, the guards and the doctor.

    python -m tests.pipeline.measure FOLDER

The folder's `index.json` lists objects with a `file` (24 kHz, mono), its `text` and its `speaker`.
The recordings of the speaker who has the most are spoken as the segments of one text.
"""

# ruff: noqa: T201

import json
import random
import sys
import tempfile
from collections import Counter
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fast_tts import FastTTS
from fast_tts.audio import SILENT_PEAK
from fast_tts.audio.loudness import LoudnessMeter
from fast_tts.doctor import speech
from fast_tts.testing import make_checkpoint
from tests.support.scripted import RATE, speak_recordings
from tests.support.speech import FRAME

ORDERS = 20  # The first is that of the index, and the others are random.


def lufs(audio):
    (meter := LoudnessMeter()).add(audio)
    return meter.lufs()


def steps_and_joins(chunks):
    """Return the LU between neighbours, and the seconds of silence between them."""
    levels, edges, start = [], [], 0
    for text, own in groupby(chunks, lambda chunk: chunk.segment):
        audio = np.concatenate([chunk.audio for chunk in own])
        if text:
            levels.append(lufs(audio))
            edges.append(start + np.flatnonzero(np.abs(audio) >= SILENT_PEAK)[[0, -1]])
        start += len(audio)
    return np.abs(np.diff(levels)), [(after[0] - before[1]) / RATE for before, after in pairwise(edges)]


def measure_text(tts, texts, file):
    def saved(text, **options):
        tts.save(text, file, on_chunk=(chunks := []).append, **options)
        return chunks

    ways = {
        "guards off": lambda text: saved(text, skip_guards=["joins", "levels"]),
        "file": saved,
        "stream": lambda text: list(tts.stream(text)),
    }
    orders = [texts, *(random.Random(seed).sample(texts, len(texts)) for seed in range(1, ORDERS))]
    for way, speak in ways.items():
        spoken = [speak("\n\n".join(order)) for order in orders]
        for label, runs in (("in order", spoken[:1]), (f"{ORDERS} orders", spoken)):
            steps, joins = map(np.concatenate, zip(*map(steps_and_joins, runs), strict=True))
            peak = max(np.abs(chunk.audio).max() for chunks in runs for chunk in chunks)
            print(
                f"{way}, {label}: neighbours differ by {steps.mean():.1f} LU, and at most {steps.max():.1f}; "
                f"joins have {joins.min():.2f} to {joins.max():.2f} s; the peak is {peak:.2f}"
            )


def alarms(tts, recordings, text, audio, one_pass=None):
    """Trimming a silence at the start is no alarm."""
    recordings[text] = audio.astype(np.float32)
    chunks = list(tts.stream(text, skip_guards="retry"))
    findings = {
        "harmonics": speech.check_harmonics(audio, audio if one_pass is None else one_pass),
        "audio": speech.check_audio(list(tts.stream(text, skip_guards="all"))),  # As the doctor does.
    }
    found = {name for name, finding in findings.items() if finding.status != "ok"}
    return found | set(chunks[-1].guards) - {"leading_silence"}


def measure_alarms(tts, recordings, clips):
    noise, counts = np.random.default_rng(0), Counter()
    for clip in clips:
        floor = noise.uniform(-1, 1, 5 * RATE) * 10 ** (-50 / 20)  # As loud as one clone's silence.
        long = np.resize(clip, max(len(clip), 4 * RATE))  # The doctor needs so much to see a change.
        rough, click = long.copy(), clip.copy()
        rough[2 * RATE :] += noise.normal(0, 2 * clip.std(), len(long) - 2 * RATE)
        joins = FRAME * np.array([1, 3, 7, 15])  # Of the first chunks. Loud speech hides a click.
        click[min(joins, key=lambda at: np.ptp(clip[at - 240 : at + 240])) :] += 0.5
        faults = {
            "endless silence": ("endless_silence", np.concatenate([clip, floor])),
            "noise from our codec": ("harmonics", rough, long),
            "noise from the model": ("harmonics", rough),
            "only noise": ("harmonics", noise.normal(0, clip.std(), len(clip))),
            "a click": ("audio", click),
            "no sound": ("audio", clip / 200),
        }
        counts["no fault"] += bool(alarms(tts, recordings, "A clip.", clip))
        for name, (expected, *audio) in faults.items():
            counts[name] += expected in alarms(tts, recordings, "A clip.", *audio)
    hnr, start = speech.harmonic_to_noise_db, 2 * RATE
    fall = max(hnr(clip[:start]) - hnr(clip[start:]) for clip in clips if len(clip) >= 2 * start)
    print(f"after two seconds, the harmonic-to-noise ratio falls by at most {fall:.1f} dB")
    for name, count in counts.items():
        print(f"{name}: an alarm for {count} of {len(clips)}")


def main(folder):
    index = json.loads((folder / "index.json").read_text(encoding="utf-8"))
    clips = [soundfile.read(folder / entry["file"], dtype="float32")[0] for entry in index]
    speaker = Counter(entry["speaker"] for entry in index).most_common(1)[0][0]
    own = [number for number, entry in enumerate(index) if entry["speaker"] == speaker]
    recordings = {index[number]["text"]: clips[number] for number in own}
    with tempfile.TemporaryDirectory() as work, pytest.MonkeyPatch.context() as patch:
        speak_recordings(patch, recordings)
        with FastTTS(make_checkpoint(Path(work, "model")), "cpu", quantize=None) as tts:
            measure_text(tts, list(recordings), Path(work, "a.wav"))
            measure_alarms(tts, recordings, clips)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
