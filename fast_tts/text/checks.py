"""These names have moved to `words`."""

from fast_tts.text.words import NothingToSay, check_speakable, check_string, is_speakable, letters_of
from fast_tts.text.words import written_words as words_of

__all__ = ["NothingToSay", "check_speakable", "check_string", "is_speakable", "letters_of", "words_of"]
