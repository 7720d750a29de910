"""`fast-tts serve`: listen, load, and at a signal finish what is being spoken."""

import argparse
import ipaddress
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from importlib.util import find_spec

from fast_tts._system.process import raise_open_files_limit
from fast_tts.errors import CompatibilityError, FastTTSError, InputError
from fast_tts.options import API_KEY_VARIABLE
from fast_tts.server.settings import Settings
from fast_tts.voices.choice import model_for

logger = logging.getLogger(__name__)

_EXTRA = ("fastapi", "httpx", "prometheus_client", "python_multipart", "uvicorn", "websockets")
_POLL_SECONDS = 0.05
_WYOMING_PORT = 10200


def run(arguments: argparse.Namespace) -> int:
    wyoming_host, wyoming_port = arguments.wyoming_host, arguments.wyoming_port
    has_wyoming = (wyoming_host, wyoming_port) != (None, None)
    if arguments.wyoming_voice and not has_wyoming:
        raise InputError("--wyoming-voice needs --wyoming-host or --wyoming-port")
    if missing := [name for name in (*_EXTRA, *["wyoming"] * has_wyoming) if find_spec(name) is None]:
        extra = "wyoming" if has_wyoming else "server"
        raise CompatibilityError(
            f'the server needs {", ".join(missing)}; run: pip install "qwen3-fast-tts[{extra}]"'
        )
    from fast_tts.server.connections import bind
    from fast_tts.server.service import Service, freeze_loaded_objects
    from fast_tts.server.thread import ServerThread

    given = {setting.name: getattr(arguments, setting.name) for setting in fields(Settings)}
    given["model"] = model_for(arguments.model, arguments.speaker)
    settings = Settings(**{name: value for name, value in given.items() if value is not None})
    service = Service(settings)
    raise_open_files_limit()
    with (
        bind(arguments.host, arguments.port) as bound,
        bind(
            wyoming_host or arguments.host,
            _WYOMING_PORT if wyoming_port is None else wyoming_port,
            "--wyoming-",
        )
        if has_wyoming
        else nullcontext() as wyoming,
        _logging_requests(),
    ):
        host, port = bound.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        if settings.api_key is None and not ipaddress.ip_address(host).is_loopback:
            logger.warning("anyone who can reach this port can use the server; set %s", API_KEY_VARIABLE)
        if wyoming and (settings.api_key or not ipaddress.ip_address(wyoming.getsockname()[0]).is_loopback):
            is_limited = settings.api_key or settings.wyoming_voice
            logger.warning(
                "the Wyoming protocol has no key; anyone who can reach its port can use the model, and %s",
                "only the saved voices of --speaker and --wyoming-voice"
                if is_limited
                else "its saved voices",
            )
        server_thread, signals = ServerThread(service, bound, wyoming), list[int]()

        def wait_until(condition: Callable[[], object]) -> None:
            while server_thread.is_alive and not condition():
                time.sleep(_POLL_SECONDS)

        try:
            _say(f"listening on {url}; loading {' and '.join(service.model_ids)}")
            if wyoming:
                _say("Wyoming is on {} port {}".format(*wyoming.getsockname()))
            service.load()
            freeze_loaded_objects()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda number, _: signals.append(number))
            service.state = "ready"
            _say(
                f"ready at {url} ({service.streams} streams, {service.tts.runs_on}); the base URL is {url}/v1"
            )
            wait_until(lambda: signals)
            service.state = "draining"
            if service.in_flight:
                _say(f"finishing {service.in_flight} requests; press Ctrl-C again to stop at once")
            wait_until(lambda: not (service.in_flight or service.sockets) or len(signals) > 1)
            deadline = time.monotonic() + settings.timeout_sec
            wait_until(
                lambda: not server_thread.has_websockets or time.monotonic() > deadline or len(signals) > 1
            )
        finally:
            was_aborted = service.in_flight > 0 and len(signals) > 1
            server_thread.stop(at_once=len(signals) != 1)
    if not signals:
        raise FastTTSError("the HTTP server stopped by itself; its log is above")
    return 128 + signals[-1] if was_aborted else 0


def _say(message: str) -> None:
    print(f"fast-tts: {message}", file=sys.stderr, flush=True)


@contextmanager
def _logging_requests() -> Iterator[None]:
    handler, server_log = logging.StreamHandler(), logging.getLogger("uvicorn")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    for name in ("uvicorn.access", "fast_tts.server.model"):
        logging.getLogger(name).setLevel(logging.INFO)
    server_log.addHandler(handler)
    try:
        yield
    finally:
        server_log.removeHandler(handler)
