"""The demo voice: a tiny but real Qwen3-TTS checkpoint that says a few words, with no download."""

from pathlib import Path

DEMO = "demo"
DEMO_FILES = Path(__file__).with_name("voice")
# A sentence to clone from. It has none of the demo's words, so the tests' Base version ignores it.
REFERENCE_CLIP = DEMO_FILES / "reference.flac"
REFERENCE_TEXT = "My own voice is calm and clear when I am reading aloud."
