"""The encoders behind an audio file: libsndfile's, and FFmpeg's for the formats that it lacks."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import soundfile

from fast_tts.audio.tags import Mark, Tags, add_tags, id3_tag, set_chapters

_AAC = "mp4", "aac", {"b": "64000", "aac_coder": "fast"}
FFMPEG_FORMATS = {".m4b": _AAC, ".m4a": _AAC, ".opus": ("ogg", "libopus", {"b": "40000"})}
LIBSNDFILE_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG", ".mp3": "MP3"}


class Sink:
    """The file as an encoder sees it, from `offset` on. It keeps the errors that encoders ignore."""

    def __init__(self, file: Any) -> None:
        self.error: OSError | None = None
        self.offset = 0
        self._file = file.raw

    def seek(self, position: int, whence: int = 0) -> int:
        return self._file.seek(position + self.offset * (whence == 0), whence) - self.offset

    def tell(self) -> int:
        return self._file.tell() - self.offset

    def write(self, data: bytes) -> int:
        written = 0
        try:
            while written < len(data):
                written += self._file.write(data[written:])
        except OSError as error:
            self.error = self.error or error
        return len(data)


class LibsndfileEncoder:
    """An MP3's tag comes first in its file. Room is kept for it, and its times are filled in last."""

    def __init__(self, sink: Sink | None, path: Path, tags: Tags, rate: int) -> None:
        kind = LIBSNDFILE_FORMATS[path.suffix.lower()]
        self._tags, self._id3_sink = tags, sink if kind == "MP3" and (tags.fields or tags.cover) else None
        if sink and self._id3_sink:
            sink.offset = sink.write(id3_tag(tags, [Mark(title, 0) for title in tags.chapter_titles], 0))
        self._file = soundfile.SoundFile(sink or path, "w", rate, 1, format=kind)
        for name, value in tags.fields.items() if kind in ("FLAC", "OGG") else ():
            setattr(self._file, name.replace("track", "tracknumber"), value)

    def write(self, pcm: np.ndarray[Any, Any], start: int) -> None:
        self._file.write(pcm)

    def close(self, samples: int) -> None:
        self._file.close()
        if sink := self._id3_sink:
            sink.seek(-sink.offset)
            sink.write(id3_tag(self._tags, self._tags.marks, samples, sink.offset))


class FfmpegEncoder:
    """An MP4's index and chapters come last in its file, so it is valid only once it has been closed."""

    def __init__(self, sink: Sink | None, path: Path, tags: Tags, rate: int) -> None:
        kind, codec, options = FFMPEG_FORMATS[path.suffix.lower()]
        self._is_mp4, self._tags, self._rate = kind == "mp4", tags, rate
        options = options | {
            "b": str(min(int(options["b"]), 4 * rate))
        }  # A low rate cannot use as many bits.
        settings = {"brand": f"{path.suffix[1:].upper()} "} if self._is_mp4 else {}
        self._container: Any = av.open(sink or str(path.absolute()), "w", kind, container_options=settings)
        self._stream: Any = self._container.add_stream(codec, rate, options=options, layout="mono")
        is_book = {"media_type": "2"} if path.suffix.lower() == ".m4b" else {}
        add_tags(self._container, tags.fields | is_book, tags.cover if self._is_mp4 else None)

    def write(self, pcm: np.ndarray[Any, Any], start: int) -> None:
        frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
        frame.sample_rate, frame.time_base, frame.pts = self._rate, Fraction(1, self._rate), start
        self._container.mux(self._stream.encode(frame))

    def close(self, samples: int) -> None:
        try:
            self._container.mux(self._stream.encode(None))
            if self._is_mp4 and self._tags.marks:
                set_chapters(self._container, self._tags.marks, samples)
        finally:
            self._container.close()
