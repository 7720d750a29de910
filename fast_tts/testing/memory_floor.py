"""The shortest time in which a CPU can make a frame: that of reading the frame's weights from memory."""

import argparse
from time import perf_counter

import torch

from fast_tts._patch import apply_patch
from fast_tts._patch.kernels.cpu.compiled import CompiledKernels
from fast_tts._patch.kernels.quantiser import BLOCK
from fast_tts._patch.model.shapes import Shapes
from fast_tts.testing.measuring import checkpoint_configs

# Of a weight in the layers, and in the heads. An int8 block has a float32 scale.
_BYTES = {"float32": (4, 4), "bfloat16": (2, 2), "int8": (1 + 4 / BLOCK, 2)}
_ROWS, _WIDTH, _READS = 1 << 17, 2048, 8  # 1 GiB, which is more than a processor's cache.


def bytes_per_frame(shapes: Shapes) -> dict[str, float]:
    """For each way to store the weights. The predictor's are read once for each code after the first."""
    layers = heads = 0
    for stack, passes in ((shapes.talker, 1), (shapes.predictor, shapes.talker["num_code_groups"] - 1)):
        attention = 2 * (stack["num_attention_heads"] + stack["num_key_value_heads"]) * stack["head_dim"]
        layer = stack["hidden_size"] * (attention + 3 * stack["intermediate_size"])
        layers += passes * stack["num_hidden_layers"] * layer
        heads += passes * stack["hidden_size"] * stack["vocab_size"]
    return {name: layers * in_layers + heads * in_heads for name, (in_layers, in_heads) in _BYTES.items()}


def bytes_per_second() -> float:
    """The fastest of several matmuls of one row with a large weight, by torch and by our kernel."""
    weight, row, seconds = torch.ones(_ROWS, _WIDTH), torch.ones(1, _WIDTH), []
    for linear in (torch.nn.functional.linear, CompiledKernels().linear):
        for _ in range(_READS):
            started = perf_counter()
            linear(row, weight)
            seconds.append(perf_counter() - started)
    return weight.nbytes / min(seconds)


def measure_floor(arguments: argparse.Namespace) -> dict[str, float]:
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    apply_patch()
    rate, sizes = bytes_per_second(), bytes_per_frame(Shapes.of_configs(*checkpoint_configs(arguments)))
    return {"gb_per_second": rate / 1e9} | {f"{name}_ms": 1000 * size / rate for name, size in sizes.items()}


def describe_floor(floor: dict[str, float]) -> str:
    times = ", ".join(f"{floor[f'{name}_ms']:.1f} ms in {name}" for name in _BYTES)
    return f"Memory is read at {floor['gb_per_second']:.1f} GB/s, so a frame's weights alone take {times}."
