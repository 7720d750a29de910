"""These names have moved to `items`."""

from fast_tts.text.items import TAG, VOICE, Pause, check_pauses, voice_of

__all__ = ["TAG", "VOICE", "Pause", "check_pauses", "voice_of"]
