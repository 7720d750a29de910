"""A file's title, author, cover and chapter marks, written with FFmpeg."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import av

from fast_tts.audio import SAMPLE_RATE
from fast_tts.errors import InputError

_ID3_HEADER = 10  # Bytes. Its last four hold the size of the rest, seven bits in each.


class Cover(NamedTuple):
    """A JPEG or PNG picture. `codec` is FFmpeg's name for its format."""

    data: bytes
    codec: str
    width: int
    height: int


class Mark(NamedTuple):
    """The start of a chapter, in samples."""

    title: str
    start: int


@dataclass
class Tags:
    """`marks` grows while the file is written. `chapter_titles` has all that may come."""

    fields: dict[str, str] = field(default_factory=dict)  # By FFmpeg's names: title, artist, album, track.
    cover: Cover | None = None
    chapter_titles: Sequence[str] = ()
    marks: list[Mark] = field(default_factory=list)


def read_cover(data: bytes, name: str) -> Cover:
    """Other formats become PNG, because players know only these two."""
    for kind in ("jpeg_pipe", "png_pipe", "webp_pipe", "gif", "bmp_pipe"):
        try:
            with av.open(io.BytesIO(data), "r", kind) as picture:
                frame = next(picture.decode(video=0))
        except (av.FFmpegError, OSError, StopIteration, IndexError):
            continue
        if kind not in ("jpeg_pipe", "png_pipe"):
            encoder: Any = av.CodecContext.create("png", "w")
            encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "rgb24"
            data = b"".join(
                map(bytes, [*encoder.encode(frame.reformat(format="rgb24")), *encoder.encode(None)])
            )
        return Cover(data, "mjpeg" if kind == "jpeg_pipe" else "png", frame.width, frame.height)
    raise InputError(f"{name} is not a JPEG, PNG, WebP, GIF or BMP picture")


def add_tags(container: Any, fields: dict[str, str], cover: Cover | None) -> None:
    """After the audio stream has been added, and before any audio."""
    container.metadata.update(fields)
    if cover:
        stream = container.add_stream(cover.codec)
        stream.width, stream.height = cover.width, cover.height
        stream.pix_fmt = "rgb24" if cover.codec == "png" else "yuvj420p"
        stream.disposition = av.stream.Disposition.attached_pic.value
        stream.metadata["comment"] = "Cover (front)"
        packet = av.Packet(cover.data)
        packet.stream, packet.pts, packet.dts = stream, 0, 0
        container.mux(packet)


def set_chapters(container: Any, marks: Sequence[Mark], samples: int) -> None:
    ends = [*(mark.start for mark in marks[1:]), samples]
    container.set_chapters(
        [
            {
                "id": number,
                "start": mark.start,
                "end": end,
                "time_base": Fraction(1, SAMPLE_RATE),
                "metadata": {"title": mark.title},
            }
            for number, (mark, end) in enumerate(zip(marks, ends, strict=False))
        ]
    )


def id3_tag(tags: Tags, marks: Sequence[Mark], samples: int, size: int = 0) -> bytes:
    """The start of an MP3 file, padded to `size`. Its length does not depend on the times in it."""
    buffer = io.BytesIO()
    with av.open(
        buffer, "w", "mp3", container_options={"id3v2_version": "3", "write_xing": "0"}
    ) as container:
        container.add_stream("libmp3lame", SAMPLE_RATE, layout="mono")
        set_chapters(container, marks, samples)
        add_tags(container, tags.fields, tags.cover)
        container.start_encoding()
    tag = buffer.getvalue().ljust(size, b"\0")
    rest = bytes((len(tag) - _ID3_HEADER) >> shift & 0x7F for shift in (21, 14, 7, 0))
    return tag[: _ID3_HEADER - 4] + rest + tag[_ID3_HEADER:]
