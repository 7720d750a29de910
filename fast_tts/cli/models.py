"""Which checkpoints a command needs, and loading them."""

import argparse
import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN, CheckpointInfo, read_info
from fast_tts.cli.options import engine_options
from fast_tts.cli.voices import choose_model
from fast_tts.client.session import DEFAULT_VOICE, connect
from fast_tts.engine import FastTTS
from fast_tts.options import DEFAULT_SPEAKER
from fast_tts.output.dispatcher import Dispatcher
from fast_tts.voices import library

if TYPE_CHECKING:  # It imports torch.
    from fast_tts._patch.session import Session

_FEW_SEGMENTS = 8  # With fewer, more slots would take longer to prepare than they could save.


class Models:
    """The checkpoints for a command's voices, here or on a server. Creating it reads only their configs."""

    def __init__(self, arguments: argparse.Namespace, voices: Iterable[str]) -> None:
        self._arguments, self._options = arguments, engine_options(arguments, arguments.max_streams)
        self._server = connect(arguments.server, arguments.max_streams) if arguments.server else None
        self.default_speaker = DEFAULT_VOICE if self._server else DEFAULT_SPEAKER
        self.load_sec: float | None = None
        if self._server:
            self.infos = [session.info for session in self._server.sessions]
        else:
            self._names, self.infos = _choose(arguments, voices)

    def load(self, segments: int, device: int | str | None = None) -> Dispatcher:
        """`segments` is about how many could be generated side by side."""
        arguments, started = self._arguments, time.perf_counter()
        options = dict(self._options)
        if arguments.max_streams is None:
            options["max_streams"] = 1 if segments <= 1 else None if segments < _FEW_SEGMENTS else "auto"
        if arguments.verify:
            from fast_tts._patch.diagnostics.transcription import whisper

            whisper()  # A failed download should not wait for the model to load.
        if self._server:
            return Dispatcher(cast("list[Session]", self._server.sessions), self._server.backend, device)
        if sys.stderr and sys.stderr.isatty():
            print(f"fast-tts: loading {' and '.join(self._names)}", file=sys.stderr, flush=True)
        first, *others = self._names
        tts = FastTTS(first, arguments.torch_device, device_id=device, extra_models=others, **options)
        self.load_sec = time.perf_counter() - started
        return tts.dispatcher


def _choose(arguments: argparse.Namespace, voices: Iterable[str]) -> tuple[list[str], list[CheckpointInfo]]:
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
