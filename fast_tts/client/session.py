"""A server's checkpoints, with the interface that the pipeline expects of a loaded model.

The text is split here, and each segment is one request. So documents, resuming and batches work unchanged.
"""

import base64
import io
import random
import threading
from collections.abc import Callable
from contextlib import closing
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import soundfile

from fast_tts._threads import Worker
from fast_tts.audio import Samples
from fast_tts.audio.files import FULL_SCALE
from fast_tts.checkpoint import BASE, CUSTOM_VOICE, KIND_OF_TASK, VOICE_DESIGN, CheckpointInfo
from fast_tts.client.connection import Busy, Connection
from fast_tts.errors import FastTTSError, GenerationError, ModelError
from fast_tts.options import GenerationOptions
from fast_tts.results import Backend, worst_reason
from fast_tts.text.languages import AUTO
from fast_tts.text.rules import TextRules
from fast_tts.voices.voice import Voice

if TYPE_CHECKING:  # It imports torch.
    from fast_tts._patch.runtime.stream import Receiver

DEFAULT_VOICE = "default"
_HELD_SAMPLES = 240  # For a segment's last chunk, which is faded out.
_BUSY_RETRIES, _BUSY_WAIT_SEC = 120, 1


class Server(NamedTuple):
    """The first session has every voice that the server knows by name, as if each were a preset."""

    sessions: list["ServerSession"]
    backend: Backend


def connect(url: str, most_streams: int | None = None) -> Server:
    try:
        about = Connection(url).get("/v1/audio/models")
        if "server" not in about:
            raise ModelError(f"{url} is not a fast-tts server, or is of an older release; upgrade it")
        if not about["server"]["streams"]:
            raise ModelError(f"the server at {url} is still loading its model; try again soon")
        names = (DEFAULT_VOICE, *(voice["id"] for voice in Connection(url).get("/v1/audio/voices")["voices"]))
        models = [
            (KIND_OF_TASK[each["task_type"]], each["size"], tuple(each["languages"]))
            for each in about["models"]
        ]
        infos = [CheckpointInfo(CUSTOM_VOICE, models[0][1], names, models[0][2], TextRules())]
        infos += (
            CheckpointInfo(kind, size, (), languages, TextRules())
            for kind, size, languages in models
            if kind in (BASE, VOICE_DESIGN)
        )
        slots = most_streams or about["server"]["streams"] // len(models)
        return Server([ServerSession(url, info, slots) for info in infos], about["server"]["backend"])
    except (IndexError, KeyError, TypeError) as error:
        raise ModelError(f"{url} is not a fast-tts server") from error


class ServerSession:
    """Stands in for `Session`."""

    device_type = "server"

    def __init__(self, url: str, info: CheckpointInfo, slots: int) -> None:
        self._url, self.info, self.slots = url, info, slots

    def prompt_options(
        self, voice: Voice | str, instruct: str | None, language: str, *_: object
    ) -> dict[str, Any]:
        """The request's fields that choose the voice."""
        fields = {"instructions": instruct, "language": None if language == AUTO else language}
        if isinstance(voice, str):
            return fields | {"voice": voice}
        if voice.clip is None:
            description = " ".join(dict.fromkeys(filter(None, (voice.description, instruct))))
            return fields | {"task_type": "VoiceDesign", "instructions": description}
        soundfile.write(clip := io.BytesIO(), *voice.clip, format="FLAC")
        data_url = f"data:audio/flac;base64,{base64.b64encode(clip.getvalue()).decode()}"
        return fields | {"ref_audio": data_url, "ref_text": voice.transcript}

    def open(
        self, text: str, voice: dict[str, Any], options: GenerationOptions, *, seed: int | None, is_open: bool
    ) -> "ServerHandle":
        body: dict[str, Any] = {"input": text, "raw_text": True, "max_new_tokens": options.max_new_tokens}
        body |= {"response_format": "pcm", "stream_format": "sse"}
        return ServerHandle(self._url, body | voice, random.getrandbits(62) if seed is None else seed)


class _RawChunk(NamedTuple):
    """The server has run the guards, so there are no codes or peaks for them to read."""

    audio: Samples
    timing: dict[str, Any]
    first_codes: tuple[()] = ()
    peaks: tuple[()] = ()


class ServerHandle:
    """Stands in for `Handle`. It never pauses, because one segment's audio is small."""

    def __init__(self, url: str, body: dict[str, Any], seed: int) -> None:
        self.request = SimpleNamespace(seed=seed)
        self._url, self._body = url, body
        self._connection: Connection | None = None
        self._closed = threading.Event()

    def start(self, receiver: "Receiver", is_followed: bool, seed: int) -> None:
        body = self._body | {"seed": seed % 2**64}
        Worker("request", lambda: self._run(body, receiver.receive), self.close).start()

    def resume(self) -> None:
        """It has not paused."""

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
        self._connection, held = Connection(self._url), np.zeros(0, np.float32)
        timing = {
            "chunk_steps": 0,
            "total_steps_so_far": 0,
            "prefill_ms": 0,
            "decode_ms": 0,
            "is_final": False,
        }
        with closing(self._connection.events("/v1/audio/speech", body)) as events:
            for event in events:
                if self._closed.is_set():
                    return
                if event["type"] == "error":
                    raise GenerationError(event["error"]["message"])
                if event["type"] == "speech.audio.done":
                    ending = {"is_final": True, "finish_reason": worst_reason(event["finish_reasons"])}
                    receive(_RawChunk(held, timing | ending))
                    return
                pcm = np.frombuffer(base64.b64decode(event["audio"]), "<i2")
                audio, held = np.split(np.concatenate([held, pcm / np.float32(FULL_SCALE)]), [-_HELD_SAMPLES])
                receive(_RawChunk(audio, timing | {"decode_ms": event["decode_ms"]}))
        raise GenerationError(f"the server at {self._url} closed the connection before the speech had ended")
