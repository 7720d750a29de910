"""Reads a checkpoint's weights. Those on the CPU stay in the mapped file, and take memory only when used."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from qwen_tts import Qwen3TTSModel
from qwen_tts.core.models import Qwen3TTSProcessor

from fast_tts._patch.kernels.cpu import compiled_kernels_work
from fast_tts._patch.kernels.cpu.stored import StoredArrays, StoredWeights
from fast_tts._patch.kernels.cpu.threads import on_temporary_thread, use_threads
from fast_tts._patch.selftest.cache import check_entry, code_version
from fast_tts._patch.selftest.int8 import choose_quantization
from fast_tts._system import cache
from fast_tts._system.process import release_mapped_pages
from fast_tts._threads import in_background
from fast_tts.options import EngineOptions

# Loading changes classes and torch's default dtype for a moment, so two threads must not overlap.
_loading = threading.Lock()


class LoadedModel(NamedTuple):
    """A model, and how to prepare it."""

    model: Any
    quantize: str | None  # Never "auto".
    stored: StoredWeights | None = None


def qwen_tts_model(folder: Path, device: torch.device, dtype: torch.dtype | str) -> Any:
    # transformers describes the processor for a line of its log, and copies the whole vocabulary to do so.
    with _loading, patch.object(Qwen3TTSProcessor, "__repr__", object.__repr__):
        return Qwen3TTSModel.from_pretrained(
            str(folder), device_map=device, dtype=dtype, attn_implementation="sdpa"
        )


def load_on_cpu(
    folder: Path, dtype: torch.dtype | None, options: EngineOptions, digests: Future[list[str]] | None
) -> LoadedModel:
    """Load a model, and decide whether to quantise it.

    With no dtype, bfloat16 weights stay as they are unless float32 is faster here. All else is float32.
    With the weights' `digests`, the cache is used.
    """

    def load() -> LoadedModel:
        use_threads(options.threads or torch.get_num_threads())
        # Reading and checking the cache's files takes another core, while this one runs qwen-tts's Python.
        reading = _read_stored(digests, dtype, options.quantize is not None) if digests else None
        model = qwen_tts_model(folder, torch.device("cpu"), dtype or "auto")
        if dtype is None:
            codec = model.model.speech_tokenizer.model.float()
            # None means that it was loaded as it is stored, so the runner need not read it again.
            codec.config.dtype = codec.config.dtype or torch.float32
            if model.model.talker.dtype != torch.bfloat16 or not compiled_kernels_work():
                model.model.float()
        stored, quantize = reading.result() if reading else None, options.quantize
        if quantize == "auto":
            entry = check_entry("int8", digests.result()[:-1]) if digests else None
            quantize = choose_quantization(model, options.threads, stored, entry)
        if stored and not quantize:
            stored = stored._replace(int8=StoredArrays())
        if dtype is None and model.model.talker.dtype == torch.bfloat16:
            _widen(model.model, talker_too=not quantize and _float32_is_faster(model.model.talker))
        return LoadedModel(model, quantize, stored)

    return on_temporary_thread(load)


@contextmanager
def giving_back_read_pages(qwen_model: Any) -> Iterator[None]:
    """After the block, give back the memory of the mapped weights that it read only to copy them."""
    modules = qwen_model.talker, qwen_model.speech_tokenizer.model
    # These references also keep each address valid.
    weights = [weight.detach() for module in modules for weight in module.parameters() if weight.is_cpu]
    yield
    for weight in weights:
        release_mapped_pages(weight.data_ptr(), weight.nbytes)


def _read_stored(
    digests: Future[list[str]], dtype: torch.dtype | None, with_int8: bool
) -> Future[StoredWeights | None]:
    def read() -> StoredWeights | None:
        *talker, codec = digests.result()
        try:
            from fast_tts._patch.kernels.cpu.tiles import PANEL
        except Exception:  # Then the kernels fail their trial too, and nothing is packed.
            return None
        # An explicit bfloat16 rounds a float32 checkpoint before it is quantised.
        subjects = cache.key(talker, dtype == torch.bfloat16), cache.key(codec, PANEL)
        int8, convolutions = (
            cache.path_of("weights", subject, code_version(), "bin") for subject in subjects
        )
        return StoredWeights(StoredArrays(int8 if with_int8 else None), StoredArrays(convolutions))

    return in_background("stored-weights", read)


def _float32_is_faster(talker: Any) -> bool:
    from fast_tts._patch.kernels.cpu import trials

    weights = [weight for weight in talker.model.layers.parameters() if weight.ndim == 2]
    if not trials.is_worth_timing(weights):
        return False
    entry = check_entry("float32", trials.processor(), torch.get_num_threads())
    return cache.remember(entry, partial(trials.float32_is_faster, weights))


def _widen(qwen_model: Any, talker_too: bool) -> None:
    if talker_too:
        qwen_model.float()
    elif qwen_model.speaker_encoder is not None:
        # qwen-tts would round the encoder's input to the talker's dtype.
        encoder = SimpleNamespace(
            speaker_encoder=qwen_model.speaker_encoder.float(), device="cpu", dtype=torch.float32
        )
        qwen_model.extract_speaker_embedding = partial(type(qwen_model).extract_speaker_embedding, encoder)
