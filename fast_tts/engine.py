"""FastTTS: text of any length to the speakers, a file, an array or a stream of chunks."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from typing_extensions import Unpack

from fast_tts._patch.loading import load_sessions
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.clips import Clip
from fast_tts.audio.files import Destination
from fast_tts.checkpoint import BASE, VOICE_DESIGN
from fast_tts.errors import FastTTSError, GenerationError, InputError
from fast_tts.options import DEFAULT_MODEL, DEFAULT_SPEAKER, EngineOptions
from fast_tts.output.dispatcher import Dispatcher
from fast_tts.output.files import OutputFiles, input_files
from fast_tts.output.many_texts import results_with_audio
from fast_tts.output.options import FileOptions, SaveOptions
from fast_tts.output.playback import Playback
from fast_tts.output.resume import ResumeFile
from fast_tts.output.resume_plan import ResumePlan
from fast_tts.pipeline.aio import async_chunks
from fast_tts.pipeline.request import (
    SpeechOptions,
    SynthesisRequest,
    Text,
    VoiceAndTextOptions,
    make_synthesis_request,
    with_row_options,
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
    - `cast`: voices for the lines that start with a name, as a file or a dict.
    - `stall_sec`, `word_by_word`: when to start speaking a text that arrives in pieces.

    Args:
        model_path: A Hugging Face name, a folder, or "demo".
        device: Where the model runs: "auto", "cuda", "cuda:N", "mps" or "cpu".
        speaker: The voice of calls that name none.
        device_id: The audio output, by index or by name.
        dtype: "auto", "bfloat16" or "float32".
        max_streams: How many texts or segments run in one batch. The default is 4, or fewer on a small GPU.
            "auto" is as many as fit.
        max_seq_len: The room for one segment's prompt and frames together.
        backend: How a GPU runs the model: "auto", "fused", "graphs" or "eager".
        quantize: "int8" is faster on a CPU, and changes the speech slightly.
        threads: The number of CPU threads.
        extra_models: More checkpoints, for the voices that the first cannot speak with.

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
        max_streams: int | Literal["auto"] | None = EngineOptions.max_streams,
        max_seq_len: int = EngineOptions.max_seq_len,
        backend: str = EngineOptions.backend,
        quantize: str | None = EngineOptions.quantize,
        threads: int | None = EngineOptions.threads,
        extra_models: Sequence[FilePath] = (),
    ) -> None:
        fill = max_streams == "auto"
        engine = EngineOptions(
            None if max_streams == "auto" else max_streams, max_seq_len, backend, quantize, threads
        )
        extra = [extra_models] if isinstance(extra_models, str | os.PathLike) else extra_models
        with ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(load_rules)
            sessions = load_sessions([model_path, *extra], device, dtype, engine, fill)
        self._speaker, self.info = speaker, sessions[0].info
        self.backend: Backend = sessions[0].backend
        # For this package's own command. It may change in any release.
        self.dispatcher = Dispatcher(sessions, self.backend, device_id)

    @property
    def session(self) -> "Session":
        """The runtime, for this package's own server and doctor. It may change in any release."""
        return self.dispatcher.sessions[0]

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
        with closing(OutputFiles(save_wav, subtitles, input_files(text, options), text)) as files:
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

    def synthesize_batch(
        self,
        texts: Iterable[str | Mapping[str, Any]],
        *,
        return_exceptions: bool = False,
        **options: Unpack[SpeechOptions],
    ) -> Generator[Result | FastTTSError, None, None]:
        """Generate separate texts side by side, and yield a `Result` with `audio` for each, in order.

        Args:
            texts: Strings, or dicts with a "text" and any options of its own, such as "speaker".
            return_exceptions: Yield a text's error in its place and go on, instead of raising it.
            **options: See `FastTTS`.

        Raises:
            InputError: A text or an option is not valid.
            GenerationError: The model failed, or `close` was called.

        Example:
            >>> for result in tts.synthesize_batch(["Hello!", {"text": "Bye!", "speaker": "Ryan"}]):
            ...     print(result.duration)
        """
        if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
            raise InputError(f"texts must be a list of strings or of dicts, not {type(texts).__name__}")

        def make_request(row: str | Mapping[str, Any]) -> SynthesisRequest:
            own = dict(row) if isinstance(row, Mapping) else {"text": row}
            return self._request(check_string("text", own.pop("text", None)), with_row_options(options, own))

        return results_with_audio(self.dispatcher.synthesize_many(texts, make_request), return_exceptions)

    def save(
        self,
        text: Text,
        path: Destination,
        *,
        subtitles: FilePath | None = None,
        resume: bool = False,
        on_chunk: Callable[[Chunk], None] | None = None,
        **options: Unpack[SaveOptions],
    ) -> Result:
        """Write the speech to a file.

        Args:
            text: A string, or an iterable of its pieces.
            path: A name that ends in .wav, .flac, .ogg, .mp3, .opus, .m4a or .m4b. An open binary file gets
                WAV. A folder, such as "book/", gets a file for each chapter of a document.
            subtitles: An .srt or .vtt file to write.
            resume: Keep the progress in `path` + ".resume", and continue from that file if it exists.
            on_chunk: Called with each chunk, in order.
            **options: Those of `FastTTS`, and `format`, `title`, `author`, `cover`, `loudness`, `verify`,
                `keep_resume` and `redo`. See docs/audiobooks.md.

        Raises:
            InputError: The text or an option is not valid, or differs from the run to resume.
            OutputError: A file cannot be written, or another run is writing it.
            GenerationError: The model failed, or `close` was called.

        Example:
            >>> tts.save(read_document("book.epub"), "book.mp3", resume=True)
        """
        file_options, speech_options = FileOptions.split(options)
        with ExitStack() as cleanup:
            request, plan = self._request(text, speech_options), None
            files = OutputFiles(path, subtitles, input_files(text, options), text, file_options)
            cleanup.callback(files.close)
            if resume or file_options.keep_resume or file_options.redo:
                if not (isinstance(path, str | os.PathLike) and isinstance(text, str)):
                    raise InputError("resume needs the whole text as one string, and the path of a file")
                plan = ResumePlan(
                    cleanup.enter_context(closing(ResumeFile(path))), self.info, request, file_options
                )
            return self.dispatcher.save(request, files, plan, file_options, on_chunk)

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
        session = self.dispatcher.session_of_kind(BASE)
        voice = make_clone(session.info.published_name(BASE), audio, transcript, start, end)
        session.prompt_options(voice, None, AUTO)  # Encodes the clip now, so that speech need not wait.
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
        info = self.dispatcher.session_of_kind(VOICE_DESIGN).info
        check_speakable(description, "description")
        voice = Voice(checkpoint=info.published_name(VOICE_DESIGN), description=description)
        if not freeze:
            return voice
        text = sample_text(info.language(options.get("language")))
        result = self.dispatcher.synthesize(self._request(text, {**options, "voice": voice}))
        if result.audio is None or not set(result.finish_reasons) <= {"stop", "max_new_tokens"}:
            raise GenerationError("the model did not finish the voice's sample; try another seed")
        clone = make_clone(info.published_name(BASE), (result.audio, SAMPLE_RATE), text)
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
        return make_synthesis_request(
            [session.info for session in self.dispatcher.sessions], self._speaker, text, options
        )


FastTTSv14 = FastTTS
