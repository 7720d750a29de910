"""uvicorn on a thread of its own, so that `/health` answers while the model loads."""

import asyncio
import logging
import socket
import threading

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from fast_tts.server.app import create_app
from fast_tts.server.connections import with_header_timeout, with_write_timeout
from fast_tts.server.errors import StreamAborted
from fast_tts.server.service import Service
from fast_tts.server.speech import first_of

_CLOSING_SEC = 5


class _Server(uvicorn.Server):
    """Also serves the Wyoming protocol, on the same event loop."""

    def __init__(self, config: uvicorn.Config, service: Service, wyoming: socket.socket | None) -> None:
        super().__init__(config)
        self._service, self._wyoming = service, wyoming

    async def main_loop(self) -> None:
        if self._wyoming is None:
            return await super().main_loop()
        from fast_tts.server.wyoming import serve  # Late, because it needs an extra.

        return await first_of(super().main_loop(), serve(self._service, self._wyoming))


class ServerThread:
    """Starts serving when it is created."""

    def __init__(self, service: Service, bound: socket.socket, wyoming: socket.socket | None = None) -> None:
        settings = service.settings
        config = uvicorn.Config(
            create_app(service),
            http=with_header_timeout(
                with_write_timeout(H11Protocol, settings.timeout_sec), settings.timeout_sec
            ),
            ws=with_write_timeout(WebSocketsSansIOProtocol, settings.timeout_sec),
            ws_max_size=settings.max_upload_bytes,
            ws_per_message_deflate=False,
            # A pong waits behind unread audio, and a client that reads in real time has plenty.
            ws_ping_timeout=None,
            timeout_graceful_shutdown=_CLOSING_SEC,
            lifespan="off",
            log_config=None,
        )
        logging.getLogger("uvicorn.error").addFilter(_without_traceback)
        self._server = _Server(config, service, wyoming)
        self._thread = threading.Thread(
            target=self._server.run, args=[[bound]], name="fast-tts-http", daemon=True
        )
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def has_websockets(self) -> bool:
        """Also those whose close frame the client has not reached yet."""
        connections = self._server.server_state.connections.copy()
        return any(isinstance(connection, WebSocketsSansIOProtocol) for connection in connections)

    def stop(self, at_once: bool = False) -> None:
        self._server.should_exit, self._server.force_exit = True, at_once
        self._thread.join()


def _without_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, StreamAborted):
        record.msg, record.args, record.exc_info = "a response was aborted: %s", (str(error),), None
    return not isinstance(error, asyncio.CancelledError)
