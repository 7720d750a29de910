"""A document's progress bar, on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate

from tqdm import tqdm

from fast_tts.results import Chunk
from fast_tts.text.documents import DocumentText
from fast_tts.text.words import written_words


@contextmanager
def progress_bar(text: DocumentText) -> Iterator[Callable[[Chunk], None]]:
    """Show a bar that counts words, which needs no segments in advance."""
    layout = "{percentage:3.0f}% |{bar}| {elapsed} elapsed, {remaining} left{postfix}"
    sizes = {chapter.number: chapter.words for chapter in text.chapters}
    ends = dict(zip(sizes, accumulate(sizes.values()), strict=True))
    total = sum(sizes.values())
    with tqdm(total=total, bar_format=layout, file=sys.stderr, disable=None, smoothing=0, leave=False) as bar:

        def advance(chunk: Chunk) -> None:
            if bar.disable or not chunk.is_final:
                return
            words, chapter = len(written_words(chunk.segment)), chunk.chapter or 0
            if chunk.is_reused:  # Or it would count towards the speed.
                bar.initial += words
            if len(ends) > 1 and chapter in ends and (made := bar.n + words - bar.initial) > 0:
                seconds = max(0, ends[chapter] - bar.n - words) * bar.format_dict["elapsed"] / made
                bar.set_postfix_str(f"{tqdm.format_interval(seconds)} in chapter {chapter}", refresh=False)
            bar.update(words)

        yield advance
