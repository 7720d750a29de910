"""Access control: the API key, the host name, and cross-origin requests."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from fast_tts.server.errors import APIError
from fast_tts.server.settings import Settings

PAGE_FILES = {"/": "index.html", "/page.css": "page.css", "/page.js": "page.js", "/speech.js": "speech.js"}
# Open WebUI asks for the two lists without its key.
_OPEN_PATHS = {*PAGE_FILES, "/health", "/v1/audio/models", "/v1/audio/voices"}
_PRIVATE_ENDINGS = (".localhost", ".internal", ".local", ".home.arpa")  # Nobody can register these.


def has_key(headers: Headers, settings: Settings) -> bool:
    if settings.api_key is None:
        return True
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(key.strip().encode(), settings.api_key.encode())


class Access:
    """ASGI middleware that refuses a request before any route sees it."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings
        self._listed = {_name_of(host) for host in settings.allow_host}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        api_error = None if scope["type"] == "lifespan" else self._refusal(scope)
        if api_error is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await api_error.response()(scope, receive, send)
        else:  # The handshake gets a 403.
            await send({"type": "websocket.close", "code": 1008})

    def _refusal(self, scope: Scope) -> APIError | None:
        headers, settings = Headers(scope=scope), self._settings
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        # DNS rebinding: a site can point its own name at this address. It would not have the key.
        if settings.api_key is None and not self._is_ours(_name_of(headers.get("host", "localhost"))):
            return APIError(
                403, "unknown_host", "this host name is not the server's; list it with --allow-host"
            )
        if path != "/" and _is_from_another_site(headers) and headers.get("origin") not in settings.origins:
            return APIError(403, "cross_origin", "another site's page must be listed with --allow-origin")
        is_open = path in _OPEN_PATHS and scope.get("method") in ("GET", "HEAD")
        if not is_open and not has_key(headers, settings):
            return APIError(401, "invalid_api_key", "send the server's API key as Authorization: Bearer KEY")
        return None

    def _is_ours(self, name: str) -> bool:
        if name and (name in self._listed or "." not in name or name.endswith(_PRIVATE_ENDINGS)):
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True


def _name_of(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers set these, and a page cannot. The first also holds behind a proxy that rewrites the host."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
