"""Every launch of the 0.6B and the 1.7B, compiled for each generation of card."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("triton_ready")

SHARED_MEMORY = 99 * 1024  # The least that any of these cards gives a program.


@pytest.mark.timeout(600)
@pytest.mark.parametrize("capabilities", [(80, 86, 89), (90, 120)], ids=str)
def test_no_kernel_spills_and_warm_up_meets_every_variant(capabilities):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.support.compiling", *map(str, capabilities)]
    report = json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[3]))
    assert list(report) == list(map(str, capabilities))
    for capability, card in report.items():
        assert len({kernel["name"] for kernel in card["kernels"]}) == 8
        assert [k for k in card["kernels"] if k["spilled"] or k["shared"] > SHARED_MEMORY] == [], capability
        # Or a request would wait for the compiler, and then run a kernel that nothing has checked.
        assert card["unchecked"] == [], capability
