"""A server's checkpoints, with the interface that the pipeline expects of a loaded model.

The text is split here, and each segment is one request. So documents, resuming and batches work unchanged.
"""

import base64
import io
import random
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any
from urllib.parse import quote

import numpy as np
import soundfile

from fast_tts._threads import Worker
from fast_tts.audio import FRAME_SEC, FULL_SCALE, SAMPLE_RATE
from fast_tts.backend import RawChunk, Receiver
from fast_tts.checkpoint import BASE, CUSTOM_VOICE, KIND_OF_TASK, VOICE_DESIGN, CheckpointInfo
from fast_tts.client.connection import Busy, Connection
from fast_tts.errors import FastTTSError, GenerationError, InputError, ModelError
from fast_tts.options import DEFAULT_VOICE, LOCAL, SERVER, SpeechOptions, StreamOptions, declared
from fast_tts.results import Backend, Word, worst_reason
from fast_tts.text.languages import AUTO
from fast_tts.text.rules import TextRules
from fast_tts.voices import library
from fast_tts.voices.samples import Codes, Sample
from fast_tts.voices.voice import Voice, fingerprint_of

_HELD_SAMPLES = 240  # For a segment's last chunk, which is faded out.
_BUSY_RETRIES, _BUSY_WAIT_SEC = 120, 1


class ServerModels:
    """The first checkpoint has every voice that the server knows by name, as if each were a preset."""

    is_local = False

    def __init__(self, url: str, api_key: str | None, most_streams: int | None) -> None:
        self.url, self._api_key = url, api_key
        try:
            about = self.connection().get("/v1/audio/models")
            if "server" not in about:
                raise ModelError(f"{url} is not a fast-tts server, or is of an older release; upgrade it")
            if not about["server"]["streams"]:
                raise ModelError(f"the server at {url} is still loading its model; try again soon")
            voices = self.connection().get("/v1/audio/voices")["voices"]
            names = (DEFAULT_VOICE, *(voice["id"] for voice in voices))
            models = [
                (KIND_OF_TASK[m["task_type"]], m["size"], tuple(m["languages"])) for m in about["models"]
            ]
            self._infos = [CheckpointInfo(CUSTOM_VOICE, models[0][1], names, models[0][2], TextRules())]
            self._infos += (
                CheckpointInfo(kind, size, (), languages, TextRules())
                for kind, size, languages in models
                if kind in (BASE, VOICE_DESIGN)
            )
            self._weights = {
                KIND_OF_TASK[m["task_type"]]: m.get("weights") for m in reversed(about["models"])
            }
            self.slots: int = most_streams or about["server"]["streams"] // len(models)
            self.backend: Backend = about["server"]["backend"]
        except (IndexError, KeyError, TypeError) as error:
            raise ModelError(f"{url} is not a fast-tts server") from error

    def connection(self) -> Connection:
        return Connection(self.url, self._api_key)

    def choose(
        self, options: Mapping[str, Any], voice_names: Callable[[], list[str]]
    ) -> list[CheckpointInfo]:
        for name, option in declared(SpeechOptions, LOCAL).items():
            if options.get(name, option.default) != option.default:
                raise InputError(f"{name} needs the model in this process, and not on a server; leave it out")
        names: Any = [options.get("speaker"), options.get("voice"), *voice_names()]
        for name in filter(library.has, (name for name in names if isinstance(name, str))):
            if self._infos[0].has_speaker(name) and (own := library.find(name)):
                theirs = self.fingerprint(self._infos[0].speaker(name), as_made=False)
                if not fingerprint_of(own).items() <= theirs.items():
                    raise InputError(
                        f"the server's voice {name!r} is not the one that you saved under that name; "
                        f"to use yours, give its file in {library.folder()} as the voice, or else remove it"
                    )
        return self._infos

    def fingerprint(self, voice: Voice | str, as_made: bool) -> dict[str, Any]:
        if not isinstance(voice, str):
            weights = self._weights[BASE if voice.clip else VOICE_DESIGN]
            return {"model": weights, "size": self._infos[0].size, **fingerprint_of(voice)}
        try:
            return dict(self.connection().get(f"/v1/audio/voices/{quote(voice, safe='')}")["fingerprint"])
        except (KeyError, ModelError) as error:
            raise ModelError(
                f"the server at {self.url} cannot identify its voices ({error}); upgrade it"
            ) from error

    def load(self) -> list["ServerSession"]:
        return [ServerSession(self, info) for info in self._infos]


