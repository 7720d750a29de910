"""Speak an LLM's tokens as they arrive, and stop when the user interrupts."""

import time
from collections.abc import Iterator

from fast_tts import FastTTS


def tokens() -> Iterator[str]:
    """Stand in for your LLM's stream."""
    for token in ("Your train lea", "ves at nine. ", "It is on ", "time, and it stops ", "twice."):
        time.sleep(0.05)
        yield token


with FastTTS() as tts:
    playback = tts.speak(tokens())
    playback.wait(timeout=2)
    playback.cancel()  # Call this from any thread, when the user starts to talk.
    print("Keep only this in the conversation:", playback.spoken_text)
