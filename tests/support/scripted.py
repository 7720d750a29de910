"""Stand-ins for what no small checkpoint does: speak given audio, and invent a speaker."""

import json

import numpy as np
import torch
from safetensors.torch import load, save_file

from fast_tts._patch.session import Session
from fast_tts.backend import RawChunk
from fast_tts.testing import make_checkpoint
from tests.support.speech import FRAME

RATE = 24_000
SPEAKERS, UTTERANCE_FRAMES = 8, 32


class Recording:
    """A handle that sends given audio, in the chunks that the step loop would make."""

    seed = 1

    def __init__(self, audio):
        self._frames = np.pad(audio, (0, -len(audio) % FRAME)).reshape(-1, FRAME)

    def start(self, receiver, is_followed, seed):
        done, size = 0, 1
        while done < len(self._frames):
            frames = self._frames[done : done + size]
            codes, done, size = range(done, done + len(frames)), done + len(frames), min(8, 2 * size)
            timing = {"chunk_steps": len(frames), "total_steps_so_far": done, "prefill_ms": 0, "decode_ms": 1}
            timing |= {"finish_reason": "stop"} if done == len(self._frames) else {}
            receiver.receive(RawChunk(frames.flatten(), timing, codes, np.abs(frames).max(1).tolist()))

    def resume(self):
        pass

    def close(self):
        pass


def speak_recordings(monkeypatch, recordings):
    """Make every session speak each text of `recordings` as its audio. Return the texts that it gets."""
    asked = []
    monkeypatch.setattr(
        Session, "open", lambda _, text, *__, **___: asked.append(text) or Recording(recordings[text])
    )
    return asked


def syllables(decibels, frames=40, before=0.08, after=0.0):
    """A hum that swells four times a second, between two silences. At 0 dB it is as loud as speech."""
    times = np.arange(frames * FRAME - round((before + after) * RATE)) / RATE
    hum = np.cos(2 * np.pi * 200 * times) * (0.7 + 0.3 * np.cos(2 * np.pi * 4 * times))
    sound = 0.15 * 10 ** (decibels / 20) * hum
    return np.pad(sound, (round(before * RATE), round(after * RATE))).astype(np.float32)


def make_inventor(folder):
    """Write a VoiceDesign checkpoint that picks one of eight speakers at its first frame, and keeps to it.

    A first code is `100 * speaker + step`. The layers add nothing, so each code depends only on the one
    before it: the same speaker, and the next step. After the last step it stops if it may, or starts again.
    """
    make_checkpoint(folder, "voice_design", "tiny-wide")
    weights = load((folder / "model.safetensors").read_bytes())  # Windows cannot replace a mapped file.
    talker = json.loads((folder / "config.json").read_text())["talker_config"]
    for name, weight in weights.items():
        if any(
            part in name for part in ("o_proj", "down_proj", "linear_fc2", "codec_embedding", "codec_head")
        ):
            weight.zero_()
    weights["talker.model.norm.weight"].fill_(1)
    inputs, head = weights["talker.model.codec_embedding.weight"], weights["talker.codec_head.weight"]
    steps, last = torch.arange(UTTERANCE_FRAMES), SPEAKERS + UTTERANCE_FRAMES - 1
    for speaker in range(SPEAKERS):
        codes = 100 * speaker + steps
        inputs[codes, speaker] = inputs[codes, SPEAKERS + steps] = 1
        head[codes, speaker] = head[codes, SPEAKERS + steps.roll(1)] = head[codes[0], -1] = 5
    inputs[talker["codec_bos_id"], -1], head[talker["codec_eos_token_id"], last] = 1, 15
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def speakers_of(utterances):
    """Takes the `made_codes` fixture, and empties it."""
    found = {code // 100 for codes in utterances for code in codes[:, 0].tolist()}
    utterances.clear()
    return found
