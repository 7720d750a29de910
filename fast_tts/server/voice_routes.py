"""Listing, uploading and deleting voices, under `/v1/audio/voices`."""

import asyncio
import threading
from collections.abc import AsyncGenerator
from typing import Any

from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from fast_tts.errors import InputError
from fast_tts.server import uploaded
from fast_tts.server.errors import APIError, bad_value, param_errors
from fast_tts.server.service import Service
from fast_tts.server.uploads import decode_clip, read_body
from fast_tts.server.voices import is_alias
from fast_tts.voices import library
from fast_tts.voices.voice import Voice

_CLIP = "audio_sample"
_MOST_FIELDS = 16
_changing = threading.Lock()


def list_voices(service: Service, with_saved: bool) -> dict[str, Any]:
    voices = [
        {"id": name, "name": name, "model": model_of(service, name), "can_delete": _can_remove(service, name)}
        for name in service.voices.names(with_saved)
    ]
    return {"voices": voices}


def model_of(service: Service, name: str) -> str | None:
    """Return the checkpoint that speaks with a voice, or None if the voice has just been removed."""
    try:
        return service.model_ids[service.voices.checkpoint_of(service.voices.find(name))]
    except InputError:
        return None


async def add_voice(service: Service, request: Request) -> dict[str, Any]:
    _check_allowed(service)
    with service.admit(), service.memory_permit() as permit:
        form = await _parse(request, await read_body(request, service.settings, permit))
        try:
            name, ref_text, file = _text(form, "name"), _text(form, "ref_text"), form.get(_CLIP)
            if not isinstance(file, UploadFile):
                raise bad_value(_CLIP, f"send the clip as a file named {_CLIP}")
            service.check_text("ref_text", ref_text)
            _check_new(service, name)
            await permit.take()
            with param_errors(_CLIP):
                clip = await asyncio.to_thread(decode_clip, await file.read(), _CLIP)
        finally:
            await form.close()
        name = await asyncio.to_thread(_save, service, name, await service.clone(clip, ref_text, _CLIP))
    return {"success": True, "voice": {"id": name, "name": name}}


def remove_voice(service: Service, name: str) -> dict[str, Any]:
    _check_allowed(service)
    with _changing:
        if not library.has(name):
            raise APIError(404, "unknown_voice", f"there is no saved voice {name!r:.100}", "name")
        if not uploaded.has(name):
            message = f"{name!r} was not uploaded, so only the server's operator can remove it"
            raise APIError(403, "not_an_upload", message, "name")
        if not _can_remove(service, name):
            raise APIError(409, "voice_in_use", f"the server was started with the voice {name!r}", "name")
        uploaded.remove(name)
    return {"success": True}


def _can_remove(service: Service, name: str) -> bool:
    """Clients may delete uploads, except those that the operator named when the server was started."""
    settings = service.settings
    named = map(library.version, (settings.speaker or "", *settings.wyoming_voice))
    return settings.allow_voice_upload and uploaded.has(name) and library.version(name) not in named


def _check_allowed(service: Service) -> None:
    if not service.settings.allow_voice_upload:
        raise APIError(
            403, "uploads_off", "to add or remove voices, start the server with --allow-voice-upload"
        )


async def _parse(request: Request, body: bytes) -> FormData:
    async def pieces() -> AsyncGenerator[bytes, None]:
        yield body

    try:
        return await MultiPartParser(request.headers, pieces(), max_files=1, max_fields=_MOST_FIELDS).parse()
    except (MultiPartException, FormParserError, KeyError) as error:
        message = f"send multipart/form-data with a name, one file named {_CLIP}, and optionally ref_text"
        raise bad_value(None, message) from error


def _text(form: FormData, field: str) -> str:
    if not isinstance(value := form.get(field, ""), str):
        raise bad_value(field, f"{field} must be text, and not a file")
    return value


def _check_new(service: Service, name: str) -> None:
    # A voice with one of OpenAI's names would become the voice of every client that sends that name.
    if library.has(name) or service.voices.is_preset(name) or (name.strip() and is_alias(name)):
        raise APIError(409, "voice_exists", f"there is a voice {name!r} already; choose another name", "name")
    with param_errors("name"):
        library.check_new(name[:100])
    if len(library.names()) >= (most := service.settings.max_voices):
        raise APIError(409, "too_many_voices", f"the server keeps at most {most} voices; remove one first")


def _save(service: Service, name: str, voice: Voice) -> str:
    with _changing:
        _check_new(service, name)
        return uploaded.add(name, voice)
