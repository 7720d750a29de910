"""Identifies the language of a text, where there is no doubt about it."""

from collections import Counter
from functools import cache
from typing import Any

import regex

from fast_tts.text.words import UNSPACED

_LEAST_CONFIDENCE = 0.8
_SHORTEST_TEXT, _LONGEST_PART = 60, 200  # In letters.
_MOST_PARTS = 5
_LETTERS_PER_SYLLABLE = 4
_SYLLABLE = regex.compile(rf"[{UNSPACED}\p{{Hangul}}]")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}|\n")
_SAME_WRITING = {"wuu": "zh", "yue": "zh", "pcm": "en"}  # Plain Chinese and English get these labels too.


def identify_language(text: str, declared: str = "") -> str | None:
    """Return a language's code, or None if the text is short, mixed or unclear.

    `declared` is a document's own tag. Editors set one unasked, so it counts only if the words allow it.
    """
    declared = declared.strip().lower().replace("_", "-").partition("-")[0]
    declared = declared if len(declared) == 2 else ""  # Not "und" or "mul".
    parts = _parts(text)
    votes = Counter(filter(None, map(_label, parts)))
    if declared and (not votes or 2 * votes[declared] > votes.total()):
        return declared
    if len(votes) == 1 and votes.total() == len(parts):
        return next(iter(votes))
    whole = _label(" ".join(parts)) if parts and len(votes) < 2 else None  # One part may be too short.
    return whole if votes.keys() <= {whole} else None


def _parts(text: str) -> list[str]:
    """Return a few parts from all over the text, so that a second language shows, and a book costs little."""
    if len(text) > _MOST_PARTS * _LONGEST_PART:
        step = len(text) // _MOST_PARTS
        return [text[at : at + _LONGEST_PART] for at in range(step // 2, _MOST_PARTS * step, step)]
    size = len(text) + (_LETTERS_PER_SYLLABLE - 1) * len(_SYLLABLE.findall(text))
    if size < _SHORTEST_TEXT:
        return []
    ends = [mark.end() for mark in _SENTENCE_END.finditer(text)]
    count = min(_MOST_PARTS, max(2, size // _LONGEST_PART))
    parts, start, shortest = [], 0, len(text) * _SHORTEST_TEXT / size / 2
    for number in range(1, count):
        end = min(ends, key=lambda end: abs(end - number * len(text) / count), default=0)
        if min(end - start, len(text) - end) >= shortest:
            parts.append(text[start:end])
            start = end
    return [*parts, text[start:]]


def _label(part: str) -> str | None:
    code, confidence = identifier().classify(part)
    if code in _SAME_WRITING or confidence < _LEAST_CONFIDENCE:
        code = _SAME_WRITING.get(code, code)
        confidence = sum(
            p for other, p in identifier().rank(part)[:3] if _SAME_WRITING.get(other, other) == code
        )
    return code if confidence >= _LEAST_CONFIDENCE and code != "zxx" else None  # That is "no language".


@cache
def identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # Late: the patched methods do not need it.

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
