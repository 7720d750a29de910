"""`--list-speakers` and `--list-devices`."""

from typing import TextIO

from fast_tts.audio.devices import list_outputs
from fast_tts.checkpoint import CUSTOM_VOICE, read_info
from fast_tts.errors import AudioDeviceError


def print_speakers(model: str) -> None:
    info = read_info(model)
    info.require(CUSTOM_VOICE)
    for speaker in info.speakers:
        print(speaker.title() if speaker.islower() else speaker)


def print_outputs(file: TextIO) -> None:
    outputs = list_outputs()
    if not outputs:
        raise AudioDeviceError("there is no audio output")
    for output in outputs:
        print(f"{output.number:3}  {output.name}{' (default)' if output.is_default else ''}", file=file)
