"""The routes."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import FileResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from fast_tts.server.access import PAGE_FILES, Access, has_key
from fast_tts.server.errors import APIError
from fast_tts.server.http import SpeechResponse
from fast_tts.server.service import Service
from fast_tts.server.websocket import Session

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
    model = {"id": service.model_id, "object": "model", "created": service.created, "owned_by": "fast_tts"}

    @app.post("/v1/audio/speech")
    async def speech() -> Response:
        return SpeechResponse(service)

    @app.websocket("/v1/audio/speech/stream")
    async def speech_stream(socket: WebSocket) -> None:
        await Session(service, socket).run()

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [model]}

    @app.get("/v1/audio/models")
    async def audio_models() -> dict[str, Any]:
        about = {
            "name": service.model_id,
            "task_type": service.task_type,
            "languages": service.info.languages,
        }
        instructions = {"follows_instructions": service.info.follows_instructions}
        return {"models": [{**model, **about, **instructions, **service.info.text_rules.description}]}

    @app.get("/v1/audio/voices")
    def voices(request: Request) -> dict[str, Any]:
        names = service.voices.names(with_saved=has_key(request.headers, service.settings))
        return {"voices": [{"id": name, "name": name} for name in names]}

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

    return app


def _add_file(app: FastAPI, path: str, file: Path) -> None:
    @app.get(path)
    async def page() -> Response:
        return FileResponse(file, headers=_PAGE_HEADERS, media_type=_PAGE_TYPES[file.suffix])
