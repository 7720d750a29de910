"""FastTTS: text of any length to the speakers, a file, an array or a stream of chunks."""

import os
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fast_tts._patch.loading import load_model
from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.clips import Clip
from fast_tts.audio.files import Destination
from fast_tts.checkpoint import BASE, VOICE_DESIGN
from fast_tts.errors import GenerationError, InputError
from fast_tts.options import DEFAULT_MODEL, DEFAULT_SPEAKER, EngineOptions, check_number
from fast_tts.output.files import OutputFiles
from fast_tts.output.playback import Playback
from fast_tts.output.resume import ResumeFile
from fast_tts.pipeline.aio import async_chunks
from fast_tts.pipeline.batch import BatchProducer
from fast_tts.pipeline.producer import Producer
from fast_tts.pipeline.request import SynthesisRequest, Text, make_synthesis_request
from fast_tts.pipeline.stats import Stats
from fast_tts.pipeline.word_by_word import WordByWordProducer
from fast_tts.results import Backend, Chunk, Result
from fast_tts.text.checks import check_speakable
from fast_tts.text.languages import AUTO
from fast_tts.text.sentences import load_rules
from fast_tts.voices.samples import sample_text
from fast_tts.voices.voice import Voice, make_clone

if TYPE_CHECKING:
    from fast_tts._patch.session import Session

FilePath = str | os.PathLike[str]


