"""The talker's prompt, as token ids on the host.

Each position is the sum of two embeddings: a text token, and a codec token or a part of a clone's reference.
"""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from fast_tts.alignment.path import TextTokens

NOTHING = -1
# These would merge with the newline that ends the chat template's header.
_LEADING_NEWLINES = re.compile(r"\A\s*[\r\n]")


@dataclass(frozen=True)
class Reference:
    """A voice to clone. All of it is on the host."""

    embedding: NDArray[np.float32] | None  # [width]; a designed voice has none
    codes: NDArray[np.int64] | None = None  # [frames, groups]; None clones from the embedding alone
    transcript: str = ""


@dataclass(frozen=True)
class Prompt:
    """The ids that prefill reads, and the text that is fed after it."""

    text_ids: list[int]
    codec_ids: list[int]  # NOTHING beside the template's text, and where the reference goes
    later_text_ids: list[int]  # fed one a frame; the last is padding, and repeats
    text_tokens: TextTokens
    reference: Reference | None
    speaker_position: int  # Of the reference's embedding, or NOTHING

    def __len__(self) -> int:
        return len(self.text_ids)

    @property
    def spoken_tokens(self) -> int:
        return len(self.text_tokens.starts)

    @property
    def reference_codes(self) -> NDArray[np.int64] | None:
        return self.reference.codes if self.reference else None


class PromptOptions(NamedTuple):
    """All of a prompt except its text, in the order of `PromptBuilder.build`'s arguments."""

    language: str
    whole_text_first: bool
    speaker: str | None = None
    instruct: str | None = None
    reference: Reference | None = None


class PromptBuilder:
    """Lays a prompt out as qwen-tts does."""

    def __init__(self, config: Any, tokenizer: Any) -> None:
        self._config, self._talker = config, config.talker_config
        # Without the added tokens, `<|im_end|>` in a user's text stays text.
        backend = tokenizer.backend_tokenizer
        self._tokenizer = Tokenizer(backend.model)
        self._tokenizer.normalizer = backend.normalizer
        self._tokenizer.pre_tokenizer = backend.pre_tokenizer
        self._header = [config.im_start_token_id, *self._encode("assistant\n")]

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

        header = self._header
        if instruct:
            turn = [*self._encode("user\n"), *self._encode(instruct), config.im_end_token_id]
            header = [config.im_start_token_id, *turn, *self._tokenizer.encode("\n").ids, *header]

        tags = self._language_tags(language, speaker)
        has_embedding = reference is not None and reference.embedding is not None
        speaker_position = len(header) + len(tags) if has_embedding else NOTHING
        if speaker or has_embedding:
            tags.append(talker.spk_id[speaker] if speaker else NOTHING)
        text_ids = [*header, *[pad] * len(tags), config.tts_bos_token_id]
        codec_ids = [*[NOTHING] * len(header), *tags, talker.codec_pad_id]

        spoken, starts = self._encode_with_starts(text)
        text_side, codec_side = [*spoken, config.tts_eos_token_id], [talker.codec_bos_id]
        if reference and reference.codes is not None:
            text_side = self._encode(reference.transcript) + text_side
            codec_side += [NOTHING] * len(reference.codes)
        tokens = TextTokens(len(text_ids), len(text_ids) + len(text_side) - len(spoken) - 1, starts)
        if whole_text_first:
            codec_side = [talker.codec_pad_id] * len(text_side) + codec_side
        text_side += [pad] * (len(codec_side) - len(text_side))
        text_ids += text_side[: len(codec_side)]
        later = [*text_side[len(codec_side) :], pad]
        return Prompt(text_ids, codec_ids + codec_side, later, tokens, reference, speaker_position)

    def with_longer_text(self, prompt: Prompt, text: str) -> Prompt:
        """For a prompt that holds only the first token of its text. `text` must start with that token."""
        spoken, starts = self._encode_with_starts(text)
        later = [*spoken[1:], self._config.tts_eos_token_id, self._config.tts_pad_token_id]
        return replace(prompt, later_text_ids=later, text_tokens=prompt.text_tokens._replace(starts=starts))

    def count_tokens(self, text: str) -> int:
        return len(self._encode(text))

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(_LEADING_NEWLINES.sub("", text)).ids

    def _encode_with_starts(self, text: str) -> tuple[list[int], list[int]]:
        encoded = self._tokenizer.encode(rest := _LEADING_NEWLINES.sub("", text))
        return encoded.ids, [len(text) - len(rest) + start for start, _ in encoded.offsets]

    def _language_tags(self, language: str, speaker: str | None) -> list[int]:
        talker = self._talker
        if speaker and language in ("chinese", "auto"):
            language = (talker.spk_is_dialect or {}).get(speaker) or language
        if language == "auto":
            return [talker.codec_nothink_id, talker.codec_think_bos_id, talker.codec_think_eos_id]
        language_id = talker.codec_language_id[language]
        return [talker.codec_think_id, talker.codec_think_bos_id, language_id, talker.codec_think_eos_id]
