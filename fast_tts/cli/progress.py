"""A document's progress bar, on a terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from fast_tts.results import Chunk
from fast_tts.text.checks import letters_of
from fast_tts.text.documents.rendering import DocumentText
from fast_tts.text.tags import TAG


@contextmanager
def progress_bar(text: DocumentText) -> Iterator[Callable[[Chunk], None]]:
    """It counts letters, which needs no segments in advance."""
    layout = "{percentage:3.0f}% |{bar}| {elapsed} elapsed, {remaining} left{postfix}"
    sizes = {number: len(letters_of(TAG.sub("", part))) for number, part in text.parts()}
    ends = dict(zip(sizes, accumulate(sizes.values()), strict=True))
    with (
        tqdm(
            total=sum(sizes.values()),
            bar_format=layout,
            file=sys.stderr,
            disable=None,
            smoothing=0,
            leave=False,
        ) as bar,
        logging_redirect_tqdm([logging.getLogger("fast_tts")]),
    ):

        def advance(chunk: Chunk) -> None:
            if bar.disable or not chunk.is_final:
                return
            letters, chapter = len(letters_of(chunk.segment)), chunk.timing.get("chapter")
            if chunk.timing.get("resumed"):  # Or it would count towards the speed.
                bar.initial += letters
            if len(ends) > 1 and chapter in ends and (made := bar.n + letters - bar.initial) > 0:
                seconds = max(0, ends[chapter] - bar.n - letters) * bar.format_dict["elapsed"] / made
                bar.set_postfix_str(f"{tqdm.format_interval(seconds)} in chapter {chapter}", refresh=False)
            bar.update(letters)

        yield advance
