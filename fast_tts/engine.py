"""FastTTS: text of any length to the speakers, a file, an array or a stream of chunks."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Literal

from typing_extensions import Unpack

from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.clips import Clip
from fast_tts.audio.files import Destination
from fast_tts.backend import Models
from fast_tts.checkpoint import BASE, VOICE_DESIGN, CheckpointInfo, first_of_kind, read_info
from fast_tts.client.session import ServerModels
from fast_tts.demo import DEMO
from fast_tts.errors import FastTTSError, GenerationError, InputError
from fast_tts.jobs.batch import Batch, SavedRow, preview_batch
from fast_tts.jobs.book import Book
from fast_tts.options import (
    API_KEY_VARIABLE,
    DEFAULT_MODEL,
    DEFAULT_SPEAKER,
    DEFAULT_VOICE,
    EngineOptions,
    FilePath,
    PlayOptions,
    SaveOptions,
    SpeechOptions,
    check_api_key,
    check_number,
)
from fast_tts.output.playback import Playback
from fast_tts.pipeline.collecting import OnChunk, collect, tasks_or_error, with_audio
from fast_tts.pipeline.dispatcher import Dispatcher, LocalModels
from fast_tts.pipeline.request import AnyText, Script, SynthesisRequest, Text
from fast_tts.results import Backend, Chunk, Result
from fast_tts.text.languages import AUTO
from fast_tts.text.words import check_string
from fast_tts.voices.choice import overlaid
from fast_tts.voices.samples import Sample
from fast_tts.voices.voice import Voice, make_clone


class FastTTS:
    """Loads a checkpoint, and keeps it ready to speak. Threads may share one instance.

    Each method that speaks takes a string, or an iterable of pieces such as an LLM's tokens, and these
    keyword options. docs/api.md lists the sampling options too, such as `seed` and `temperature`.

    - `language`: a name or a code. It is automatic by default.
    - `speaker`, or `voice`: a preset's or saved voice's name. `voice` also takes a `Voice` or its file.
    - `instruct`: a style (1.7B CustomVoice), or a description of the voice (VoiceDesign).
    - `ref_audio`, `ref_text`: a clip to clone, and its words (Base).
    - `ref_start`, `ref_end`: use only that part of the clip.
    - `speed`: from 0.25 to 4. `max_chars`: the longest segment. `skip_guards`: guards to turn off.
    - `lexicon`: pronunciations, as a file or a dict. `raw_text`: speak markup as it is written.
    - `cast`: voices for the lines that start with a name, as a file or a dict.
    - `stall_sec`, `word_by_word`: when to start speaking a text that arrives in pieces.

    Args:
        model_path: A Hugging Face name, a folder, or "demo". None is the one that the voice needs.
        device: Where the model runs: "auto", "cuda", "cuda:N", "mps" or "cpu".
        speaker: The voice of calls that name none.
        device_id: The audio output, by index or by name.
        dtype: "auto", "bfloat16" or "float32".
        max_streams: How many texts or segments run in one batch. The default is 4, or fewer on a small GPU.
            "auto" is as many as fit.
        max_seq_len: The room for one segment's prompt and frames together.
        backend: How a GPU runs the model: "auto", "fused", "graphs" or "eager".
        quantize: "auto" is int8 on a CPU, unless `dtype` is given. None keeps the checkpoint's own weights.
        threads: The number of CPU threads.
        extra_models: More checkpoints, for the voices that the first cannot speak with.
        lazy: Load nothing until a call has passed its checks. That call also loads what its voices need.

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
        model_path: FilePath | None = DEFAULT_MODEL,
        device: str = "auto",
        speaker: str = DEFAULT_SPEAKER,
        device_id: int | str | None = None,
        *,
        dtype: str = "auto",
        max_streams: int | Literal["auto"] | None = EngineOptions.max_streams,
        max_seq_len: int = EngineOptions.max_seq_len,
        backend: str = EngineOptions.backend,
        quantize: str | None = "auto",
        threads: int | None = EngineOptions.threads,
        extra_models: Sequence[FilePath] = (),
        lazy: bool = False,
    ) -> None:
        slots = None if max_streams == "auto" else max_streams
        engine = EngineOptions(slots, max_seq_len, backend, quantize, threads)
        extra = [extra_models] if isinstance(extra_models, str | os.PathLike) else extra_models
        self._use(
            LocalModels(model_path, extra, device, dtype, engine, max_streams == "auto"), speaker, device_id
        )
        if not lazy:
            self.dispatcher.load()

    @classmethod
    def connect(
        cls,
        url: str,
        api_key: str | None = None,
        *,
        device_id: int | str | None = None,
        max_streams: int | None = None,
    ) -> "FastTTS":
        """Speak through a running `fast-tts serve`. It needs no model here, and does not import torch.

        Args:
            url: Such as "http://127.0.0.1:8000".
            api_key: The server's key. The default is the variable FAST_TTS_API_KEY.
            device_id: The audio output, by index or by name.
            max_streams: How many segments to ask for at a time. The default is the server's own number.

        Raises:
            InputError: An argument is not valid.
            ModelError: The server does not answer, or is still loading.

        Example:
            >>> FastTTS.connect("http://127.0.0.1:8000").save("Hello!", "hello.mp3")
        """
        key = (os.environ.get(API_KEY_VARIABLE) or None) if api_key is None else api_key
        if max_streams is not None:
            check_number("max_streams", max_streams, int, 1, 256)
        tts = cls.__new__(cls)
        tts._use(ServerModels(url, key and check_api_key(key), max_streams), DEFAULT_VOICE, device_id)
        return tts

    @property
    def backend(self) -> Backend:
        """The backend that runs, after any fallback."""
        return self.dispatcher.backend or self.dispatcher.load()[0].backend

    @property
    def runs_on(self) -> str | None:
        """The device and the form of the weights, such as "cpu, int8". None until the model is loaded."""
        return self.dispatcher.runs_on

    @property
    def load_sec(self) -> float | None:
        """The seconds that loading took. None until the model is loaded."""
        return self.dispatcher.load_sec

    @property
    def speakers(self) -> tuple[str, ...]:
        """The names of the main checkpoint's preset speakers, or of the server's voices."""
        return self.info.speakers

    @property
    def info(self) -> CheckpointInfo:
        """What the main checkpoint can do. It is for this package's own use, and may change."""
        return self.dispatcher.models.choose({}, list)[0]

    @property
    def session(self) -> Any:
        """The main checkpoint's runtime. It is for this package's own use, and may change."""
        return self.dispatcher.load()[0]

    def preview(self, text: str, **options: Unpack[SpeechOptions]) -> list[str]:
        """Return the segments as they would be spoken, each with its `[voice]` tag. It reads no checkpoint.

        Args:
            text: A string.
            **options: See `FastTTS`.

        Raises:
            InputError: The text or an option is not valid.

        Example:
            >>> tts.preview("Use **SQL**.", lexicon={"SQL": "sequel"})
            ['Use sequel.']
        """
        models = self.dispatcher.models
        is_demo = isinstance(models, LocalModels) and models.main == DEMO
        return Script.of(check_string("text", text), options).preview(
            read_info(DEMO).text_rules if is_demo else None
        )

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
        return self.dispatcher.for_listener(self._reply(_not_async(text), options)).chunks()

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
        return self.dispatcher.for_listener(self._reply(text, options)).async_chunks()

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
        playback = Playback(
            self.dispatcher, self._reply(_not_async(text), options), self._device_id, min_start_sec
        )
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
        on_chunk: OnChunk | None = None,
        **options: Unpack[PlayOptions],
    ) -> Result:
        """Play the text, and return when all of it has been heard.

        Args:
            text: A string, or an iterable of its pieces.
            language: A name or a code. It is automatic by default.
            save_wav: A file to write too, as for `save`. It is written even with no audio output.
            chunk_size: The most frames in a chunk. A frame is 80 ms.
            min_start_sec: The least audio to buffer before playback starts.
            subtitles: An .srt, .vtt or .json file to write.
            on_chunk: Called with each chunk, in order.
            **options: Those of `FastTTS`, and those of `save` that describe the file.

        Raises:
            InputError: The text or an option is not valid.
            AudioDeviceError: There is no usable audio output, and no `save_wav`.
            OutputError: A file cannot be written.
            GenerationError: The model failed, or `close` was called.

        Example:
            >>> tts.generate_and_play("Hello", "English", "hello.wav")
        """
        check_number("min_start_sec", min_start_sec, float, 0)
        keywords = {**options, "language": language, "chunk_size": chunk_size}
        with Book(self.dispatcher, _not_async(text), save_wav, subtitles, keywords, plays=True) as book:
            return book.play(self._device_id, min_start_sec, on_chunk)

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
        with closing(collect(self.dispatcher, self._request(text, options))) as texts:
            return with_audio(next(texts))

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
            return self._request(check_string("text", own.pop("text", None)), overlaid(options, own))

        def results() -> Generator[Result | FastTTSError, None, None]:
            tasks = chain.from_iterable(tasks_or_error(partial(make_request, row)) for row in texts)
            with closing(collect(self.dispatcher, tasks)) as collected:
                for each in collected:
                    yield each if return_exceptions and isinstance(each, FastTTSError) else with_audio(each)

        return results()

    def save(
        self,
        text: Text,
        path: Destination,
        *,
        subtitles: FilePath | None = None,
        resume: bool | Literal["strict"] = False,
        on_chunk: OnChunk | None = None,
        **options: Unpack[SaveOptions],
    ) -> Result:
        """Write the speech to a file.

        Args:
            text: A string, or an iterable of its pieces.
            path: A name that ends in .wav, .flac, .ogg, .mp3, .opus, .m4a or .m4b. An open binary file gets
                WAV. A folder, such as "book/", gets a file for each chapter of a document.
            subtitles: An .srt, .vtt or .json file to write. With only "srt", "vtt" or "json", each audio
                file gets one of its own name.
            resume: Continue from `path` + ".resume", with the settings in it except those that are given.
                A document always keeps its progress there. "strict" refuses to make a finished file again.
            on_chunk: Called with each chunk, in order.
            **options: Those of `FastTTS`, and `format`, `title`, `author`, `cover`, `loudness`,
                `sample_rate`, `verify`, `keep_timing`, `keep_resume`, `redo` and `forget`.
                See docs/audiobooks.md.

        Raises:
            InputError: The text or an option is not valid, or the resume file is for another run.
            OutputError: A file cannot be written, or another run is writing it.
            GenerationError: The model failed, or `close` was called.

        Example:
            >>> tts.save(read_document("book.epub"), "book.mp3", resume=True)
        """
        with Book(self.dispatcher, _not_async(text), path, subtitles, options, resume) as book:
            return book.save(on_chunk)

    def save_batch(
        self,
        texts: FilePath | Iterable[str | Mapping[str, Any]],
        folder: FilePath | None,
        *,
        encoding: str | None = None,
        subtitles: str | None = None,
        resume: bool = False,
        on_row: Callable[[SavedRow, int], None] | None = None,
        **options: Unpack[SaveOptions],
    ) -> list[SavedRow]:
        """Write a file for each text, and a manifest. Texts whose files are current are skipped.

        Args:
            texts: A CSV, TSV, JSON Lines or text file. Or else strings, or dicts with that file's columns.
            folder: Where the files go. With None, nothing is written, and the rows say what would be spoken.
            encoding: Of the file. It is UTF-8 by default.
            subtitles: "srt", "vtt" or "json", for a subtitle file beside each audio file.
            resume: Use the settings of the folder's last run, except those that are given.
            on_row: Called with each row when its fate is known, and with the number of all rows.
            **options: As for `save`. `redo` takes the names of rows.

        Raises:
            InputError: The file or a shared option is not valid. A bad row only gets the status "failed".
            OutputError: The folder cannot be written, or another run is writing it.

        Example:
            >>> for row in tts.save_batch([{"name": "hi", "text": "Hello!"}], "audio"):
            ...     print(row.file, row.status)
        """
        if folder is None:
            return list(preview_batch(texts, encoding, options, self.preview))
        with Batch(self.dispatcher, texts, encoding, folder, subtitles, options, resume) as batch:
            return batch.save(on_row)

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
        info = first_of_kind(self.dispatcher.models.choose({"ref_audio": audio}, list), BASE)
        voice = make_clone(info.published_name(BASE), audio, transcript, start, end)
        session = next(session for session in self.dispatcher.load() if session.info.kind == BASE)
        session.prompt_options(voice, None, AUTO)  # Encodes the clip now, so that speech need not wait.
        return voice

    def design_voice(
        self, description: str, *, freeze: bool = False, **options: Unpack[SpeechOptions]
    ) -> Voice:
        """Make a voice from a description. It needs a VoiceDesign checkpoint.

        Args:
            description: How the voice sounds.
            freeze: Record one sample, and return it as a clone for a Base checkpoint. Without this, the
                `seed` and `language` of each call choose the speaker.
            **options: For that sample, such as `language` and `seed`. See `FastTTS`.

        Raises:
            InputError: The description is empty, or the checkpoint cannot design.
            GenerationError: The model did not finish the sample.

        Example:
            >>> narrator = tts.design_voice("A deep, calm voice.", freeze=True)
        """
        voice = Voice.described(description)
        info = first_of_kind(self.dispatcher.models.choose({"voice": voice}, list), VOICE_DESIGN)
        voice = Voice(checkpoint=info.published_name(VOICE_DESIGN), description=description)
        if not freeze:
            return voice
        # The same text, language and seed as the sample that this voice continues, so the same speaker.
        sample = Sample(options.get("seed") or 0, info.language(options.get("language")))
        text, language = sample.script(description, info.languages)
        request = self._request(
            text, options | SpeechOptions(voice=voice, language=language, seed=sample.seed)
        )
        with closing(collect(self.dispatcher, replace(request, sample=None))) as texts:
            result = with_audio(next(texts))
        if result.audio is None or not set(result.finish_reasons) <= {"stop", "max_new_tokens"}:
            raise GenerationError("the model did not finish the voice's sample; try another seed")
        clone = make_clone(info.published_name(BASE), (result.audio, SAMPLE_RATE), None)
        return replace(clone, transcript=text, description=description)

    def count_tokens(self, text: str) -> int:
        """Return the number of the model's text tokens in `text`.

        Raises:
            InputError: `text` is not a string.

        Example:
            >>> tts.count_tokens("Hello world")
            2
        """
        return self.dispatcher.load()[0].count_tokens(check_string("text", text))

    def close(self) -> None:
        """Stop all generation and playback, and free the model. Leaving a `with` block does the same."""
        self.dispatcher.close()

    def __enter__(self) -> "FastTTS":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _use(self, models: Models, speaker: str, device_id: int | str | None) -> None:
        self.dispatcher, self._device_id = Dispatcher(models, speaker), device_id

    def _reply(self, text: AnyText, options: Mapping[str, Any]) -> SynthesisRequest:
        return replace(self.dispatcher.request(text, options), may_be_empty=True)

    def _request(self, text: Text, options: Mapping[str, Any]) -> SynthesisRequest:
        return self.dispatcher.request(_not_async(text), options)


def _not_async(text: Text) -> Text:
    if isinstance(text, AsyncIterable) and not isinstance(text, Iterable):
        raise InputError("text must be one string, or an iterable of them; for an async one, use astream")
    return text


FastTTSv14 = FastTTS
