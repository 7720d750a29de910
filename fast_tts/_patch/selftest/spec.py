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
_MOST_TIMEOUTS = 3
_PATCH = Path(__file__).parents[1]
# The kernels, and the code that chooses their arguments, captures them and checks them.
_SOURCES = (
    "cards.py",
    "kernels/*.py",
    "kernels/fused/*.py",
    "model/*.py",
    "runtime/*.py",
    "selftest/child.py",
)
_TRITONS = ("triton", "triton-windows", "pytorch-triton", "pytorch-triton-rocm", "triton-rocm")


@dataclass(frozen=True)
class Spec:
    """The card, and the sizes to test on it."""

    shapes: Shapes
    device: str
    dtype: str
    slots: int
    max_seq_len: int
    key: str  # A hash of all else that a verdict depends on.
    quantize: str | None = None

    @classmethod
    def of(cls, shapes: Shapes, device: torch.device, dtype: torch.dtype, options: EngineOptions) -> "Spec":
        name, quantize = str(dtype).removeprefix("torch."), "int8" if options.quantize == "int8" else None
        key = hashlib.sha256(json.dumps([shapes, name, quantize, _environment(device)]).encode()).hexdigest()
        # The slots follow the free memory. Rounded up, they do not need a new test each time that it changes.
        slots = max(1 << (options.slots - 1).bit_length(), _SMALLEST.slots)
        max_seq_len = max(options.max_seq_len, _SMALLEST.max_seq_len)
        return cls(shapes, str(device), name, slots, max_seq_len, key[:24], quantize)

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
    batch_ms: dict[str, float] = field(default_factory=dict)  # As `frame_ms`, with a stream in every slot.
    timeouts: int = 0  # How many tests in a row have ended because a stage took too long.

    @property
    def needs_another_try(self) -> bool:
        """A busy machine can make a test time out. A kernel that hangs always does, so tries are few."""
        return 0 < self.timeouts < _MOST_TIMEOUTS and not self.tuned_ms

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
        [_compat.installed_version(name) for name in _TRITONS],
        sources.hexdigest(),
        bool(compiler),
        has_headers,
    ]
