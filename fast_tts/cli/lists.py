"""`--list-speakers` and `--list-devices`."""

from fast_tts.audio.devices import list_outputs
from fast_tts.checkpoint import CUSTOM_VOICE, CheckpointInfo
from fast_tts.cli.process import show
from fast_tts.errors import AudioDeviceError


def print_speakers(info: CheckpointInfo) -> None:
    info.require(CUSTOM_VOICE)
    for speaker in info.speakers:
        show(speaker.title() if speaker.islower() else speaker)


def describe_outputs() -> str:
    outputs = list_outputs()
    if not outputs:
        raise AudioDeviceError("there is no audio output")
    return "\n".join(f"{each.number:3}  {each.name}{' (default)' * each.is_default}" for each in outputs)
