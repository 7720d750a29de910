"""A document's progress bar, on a terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from fast_tts.results import Chunk
from fast_tts.text.checks import letters_of
from fast_tts.text.normalize import PAUSE


@contextmanager
def progress_bar(text: str) -> Iterator[Callable[[Chunk], None]]:
    """It counts letters, which needs no segments in advance."""
    layout = "{percentage:3.0f}% |{bar}| {elapsed} elapsed, {remaining} left"
    total = len(letters_of(PAUSE.sub("", text)))
    with (
        tqdm(total=total, bar_format=layout, file=sys.stderr, disable=None, smoothing=0, leave=False) as bar,
        logging_redirect_tqdm([logging.getLogger("fast_tts")]),
    ):

        def advance(chunk: Chunk) -> None:
            letters = len(letters_of(chunk.segment)) if chunk.is_final else 0
            if chunk.timing.get("resumed") and not bar.disable:  # Or it would count towards the speed.
                bar.initial += letters
            bar.update(letters)

        yield advance
