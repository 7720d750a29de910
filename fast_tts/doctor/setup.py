"""Checks that need no model."""

import platform
import shutil
from typing import Any

from fast_tts import __version__, _compat, apply_patch
from fast_tts._patch.loading import choose_device, choose_dtype, describe_device
from fast_tts.audio import SAMPLE_RATE
from fast_tts.audio.devices import choose_format, list_outputs
from fast_tts.doctor.report import Finding, Status, judge
from fast_tts.errors import AudioDeviceError, CompatibilityError, InputError


def check_versions() -> Finding:
    versions: dict[str, str | None] = {"fast_tts": __version__, "python": platform.python_version()}
    versions |= {
        name: _compat.installed_version(name) for name in (*_compat.SUPPORTED_VERSIONS, "torchaudio")
    }
    summary = ", ".join(f"{name} {version}" for name, version in versions.items())
    try:
        apply_patch()
    except CompatibilityError as error:
        return Finding("fail", summary, str(error), versions)
    return Finding("ok", summary, values=versions)


def check_device(name: str, dtype_name: str) -> Finding:
    from fast_tts._patch.runtime import graphs  # Late, because it imports torch.

    device = choose_device(name)
    dtype = str(choose_dtype(dtype_name, device)).removeprefix("torch.")
    values: dict[str, Any] = {"device": str(device), "dtype": dtype, "has_graphs": graphs.can_capture(device)}
    advice = _why_no_gpu() if name == "auto" and device.type != "cuda" else ""
    return judge(not advice, f"{describe_device(device)}, {dtype}", advice, "warn", **values)


def _why_no_gpu() -> str:
    try:
        choose_device("cuda")
    except CompatibilityError as error:
        return str(error)
    except InputError:
        if shutil.which("nvidia-smi"):
            return "there is an NVIDIA driver, but torch finds no GPU; install a CUDA build of torch"
    return ""


def check_outputs(device_id: int | str | None) -> Finding:
    try:
        chosen, outputs = choose_format(device_id, SAMPLE_RATE), list_outputs()
    except AudioDeviceError as error:
        status: Status = "warn" if device_id is None else "fail"  # A server needs no speakers.
        return judge(False, str(error), "connect an output, or write files with --output", status, outputs=[])
    names = [f"{o.number}: {o.name}{' (chosen)' if o.number == chosen.device else ''}" for o in outputs]
    return Finding(
        "ok", "; ".join(names), values={"outputs": [o._asdict() for o in outputs], **chosen._asdict()}
    )
