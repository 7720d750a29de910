"""Speed up a program that uses qwen-tts, with one line."""

import soundfile
from qwen_tts import Qwen3TTSModel

import fast_tts

model = Qwen3TTSModel.from_pretrained("Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice")
fast_tts.accelerate(model)

waveforms, sample_rate = model.generate_custom_voice(["Hello.", "Goodbye."], "Ryan", "English")
for number, waveform in enumerate(waveforms, 1):
    soundfile.write(f"line-{number}.wav", waveform, sample_rate)
