"""Which checkpoints a command needs, and loading them."""

import argparse
from collections.abc import Iterable

from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, CheckpointInfo, read_info
from fast_tts.cli.options import engine_options
from fast_tts.cli.voices import choose_model
from fast_tts.engine import FastTTS
from fast_tts.voices import library

_FEW_SEGMENTS = 8  # With fewer, more slots would take longer to prepare than they could save.


def choose_models(
    arguments: argparse.Namespace, voices: Iterable[str]
) -> tuple[list[str], list[CheckpointInfo]]:
    """Those that were named, and then one for each kind of voice that they cannot speak with."""
    models = [choose_model(arguments), *(arguments.extra_model or ())]
    infos = [read_info(model) for model in models]
    for name in dict.fromkeys(voices):
        if any(info.has_speaker(name) for info in infos):
            continue
        if saved := library.find(name):
            kind = BASE if saved.clip else VOICE_DESIGN
        elif library.is_preset(name):
            kind = CUSTOM_VOICE
        else:
            continue
        if all(info.kind != kind for info in infos):
            models.append(saved.checkpoint if saved else infos[0].published_name(kind))
            infos.append(read_info(models[-1]))
    return models, infos


def load_engine(
    arguments: argparse.Namespace, models: list[str], segments: int, device: int | str | None = None
) -> FastTTS:
    """`segments` is about how many could be generated side by side."""
    options = engine_options(arguments, arguments.max_streams)
    if arguments.max_streams is None:
        options["max_streams"] = 1 if segments <= 1 else None if segments < _FEW_SEGMENTS else "auto"
    if arguments.verify:
        from fast_tts._patch.diagnostics.transcription import whisper

        whisper()  # A failed download should not wait for the model to load.
    return FastTTS(models[0], arguments.torch_device, device_id=device, extra_models=models[1:], **options)
