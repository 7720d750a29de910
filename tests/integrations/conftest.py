from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace

import pytest
from websockets.asyncio.server import serve

from tests.integrations import bots
from tests.server.conftest import demo_server as demo_server
from tests.server.conftest import server as server
from tests.support.server import listening
from tests.support.speech import eventually


class Restartable:
    """Another port for the demo server's model, which a test can close and open again."""

    def __init__(self, service):
        self.service, self.port, self._running = service, 0, ExitStack()
        self.start()

    def start(self):
        self.service.state = "ready"
        client = self._running.enter_context(listening(self.service, self.port))
        self.port, self.url = client.port, client.url

    def stop(self, drains=False):
        if drains:
            self.service.state = "draining"
            eventually(lambda: not self.service.in_flight)
        self._running.close()
        self.service.state = "ready"


@pytest.fixture
def restartable(demo_server, monkeypatch):
    """Its utterances are short, and the plugins wait only briefly during a pause in the text."""
    service = demo_server.service
    monkeypatch.setattr(service, "settings", replace(service.settings, max_text_chars=60))
    monkeypatch.setattr("fast_tts.integrations._reply._WAIT_AFTER_SENTENCE_SEC", 0.2)
    monkeypatch.setattr("fast_tts.integrations._websocket._RETRY_SEC", 0.05)
    port = Restartable(service)
    yield port
    port.stop()


@asynccontextmanager
async def broken_server(status=None):
    """Answers each handshake with `status`, or else accepts it and says nothing. Yields its URL and a log."""
    attempts = []

    def answer(connection, request):
        attempts.append(request)
        return status and connection.respond(status, "")

    async with serve(lambda socket: socket.wait_closed(), "127.0.0.1", 0, process_request=answer) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", attempts


@pytest.fixture(params=["PipecatBot", "LiveKitBot"])
def bot(request):
    return getattr(bots, request.param)()


@pytest.fixture
def cuts_off(monkeypatch):
    """The server reports each segment that has the word "stop" as one that fell into a loop."""
    from fast_tts.server.speech import Speech

    next_chunk = Speech._next_chunk

    async def with_a_fault(speech):
        chunk = await next_chunk(speech)
        return replace(chunk, finish_reason="loop") if chunk.is_final and "stop" in chunk.segment else chunk

    monkeypatch.setattr(Speech, "_next_chunk", with_a_fault)