class ServerSession:
    """One of the server's checkpoints."""

    def __init__(self, server: ServerModels, info: CheckpointInfo) -> None:
        self._server, self.info, self.slots, self.backend = server, info, server.slots, server.backend
        self.runs_on = f"on {server.url}"

    def count_tokens(self, text: str) -> int:
        raise InputError("count_tokens needs the model in this process, and not on a server")

    def prompt_options(
        self,
        voice: Voice | str,
        instruct: str | None,
        language: str | None,
        whole_text_first: bool = True,
        is_cancelled: Callable[[], bool] = bool,
        sample: Sample | None = None,
        known_samples: dict[str, Codes] | None = None,
    ) -> dict[str, Any]:
        """Return the request's fields that choose the voice."""
        fields: dict[str, Any] = {
            "instructions": instruct,
            "language": None if language == AUTO else language,
        }
        # Each segment has a seed of its own, so that one cannot choose the speaker.
        fields["segment"] = {"sample": sample, "is_whole_text": language is None}
        if isinstance(voice, str):
            return fields | {"voice": voice}
        if voice.clip is None:
            description = " ".join(dict.fromkeys(filter(None, (voice.description, instruct))))
            return fields | {"task_type": "VoiceDesign", "instructions": description}
        soundfile.write(clip := io.BytesIO(), *voice.clip, format="FLAC")
        data_url = f"data:audio/flac;base64,{base64.b64encode(clip.getvalue()).decode()}"
        return fields | {"ref_audio": data_url, "ref_text": voice.transcript}

    def open(
        self, text: str, prompt_options: Any, options: SpeechOptions, *, seed: int | None, is_open: bool
    ) -> "ServerHandle":
        body: dict[str, Any] = {name: options.get(name) for name in declared(StreamOptions, SERVER)}
        body |= {"input": text, "response_format": "pcm", "stream_format": "sse", "raw_text": True}
        body |= {"word_timestamps": True, **prompt_options}
        body["segment"] = body["segment"] | {"has_lexicon": options["lexicon"] is not None}
        return ServerHandle(self._server, body, random.getrandbits(62) if seed is None else seed)


class ServerHandle:
    """One segment's request. It never pauses, because one segment's audio is small."""

    def __init__(self, server: ServerModels, body: dict[str, Any], seed: int) -> None:
        self._server, self._body, self.seed = server, body, seed
        self._connection: Connection | None = None
        self._closed = threading.Event()

    def start(self, receiver: Receiver, is_followed: bool, seed: int) -> None:
        body = self._body | {"seed": seed % 2**64}
        Worker("request", lambda: self._run(body, receiver.receive), self.close).start()

    def extend(self, text: str, is_open: bool) -> None:
        raise InputError("word_by_word needs the model in this process")

    def resume(self) -> None:
        """Do nothing, because it has not paused."""

    def close(self) -> None:
        self._closed.set()
        if self._connection:
            self._connection.abort()

    def _run(self, body: dict[str, Any], receive: Callable[[Any], None]) -> None:
        for retries_left in reversed(range(_BUSY_RETRIES)):
            try:
                return self._read(body, receive)
            except FastTTSError as error:
                if self._closed.wait(_BUSY_WAIT_SEC * isinstance(error, Busy)):
                    break
                if not (isinstance(error, Busy) and retries_left):
                    return receive(error)
        return None

    def _read(self, body: dict[str, Any], receive: Callable[[Any], None]) -> None:
        self._connection, held, frames = self._server.connection(), np.zeros(0, np.float32), 0
        timing = {"chunk_steps": 0, "total_steps_so_far": 0, "prefill_ms": 0, "decode_ms": 0}
        with closing(self._connection.events("/v1/audio/speech", body)) as events:
            for event in events:
                if self._closed.is_set():
                    return
                if event["type"] == "error":
                    raise GenerationError(event["error"]["message"])
                words = [
                    Word(w["word"], w["start_ms"] / 1000, w["end_ms"] / 1000) for w in event.get("words", ())
                ]
                if event["type"] == "speech.audio.done":
                    ending = {
                        "total_steps_so_far": frames,
                        "finish_reason": worst_reason(event["finish_reasons"]),
                    }
                    source = (event.get("word_sources") or ["estimate"])[0]
                    receive(RawChunk(held, timing | ending, words=words, word_source=source))
                    return
                pcm = np.frombuffer(base64.b64decode(event["audio"]), "<i2")
                audio, held = np.split(np.concatenate([held, pcm / np.float32(FULL_SCALE)]), [-_HELD_SAMPLES])
                frames += (steps := round(len(pcm) / SAMPLE_RATE / FRAME_SEC))
                counts = {"chunk_steps": steps, "total_steps_so_far": frames, "decode_ms": event["decode_ms"]}
                receive(RawChunk(audio, timing | counts, words=words))
        raise GenerationError(
            f"the server at {self._server.url} closed the connection before the speech had ended"
        )
