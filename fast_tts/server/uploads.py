"""A client's `ref_audio` to samples. Nothing that it names, or that the clip names, is opened as a file."""

import asyncio
import base64
import io
from collections.abc import AsyncIterable
from urllib.parse import unquote_to_bytes

import httpx

from fast_tts.audio.clips import LONGEST_CLIP_SEC, Clip
from fast_tts.audio.decoding import TooLong, decode
from fast_tts.server.errors import APIError, bad_value
from fast_tts.server.settings import Settings

_HIGHEST_RATE, _MOST_CHANNELS = 192_000, 8
_DEFAULT_PORTS = {"http": 80, "https": 443}


async def read_clip(ref_audio: str, settings: Settings) -> Clip:
    if ref_audio[:5].lower() == "data:":
        return await asyncio.to_thread(lambda: _decode(_unwrap(ref_audio)))
    url = _listed_url(ref_audio, settings)
    try:
        data = await asyncio.wait_for(_fetch(url, settings), settings.timeout_sec)
    except (httpx.HTTPError, asyncio.TimeoutError) as error:
        raise _refused(f"cannot be fetched from {url.host} ({type(error).__name__})") from error
    return await asyncio.to_thread(_decode, data)


async def read_bounded(pieces: AsyncIterable[bytes], stated_length: str, settings: Settings) -> bytes:
    """A body, refused as soon as it is known to be past the limit."""
    too_large = APIError(413, "upload_too_large", f"an upload is at most {settings.max_upload_mb:g} MB")
    if stated_length.isdecimal() and float(stated_length) > settings.max_upload_bytes:
        raise too_large
    body = bytearray()
    async for piece in pieces:
        body += piece
        if len(body) > settings.max_upload_bytes:
            raise too_large
    return bytes(body)


def _unwrap(data_url: str) -> bytes:
    head, _, payload = data_url.partition(",")
    try:
        if not head.lower().endswith(";base64"):
            raise ValueError
        # The `base64` command wraps its lines, and some encoders use URL-safe letters, or do not pad.
        letters = b"".join(unquote_to_bytes(payload).split()).rstrip(b"=")
        return base64.b64decode(letters + b"=" * (-len(letters) % 4), b"-_", validate=True)
    except ValueError as error:
        raise _refused("is not base64; it must be like data:audio/wav;base64,UklGR...") from error


def _listed_url(text: str, settings: Settings) -> httpx.URL:
    """Parsed by the library that will fetch it, so that both mean the same host."""
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in _DEFAULT_PORTS:
        raise _refused("must be a data URL, such as data:audio/wav;base64,UklGR...; a path is never opened")
    host = url.raw_host.decode()
    host = f"[{host}]" if ":" in host else host
    listed = {entry.lower() for entry in settings.ref_audio_host}
    if not listed & {host, f"{host}:{url.port or _DEFAULT_PORTS[url.scheme]}"}:
        raise _refused("is fetched only from hosts that the server lists (--ref-audio-host); send a data URL")
    return url


async def _fetch(url: httpx.URL, settings: Settings) -> bytes:
    # A redirect could lead to any host, and a compressed body could be of any size.
    async with (
        httpx.AsyncClient(follow_redirects=False, timeout=None) as client,
        client.stream("GET", url, headers={"Accept-Encoding": "identity"}) as response,
    ):
        if response.status_code != 200:
            raise _refused(f"cannot be fetched from {url.host} (HTTP {response.status_code})")
        return await read_bounded(response.aiter_raw(), response.headers.get("content-length", ""), settings)


def _decode(data: bytes) -> Clip:
    limits = {"most_channels": _MOST_CHANNELS, "highest_rate": _HIGHEST_RATE}
    try:
        return decode(io.BytesIO(data), "ref_audio", LONGEST_CLIP_SEC, **limits)
    except TooLong as error:
        message = f"ref_audio lasts at most {LONGEST_CLIP_SEC} s"
        raise APIError(413, "upload_too_large", message, "ref_audio") from error


def _refused(reason: str) -> APIError:
    return bad_value("ref_audio", f"ref_audio {reason}")
