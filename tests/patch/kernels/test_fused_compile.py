"""Every launch of the 0.6B and the 1.7B, compiled for each generation of card."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import skip_outside_ci

pytestmark = [pytest.mark.usefixtures("triton_ready"), pytest.mark.slow, pytest.mark.timeout(600)]

# The least that a program gets from compute capability 8.0 on, and on a T4.
SHARED_MEMORY, OLD_SHARED_MEMORY = 99 * 1024, 64 * 1024


def assert_all_compile(cards, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.support.compiling", *cards]
    output = subprocess.check_output(command, env=environment | settings, cwd=Path(__file__).parents[3])
    report = json.loads(output)
    assert list(report) == cards
    for name, card in report.items():
        most_shared = OLD_SHARED_MEMORY if name == "75" else SHARED_MEMORY
        assert len({kernel["name"] for kernel in card["kernels"]}) == 8
        assert [k for k in card["kernels"] if k["spilled"] or k["shared"] > most_shared] == [], name
        assert {kernel["overlaps"] for kernel in card["kernels"]} == {"overlap" in name}
        # Or a request would wait for the compiler, and then run a kernel that nothing has checked.
        assert card["unchecked"] == [], name
    return report


@pytest.mark.parametrize(
    "cards", [["75", "80", "86+float32", "89"], ["90", "90+overlap", "120"]], ids=" ".join
)
def test_no_kernel_spills_and_the_self_test_meets_every_variant(cards):
    assert_all_compile(cards)


def test_the_oldest_triton_compiles_them_too():
    if not (folder := os.environ.get("OLDEST_TRITON")):
        skip_outside_ci("needs OLDEST_TRITON, a folder with that release, which .ci/run installs")
    assert assert_all_compile(["86"], PYTHONPATH=folder)["86"]["triton"].startswith(folder)
