"""Comparing our speech with qwen-tts's."""

import time
from unittest.mock import patch

import numpy as np
import torch

from fast_tts.doctor import speech

GREEDY = {"do_sample": False, "subtalker_dosample": False}
FRAME = 1920
TEXT = "The morning train left the station."


def joined(chunks):
    return np.concatenate([audio for audio, _, _ in chunks])


def speak(model, text=TEXT, frames=6, **options):
    return model.generate_custom_voice_streaming(text, "Sohee", max_new_tokens=frames + 1, **options)


def snr_db(reference, audio):
    assert audio.shape == reference.shape
    assert reference.std() > 0.01, "the reference is too quiet to prove anything"
    return speech.snr_db(reference, audio)


def qwen_tts_codes(model, method, *arguments, **options):
    generate, found = model.model.generate, []

    def note(**inputs):
        codes, hidden = generate(**inputs)
        found.extend(codes)
        return codes, hidden

    with patch.object(model.model, "generate", note):
        getattr(model, method)(*arguments, **options)
    return found[0].cpu()


@torch.inference_mode()
def one_pass(model, codes, reference=None):
    """The audio of one whole pass of qwen-tts's decoder, less the reference's."""
    decoder = model.model.speech_tokenizer.model.decoder
    every_code = codes if reference is None else torch.cat([reference.cpu(), codes])
    return decoder(every_code.T[None].to(decoder.device))[0, 0, -len(codes) * FRAME :].cpu().numpy()


def clip(seconds=1.0, rate=24_000, seed=0):
    times = np.arange(int(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 0.1, len(times))
    return (0.3 * np.sin(2 * np.pi * 180 * times * (1 + times / 9)) + noise).astype(np.float32), rate


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def is_paused(stream):
    """Whether a patched method's stream has so many unread chunks that it is not generated further."""
    return stream._handle._queue.is_full()
