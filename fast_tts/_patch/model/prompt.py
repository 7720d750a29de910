"""The talker's prompt: laid out as ids on the host, then embedded on the device.

Each position is the sum of a text token and something from the codec's side.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.model.transformer import plain_weight

NOTHING = -1
# These would merge with the newline that ends the chat template's header.
_LEADING_NEWLINES = re.compile(r"\A\s*[\r\n]")


@dataclass(frozen=True)
class Reference:
    """A voice to clone. All of it is on the host."""

    embedding: Tensor  # [width]
    codes: NDArray[np.int64] | None = None  # [frames, groups]; None clones from the embedding alone
    transcript: str = ""


@dataclass(frozen=True)
class Prompt:
    text_ids: list[int]
    codec_ids: list[int]  # NOTHING beside the template's text, and where the reference goes
    later_text_ids: list[int]  # fed one a frame; the last is padding, and repeats
    spoken_tokens: int
    reference: Reference | None
    speaker_position: int

    def __len__(self) -> int:
        return len(self.text_ids)


class PromptBuilder:
    def __init__(self, config: Any, tokenizer: Any) -> None:
        self._config, self._talker = config, config.talker_config
        # Without the added tokens, `<|im_end|>` in a user's text stays text.
        backend = tokenizer.backend_tokenizer
        self._tokenizer = Tokenizer(backend.model)
        self._tokenizer.normalizer = backend.normalizer
        self._tokenizer.pre_tokenizer = backend.pre_tokenizer

    def build(
        self,
        text: str,
        language: str,
        whole_text_first: bool,
        speaker: str | None = None,
        instruct: str | None = None,
        reference: Reference | None = None,
    ) -> Prompt:
        config, talker = self._config, self._talker
        pad = config.tts_pad_token_id

        header = [config.im_start_token_id, *self._encode("assistant\n")]
        if instruct:
            turn = [*self._encode("user\n"), *self._encode(instruct), config.im_end_token_id]
            header = [config.im_start_token_id, *turn, *self._tokenizer.encode("\n").ids, *header]

        tags = self._language_tags(language, speaker)
        speaker_position = len(header) + len(tags)
        if speaker or reference:
            tags.append(talker.spk_id[speaker] if speaker else NOTHING)
        text_ids = [*header, *[pad] * len(tags), config.tts_bos_token_id]
        codec_ids = [*[NOTHING] * len(header), *tags, talker.codec_pad_id]

        spoken = self._encode(text)
        words, sounds = [*spoken, config.tts_eos_token_id], [talker.codec_bos_id]
        if reference and reference.codes is not None:
            words = self._encode(reference.transcript) + words
            sounds += [NOTHING] * len(reference.codes)
        if whole_text_first:
            sounds = [talker.codec_pad_id] * len(words) + sounds
        words += [pad] * (len(sounds) - len(words))
        text_ids += words[: len(sounds)]
        later = [*words[len(sounds) :], pad]
        return Prompt(text_ids, codec_ids + sounds, later, len(spoken), reference, speaker_position)

    def count_tokens(self, text: str) -> int:
        return len(self._encode(text))

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(_LEADING_NEWLINES.sub("", text)).ids

    def _language_tags(self, language: str, speaker: str | None) -> list[int]:
        talker = self._talker
        if speaker and language in ("chinese", "auto"):
            language = (talker.spk_is_dialect or {}).get(speaker) or language
        if language == "auto":
            return [talker.codec_nothink_id, talker.codec_think_bos_id, talker.codec_think_eos_id]
        language_id = talker.codec_language_id[language]
        return [talker.codec_think_id, talker.codec_think_bos_id, language_id, talker.codec_think_eos_id]


def embed_prompt(
    kernels: Kernels, talker: Any, prompt: Prompt, reference_frames: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The prefill, [positions, width], and the text that is fed later, [tokens, width]."""
    first_codes = talker.model.codec_embedding.weight
    device = first_codes.device
    ids = torch.tensor(prompt.codec_ids + prompt.text_ids + prompt.later_text_ids).to(device)
    codec_ids, text_ids = ids[: len(prompt)], ids[len(prompt) :]
    text = embed_text(kernels, talker, text_ids)

    sounds = (
        first_codes[codec_ids.clamp(min=0)].to(text.dtype).masked_fill_((codec_ids == NOTHING)[:, None], 0)
    )
    if prompt.reference:
        sounds[prompt.speaker_position] = prompt.reference.embedding.to(device)
    if reference_frames is not None:
        sounds[-len(reference_frames) :] = reference_frames
    return text[: len(prompt)] + sounds, text[len(prompt) :]


def embed_text(kernels: Kernels, talker: Any, ids: Tensor) -> Tensor:
    projection = talker.text_projection
    first, second = (
        (plain_weight(linear), linear.bias) for linear in (projection.linear_fc1, projection.linear_fc2)
    )
    return kernels.linear(
        projection.act_fn(kernels.linear(talker.model.text_embedding(ids), *first)), *second
    )
