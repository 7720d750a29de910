"""One utterance to generate: its prompt, its sampling settings, and the limit on its length."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from fast_tts._patch.model.prompt import Prompt
from fast_tts._patch.model.sampling import Sampling
from fast_tts.errors import InputError
from fast_tts.options import StreamOptions, defaults_of
from fast_tts.results import FinishReason

# Speech takes about 4 frames a text token. The budget must allow for slow speech and long numbers.
_BUDGET_FRAMES, _BUDGET_FRAMES_PER_TOKEN = 100, 15
_FASTEST_FRAMES_PER_TOKEN = 2


@dataclass(frozen=True)
class Request:
    """All that the runtime needs to know about an utterance."""

    prompt: Prompt
    talker: Sampling
    predictor: Sampling
    repetition_penalty: float
    seed: int
    chunk_size: int
    min_frames: int
    max_frames: int  # The prompt and these fit in the KV cache.
    limit: FinishReason  # What set `max_frames`.
    is_open: bool = False  # More text is to come, so the prompt's end mark and padding do not count yet.
    keeps_codes: bool = False

    @property
    def frames_with_text(self) -> int:
        """How many frames can be generated now. Each reads one token of the later text."""
        return min(self.max_frames, len(self.prompt.later_text_ids) - 2) if self.is_open else self.max_frames


class RequestBuilder:
    """Applies a caller's options over the checkpoint's `defaults`."""

    def __init__(self, options: StreamOptions, defaults: Mapping[str, Any], max_seq_len: int) -> None:
        self._options, self._max_seq_len = options, max_seq_len
        self._chosen = {
            **defaults_of(StreamOptions),
            **defaults,
            **{k: v for k, v in options.items() if v is not None},
        }

    def build(self, prompt: Prompt, seed: int | None = None, is_open: bool = False) -> Request:
        chosen = self._chosen
        seed = chosen["seed"] if seed is None else seed
        return Request(
            prompt,
            Sampling(chosen["do_sample"], chosen["temperature"], chosen["top_k"], chosen["top_p"]),
            Sampling(
                *(chosen[f"subtalker_{name}"] for name in ("dosample", "temperature", "top_k", "top_p"))
            ),
            chosen["repetition_penalty"],
            new_seed() if seed is None else int(seed),
            int(chosen["chunk_size"]),
            int(chosen["min_new_tokens"]),
            *self._frame_limit(prompt),
            is_open,
        )

    def extend(self, request: Request, prompt: Prompt, is_open: bool) -> Request:
        """More text raises the budget."""
        max_frames, limit = self._frame_limit(prompt)
        return replace(request, prompt=prompt, max_frames=max_frames, limit=limit, is_open=is_open)

    def _frame_limit(self, prompt: Prompt) -> tuple[int, FinishReason]:
        chosen = self._chosen
        frames = int(chosen["max_new_tokens"]) - 1  # qwen-tts never completes its last token's frame.
        limit: FinishReason = "max_new_tokens"
        if self._options.get("max_new_tokens") is None:
            budget = (
                _BUDGET_FRAMES + _BUDGET_FRAMES_PER_TOKEN * prompt.spoken_tokens + chosen["min_new_tokens"]
            )
            frames, limit = min(frames, int(budget)), "budget"

        room = self._max_seq_len - len(prompt)
        needed = min(frames, _FASTEST_FRAMES_PER_TOKEN * prompt.spoken_tokens)
        if room < needed:
            raise InputError(
                f"the prompt takes {len(prompt)} positions and its speech at least {needed} more, but "
                f"max_seq_len is {self._max_seq_len}; shorten the text, the instruction or the reference"
            )
        return (frames, limit) if frames <= room else (room, "max_seq_len")


def new_seed() -> int:
    """Taken from torch's generator, so that `torch.manual_seed` repeats a run, as it does in qwen-tts."""
    return int(torch.randint(2**62, (), device="cpu"))
