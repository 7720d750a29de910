"""Audio outputs, through PortAudio, which is loaded only when one is needed."""

import atexit
import gc
import threading
import weakref
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from fast_tts._threads import finish_workers
from fast_tts.errors import AudioDeviceError, first_line

_opening = threading.Lock()
_streams: "weakref.WeakSet[Any]" = weakref.WeakSet()


class Output(NamedTuple):
    """A device that can play."""

    number: int
    name: str
    is_default: bool


class OutputFormat(NamedTuple):
    """Settings that an output accepts."""

    device: int
    sample_rate: int
    channels: int


def portaudio() -> Any:
    try:
        import sounddevice
    except Exception as error:  # An OSError without the library, and its own error if that fails to start.
        raise AudioDeviceError(
            f"cannot play audio ({first_line(error)}); on Debian and Ubuntu: apt install libportaudio2"
        ) from error
    _stop_playback_first_at_exit()
    return sounddevice


@cache
def _stop_playback_first_at_exit() -> None:
    """Exit handlers run last to first, and sounddevice's own would make the output look unplugged."""
    atexit.register(finish_workers)


def open_output(device_id: int | str | None, sample_rate: int, **settings: Any) -> Any:
    """Return a stream that has not started. It also finds an output that has appeared since the last try."""
    sounddevice = portaudio()

    def attempt() -> Any:
        output = choose_format(device_id, sample_rate)
        return sounddevice.OutputStream(
            device=output.device, samplerate=output.sample_rate, channels=output.channels, **settings
        )

    with _opening:
        try:
            stream = attempt()
        except (AudioDeviceError, sounddevice.PortAudioError):
            if _has_open_streams(sounddevice):
                raise
            # PortAudio lists the devices only when it starts, and restarting it closes every stream.
            sounddevice._terminate()
            sounddevice._initialize()
            stream = attempt()
        _streams.add(stream)
    return stream


def _has_open_streams(sounddevice: Any) -> bool:
    """Also finds the program's own streams, such as a microphone's. sounddevice keeps no list of them."""
    found = (each for each in gc.get_objects() if issubclass(type(each), sounddevice._StreamBase))
    # One that failed to open has no rate.
    return any(hasattr(stream, "samplerate") and not stream.closed for stream in (*_streams, *found))


def list_outputs() -> list[Output]:
    sounddevice = portaudio()
    default = sounddevice.default.device[1]
    return [
        Output(
            number,
            f"{device['name']}, {sounddevice.query_hostapis(device['hostapi'])['name']}",
            number == default,
        )
        for number, device in enumerate(sounddevice.query_devices())
        if device["max_output_channels"] > 0
    ]


def choose_format(device_id: int | str | None, sample_rate: int) -> OutputFormat:
    """Mono at `sample_rate` if the output accepts it, or else the nearest format."""
    sounddevice, output = portaudio(), _find_output(device_id)
    own = sounddevice.query_devices(output.number)
    for rate in (sample_rate, int(own["default_samplerate"]), 48_000):
        for channels in (1, 2, own["max_output_channels"]):
            with suppress(sounddevice.PortAudioError):
                sounddevice.check_output_settings(output.number, channels, "float32", samplerate=rate)
                return OutputFormat(output.number, rate, channels)
    raise AudioDeviceError(f"the audio output {output.name!r} cannot be opened; is another program using it?")


def _find_output(device_id: int | str | None) -> Output:
    outputs = list_outputs()
    if not outputs:
        raise AudioDeviceError("there is no audio output")
    # Windows lists each device once for every host API, so a name may match several. The first is used.
    outputs.sort(key=lambda output: not output.is_default)
    wanted = "" if device_id is None else str(device_id).strip().casefold()
    if wanted.isdecimal():
        matches = [output for output in outputs if output.number == int(wanted)]
    else:
        matches = [output for output in outputs if output.name.casefold().startswith(f"{wanted},")]
        matches += [output for output in outputs if wanted in output.name.casefold()]
    if not matches:
        raise AudioDeviceError(f"there is no audio output {device_id!r}; see fast-tts --list-devices")
    return matches[0]
