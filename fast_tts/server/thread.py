"""uvicorn on a thread of its own, so that `/health` answers while the model loads."""

import asyncio
import errno
import logging
import socket
import threading
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from fast_tts.errors import InputError
from fast_tts.server.app import create_app
from fast_tts.server.errors import StreamAborted
from fast_tts.server.service import Service

# The default is megabytes, so minutes of audio would be made for a client that is not reading.
_SEND_BUFFER = 65536
_CLOSING_SEC = 5
# A WebSocket's close frame waits behind its audio. Closing the socket sooner would reset it, and lose that.
_HANDSHAKE_SEC = 600


def bind(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        if getattr(error, "errno", None) == errno.EADDRINUSE:  # Windows may give only a number.
            reason = "Address already in use"
        raise InputError(
            f"cannot listen on {host} port {port} ({reason}); change --host or --port"
        ) from error


class ServerThread:
    """Starts serving when it is created."""

    def __init__(self, service: Service, bound: socket.socket) -> None:
        settings = service.settings
        config = uvicorn.Config(
            create_app(service),
            http=with_write_timeout(H11Protocol, settings.timeout_sec),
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
        self._server = uvicorn.Server(config)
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


def with_write_timeout(protocol: Any, seconds: float) -> Any:
    """uvicorn would wait for ever on a client that has stopped reading, even to close its connection."""

    class TimeoutProtocol(protocol):  # type: ignore[misc]
        """Aborts the connection when writing has been paused for too long."""

        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:
            connection = transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
            # asyncio leaves this out for a socket that was made without naming its protocol.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            super().connection_made(transport)
            transport.set_write_buffer_limits(0)
            self.close_timeout = _HANDSHAKE_SEC

        def pause_writing(self) -> None:
            self._deadline = asyncio.get_running_loop().call_later(seconds, self.transport.abort)
            super().pause_writing()

        def resume_writing(self) -> None:
            self._forget_deadline()
            super().resume_writing()

        def connection_lost(self, error: Exception | None) -> None:
            self._forget_deadline()
            super().connection_lost(error)

        def _forget_deadline(self) -> None:
            if self._deadline:
                self._deadline.cancel()

    return TimeoutProtocol


def _without_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, StreamAborted):
        record.msg, record.args, record.exc_info = "a response was aborted: %s", (str(error),), None
    return not isinstance(error, asyncio.CancelledError)
