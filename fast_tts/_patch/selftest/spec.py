"""What a self-test runs, and what it finds. Both pass between the processes as JSON."""

import hashlib
import json
import os
import shutil
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

from fast_tts import _compat
from fast_tts._patch import cards
from fast_tts._patch.kernels.tuning import Tuning
from fast_tts._patch.model.shapes import Shapes
from fast_tts.options import EngineOptions

# A smaller size is tested at this one, so that one verdict serves the command line and the library.
_SMALLEST = EngineOptions()
_PATCH = Path(__file__).parents[1]
# The kernels, and the code that chooses their arguments, captures them and checks them.
_SOURCES = ("kernels/*.py", "kernels/fused/*.py", "model/*.py", "runtime/*.py", "selftest/child.py")


@dataclass(frozen=True)
class Spec:
    """The card, and the sizes to test on it."""

    shapes: Shapes
    device: str
    dtype: str
    slots: int
    max_seq_len: int
    key: str  # A hash of all else that a verdict depends on.

    @classmethod
    def of(cls, shapes: Shapes, device: torch.device, dtype: torch.dtype, options: EngineOptions) -> "Spec":
        name = str(dtype).removeprefix("torch.")
        key = hashlib.sha256(json.dumps([shapes, name, _environment(device)]).encode()).hexdigest()[:24]
        sizes = max(options.slots, _SMALLEST.slots), max(options.max_seq_len, _SMALLEST.max_seq_len)
        return cls(shapes, str(device), name, *sizes, key)

    @property
    def name(self) -> str:
        return f"{self.key}-{self.slots}-{self.max_seq_len}"


@dataclass(frozen=True)
class Verdict:
    """The fastest backend that passed."""

    backend: Literal["fused", "graphs"]
    tuning: Tuning
    # For each variant that passed: one stream's frame with the codec, estimated for the whole model.
    frame_ms: dict[str, float] = field(default_factory=dict)
    failure: str | None = None  # Why a variant did not pass.
    is_temporary: bool = False  # The failure may not happen again, so the verdict is not stored.
    # After `fast-tts tune`: each stage's time on the test's few layers, before and after.
    tuned_ms: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Verdict":
        if values["backend"] not in ("fused", "graphs"):
            raise ValueError("unknown backend")
        return cls(**{**values, "tuning": Tuning.from_json(values["tuning"])})


def _environment(device: torch.device) -> list[object]:
    sources = hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in _PATCH.glob(pattern)):
        sources.update(path.read_bytes())
    # Triton needs these two. Installing them must repeat a test that failed without them.
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return [
        torch.cuda.get_device_name(device),
        cards.driver_version(),
        torch.__version__,
        [_compat.installed_version(name) for name in ("triton", "triton-windows", "pytorch-triton")],
        sources.hexdigest(),
        bool(compiler),
        has_headers,
    ]
