"""A file's title, author, cover and chapter marks, written with FFmpeg."""

import io
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import av

from fast_tts.audio import SAMPLE_RATE
from fast_tts.errors import InputError

_ID3_HEADER = 10  # Bytes. Its last four hold the size of the rest, seven bits in each.
_MOST_IN_A_TABLE = 255  # A table of contents counts its entries in one byte.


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
    tag = buffer.getvalue()
    tag = (_with_nested_contents(tag, len(marks)) if len(marks) > _MOST_IN_A_TABLE else tag).ljust(
        size, b"\0"
    )
    rest = bytes((len(tag) - _ID3_HEADER) >> shift & 0x7F for shift in (21, 14, 7, 0))
    return tag[: _ID3_HEADER - 4] + rest + tag[_ID3_HEADER:]


def _with_nested_contents(tag: bytes, chapters: int) -> bytes:
    """Replace FFmpeg's table of contents, whose count has overflowed, with a table of smaller tables."""

    def table(name: str, flags: int, entries: Sequence[str]) -> bytes:
        body = (
            f"{name}\0".encode() + bytes([flags, len(entries)]) + "".join(f"{e}\0" for e in entries).encode()
        )
        return struct.pack(">4sIH", b"CTOC", len(body), 0) + body

    start = _ID3_HEADER
    while (end := start + _ID3_HEADER + int.from_bytes(tag[start + 4 : start + 8], "big")) < len(tag):
        if tag[start : start + 4] == b"CTOC":
            break
        start = end
    names = [f"ch{number}" for number in range(chapters)]  # As FFmpeg names them.
    parts = {f"toc{at}": names[at : at + _MOST_IN_A_TABLE] for at in range(0, chapters, _MOST_IN_A_TABLE)}
    ordered, top_level = 1, 2
    tables = [
        table("toc", ordered | top_level, list(parts)),
        *(table(n, ordered, e) for n, e in parts.items()),
    ]
    return tag[:start] + b"".join(tables) + tag[end:]
