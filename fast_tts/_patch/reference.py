"""A voice to clone, from a clip or from the prompt that qwen-tts makes of one."""

import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray

from fast_tts._patch.kernels.cpu.threads import on_temporary_thread
from fast_tts._patch.model.prompt import Reference
from fast_tts.audio.clips import Clip, load_clip
from fast_tts.errors import GenerationError, InputError, first_line
from fast_tts.text.words import check_speakable
from fast_tts.voices.voice import Voice

_CACHED_CLIPS = 8
_SILENCE_AFTER_CLIP_SEC = 0.5  # Without it, a clip's last sound continues into the clone's first.
_encoded: "weakref.WeakKeyDictionary[Any, LRUCache[object, Any]]" = weakref.WeakKeyDictionary()
_encoded_lock = threading.Lock()
_one_at_a_time = threading.Lock()  # A burst of clips must not use up the device's memory.


def encode_clip(
    model: Any,
    ref_audio: str | os.PathLike[str] | Clip | None,
    ref_text: str | None,
    embedding_only: bool,
    append_silence: bool = False,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Any:
    """Make a `voice_clone_prompt`. qwen-tts is given mono samples, so it never fetches a URL."""
    if ref_audio is None:
        raise InputError("cloning needs ref_audio or voice_clone_prompt")
    if not embedding_only:
        _check_transcript(ref_text)
    samples, rate = load_clip(ref_audio)
    if append_silence and not embedding_only:
        samples = np.pad(samples, (0, round(_SILENCE_AFTER_CLIP_SEC * rate)))
    # By content, since a path can be recorded over. Encoding takes longer than all else before first audio.
    key = hashlib.blake2b(samples.tobytes()).digest(), rate, ref_text, bool(embedding_only)
    if prompt := _cached(model, key):
        return prompt
    with _one_at_a_time:
        if is_cancelled():
            raise GenerationError("cancelled while its clip waited to be encoded")
        prompt = _cached(model, key) or _encode(model, (samples, rate), ref_text, embedding_only)
        with _encoded_lock:
            _encoded[model][key] = prompt
    return prompt


def encode_voice(model: Any, voice: Voice, is_cancelled: Callable[[], bool] = lambda: False) -> Any:
    return encode_clip(model, voice.clip, voice.transcript, voice.transcript is None, True, is_cancelled)


def _cached(model: Any, key: object) -> Any:
    with _encoded_lock:
        return _encoded.setdefault(model, LRUCache(_CACHED_CLIPS)).get(key)


def _encode(model: Any, *arguments: Any) -> Any:
    encode = partial(model.create_voice_clone_prompt, *arguments)
    try:
        return on_temporary_thread(encode) if model.model.talker.device.type == "cpu" else encode()
    except RuntimeError as error:
        raise GenerationError(f"cannot encode the reference clip: {first_line(error)}") from error


def read_clone_prompt(model: Any, prompt: Any, ref_text: str | None) -> Reference:
    """Accept an item, a list of one, or qwen-tts's dict of lists. All is checked here, on the host."""
    try:
        if isinstance(prompt, dict):
            (embedding,), (in_context,) = prompt["ref_spk_embedding"], prompt["icl_mode"]
            (codes,), transcript = prompt.get("ref_code") or [None], ref_text
        else:
            (item,) = prompt if isinstance(prompt, list | tuple) else [prompt]
            embedding, in_context, codes = item.ref_spk_embedding, item.icl_mode, item.ref_code
            transcript = item.ref_text or ref_text
        embedding = embedding.detach().cpu().float().flatten().numpy()
        codes = codes.detach().to("cpu", torch.long, copy=True).numpy() if in_context else None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError("voice_clone_prompt must hold one voice from create_voice_clone_prompt") from error

    talker = model.model.config.talker_config
    if len(embedding) != talker.hidden_size:
        raise InputError(
            "this voice was made with a checkpoint of another size; clone it again with this one"
        )
    if codes is None:
        return Reference(embedding)
    return Reference(embedding, checked_codes(model, codes), _check_transcript(transcript))


def checked_codes(model: Any, codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """On CUDA, a code that is out of range would end the process."""
    talker = model.model.config.talker_config
    in_range = (codes >= 0) & (codes < talker.code_predictor_config.vocab_size)
    if codes.shape[1:] != (talker.num_code_groups,) or len(codes) == 0 or not in_range.all():
        raise InputError("this voice's reference codes are not the 12Hz codec's; clone it again")
    return codes


def _check_transcript(transcript: str | None) -> str:
    if transcript is None:
        raise InputError("cloning needs ref_text, the words of the clip, or else x_vector_only_mode=True")
    return check_speakable(transcript, "transcript")
