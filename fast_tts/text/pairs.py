"""Files of `left = right` lines: a lexicon, or a cast."""

import os
from collections.abc import Mapping
from pathlib import Path

import regex

from fast_tts.errors import InputError
from fast_tts.text.decoding import read_text_file

Pairs = str | os.PathLike[str] | Mapping[str, str]

_COMMENT = regex.compile(r"\s*#(?!\S* *=)")
_SPACED_SIGN = regex.compile(r"\s=\s")  # It is tried first, so that the left side may contain a sign.
_SIGN = regex.compile("[=＝]")


def read_pairs(source: Pairs, option: str, layout: str) -> Mapping[str, str]:
    """`option` and `layout` are for the error messages."""
    if isinstance(source, Mapping):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{option} must be a file or a dict, not {type(source).__name__}")
    file, pairs = Path(os.path.expanduser(source)), dict[str, str]()
    for number, line in enumerate(read_text_file(file, None, "save it as UTF-8").split("\n"), 1):
        if not line.strip() or _COMMENT.match(line):
            continue
        sign = _SPACED_SIGN if _SPACED_SIGN.search(line) else _SIGN
        left, *right = (part.strip() for part in sign.split(line, maxsplit=1))
        if not (left and right and right[0]):
            raise InputError(f"{file}, line {number}: write `{layout}`, not {line.strip()!r:.60}")
        if pairs.setdefault(left, right[0]) != right[0]:
            raise InputError(f"{file}, line {number}: {left!r:.60} already has another value")
    return pairs
