"""Clone the voice in me.wav, save it, and speak with it."""

from fast_tts import FastTTS

with FastTTS("Qwen/Qwen3-TTS-12Hz-0.6B-Base") as tts:
    voice = tts.clone_voice("me.wav", "The exact words of the clip.")
    voice.save("me.safetensors")
    tts.save("I never said this.", "clone.wav", voice="me.safetensors")
