"""The fused kernels' settings that change their speed. `fast-tts tune` tries other values for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Stage = Literal["frame", "batch", "prefill", "codec", "batch codec"]


class Tile(NamedTuple):
    """The part of a matmul's result that one program computes."""

    rows: int
    outputs: int
    input_bytes: int  # Of one row, in each step of the loop.
    warps: int = 4
    stages: int = 3


class Card(NamedTuple):
    """What the launches need to know about the GPU."""

    processors: int = 132  # NVIDIA's SMs or AMD's compute units. An H100 has this many.
    is_amd: bool = False


def _choice(stage: Stage, default: Any, *others: Any) -> Any:
    """A setting, with the stage whose time it changes and the other values to try."""
    return field(default=default, metadata={"stage": stage, "others": others})


@dataclass(frozen=True)
class Tuning:
    """The defaults are estimates that fit every card's registers and shared memory.

    The sweep goes from top to bottom and may run out of time, so the settings that matter most are first.
    """

    overlap: bool = False  # Programmatic dependent launch, from sm_90. The self-test chooses it.
    vector_bytes: int = _choice("frame", 16384, 8192, 32768)  # Of the weight, for each program.
    vector_bytes_per_thread: int = _choice("frame", 64, 16, 32)  # Of one row.
    # The codec's convolutions, when it decodes several streams at once.
    batch_cublas: bool = _choice("batch codec", False, True)
    batch_signal: Tile = _choice(
        "batch codec",
        Tile(128, 32, 128, 8),
        Tile(128, 64, 128, 8),
        Tile(256, 32, 64, 8),
        Tile(128, 128, 64, 8),
    )
    few_rows: Tile = _choice("batch", Tile(16, 16, 256), Tile(16, 16, 512), Tile(16, 32, 256))
    # A small batch's output and down projections divide their inputs to get this many. 0 never divides.
    programs_per_processor: int = _choice("batch", 2, 0, 4)
    vector_rows: int = _choice("frame", 2, 1, 4)  # More rows than this use the tensor cores.
    key_block: int = _choice("frame", 64, 32, 128)
    keys_per_part: int = _choice("frame", 128, 64, 256)
    attention_warps: int = _choice("frame", 8, 4)
    sampling_warps: int = _choice("frame", 8, 4, 16)
    long_signal: Tile = _choice("codec", Tile(64, 32, 128, warps=8), Tile(64, 32, 64), Tile(64, 64, 128))
    short_signal: Tile = _choice("codec", Tile(16, 16, 256), Tile(16, 32, 256), Tile(32, 32, 128))
    short_samples: int = _choice("codec", 128, 32, 512)
    attention_programs: int = _choice("batch", 512, 256, 1024)
    many_rows: Tile = _choice("prefill", Tile(32, 32, 256, warps=8), Tile(32, 16, 256), Tile(64, 32, 128))
    most_rows: int = _choice("prefill", 128, 32, 512)  # A matmul with more rows uses cuBLAS.
    # "tf32x3" is three TF32 matmuls on the tensor cores, which keeps float32's precision.
    float32_precision: str = _choice("codec", "tf32x3", "ieee")

    @classmethod
    def for_card(cls, capability: tuple[int, int]) -> "Tuning":
        return cls() if capability >= (8, 0) else cls(float32_precision="ieee")  # Those have no TF32.

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Tuning":
        settings: dict[str, Any] = {k: Tile(*v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**settings)
