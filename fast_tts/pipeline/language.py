"""Chooses the language that the model is told. Left to itself, it can give Japanese a Chinese accent."""

import logging
from collections.abc import Collection

from fast_tts.text.documents import DocumentText
from fast_tts.text.identification import identify_language
from fast_tts.text.languages import AUTO, LANGUAGE_CODES, language_name

logger = logging.getLogger(__name__)

_KEPT_CHARS = 500  # Of the start of a text that is still arriving, and of its end.


class LanguageChoice:
    """Decides once for a whole text. A text in pieces has a name while all of it so far is in one language.

    `warned` holds the codes that have had their warning.
    """

    def __init__(self, text: str | None, warned: set[str]) -> None:
        self._warned, self._is_whole, self._so_far = warned, text is not None, ""
        declared = text.language if isinstance(text, DocumentText) else ""
        self._code = None if text is None else identify_language(text, declared)

    def for_next(self, segment: str, known: Collection[str]) -> str:
        """`known` are the languages of the checkpoint that speaks the segment."""
        if not self._is_whole:
            text = f"{self._so_far}\n{segment}"
            self._so_far = text[:_KEPT_CHARS] + text[_KEPT_CHARS:][-_KEPT_CHARS:]
            self._code = identify_language(self._so_far)
        if (code := self._code) is None:
            return AUTO
        if (name := language_name(code)) in known:
            return name
        is_fine_tune = not set(known) <= {AUTO, *LANGUAGE_CODES}  # It may know this one by any name.
        if code not in self._warned and not is_fine_tune:
            self._warned.add(code)
            logger.warning(
                'the text seems to be in the language "%s", so it may sound wrong; the model speaks %s',
                code,
                ", ".join(name.title() for name in known if name != AUTO),
            )
        return AUTO
