"""FastTTS: text of any length to the speakers, a file, an array or a stream of chunks."""

import logging
import os
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fast_tts._patch.loading import load_model
from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.files import AudioFile, Destination
from fast_tts.checkpoint import read_info
from fast_tts.errors import AudioDeviceError, InputError
from fast_tts.options import DEFAULT_MODEL, DEFAULT_SPEAKER, EngineOptions, check_number
from fast_tts.pacing import Pacer
from fast_tts.player import StreamingAudioPlayer
from fast_tts.producer import Producer
from fast_tts.results import Backend, Chunk, Result
from fast_tts.script import make_script
from fast_tts.text.sentences import load_rules

logger = logging.getLogger(__name__)


class FastTTS:
    """Loads a checkpoint, by hub name or from a folder, and keeps it ready to speak.

    `device` is where the model runs; `device_id` is the audio output, by index or by name.

    Every method takes these keyword options: `language`, `speaker`, `instruct`, `ref_audio`, `ref_text`,
    `max_chars`, `chunk_size`, `seed`, and qwen-tts's sampling settings. Threads may share one instance.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] = DEFAULT_MODEL,
        device: str = "auto",
        speaker: str = DEFAULT_SPEAKER,
        device_id: int | str | None = None,
        *,
        dtype: str = "auto",
        max_streams: int = EngineOptions.max_streams,
        max_seq_len: int = EngineOptions.max_seq_len,
        backend: str = "auto",
        quantize: str | None = None,
        threads: int | None = None,
    ) -> None:
        engine = EngineOptions(max_streams, max_seq_len, backend, quantize, threads)
        self._speaker, self._device_id = speaker, device_id
        self._producers: weakref.WeakSet[Producer] = weakref.WeakSet()
        with ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(load_rules)
            self._model = load_model(model_path, device, dtype, engine)
        self._could_quantize = self._model.device.type == "cpu" and quantize is None
        self._info = read_info(model_path)
        self._backend: Backend = self._model.prepare_streaming(**asdict(engine))

    def stream(self, text: str, **options: Any) -> Generator[Chunk, None, None]:
        """Check the arguments, and return chunks as they are made. Closing the iterator stops the model."""
        if self._model is None:
            raise InputError("this FastTTS is closed")
        producer = Producer(self._model, self._info, make_script(self._info, self._speaker, text, **options))
        self._producers.add(producer)
        return producer.chunks()

    def synthesize(self, text: str, **options: Any) -> Result:
        """Generate the whole text into `result.audio`."""
        pieces: list[Samples] = []
        result = self._drain(
            time.perf_counter(), self.stream(text, **options), lambda c: pieces.append(c.audio)
        )
        return replace(result, audio=np.concatenate(pieces))

    def save(self, text: str, path: Destination, **options: Any) -> Result:
        """Write wav, flac, ogg or mp3, as the name says, or WAV to an open binary file."""
        with closing(AudioFile(path)) as file:
            return self._drain(
                time.perf_counter(), self.stream(text, **options), lambda c: file.write(c.audio)
            )

    def generate_and_play(
        self, text: str, *, save_wav: Destination | None = None, min_start_sec: float = 0.0, **options: Any
    ) -> Result:
        """Speak, and return when all has been heard. `save_wav` is written even with no audio output."""
        started = time.perf_counter()
        check_number("min_start_sec", min_start_sec, float, 0)
        with ExitStack() as cleanup:
            file = None if save_wav is None else cleanup.enter_context(closing(AudioFile(save_wav)))
            chunks = self.stream(text, **options)
            player = StreamingAudioPlayer(device_id=self._device_id, preroll_sec=0)
            cleanup.callback(player.stop)
            pacer = Pacer(player, min_start_sec)

            @contextmanager
            def file_goes_on() -> Iterator[None]:
                try:
                    yield
                except AudioDeviceError as error:
                    if file is None:
                        raise
                    logger.warning("only writing the file: %s", error)
                    player.stop()

            def deliver(chunk: Chunk) -> None:
                if file:
                    file.write(chunk.audio)
                if not player.is_finished():
                    with file_goes_on():
                        pacer.add(chunk)

            with file_goes_on():
                player.start()
            result = self._drain(started, chunks, deliver)
            with file_goes_on():
                pacer.finish()
        return replace(result, underruns=pacer.underruns)

    def close(self) -> None:
        """Stop whatever is being generated, and let go of the model."""
        self._model = None
        for producer in list(self._producers):
            producer.cancel()

    def __enter__(self) -> "FastTTS":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _drain(
        self, started: float, chunks: Generator[Chunk, None, None], deliver: Callable[[Chunk], None]
    ) -> Result:
        first_audio, samples, work_ms, finish_reasons = 0.0, 0, 0.0, []
        with closing(chunks):
            for chunk in chunks:
                first_audio = first_audio or time.perf_counter() - started
                samples += len(chunk.audio)
                work_ms += chunk.timing["prefill_ms"] + chunk.timing["decode_ms"]
                if chunk.timing["is_final"]:
                    finish_reasons.append(chunk.timing["finish_reason"])
                deliver(chunk)
        return Result(
            audio=None,
            sample_rate=SAMPLE_RATE,
            duration=samples / SAMPLE_RATE,
            time_to_first_audio=first_audio,
            speed=1000 * samples / SAMPLE_RATE / work_ms,
            underruns=0,
            backend=self._backend,
            finish_reasons=tuple(finish_reasons),
        )


FastTTSv14 = FastTTS
