"""These names have moved to `words`."""

from fast_tts.text.words import UNSPACED, usual_seconds

__all__ = ["UNSPACED", "usual_seconds"]
