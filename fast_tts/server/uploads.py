"""A client's `ref_audio` to samples. Nothing that it names, or that the clip names, is opened as a file."""

import asyncio
import base64
import io
from collections.abc import AsyncIterable
from urllib.parse import unquote_to_bytes

import httpx
from starlette.requests import ClientDisconnect, Request

from fast_tts.audio.clips import LONGEST_CLIP_SEC, Clip
from fast_tts.audio.decoding import TooLong, decode
from fast_tts.server.errors import APIError, bad_value, client_left
from fast_tts.server.limits import MemoryPermit
from fast_tts.server.settings import Settings

_HIGHEST_RATE, _MOST_CHANNELS = 192_000, 8
_SMALL_BODY = 256_000  # Bytes. A larger one holds a clip.
_DEFAULT_PORTS = {"http": 80, "https": 443}


async def read_clip(ref_audio: str, settings: Settings) -> Clip:
    if ref_audio[:5].lower() == "data:":
        return await asyncio.to_thread(lambda: decode_clip(_unwrap(ref_audio)))
    url = _listed_url(ref_audio, settings)
    try:
        data = await asyncio.wait_for(_fetch(url, settings), settings.timeout_sec)
    except (httpx.HTTPError, asyncio.TimeoutError) as error:
        raise _refused(f"cannot be fetched from {url.host} ({type(error).__name__})") from error
    return await asyncio.to_thread(decode_clip, data)


async def read_body(request: Request, settings: Settings, permit: MemoryPermit) -> bytes:
    """The rest of a large one is read only with a permit. Waiting for that is not the client's delay."""
    _check_length(request.headers.get("content-length", ""), settings)
    body = _Body(request, settings)
    if not await body.read_up_to(_SMALL_BODY):
        await permit.take()
        await body.read_up_to(settings.max_upload_bytes)
    return bytes(body.data)


class _Body:
    """A request's body, read in parts."""

    def __init__(self, request: Request, settings: Settings) -> None:
        self.data = bytearray()
        self._pieces, self._settings = request.stream(), settings

    async def read_up_to(self, size: int) -> bool:
        """Returns whether the body has ended."""
        seconds = self._settings.timeout_sec
        try:
            return await asyncio.wait_for(self._read(size), seconds)
        except asyncio.TimeoutError:
            raise APIError(408, "timeout", f"the request took over {seconds:g} s to send") from None
        except ClientDisconnect:
            raise client_left() from None

    async def _read(self, size: int) -> bool:
        async for piece in self._pieces:
            self.data += piece
            _check_length(str(len(self.data)), self._settings)
            if len(self.data) > size:
                return False
        return True


def _check_length(length: str, settings: Settings) -> None:
    if length.isdecimal() and float(length) > settings.max_upload_bytes:
        most = settings.max_upload_mb
        message = f"an upload is at most {most:g} MB, which holds a clip of {0.75 * most:g} MB as base64"
        raise APIError(413, "upload_too_large", message)


async def _read_bounded(pieces: AsyncIterable[bytes], stated_length: str, settings: Settings) -> bytes:
    _check_length(stated_length, settings)
    body = bytearray()
    async for piece in pieces:
        body += piece
        _check_length(str(len(body)), settings)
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
        return await _read_bounded(response.aiter_raw(), response.headers.get("content-length", ""), settings)


def decode_clip(data: bytes, param: str = "ref_audio") -> Clip:
    limits = {"most_channels": _MOST_CHANNELS, "highest_rate": _HIGHEST_RATE}
    try:
        return decode(io.BytesIO(data), param, LONGEST_CLIP_SEC, **limits)
    except TooLong as error:
        message = f"{param} lasts at most {LONGEST_CLIP_SEC} s"
        raise APIError(413, "upload_too_large", message, param) from error


def _refused(reason: str) -> APIError:
    return bad_value("ref_audio", f"ref_audio {reason}")
