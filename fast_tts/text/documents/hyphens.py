"""Joins the words that were hyphenated at the end of a line."""

from collections import Counter

import regex

_HYPHENATED = regex.compile(
    r"(?<![\p{L}\p{M}])([\p{L}\p{M}]++)[-‐\u00ad][^\S\n]*+\n[^\S\n]*+(?=([\p{L}\p{M}]++)(-?))"
)
_WORD = regex.compile(r"[\p{L}\p{M}]++(?:-[\p{L}\p{M}]++)*+")
# The hyphen in these is nearly always part of the word.
_COMPOUND = regex.compile(
    r"(?:well|self|half|ill|non|cross|high|low|long|short|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|кое)"
    r"-(?!(?:ings?|e[dnr]|est|ly|ness|ish|age|ways?|sense)\Z).+"
    r"|(?!un-|thresh-).+-(?:based|like|free|known|old|term|scale|нибудь|либо|m[eê]mes?)"
    r"|.+(?:ons-nous|(?:ez|tes)-vous|[dt]-(?:il|elle)s?)"
)
_LONG_TEXT = 20_000
_CONJUNCTIONS = ("and", "or", "und", "oder", "bzw")


def count_words(text: str) -> Counter[str]:
    return Counter(word[0].casefold() for word in _WORD.finditer(text))


def join_hyphenated(text: str, is_typeset: bool = False) -> str:
    """Remove each hyphen at a line's end, if the rest of the text writes that word without one.

    A typesetter breaks words far more often than a line ends inside a compound. So in typeset text, a
    word that occurs only once is joined too, unless it looks like a compound.
    """
    if not _HYPHENATED.search(text):
        return text
    counts = count_words(text)
    counts.subtract(part.casefold() for match in _HYPHENATED.finditer(text) for part in match.group(1, 2))
    if len(text) > _LONG_TEXT:  # Where words are broken, many of those that are broken occur whole too.
        is_whole = [counts[(match[1] + match[2]).casefold()] > 0 for match in _HYPHENATED.finditer(text)]
        is_typeset &= sum(is_whole) > len(is_whole) / 10 or len(is_whole) > len(text) / 2000

    def join(match: regex.Match[str]) -> str:
        first, second = match[1].casefold(), match[2].casefold()
        whole, apart = counts[first + second], counts[f"{first}-{second}"]
        if "\u00ad" in match[0] or whole > apart:
            return match[1]
        if second in _CONJUNCTIONS:  # As in "pre- and post-war".
            return f"{match[1]}- "
        is_compound = (
            apart > 0
            or len(first) == 1
            or match[1][-1].islower() != match[2][0].islower()
            or _COMPOUND.fullmatch(f"{first}-{second}")
            or (min(len(first), len(second)) > 3 and counts[first] > 0 and counts[second] > 0)
            or (counts[first] + counts[second] > 0 and (match[3] or text[match.start() - 1] == "-"))
        )
        return match[1] + "-" * bool(is_compound or not is_typeset)

    return _HYPHENATED.sub(join, text)
