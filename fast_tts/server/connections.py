"""Listening sockets, and the timeouts that uvicorn lacks."""

import asyncio
import errno
import socket
from typing import Any

from fast_tts.errors import InputError

# The default is megabytes, so minutes of audio would be made for a client that is not reading.
_SEND_BUFFER = 65536
# A WebSocket's close frame waits behind its audio. Closing the socket sooner would reset it, and lose that.
_HANDSHAKE_SEC = 600


def bind(host: str, port: int, flags: str = "--") -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        if getattr(error, "errno", None) == errno.EADDRINUSE:  # Windows may give only a number.
            reason = "Address already in use"
        raise InputError(
            f"cannot listen on {host} port {port} ({reason}); change {flags}host or {flags}port"
        ) from error


def set_options(transport: asyncio.BaseTransport) -> None:
    connection = transport.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
    # asyncio leaves this out for a socket that was made without naming its protocol.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def with_write_timeout(protocol: Any, seconds: float) -> Any:
    """uvicorn would wait for ever on a client that has stopped reading, even to close its connection."""

    class TimeoutProtocol(protocol):  # type: ignore[misc]
        """Aborts the connection when writing has been paused for too long."""

        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:
            set_options(transport)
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


def with_header_timeout(protocol: Any, seconds: float) -> Any:
    """uvicorn would also wait for ever on a request whose headers never end."""

    class HeaderTimeoutProtocol(protocol):  # type: ignore[misc]
        """The time counts from the connection's start, and from the end of each response."""

        _header_deadline: asyncio.TimerHandle

        def connection_made(self, transport: asyncio.Transport) -> None:
            super().connection_made(transport)
            self._header_deadline = self.loop.call_later(seconds, self._close_if_waiting)

        def on_response_complete(self) -> None:
            self._header_deadline.cancel()
            self._header_deadline = self.loop.call_later(seconds, self._close_if_waiting)
            super().on_response_complete()

        def handle_websocket_upgrade(self, event: object) -> None:
            self._header_deadline.cancel()
            super().handle_websocket_upgrade(event)

        def connection_lost(self, error: Exception | None) -> None:
            self._header_deadline.cancel()
            super().connection_lost(error)

        def _close_if_waiting(self) -> None:
            if self.cycle is None or self.cycle.response_complete:
                self.transport.close()

    return HeaderTimeoutProtocol
