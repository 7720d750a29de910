"""FastTTS: text of any length to the speakers, a file, an array or a stream of chunks."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from fast_tts._patch.loading import load_model
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.clips import Clip
from fast_tts.audio.files import Destination
from fast_tts.checkpoint import BASE, VOICE_DESIGN
from fast_tts.errors import GenerationError, InputError
from fast_tts.options import DEFAULT_MODEL, DEFAULT_SPEAKER, EngineOptions
from fast_tts.output.dispatcher import Dispatcher
from fast_tts.output.files import OutputFiles
from fast_tts.output.playback import Playback
from fast_tts.output.resume import ResumeFile
from fast_tts.pipeline.aio import async_chunks
from fast_tts.pipeline.request import (
    SpeechOptions,
    SynthesisRequest,
    Text,
    VoiceAndTextOptions,
    make_synthesis_request,
)
from fast_tts.results import Backend, Chunk, Result
from fast_tts.text.checks import check_speakable, check_string
from fast_tts.text.languages import AUTO
from fast_tts.text.sentences import load_rules
from fast_tts.voices.samples import sample_text
from fast_tts.voices.voice import Voice, make_clone

if TYPE_CHECKING:
    from fast_tts._patch.session import Session

FilePath = str | os.PathLike[str]


class FastTTS:
    """Loads a checkpoint, and keeps it ready to speak. Threads may share one instance.

    Each method that speaks takes a string, or an iterable of pieces such as an LLM's tokens, and these
    keyword options. docs/api.md lists the sampling options too, such as `seed` and `temperature`.

    - `language`: a name or a code. It is automatic by default.
    - `speaker`, or `voice`: a preset's or saved voice's name. `voice` also takes a `Voice` or its file.
    - `instruct`: a style (1.7B CustomVoice), or a description of the voice (VoiceDesign).
    - `ref_audio`, `ref_text`: a clip to clone, and its words (Base).
    - `speed`: from 0.25 to 4. `max_chars`: the longest segment. `skip_guards`: guards to turn off.
    - `lexicon`: pronunciations, as a file or a dict. `raw_text`: speak markup as it is written.
    - `stall_sec`, `word_by_word`: when to start speaking a text that arrives in pieces.

    Args:
        model_path: A Hugging Face name, a folder, or "demo".
        device: Where the model runs: "auto", "cuda", "cuda:N", "mps" or "cpu".
        speaker: The voice of calls that name none.
        device_id: The audio output, by index or by name.
        dtype: "auto", "bfloat16" or "float32".
        max_streams: How many texts or segments run in one batch. The default is 4, or fewer on a small GPU.
        max_seq_len: The room for one segment's prompt and frames together.
        backend: How a GPU runs the model: "auto", "fused", "graphs" or "eager".
        quantize: "int8" is faster on a CPU, and changes the speech slightly.
        threads: The number of CPU threads.

    Attributes:
        backend: The one that runs, after any fallback.

    Raises:
        InputError: An argument is not valid.
        ModelError: The checkpoint cannot be found, downloaded or loaded.
        CompatibilityError: An installed package has an unsupported version.

    Example:
        >>> with FastTTS() as tts:
        ...     tts.generate_and_play("Hello!", speaker="Ryan")
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] = DEFAULT_MODEL,
        device: str = "auto",
        speaker: str = DEFAULT_SPEAKER,
        device_id: int | str | None = None,
        *,
        dtype: str = "auto",
        max_streams: int | None = EngineOptions.max_streams,
        max_seq_len: int = EngineOptions.max_seq_len,
        backend: str = EngineOptions.backend,
        quantize: str | None = EngineOptions.quantize,
        threads: int | None = EngineOptions.threads,
    ) -> None:
        engine = EngineOptions(max_streams, max_seq_len, backend, quantize, threads)
        with ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(load_rules)
            model = load_model(model_path, device, dtype, engine)
        from fast_tts._patch.session import Session  # Late, because it imports torch.

        session = Session(model)
        self._speaker, self.info = speaker, session.info
        self.backend: Backend = session.prepare(engine)
        # For this package's own command. It may change in any release.
        self.dispatcher = Dispatcher(session, self.backend, device_id)

    @property
    def session(self) -> "Session":
        """The runtime, for this package's own server and doctor. It may change in any release."""
        return self.dispatcher.session

    def stream(self, text: Text, **options: Unpack[SpeechOptions]) -> Generator[Chunk, None, None]:
        """Return the speech as chunks, each as soon as it is made. Closing the generator stops the model.

        Args:
            text: A string, or an iterable of its pieces.
            **options: See `FastTTS`.

        Raises:
            InputError: The text or an option is not valid. For a string, this call raises it at once.
            GenerationError: While iterating, if the model fails.

        Example:
            >>> for chunk in tts.stream("Hello!"):
            ...     send(chunk.audio)
        """
        return self.dispatcher.producer(self._request(text, options)).chunks()

    def astream(
        self, text: Text | AsyncIterable[str | None], **options: Unpack[SpeechOptions]
    ) -> AsyncGenerator[Chunk, None]:
        """`stream` for asyncio. It raises the same errors.

        Args:
            text: A string, or an iterable or async iterable of its pieces.
            **options: See `FastTTS`.

        Example:
            >>> async for chunk in tts.astream(llm_tokens()):
            ...     await send(chunk.audio)
        """
        return async_chunks(self.dispatcher.producer(self._request(text, options, allow_async=True)))

    def speak(self, text: Text, *, min_start_sec: float = 0.0, **options: Unpack[SpeechOptions]) -> Playback:
        """Start playing, and return at once.

        Args:
            text: A string, or an iterable of its pieces.
            min_start_sec: The least audio to buffer before playback starts.
            **options: See `FastTTS`.

        Raises:
            InputError: The text or an option is not valid.
            AudioDeviceError: The audio output cannot be opened.

        Example:
            >>> playback = tts.speak("A long answer.")
            >>> playback.cancel()
        """
        playback = self.dispatcher.playback(self._request(text, options), min_start_sec)
        playback._start()
        return playback

    def generate_and_play(
        self,
        text: Text,
        language: str | None = None,
        save_wav: Destination | None = None,
        chunk_size: int | None = None,
        min_start_sec: float = 0.0,
        *,
        subtitles: FilePath | None = None,
        on_chunk: Callable[[Chunk], None] | None = None,
        **options: Unpack[VoiceAndTextOptions],
    ) -> Result:
        """Play the text, and return when all of it has been heard.

        Args:
            text: A string, or an iterable of its pieces.
            language: A name or a code. It is automatic by default.
            save_wav: A file to write too, as for `save`. It is written even with no audio output.
            chunk_size: The most frames in a chunk. A frame is 80 ms.
            min_start_sec: The least audio to buffer before playback starts.
            subtitles: An .srt or .vtt file to write.
            on_chunk: Called with each chunk, in order.
            **options: See `FastTTS`.

        Raises:
            InputError: The text or an option is not valid.
            AudioDeviceError: There is no usable audio output, and no `save_wav`.
            OutputError: A file cannot be written.
            GenerationError: The model failed, or `close` was called.

        Example:
            >>> tts.generate_and_play("Hello", "English", "hello.wav")
        """
        with closing(OutputFiles(save_wav, subtitles, _inputs(text, options))) as files:
            request = self._request(text, {**options, "language": language, "chunk_size": chunk_size})
            return self.dispatcher.play(request, min_start_sec, files, on_chunk)

    def synthesize(self, text: Text, **options: Unpack[SpeechOptions]) -> Result:
        """Generate the whole text into `result.audio`. Several segments run at a time.

        Args:
            text: A string, or an iterable of its pieces.
            **options: See `FastTTS`.

        Raises:
            InputError: The text or an option is not valid.
            GenerationError: The model failed, or `close` was called.

        Example:
            >>> samples = tts.synthesize("Hello!").audio
        """
        return self.dispatcher.synthesize(self._request(text, options))

    def save(
        self,
        text: Text,
        path: Destination,
        *,
        subtitles: FilePath | None = None,
        resume: bool = False,
        on_chunk: Callable[[Chunk], None] | None = None,
        **options: Unpack[SpeechOptions],
    ) -> Result:
        """Write the speech to a file.

        Args:
            text: A string, or an iterable of its pieces.
            path: A name that ends in .wav, .flac, .ogg or .mp3. An open binary file gets WAV.
            subtitles: An .srt or .vtt file to write.
            resume: Keep the progress in `path` + ".resume", and continue from that file if it exists.
            on_chunk: Called with each chunk, in order.
            **options: See `FastTTS`.

        Raises:
            InputError: The text or an option is not valid, or differs from the run to resume.
            OutputError: A file cannot be written, or another run is writing it.
            GenerationError: The model failed, or `close` was called.

        Example:
            >>> tts.save(read_document("book.epub"), "book.mp3", resume=True)
        """
        with ExitStack() as cleanup:
            files = cleanup.enter_context(closing(OutputFiles(path, subtitles, _inputs(text, options))))
            request, resume_file = self._request(text, options), None
            if resume:
                if not (isinstance(path, str | os.PathLike) and isinstance(text, str)):
                    raise InputError("resume needs the whole text as one string, and the path of a file")
                resume_file = cleanup.enter_context(closing(ResumeFile(path, self.info, request)))
            return self.dispatcher.save(request, files, resume_file, on_chunk)

    def clone_voice(
        self,
        audio: FilePath | Clip,
        transcript: str | None = None,
        *,
        start: float | None = None,
        end: float | None = None,
    ) -> Voice:
        """Make a voice from a recording. It needs a Base checkpoint.

        Args:
            audio: A file, or `(samples, sample_rate)`, of 0.25 to 120 s.
            transcript: The exact words of the recording. Without them, only the timbre is cloned.
            start: Use only the part from this second on.
            end: Use only the part up to this second.

        Raises:
            InputError: The recording cannot be used, or the checkpoint cannot clone.

        Example:
            >>> me = tts.clone_voice("me.wav", "What I said in the clip.")
            >>> tts.save("Hello!", "hello.wav", voice=me)
        """
        self.info.require(BASE)
        voice = make_clone(self.info.published_name(BASE), audio, transcript, start, end)
        self.session.prompt_options(voice, None, AUTO)  # Encodes the clip now, so that speech need not wait.
        return voice

    def design_voice(
        self, description: str, *, freeze: bool = False, **options: Unpack[SpeechOptions]
    ) -> Voice:
        """Make a voice from a description. It needs a VoiceDesign checkpoint.

        Args:
            description: How the voice sounds.
            freeze: Record one sample, and return it as a clone for a Base checkpoint. Without this, the
                voice changes a little from segment to segment.
            **options: For that sample, such as `language` and `seed`. See `FastTTS`.

        Raises:
            InputError: The description is empty, or the checkpoint cannot design.
            GenerationError: The model did not finish the sample.

        Example:
            >>> narrator = tts.design_voice("A deep, calm voice.", freeze=True)
        """
        self.info.require(VOICE_DESIGN)
        check_speakable(description, "description")
        voice = Voice(checkpoint=self.info.published_name(VOICE_DESIGN), description=description)
        if not freeze:
            return voice
        text = sample_text(self.info.language(options.get("language")))
        result = self.dispatcher.synthesize(self._request(text, {**options, "voice": voice}))
        if result.audio is None or not set(result.finish_reasons) <= {"stop", "max_new_tokens"}:
            raise GenerationError("the model did not finish the voice's sample; try another seed")
        clone = make_clone(self.info.published_name(BASE), (result.audio, SAMPLE_RATE), text)
        return replace(clone, description=description)

    def count_tokens(self, text: str) -> int:
        """Return the number of the model's text tokens in `text`.

        Raises:
            InputError: `text` is not a string.

        Example:
            >>> tts.count_tokens("Hello world")
            2
        """
        return self.session.prompts.count_tokens(check_string("text", text))

    def close(self) -> None:
        """Stop all generation and playback, and free the model. Leaving a `with` block does the same."""
        self.dispatcher.close()

    def __enter__(self) -> "FastTTS":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _request(
        self, text: Text | AsyncIterable[str | None], options: Mapping[str, Any], allow_async: bool = False
    ) -> SynthesisRequest:
        if not allow_async and isinstance(text, AsyncIterable) and not isinstance(text, Iterable):
            raise InputError("text must be one string, or an iterable of them; for an async one, use astream")
        return make_synthesis_request(self.session.info, self._speaker, text, options)


def _inputs(text: Text, options: Mapping[str, Any]) -> dict[str, object]:
    """The files that a call reads. The text may be an open file."""
    return {
        "the text": None if isinstance(text, str) else text,
        "the reference clip": options.get("ref_audio"),
        "the lexicon": options.get("lexicon"),
    }


FastTTSv14 = FastTTS
