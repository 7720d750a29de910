"""Record the demo's words and the reference sentence with Piper. Needs `pip install piper-tts`."""

import json
from functools import partial
from itertools import islice

import numpy as np
import soundfile
import soxr
import torch
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

from fast_tts.asr import WHISPER_RATE, whisper
from fast_tts.audio import SAMPLE_RATE
from fast_tts.demo import DEMO_FILES, REFERENCE_CLIP, REFERENCE_TEXT
from fast_tts.demo.codec import FRAME_SAMPLES
from fast_tts.pipeline.segment import fade_in, fade_out
from fast_tts.text.words import DIGITS

WORDS = [
    *DIGITS, "hello", "world", "yes", "no", "good", "morning", "evening", "thanks", "welcome", "please",
    "stop", "left", "right", "yellow", "orange",
]  # fmt: skip
TAKES = 5
MOST_FRAMES = 9
GAP_SEC = 0.08


def say(voice, text, length_scale):
    """Trimmed, and padded with a short gap to whole frames."""
    chunks = list(voice.synthesize(text, SynthesisConfig(length_scale=length_scale, noise_scale=0.4)))
    audio = np.concatenate([chunk.audio_float_array for chunk in chunks])
    audio = soxr.resample(audio, chunks[0].sample_rate, SAMPLE_RATE)
    loud = np.flatnonzero(np.abs(audio) > 0.015)
    audio = 0.6 * fade_out(fade_in(audio[max(0, loud[0] - 480) : loud[-1] + 480]))
    frames = np.ceil((len(audio) + GAP_SEC * SAMPLE_RATE) / FRAME_SAMPLES)
    return np.pad(audio, (0, int(frames) * FRAME_SAMPLES - len(audio)))


@torch.inference_mode()
def surprise(processor, model, word, audio):
    """How far Whisper is from hearing the word and nothing else, when it is said twice."""
    heard = processor(
        soxr.resample(np.tile(audio, 2), SAMPLE_RATE, WHISPER_RATE),
        sampling_rate=WHISPER_RATE,
        return_tensors="pt",
    )
    processor.tokenizer.set_prefix_tokens(language="english", task="transcribe")
    labels = processor.tokenizer(f" {word.title()}. {word.title()}.", return_tensors="pt").input_ids[:, 1:]
    return model(**heard, labels=labels).loss.item()


def main():
    name = "en/en_US/john/medium/en_US-john-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json")))
    takes = {}
    for word in WORDS:  # Piper varies from take to take, and sometimes rambles on after a lone word.
        attempts = (say(voice, f"{word.title()}.", 1.1) for _ in range(20 * TAKES))
        short = islice((audio for audio in attempts if len(audio) <= MOST_FRAMES * FRAME_SAMPLES), TAKES)
        takes[word] = min(short, key=partial(surprise, *whisper(), word))
    soundfile.write(DEMO_FILES / "words.flac", np.concatenate(list(takes.values())), SAMPLE_RATE)
    frames = {word: len(audio) // FRAME_SAMPLES for word, audio in takes.items()}
    (DEMO_FILES / "words.json").write_text(json.dumps(frames, indent=2) + "\n")
    soundfile.write(
        REFERENCE_CLIP, np.pad(say(voice, REFERENCE_TEXT, 1.0), (0, SAMPLE_RATE // 2)), SAMPLE_RATE
    )


if __name__ == "__main__":
    main()
