"""Every launch of the 0.6B and the 1.7B, compiled for each generation of card."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import skip_outside_ci

pytestmark = [pytest.mark.usefixtures("triton_ready"), pytest.mark.slow, pytest.mark.timeout(600)]

KERNELS = {
    "matvec",
    "matmul",
    "add_parts",
    "attend_one",
    "merge_splits",
    "attend_many",
    "sample",
    "convolve",
    "update_conv_state",
}
# The least that a program gets from compute capability 8.0 on, and on a T4 or an AMD card.
SHARED_MEMORY, OLD_SHARED_MEMORY = 99 * 1024, 64 * 1024


def assert_all_compile(cards, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.support.compiling", *cards]
    output = subprocess.check_output(command, env=environment | settings, cwd=Path(__file__).parents[3])
    report = json.loads(output)
    assert list(report) == cards
    for name, card in report.items():
        kernels, is_amd = card["kernels"], name.startswith("gfx")
        most_shared = OLD_SHARED_MEMORY if is_amd or name.startswith("75") else SHARED_MEMORY
        assert {kernel["name"] for kernel in kernels} >= KERNELS | (
            {"add_outliers"} if "int8" in name else set()
        )
        assert [k for k in kernels if k["spilled"] or k["shared"] > most_shared] == [], name
        # Or a request would wait for the compiler, and then run a kernel that nothing has checked.
        assert card["unchecked"] == [], name
        if not is_amd:
            assert_reads_are_fast(name, kernels)
    return report


def assert_reads_are_fast(card, kernels):
    def named(*names):
        return [kernel for kernel in kernels if kernel["name"] in names]

    assert {kernel["overlaps"] for kernel in kernels} == {"overlap" in card}
    assert {kernel["reads_early"] for kernel in named("matvec", "matmul")} == {"overlap" in card}
    assert not any(kernel["reads_single_bytes"] for kernel in named("matvec", "matmul")), card
    # Else a weight that is narrower than its input passes through shared memory.
    assert max(kernel["shared"] for kernel in named("matvec")) <= 1024, card
    if not card.startswith("75"):  # It has no asynchronous copies.
        assert {size for kernel in named("convolve") for size in kernel["copy_bytes"]} == {16}, card
        assert all(16 in kernel["copy_bytes"] for kernel in named("convolve", "matmul")), card


@pytest.mark.parametrize(
    "cards",
    [["75", "80", "86+float32", "89+int8"], ["90", "90+overlap+int8", "120", "gfx1100"]],
    ids=" ".join,
)
def test_no_kernel_spills_or_reads_slowly_and_the_self_test_meets_every_variant(cards):
    assert_all_compile(cards)


def test_the_oldest_triton_compiles_them_too():
    if not (folder := os.environ.get("OLDEST_TRITON")):
        skip_outside_ci("needs OLDEST_TRITON, a folder with that release, which .ci/run installs")
    assert assert_all_compile(["86+int8"], PYTHONPATH=folder)["86+int8"]["triton"].startswith(folder)
