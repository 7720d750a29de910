"""Whatever goes wrong, as a status and one of OpenAI's error bodies."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from starlette.responses import JSONResponse

from fast_tts.errors import FastTTSError, InputError

logger = logging.getLogger(__name__)

CANCELLED = 499  # As in nginx's log. It is never sent.
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


class APIError(Exception):
    """An error for the client."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @property
    def error(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"message": str(self), "type": kind, "param": self.param, "code": self.code}

    def response(self) -> JSONResponse:
        return JSONResponse({"error": self.error}, self.status, _HEADERS.get(self.status))


class StreamAborted(Exception):
    """Raised into the ASGI server, which then closes the connection without ending the response."""


def bad_value(param: str | None, message: str) -> APIError:
    return APIError(400, "invalid_value", message, param)


def client_left() -> APIError:
    return APIError(CANCELLED, "cancelled", "the client has left")


@contextmanager
def param_errors(param: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise bad_value(param, str(error)) from error


def to_api_error(error: Exception) -> APIError:
    """Also logs what is the server's fault."""
    if isinstance(error, APIError):
        return error
    if isinstance(error, InputError):
        return bad_value(None, str(error))
    if isinstance(error, ValidationError):
        problem = error.errors(include_input=False)[0]
        if not problem["loc"]:
            return APIError(400, "invalid_json", f"expected a JSON object in UTF-8 ({problem['msg']:.200})")
        param = str(problem["loc"][0])
        return bad_value(param, f"{param}: {problem['msg']}")
    if isinstance(error, FastTTSError):
        logger.error("a request failed: %s", error)
        return APIError(500, "generation_failed", str(error))
    logger.error("a request failed", exc_info=error)
    return APIError(500, "internal_error", "the server failed; its log has the cause")
