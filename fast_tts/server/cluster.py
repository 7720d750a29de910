"""The same app on Ray Serve: `serve run fast_tts.server.cluster:build model=... replicas=2`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import ray
from pydantic import TypeAdapter
from ray import serve
from ray.exceptions import TaskCancelledError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fast_tts._patch.loading import MOST_GPU_STREAMS, local_gpus
from fast_tts.errors import InputError
from fast_tts.options import check_number
from fast_tts.server.app import create_app
from fast_tts.server.service import Service, freeze_loaded_objects
from fast_tts.server.settings import Settings
from fast_tts.voices.choice import model_for

__all__ = ["build"]

_LISTS = ("allow_host", "allow_origin", "extra_model", "ref_audio_host")
_DRAIN_SEC = 300


def build(arguments: Mapping[str, Any]) -> serve.Application:
    """Return the server as a Ray Serve application.

    Args:
        arguments: The flags of `fast-tts serve`, and `replicas`. By default, each GPU gets one replica.

    Raises:
        InputError: An argument is unknown or not valid.

    Example:
        >>> serve.run(build({"model": "demo", "replicas": 2}))
    """
    given = {name.replace("-", "_"): value for name, value in arguments.items()}
    replicas = TypeAdapter(int | None).validate_python(given.pop("replicas", None))
    known = [setting.name for setting in fields(Settings) if not setting.name.startswith("wyoming")]
    if unknown := sorted(set(given) - set(known)):
        raise InputError(f"unknown argument {unknown[0]!r}; choose from replicas, {', '.join(known)}")
    given |= {name: given[name].split(",") for name in _LISTS if isinstance(given.get(name), str)}
    given["model"] = model_for(given.get("model"), given.get("speaker"))
    settings = TypeAdapter(Settings).validate_python(given)

    gpus = 0 if settings.torch_device == "cpu" else _count_gpus()
    replicas = max(gpus, 1) if replicas is None else replicas
    check_number("replicas", replicas, int, 1)
    on_gpus = gpus > 0 or settings.torch_device.startswith("cuda")

    def load() -> Any:
        service = Service(settings)
        service.load()
        freeze_loaded_objects()
        service.state = "ready"
        app = create_app(service)
        app.add_middleware(_reporting_disconnects)
        return app

    # Ray's default of five would cap the batch. An open WebSocket counts as a request there.
    capacity = (settings.max_streams or MOST_GPU_STREAMS) * (
        1 + len(settings.extra_model)
    ) + settings.max_queue
    deployment = serve.deployment(
        serve.ingress(load)(),
        name="fast_tts",
        num_replicas=replicas,
        ray_actor_options={"num_gpus": int(on_gpus), "num_cpus": settings.threads or 1},
        max_ongoing_requests=2 * capacity + 1,
        graceful_shutdown_timeout_s=_DRAIN_SEC,
    )
    return deployment.bind()


def _reporting_disconnects(app: ASGIApp) -> ASGIApp:
    """When a client leaves, Ray's `receive` may raise instead, which would count as the server's failure."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def message() -> Message:
            try:
                return await receive()
            except TaskCancelledError:
                return {"type": f"{scope['type']}.disconnect", "code": 1006}

        await app(scope, message, send)

    return call


def _count_gpus() -> int:
    """`serve run` builds an application before it connects, and then only this machine's are known."""
    return int(ray.cluster_resources().get("GPU", 0)) if ray.is_initialized() else local_gpus()
