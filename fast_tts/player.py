"""Plays chunks of audio as they arrive."""

import threading
import time
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fast_tts.audio import SAMPLE_RATE, Samples
from fast_tts.audio.devices import open_output, portaudio
from fast_tts.audio.sample_queue import SampleQueue
from fast_tts.errors import AudioDeviceError, InputError, first_line
from fast_tts.options import DEFAULT_PREROLL_SEC, check_number

_POLL_SECONDS = 0.01


class StreamingAudioPlayer:
    """Plays chunks of mono float samples one after another. Every method may be called from any thread.

    Args:
        sample_rate: Of the chunks. They are resampled for an output that needs another rate.
        device_id: The audio output, by index or by a part of its name.
        blocksize: Samples in each of PortAudio's callbacks.
        preroll_sec: Playback starts when so much is buffered, and waits for it again after an underrun.

    Raises:
        InputError: An argument is not valid.

    Example:
        >>> player = StreamingAudioPlayer()
        >>> player.start()
        >>> for chunk in tts.stream("Hello!"):
        ...     player.add_chunk(chunk.audio)
        >>> player.add_chunk(None)
        >>> player.wait()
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
        self._queue = SampleQueue(sample_rate, sample_rate)
        self._stream: Any = None
        self._lock = threading.RLock()  # For the stream, and for adding to the queue.
        self._drain_samples = 1
        self._latency_samples = 0
        self._stopped = False
        self._device_lost = False

    def start(self) -> None:
        """Open the output. Chunks that were added earlier are kept, unless `stop` was called since.

        Raises:
            AudioDeviceError: The output does not exist, or cannot be opened.
        """
        with self._lock:
            if self._stopped:
                self.reset()
            self._start_unless_stopped()

    def add_chunk(self, audio: ArrayLike | None) -> None:
        """Queue samples to play. After `stop`, they are dropped.

        Args:
            audio: Mono floats from -1 to 1, or None to end the input.

        Raises:
            InputError: The samples are not mono floats, or the input has ended.
            AudioDeviceError: The output has stopped working.
        """
        self._add(audio, self._preroll_sec)

    def buffered_seconds(self) -> float:
        """Return how much audio has been added, and not yet given to the device."""
        self._check_device()
        return 0.0 if self._stopped else self._queue.buffered_sec

    def is_finished(self) -> bool:
        """Return whether the input has ended and all of it has been heard, or the player was stopped."""
        return self._stopped or self._queue.silence_after_end >= self._drain_samples

    def wait(self, timeout: float | None = None) -> bool:
        """Start the player if necessary, and block until it has finished.

        Args:
            timeout: Return False after so many seconds.

        Raises:
            AudioDeviceError: The output cannot be opened, or has stopped working.
        """
        started = time.monotonic()
        self._start_unless_stopped()
        while not self.is_finished():
            self._check_device()
            if timeout is not None and time.monotonic() - started >= timeout:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def stop(self) -> None:
        """Stop the sound at once, and close the output."""
        with self._lock:
            self._stopped = True
            stream, self._stream = self._stream, None
            if stream is not None:
                stream.abort()
                stream.close()

    def reset(self) -> None:
        """Drop what is buffered, and accept new input. An open output stays open."""
        with self._lock:
            rate = self._sample_rate if self._stream is None else self._queue.rate
            self._queue = SampleQueue(self._sample_rate, rate)
            self._stopped = self._device_lost = False

    def _add(self, audio: ArrayLike | None, preroll_sec: float, after_a_break: bool = False) -> bool:
        """See `SampleQueue.add`."""
        self._check_device()
        with self._lock:
            if self._stopped or (audio is None and self._queue.ended):
                return False
            if self._queue.ended:
                raise InputError("the player's input has ended; call reset() before adding more")
            return self._queue.add(None if audio is None else _mono_copy(audio), preroll_sec, after_a_break)

    def _start_unless_stopped(self) -> None:
        with self._lock:
            if self._stream is None and not self._stopped:
                self._open()

    def _open(self) -> None:
        sounddevice = portaudio()
        try:
            stream = open_output(
                self._device_id,
                self._sample_rate,
                dtype="float32",
                blocksize=self._blocksize,
                latency="high",  # "low" underruns while the model has every core busy.
                callback=lambda block, *_: self._queue.fill(block),
                finished_callback=self._on_stream_end,
            )
            rate = round(stream.samplerate)
            early, queue = self._queue, SampleQueue(self._sample_rate, rate)
            for chunk in (*early.chunks, *([None] if early.ended else [])):
                queue.add(chunk, self._preroll_sec)
            # Every way of closing a stream loses what the device still holds, so silence pushes that out.
            self._drain_samples = int(2 * stream.latency * rate) + max(self._blocksize, 1)
            self._latency_samples = int(stream.latency * rate)
            self._queue, self._stream, self._device_lost = queue, stream, False
            stream.start()
        except sounddevice.PortAudioError as error:
            self.stop()
            raise AudioDeviceError(f"cannot open the audio output: {first_line(error)}") from error

    def _heard_seconds(self) -> float:
        """What the device has taken, minus what it still holds."""
        queue = self._queue
        return max(0, queue.taken - max(0, self._latency_samples - queue.silence_since)) / queue.rate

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
