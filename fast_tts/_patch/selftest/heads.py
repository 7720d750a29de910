"""Finds the attention head that follows the text, by speaking a few sentences and watching every head."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np
import torch

from fast_tts._patch.model.alignment import Head, HeadReader
from fast_tts._patch.model.prompt import PromptBuilder
from fast_tts._patch.runtime.request import Request, RequestBuilder
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.selftest.cache import check_entry
from fast_tts._system import cache
from fast_tts.alignment.path import Path
from fast_tts.checkpoint import CheckpointInfo
from fast_tts.options import StreamOptions
from fast_tts.text.languages import AUTO

progress = logging.getLogger("fast_tts.progress")

# By the checkpoint's kind, and its talker's layers and width. The first two are from a report by others.
KNOWN_HEADS = {
    ("custom_voice", 28, 1024): Head(6, 5),
    ("voice_design", 28, 2048): Head(3, 0),
    ("custom_voice", 4, 96): Head(2, 0),  # The demo voice.
}
_MOST_FRAMES, _LEAST_POSITIONS = 64, 128  # For one sentence.


def choose_head(
    info: CheckpointInfo,
    prompts: PromptBuilder,
    sampling: Mapping[str, Any],
    digests: Future[list[str]] | None,
    runner: Runner,
) -> Head | None:
    """Return the head to read. A model that the user loaded has no `digests`, and gives no word times."""
    if digests is None:
        return None
    stack, rules = runner.talker.transformer, info.text_rules
    known = KNOWN_HEADS.get((info.kind, len(stack.layers), len(stack.final_norm)))
    if runner.options.max_seq_len < _LEAST_POSITIONS:
        return known
    options = StreamOptions(seed=0, max_new_tokens=_MOST_FRAMES + 1)
    builder, speaker = RequestBuilder(options, sampling, _LEAST_POSITIONS), next(iter(info.speakers), None)
    requests = (
        builder.build(prompts.build(rules.for_prompt(text), AUTO, True, speaker))
        for text in rules.example.split("\n\n")
    )
    found = cache.remember(
        check_entry("head", digests.result()[:-1]), partial(_find, runner, requests, known)
    )
    return Head(*found) if found else None


def _find(runner: Runner, requests: Iterable[Request], known: Head | None) -> Head | None:
    """Return the known head as soon as it passes a sentence. Or else the best head, if it passes most."""
    progress.info("looking for the attention head that gives word times, once")
    scores = []
    for request in requests:
        scores.append(np.reshape(list(_scores(runner, request)), (-1, runner.talker.transformer.heads)))
        if known and scores[-1][known]:
            return known
    usable = np.mean(scores, 0) * (np.median(scores, 0) > 0)
    return Head(*divmod(int(usable.argmax()), usable.shape[1])) if usable.any() else None


def _scores(runner: Runner, request: Request) -> Iterator[float]:
    """Yield a score for each head of each layer. It is 0 for a head that cannot be trusted."""
    talker, frames, has_ended = runner.talker, 0, False
    talker.readers = readers = [
        HeadReader(talker.transformer, number, layer.qkv, None, 1, request.max_frames)
        for number, layer in enumerate(talker.transformer.layers)
    ]
    try:
        runner.admit(0, request)
        while frames < request.max_frames and not has_ended:
            runner.advance([0], 1)
            frames, has_ended = frames + 1, int(runner.state.first_code[0]) == talker.stop_token
    finally:
        talker.readers = []
        runner.release(0)
    for reader in readers:
        record = torch.cat([reader.positions[0].float(), reader.weights[0].float()], 2).roll(1, 0)
        for rows in record[:frames].cpu().numpy().transpose(1, 0, 2):
            (path := Path(request.prompt.text_tokens)).add(rows)
            # The limit on frames is generous, so speech that reaches it should have covered its text too.
            yield path.quality(np.ones(frames, bool), has_ended=True).score
