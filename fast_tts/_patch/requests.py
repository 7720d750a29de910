"""Options to a request: stock's defaults, and the limits on its length."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch

from fast_tts._patch.model.prompt import Prompt
from fast_tts._patch.model.sampling import Sampling
from fast_tts._patch.runtime.request import Request
from fast_tts.errors import InputError
from fast_tts.options import GenerationOptions
from fast_tts.results import FinishReason

# Speech takes about 4 frames a text token. The budget must spare slow speech and long numbers.
_BUDGET_FRAMES, _BUDGET_FRAMES_PER_TOKEN = 100, 15
_FASTEST_FRAMES_PER_TOKEN = 2


def make_request(
    prompt: Prompt, options: GenerationOptions, defaults: Mapping[str, Any], max_seq_len: int
) -> Request:
    chosen = {**defaults, **{name: value for name, value in asdict(options).items() if value is not None}}
    max_frames, limit = _frame_limit(prompt, options, chosen["max_new_tokens"], max_seq_len)
    return Request(
        prompt=prompt,
        talker=Sampling(*(chosen[name] for name in ("do_sample", "temperature", "top_k", "top_p"))),
        predictor=Sampling(
            *(chosen[f"subtalker_{name}"] for name in ("dosample", "temperature", "top_k", "top_p"))
        ),
        repetition_penalty=chosen["repetition_penalty"],
        seed=new_seed() if options.seed is None else int(options.seed),
        chunk_size=int(options.chunk_size),
        min_frames=int(options.min_new_tokens),
        max_frames=int(max_frames),
        limit=limit,
    )


def new_seed() -> int:
    """Drawn from torch, so that `torch.manual_seed` makes a run repeatable, as it does for stock."""
    return int(torch.randint(2**62, (), device="cpu"))


def _frame_limit(
    prompt: Prompt, options: GenerationOptions, max_new_tokens: int, max_seq_len: int
) -> tuple[int, FinishReason]:
    frames = max_new_tokens - 1  # Stock never completes the frame of its last token.
    limit: FinishReason = "max_new_tokens"
    if options.max_new_tokens is None:
        budget = _BUDGET_FRAMES + _BUDGET_FRAMES_PER_TOKEN * prompt.spoken_tokens + options.min_new_tokens
        frames, limit = min(frames, budget), "budget"

    room = max_seq_len - len(prompt)
    needed = min(frames, _FASTEST_FRAMES_PER_TOKEN * prompt.spoken_tokens)
    if room < needed:
        raise InputError(
            f"the prompt takes {len(prompt)} positions and its speech at least {needed} more, but "
            f"max_seq_len is {max_seq_len}; shorten the text, the instruction or the reference"
        )
    return (frames, limit) if frames <= room else (room, "max_seq_len")
