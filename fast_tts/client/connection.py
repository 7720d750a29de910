"""Requests to a server. It uses the standard library, because a short command cannot wait for imports."""

import http.client
import json
import socket
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from fast_tts.errors import FastTTSError, GenerationError, InputError, ModelError, first_line
from fast_tts.options import API_KEY_VARIABLE

_CONNECT_SEC = 10
_READ_SEC = 600  # A request may wait in the server's queue.


class Busy(GenerationError):
    """The server is full or is still loading, so a later request may work."""


class Connection:
    """For one request. `abort` works from any thread."""

    def __init__(self, url: str, api_key: str | None) -> None:
        try:
            parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
            if not parts.hostname or parts.username or parts.port == 0:
                raise ValueError
            self._http: http.client.HTTPConnection = kind(parts.netloc, timeout=_CONNECT_SEC)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise InputError(
                f"give the server as a URL, such as http://127.0.0.1:8000, not {url!r}"
            ) from None
        self._url, self._prefix = url, parts.path.rstrip("/").removesuffix("/v1")
        self._api_key = api_key
        self._socket: socket.socket | None = None

    def get(self, path: str) -> Any:
        with self._response("GET", path, None, ModelError) as response:
            return json.load(response)

    def events(self, path: str, body: Mapping[str, Any]) -> Generator[dict[str, Any], None, None]:
        """The server-sent events that answer a POST."""
        with self._response("POST", path, json.dumps(body).encode(), GenerationError) as response:
            yield from (json.loads(line[5:]) for line in response if line.startswith(b"data:"))

    def abort(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _response(
        self, method: str, path: str, body: bytes | None, failure: type[FastTTSError]
    ) -> Iterator[http.client.HTTPResponse]:
        headers = {"Content-Type": "application/json"}
        if self._api_key:
            headers["Authorization"] = f"Bearer {self._api_key}"
        try:
            with closing(self._http):
                self._http.request(method, self._prefix + path, body, headers)
                self._socket = self._http.sock
                self._socket.settimeout(_READ_SEC if body else _CONNECT_SEC)
                with self._http.getresponse() as response:
                    if response.status != 200:
                        raise self._refusal(response, failure)
                    yield response
        except FastTTSError:
            raise
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "strerror", None) or first_line(error)
            raise failure(
                f"no answer from the server at {self._url} ({reason}); is fast-tts serve running?"
            ) from error

    def _refusal(self, response: http.client.HTTPResponse, failure: type[FastTTSError]) -> FastTTSError:
        if response.status == 401:
            return failure(f"the server at {self._url} needs its key, in {API_KEY_VARIABLE} or as api_key")
        message = f"{self._url} answered HTTP {response.status}; is it a fast-tts server?"
        with suppress(ValueError, KeyError, TypeError):
            message = str(json.load(response)["error"]["message"])
        return {400: InputError, 413: InputError, 429: Busy, 503: Busy}.get(response.status, failure)(message)
