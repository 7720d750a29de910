"""Qwen3-TTS speech that streams from its first frame.

Importing this package adds the `generate_*_streaming` methods to `qwen_tts.Qwen3TTSModel`,
now or whenever that is imported. It does not itself load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fast_tts import _patch
from fast_tts._patch import accelerate, apply_patch
from fast_tts._system import environment as _environment
from fast_tts.errors import (
    AudioDeviceError,
    CompatibilityError,
    FastTTSError,
    GenerationError,
    InputError,
    ModelError,
    OutputError,
)

if TYPE_CHECKING:
    from fast_tts.engine import FastTTS, FastTTSv14
    from fast_tts.output.playback import Playback
    from fast_tts.player import StreamingAudioPlayer
    from fast_tts.results import Chunk, Result, Word
    from fast_tts.text.documents import read_document
    from fast_tts.text.segments import split_segments
    from fast_tts.voices.voice import Voice

__version__ = "0.1.0"
__all__ = [
    "AudioDeviceError",
    "Chunk",
    "CompatibilityError",
    "FastTTS",
    "FastTTSError",
    "FastTTSv14",
    "GenerationError",
    "InputError",
    "ModelError",
    "OutputError",
    "Playback",
    "Result",
    "StreamingAudioPlayer",
    "Voice",
    "Word",
    "accelerate",
    "apply_patch",
    "read_document",
    "split_segments",
]

# Loaded on first use, so that `--help` is quick and the patched methods need no audio or text library.
_LAZY_MODULES = {
    "Chunk": "results",
    "FastTTS": "engine",
    "FastTTSv14": "engine",
    "Playback": "output.playback",
    "Result": "results",
    "StreamingAudioPlayer": "player",
    "Voice": "voices.voice",
    "Word": "results",
    "read_document": "text.documents",
    "split_segments": "text.segments",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


_environment.set_defaults()
_patch.patch_on_import()
