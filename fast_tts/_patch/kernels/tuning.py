"""The fused kernels' choices that change speed and not results. `tune_gpu.py` sweeps them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Tile(NamedTuple):
    rows: int
    outputs: int
    input_bytes: int  # of a row, in each step of the loop
    warps: int = 4
    stages: int = 3


def _choice(stage: str, default: Any, *others: Any) -> Any:
    """`stage` is the one whose time the choice is judged by."""
    return field(default=default, metadata={"stage": stage, "others": others})


@dataclass(frozen=True)
class Tuning:
    """The defaults are reasoned, not measured. They fit the registers and shared memory of every card."""

    overlap: bool = _choice("frame", False, True)  # Programmatic dependent launch, from sm_90.
    vector_bytes: int = _choice("frame", 16384, 8192, 32768)  # of the weight, for each program
    vector_bytes_per_thread: int = _choice("frame", 64, 16, 32)  # of one row
    vector_rows: int = _choice("frame", 2, 1, 4)  # More rows than this go to the tensor cores.
    key_block: int = _choice("frame", 64, 32, 128)
    keys_per_part: int = _choice("frame", 128, 64, 256)
    attention_warps: int = _choice("frame", 8, 4)
    sampling_warps: int = _choice("frame", 8, 4, 16)
    attention_programs: int = _choice("batch", 512, 256, 1024)
    few_rows: Tile = _choice("batch", Tile(16, 16, 256), Tile(16, 16, 512), Tile(16, 32, 256))
    many_rows: Tile = _choice("prefill", Tile(32, 32, 256, warps=8), Tile(32, 16, 256), Tile(64, 32, 128))
    most_rows: int = _choice("prefill", 128, 32, 512)  # Past this a product is bound by arithmetic: cuBLAS.
    short_samples: int = _choice("codec", 128, 32, 512)
    short_signal: Tile = _choice("codec", Tile(16, 16, 256), Tile(16, 32, 256), Tile(32, 32, 128))
    long_signal: Tile = _choice("codec", Tile(64, 32, 128, warps=8), Tile(64, 32, 64), Tile(64, 64, 128))
    # Three TF32 products keep float32's precision, on tensor cores.
    float32_precision: str = _choice("codec", "tf32x3", "ieee")
