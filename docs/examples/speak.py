"""Speak a sentence, and save another."""

from fast_tts import FastTTS

with FastTTS() as tts:
    tts.generate_and_play("Hello! This starts after the first frame.")
    result = tts.save("Guten Morgen.", "morgen.mp3", speaker="Ryan", language="de")
    print(f"{result.duration:.1f} s of speech, made on {tts.runs_on}")