class FastTTS:
    """Loads a checkpoint, by hub name or from a folder, and keeps it ready to speak.

    `device` is where the model runs; `device_id` is the audio output, by index or by name.

    The text is a string, or an iterable of its pieces. Every method that speaks takes the keyword options
    of `make_synthesis_request` and of `GenerationOptions`. Threads may share one instance.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] = DEFAULT_MODEL,
        device: str = "auto",
        speaker: str = DEFAULT_SPEAKER,
        device_id: int | str | None = None,
        *,
        dtype: str = "auto",
        max_streams: int | None = None,
        max_seq_len: int = EngineOptions.max_seq_len,
        backend: str = "auto",
        quantize: str | None = None,
        threads: int | None = None,
    ) -> None:
        engine = EngineOptions(max_streams, max_seq_len, backend, quantize, threads)
        self._speaker, self._device_id = speaker, device_id
        self._running: weakref.WeakSet[Producer | Playback] = weakref.WeakSet()
        with ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(load_rules)
            model = load_model(model_path, device, dtype, engine)
        from fast_tts._patch.session import Session  # Late, because it imports torch.

        self._session: Session | None = Session(model)
        self.info = self._session.info
        self.backend: Backend = self._session.prepare(engine)

    @property
    def session(self) -> "Session":
        """The runtime, for this package's own server and doctor. It may change in any release."""
        if self._session is None:
            raise InputError("this FastTTS is closed")
        return self._session

    def stream(self, text: Text, **options: Any) -> Generator[Chunk, None, None]:
        """Check the arguments, and return chunks as they are made. Closing the iterator stops the model."""
        return self._producer(self._request(text, options)).chunks()

    def astream(self, text: Text | AsyncIterable[str | None], **options: Any) -> AsyncGenerator[Chunk, None]:
        """As `stream`, for asyncio. The text may be an async iterable too."""
        return async_chunks(self._producer(self._request(text, options, allow_async=True)))

    def speak(self, text: Text, *, min_start_sec: float = 0.0, **options: Any) -> Playback:
        """Start to speak, and return at once."""
        playback = self._playback(text, min_start_sec, options)
        playback._start()
        return playback

    def generate_and_play(
        self,
        text: Text,
        *,
        save_wav: Destination | None = None,
        min_start_sec: float = 0.0,
        subtitles: FilePath | None = None,
        on_chunk: Callable[[Chunk], None] | None = None,
        **options: Any,
    ) -> Result:
        """Speak, and return when all has been heard. `save_wav` is written even with no audio output."""
        with closing(OutputFiles(save_wav, subtitles)) as files:
            playback = self._playback(text, min_start_sec, options)
            result = playback._play(_each(files.write, on_chunk), has_file=save_wav is not None)
        if result.cancelled:
            raise GenerationError("FastTTS was closed while it was speaking")
        return result

    def synthesize(self, text: Text, **options: Any) -> Result:
        """Generate the whole text into `result.audio`."""
        pieces: list[Samples] = []
        stats = Stats(self.backend, self._producer(self._request(text, options), batch=True))
        stats.drain(lambda chunk: pieces.append(chunk.audio))
        return replace(stats.result(), audio=np.concatenate(pieces))

    def save(
        self,
        text: Text,
        path: Destination,
        *,
        subtitles: FilePath | None = None,
        resume: bool = False,
        on_chunk: Callable[[Chunk], None] | None = None,
        **options: Any,
    ) -> Result:
        """Write wav, flac, ogg or mp3, as the name says, or WAV to an open binary file.

        With `resume`, progress is kept beside the file until it is finished, and taken up if it is there.
        """
        with ExitStack() as cleanup:
            files = cleanup.enter_context(closing(OutputFiles(path, subtitles)))
            request, resume_file = self._request(text, options), None
            is_path = isinstance(path, str | os.PathLike)
            if resume:
                if not (isinstance(path, str | os.PathLike) and isinstance(text, str)):
                    raise InputError("resume needs the whole text as one string, and the path of a file")
                resume_file = cleanup.enter_context(closing(ResumeFile(path, self.info, request)))
            # An open file may be a pipe to a listener.
            producer = self._producer(request, is_path, resume_file.segments if resume_file else 0)
            stats = Stats(self.backend, producer)
            for chunk in resume_file.replay() if resume_file else ():
                _each(stats.count, files.write, on_chunk)(chunk)
            try:
                stats.drain(_each(resume_file.write if resume_file else None, files.write, on_chunk))
            except (KeyboardInterrupt, GenerationError):
                for chunk in producer.unfinished() if isinstance(producer, BatchProducer) else ():
                    files.write(chunk)
                    if resume_file:
                        resume_file.is_needed = True
                raise
            if resume_file:
                files.close()
                resume_file.close(finished=True)
            return stats.result()

    def clone_voice(self, audio: FilePath | Clip, transcript: str | None = None) -> Voice:
        """A voice from a clip, and its exact words if you have them. It needs a Base checkpoint."""
        self.info.require(BASE)
        voice = make_clone(self.info.published_name(BASE), audio, transcript)
        self.session.prompt_options(voice, None, AUTO)  # Encodes the clip now, so that speech need not wait.
        return voice

    def design_voice(self, description: str, *, freeze: bool = False, **options: Any) -> Voice:
        """A voice from a description. It needs a VoiceDesign checkpoint, and is drawn anew for each segment.

        With `freeze`, one draw is recorded with these options and becomes a clone, for a Base checkpoint.
        """
        self.info.require(VOICE_DESIGN)
        check_speakable(description, "description")
        voice = Voice(checkpoint=self.info.published_name(VOICE_DESIGN), description=description)
        if not freeze:
            return voice
        text = sample_text(self.info.language(options.get("language")))
        result = self.synthesize(text, voice=voice, **options)
        if result.audio is None or not set(result.finish_reasons) <= {"stop", "max_new_tokens"}:
            raise GenerationError("the model did not finish the voice's sample; try another seed")
        clone = make_clone(self.info.published_name(BASE), (result.audio, SAMPLE_RATE), text)
        return replace(clone, description=description)

    def close(self) -> None:
        """Stop whatever is being generated or played, and let go of the model."""
        self._session = None
        for running in sorted(self._running, key=lambda running: isinstance(running, Producer)):
            running.cancel()

    def __enter__(self) -> "FastTTS":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _request(
        self, text: Text | AsyncIterable[str | None], options: Mapping[str, Any], allow_async: bool = False
    ) -> SynthesisRequest:
        if not allow_async and isinstance(text, AsyncIterable) and not isinstance(text, Iterable):
            raise InputError("text must be one string, or an iterable of them; for an async one, use astream")
        return make_synthesis_request(self.session.info, self._speaker, text, **options)

    def _producer(self, request: SynthesisRequest, batch: bool = False, first_index: int = 0) -> Producer:
        kind = BatchProducer if batch else WordByWordProducer if request.word_by_word else Producer
        producer = kind(self.session, request, first_index)
        self._running.add(producer)
        return producer

    def _playback(self, text: Text, min_start_sec: float, options: dict[str, Any]) -> Playback:
        check_number("min_start_sec", min_start_sec, float, 0)
        request = self._request(text, options)
        playback = Playback(
            self._producer(request), self._device_id, self.backend, min_start_sec, request.speed
        )
        self._running.add(playback)
        return playback


def _each(*receivers: Callable[[Chunk], None] | None) -> Callable[[Chunk], None]:
    def deliver(chunk: Chunk) -> None:
        for receiver in filter(None, receivers):
            receiver(chunk)

    return deliver


FastTTSv14 = FastTTS
