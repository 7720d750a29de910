"""Plays chunks of audio back to back, as they arrive."""

import threading
import time
from collections import deque
from typing import Any

import numpy as np
import soxr
from numpy.typing import ArrayLike

from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.devices import choose_format, portaudio
from fast_tts.errors import AudioDeviceError, InputError, first_line
from fast_tts.options import DEFAULT_PREROLL_SEC, check_number

_POLL_SECONDS = 0.01


class _Buffer:
    """Samples on their way to the callback. Each field has one writer, so the callback takes no lock."""

    def __init__(self, source_rate: int, rate: int, preroll_sec: float) -> None:
        self.rate = rate
        self._resampler = soxr.ResampleStream(source_rate, rate, 1) if rate != source_rate else None
        self._preroll = max(1, round(preroll_sec * rate))
        self.chunks: deque[Samples] = deque()
        self.added = 0
        self.ended = False
        # The callback's:
        self.taken = 0
        self.silence_since = self.silence_after_end = 0
        self._offset = 0
        self._playing = False

    def add(self, audio: Samples | None) -> None:
        samples = np.zeros(0, np.float32) if audio is None else audio
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last=audio is None)
        if len(samples):
            self.chunks.append(samples)
            self.added += len(samples)
        self.ended = audio is None

    def fill(self, block: Samples) -> None:
        """Copy into [frames, channels]. After running dry, gather the preroll again rather than stutter."""
        ended, filled = self.ended, 0
        self._playing = self._playing or ended or self.added - self.taken >= self._preroll
        while self._playing and self.chunks and filled < len(block):
            piece = self.chunks[0][self._offset : self._offset + len(block) - filled]
            block[filled : filled + len(piece)] = piece[:, None]
            filled += len(piece)
            self._offset += len(piece)
            if self._offset == len(self.chunks[0]):
                self.chunks.popleft()
                self._offset = 0
        block[filled:] = 0
        self.taken += filled
        self.silence_since = (0 if filled else self.silence_since) + len(block) - filled
        if filled < len(block):
            self._playing = False
            if ended:
                self.silence_after_end += len(block) - filled


class StreamingAudioPlayer:
    """Plays mono float samples on an audio output, which `device_id` gives by index or by name.

    Playback begins once `preroll_sec` is buffered, or the input has ended.
    """

    def __init__(
        self,
        sample_rate: int = SAMPLE_RATE,
        device_id: int | str | None = None,
        blocksize: int = 480,
        preroll_sec: float = DEFAULT_PREROLL_SEC,
    ) -> None:
        check_number("sample_rate", sample_rate, int, 1)
        check_number("blocksize", blocksize, int, 0)
        check_number("preroll_sec", preroll_sec, float, 0)
        self._sample_rate, self._device_id = sample_rate, device_id
        self._blocksize, self._preroll_sec = blocksize, preroll_sec
        self._buffer = _Buffer(sample_rate, sample_rate, preroll_sec)
        self._stream: Any = None
        self._opening = threading.RLock()  # `stop` may come from another thread.
        self._drain_samples = 1
        self._latency_samples = 0
        self._stopped = False
        self._device_lost = False

    def start(self) -> None:
        """Open the output. Chunks that were added before are kept, unless `stop` came between."""
        with self._opening:
            if self._stopped:
                self.reset()
            self._start_unless_stopped()

    def _start_unless_stopped(self) -> None:
        with self._opening:
            if self._stream is None and not self._stopped:
                self._open()

    def _open(self) -> None:
        sounddevice, output = portaudio(), choose_format(self._device_id, self._sample_rate)
        try:
            stream = sounddevice.OutputStream(
                device=output.device,
                samplerate=output.sample_rate,
                channels=output.channels,
                dtype="float32",
                blocksize=self._blocksize,
                latency="high",  # "low" underruns while the model has every core busy.
                callback=lambda block, *_: self._buffer.fill(block),
                finished_callback=self._on_stream_end,
            )
            early, self._buffer = (
                self._buffer,
                _Buffer(self._sample_rate, output.sample_rate, self._preroll_sec),
            )
            for chunk in (*early.chunks, *([None] if early.ended else [])):
                self._buffer.add(chunk)
            # Every way of closing a stream loses what the device still holds, so silence pushes that out.
            self._drain_samples = int(2 * stream.latency * output.sample_rate) + max(self._blocksize, 1)
            self._latency_samples = int(stream.latency * output.sample_rate)
            self._stream, self._device_lost = stream, False
            stream.start()
        except sounddevice.PortAudioError as error:
            self.stop()
            raise AudioDeviceError(f"cannot open the audio output: {first_line(error)}") from error

    def add_chunk(self, audio: ArrayLike | None) -> None:
        """Queue samples to play. `None` ends the input. After `stop`, chunks are dropped."""
        self._check_device()
        if self._stopped or (audio is None and self._buffer.ended):
            return
        if self._buffer.ended:
            raise InputError("the player's input has ended; call reset() before adding more")
        self._buffer.add(None if audio is None else _mono_copy(audio))

    def buffered_seconds(self) -> float:
        """How much has been added and not yet handed to the device."""
        self._check_device()
        buffer = self._buffer
        return 0.0 if self._stopped else max(0, buffer.added - buffer.taken) / buffer.rate

    def is_finished(self) -> bool:
        """Whether the input has ended and all of it has been heard, or the player was stopped."""
        return self._stopped or self._buffer.silence_after_end >= self._drain_samples

    def wait(self, timeout: float | None = None) -> bool:
        """Block until finished, starting the player if need be. False if `timeout` seconds pass first."""
        started = time.monotonic()
        self._start_unless_stopped()
        while not self.is_finished():
            self._check_device()
            if timeout is not None and time.monotonic() - started >= timeout:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def stop(self) -> None:
        """Fall silent at once, and close the output."""
        with self._opening:
            self._stopped = True
            stream, self._stream = self._stream, None
            if stream is not None:
                stream.abort()
                stream.close()

    def reset(self) -> None:
        """Drop what is buffered and take new input. An open output stays open."""
        rate = self._sample_rate if self._stream is None else self._buffer.rate
        self._buffer = _Buffer(self._sample_rate, rate, self._preroll_sec)
        self._stopped = self._device_lost = False

    def _heard_seconds(self) -> float:
        """What the device has taken, less what it still holds."""
        buffer = self._buffer
        return max(0, buffer.taken - max(0, self._latency_samples - buffer.silence_since)) / buffer.rate

    def _on_stream_end(self) -> None:
        self._device_lost = not self._stopped

    def _check_device(self) -> None:
        if self._device_lost and not self._stopped:
            raise AudioDeviceError("the audio output stopped working; was it unplugged?")


def _mono_copy(audio: ArrayLike) -> Samples:
    samples = np.asarray(audio)
    if samples.dtype.kind != "f" or samples.squeeze().ndim > 1:
        raise InputError(f"a chunk must be mono floats, not {samples.dtype} of shape {samples.shape}")
    return samples.astype(np.float32).ravel()
