"""The routes."""

import operator
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import FileResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from fast_tts.checkpoint import CheckpointInfo
from fast_tts.errors import FastTTSError
from fast_tts.server.access import PAGE_FILES, Access, has_key
from fast_tts.server.errors import APIError, to_api_error
from fast_tts.server.http import FINISH_REASON_HEADER, SpeechResponse
from fast_tts.server.service import Service
from fast_tts.server.voice_routes import add_voice, list_voices, model_of, remove_voice
from fast_tts.server.websocket import SpeechSocket
from fast_tts.voices.choice import choose_voice

_PAGE = Path(__file__).with_name("page")
_PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}  # Windows guesses wrong.
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(service: Service) -> FastAPI:
    app = FastAPI(openapi_url=None)  # Its pages would load scripts from elsewhere.
    app.add_middleware(Access, settings=service.settings)
    if origins := service.settings.origins:  # Added last, so that it answers before the key is checked.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=[FINISH_REASON_HEADER, "retry-after"],
        )
    listed = [
        {"id": name, "object": "model", "created": service.created, "owned_by": "fast_tts"}
        for name in service.model_ids
    ]

    @app.post("/v1/audio/speech")
    async def speech() -> Response:
        return SpeechResponse(service)

    @app.websocket("/v1/audio/speech/stream")
    async def speech_stream(socket: WebSocket) -> None:
        await SpeechSocket(service, socket).run()

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": listed}

    @app.get("/v1/audio/models")
    def audio_models() -> dict[str, Any]:
        weights = [{"weights": each} for each in service.model.weights_ids()] or [{}] * len(listed)
        pairs = zip(map(operator.or_, listed, weights), service.infos, strict=True)
        server = {
            "streams": service.streams,
            "backend": service.tts.backend if service.streams else None,
            "has_default_voice": service.voices.has_default,
            "default_voice_model": model_of(service, "") if service.voices.has_default else None,
            "max_upload_mb": service.settings.max_upload_mb,
            "allows_voice_upload": service.settings.allow_voice_upload,
        }
        return {"models": [model | _describe(model["id"], info) for model, info in pairs], "server": server}

    @app.get("/v1/audio/voices")
    def voices(request: Request) -> dict[str, Any]:
        return list_voices(service, with_saved=has_key(request.headers, service.settings))

    @app.get("/v1/audio/voices/{name}")
    def identify_voice(name: str) -> dict[str, Any]:
        service.check_ready()
        voice = service.voices.find(name)
        voice = choose_voice(service.infos, voice, {}) if isinstance(voice, str) else voice
        return {"fingerprint": service.tts.dispatcher.models.fingerprint(voice, as_made=False)}

    @app.post("/v1/audio/voices")
    async def upload_voice(request: Request) -> dict[str, Any]:
        return await add_voice(service, request)

    @app.delete("/v1/audio/voices/{name}")
    def delete_voice(name: str) -> dict[str, Any]:
        return remove_voice(service, name)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return JSONResponse({"status": service.state}, 200 if service.state == "ready" else 503)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for path, name in PAGE_FILES.items():
        _add_file(app, path, _PAGE / name)

    @app.exception_handler(HTTPException)
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        message = f"{error.detail}; speech is at POST /v1/audio/speech, so a client's base URL ends in /v1"
        response = APIError(error.status_code, "unknown_route", message).response()
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(APIError)
    @app.exception_handler(FastTTSError)
    async def failed(_: Request, error: Exception) -> Response:
        return to_api_error(error).response()

    return app


def _describe(name: object, info: CheckpointInfo) -> dict[str, Any]:
    about = {"name": name, "task_type": info.task_type, "size": info.size, "languages": info.languages}
    return {**about, "follows_instructions": info.follows_instructions, **info.text_rules.description}


def _add_file(app: FastAPI, path: str, file: Path) -> None:
    @app.get(path)
    async def page() -> Response:
        return FileResponse(file, headers=_PAGE_HEADERS, media_type=_PAGE_TYPES[file.suffix])
