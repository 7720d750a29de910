"""A cloned or designed voice, and its file."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fast_tts._system.paths import why_name_is_invalid
from fast_tts._system.writing import replace_file
from fast_tts.audio.clips import Clip, load_clip
from fast_tts.checkpoint import VOICE_DESIGN, example_of
from fast_tts.errors import InputError, OutputError, first_line
from fast_tts.text.words import check_speakable, usual_seconds

SUFFIX = ".safetensors"
_FORMAT, _VERSION = "fast_tts.voice", 1
_LARGEST_FILE = 200_000_000
_QUIETEST_PEAK = 0.001
_SLOWEST, _FASTEST, _LEEWAY_SEC = 3, 4, 3  # Times the usual speed, plus or minus these seconds.
_PAUSE_SHARE = 0.02  # Of the clip's peak.


@dataclass(frozen=True, eq=False, kw_only=True)
class Voice:
    """A cloned or designed voice, from `FastTTS.clone_voice`, `FastTTS.design_voice` or `Voice.load`.

    Attributes:
        checkpoint: One that can speak with this voice. Any checkpoint of the same kind can.
        clip: A clone's recording, as `(samples, sample_rate)`.
        transcript: The words of that recording.
        description: What a designed voice was made from.

    Example:
        >>> tts.clone_voice("me.wav").save("me.safetensors")
        >>> tts.save("Hello!", "hello.wav", voice=Voice.load("me.safetensors"))
    """

    checkpoint: str
    clip: Clip | None = field(default=None, repr=False)
    transcript: str | None = None
    description: str | None = None
    _source: str | None = field(default=None, repr=False)  # The file that is the whole clip.

    @classmethod
    def described(cls, description: str) -> "Voice":
        """Return a voice for a VoiceDesign checkpoint, without loading one.

        Args:
            description: How the voice sounds.
        """
        return cls(
            checkpoint=example_of(VOICE_DESIGN), description=check_speakable(description, "description")
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the voice to a file. A clone's file contains its recording, so only its owner may read it.

        Args:
            path: A name that ends in `.safetensors`.

        Raises:
            OutputError: The file cannot be written.
        """
        file = Path(os.path.expanduser(path))
        if file.suffix.lower() != SUFFIX:
            raise OutputError(f"cannot write {file}: a voice's name must end in {SUFFIX}")
        if problem := why_name_is_invalid(file.name):
            raise OutputError(f"cannot write {file}: {problem}")
        metadata = {
            "format": _FORMAT,
            "version": _VERSION,
            "checkpoint": self.checkpoint,
            "sample_rate": self.clip and self.clip[1],
            "transcript": self.transcript,
            "description": self.description,
        }
        tensors = {"samples": np.ascontiguousarray(self.clip[0])} if self.clip else {}
        data = save(tensors, {key: str(value) for key, value in metadata.items() if value is not None})
        replace_file(file, data, 0o600 if self.clip else 0o666)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Voice":
        """Read a voice that `save` wrote.

        Args:
            path: The `.safetensors` file.

        Raises:
            InputError: The file is missing or damaged, is not a voice, or is from a newer fast_tts.
        """
        file = Path(os.path.expanduser(path))
        try:
            if file.stat().st_size > _LARGEST_FILE:
                raise InputError(f"{file} is too large to be a voice; is it a model?")
            with safe_open(file, "np") as opened:
                metadata = opened.metadata() or {}
                if metadata.get("format") != _FORMAT:
                    raise InputError(f"{file} is not a voice that fast_tts saved")
                if int(metadata["version"]) > _VERSION:
                    raise InputError(f"{file} was saved by a newer fast_tts; upgrade to use it")
                is_clone = "sample_rate" in metadata
                return cls(
                    checkpoint=metadata["checkpoint"],
                    clip=load_clip((opened.get_tensor("samples"), int(metadata["sample_rate"])))
                    if is_clone
                    else None,
                    transcript=metadata.get("transcript"),
                    description=metadata.get("description") if is_clone else metadata["description"],
                )
        except InputError:
            raise
        except OSError as error:
            raise InputError(
                f"cannot read the voice {file}: {error.strerror or first_line(error)}"
            ) from error
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{file} is damaged, or is not a saved voice ({first_line(error)})") from error


def fingerprint_of(voice: Voice | str) -> dict[str, str | None]:
    """Return what tells a voice from every other. Resume files store it, so it must not change."""
    if isinstance(voice, str) or not voice.clip:
        return {"voice": voice if isinstance(voice, str) else voice.description, "transcript": None}
    clip, transcript = (
        hashlib.sha256(data).hexdigest()[:16]
        for data in (voice.clip[0].tobytes(), (voice.transcript or "").encode())
    )
    return {"voice": f"clip {clip}", "transcript": voice.transcript and transcript}


def make_clone(
    checkpoint: str,
    audio: str | os.PathLike[str] | Clip,
    transcript: str | None,
    start: float | None = None,
    end: float | None = None,
) -> Voice:
    if transcript is not None:
        check_speakable(transcript, "transcript")
    clip = load_clip(audio, start, end)
    if np.abs(clip[0]).max() < _QUIETEST_PEAK:
        raise InputError("the reference clip is silent; is the microphone muted?")
    if transcript is not None:
        _check_fit(clip, transcript)
    source = None if isinstance(audio, tuple) or start or end else os.path.expanduser(audio)
    return Voice(checkpoint=checkpoint, clip=clip, transcript=transcript, _source=source)


def _check_fit(clip: Clip, transcript: str) -> None:
    """With the wrong words, the clone speaks the rest of the transcript, or skips the start of its text."""
    (samples, rate), usual = clip, usual_seconds(transcript)
    peaks = np.maximum.reduceat(np.abs(samples), np.arange(0, len(samples), max(1, rate // 10)))
    seconds = len(samples) / rate
    sounding = seconds * np.mean(peaks > _PAUSE_SHARE * peaks.max())
    if seconds <= (usual - _LEEWAY_SEC) / _FASTEST or sounding >= _SLOWEST * usual + _LEEWAY_SEC:
        raise InputError(
            f"the clip lasts {seconds:.0f} s and its transcript about {usual:.0f} s; give exactly the words "
            "that are said, or let Whisper find them: fast-tts voices add NAME --ref-audio FILE --transcribe"
        )
