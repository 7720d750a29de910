"""What an NVIDIA card can run with the installed torch and Triton, and what to install if it cannot."""

import re
import sys
from importlib.util import find_spec

import pynvml
import torch

# The Triton release that each torch 2.x was built with, by x. triton-windows has the same version numbers.
_TRITON_FOR_TORCH = {5: 1, 6: 2, 7: 3, 8: 4, 9: 5, 10: 6, 11: 6, 12: 7, 13: 7, 14: 8}
_TORCH_INDEX = "https://download.pytorch.org/whl"


def why_torch_cannot_run(device: torch.device) -> str | None:
    """A message, if this build of torch has no kernels for the card."""
    card, builds = torch.cuda.get_device_capability(device), []
    for name in torch.cuda.get_arch_list():
        if match := re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", name):
            builds.append((match[1], (int(match[2]), int(match[3]))))
    # Machine code runs on later cards of its own major version. PTX ("compute") runs on all later cards.
    if not builds or any(
        built <= card and (kind == "compute" or built[0] == card[0]) for kind, built in builds
    ):
        return None
    build = "cu126" if card < (7, 5) else "cu130"
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)} "
        f"(compute capability {card[0]}.{card[1]}); "
        f"run: pip install --force-reinstall torch torchaudio --index-url {_TORCH_INDEX}/{build}"
    )


def why_fused_is_unsupported(device: torch.device, dtype: torch.dtype) -> str | None:
    """A reason that no installation can fix."""
    card = torch.cuda.get_device_capability(device)
    if torch.version.hip or card < (7, 0):
        return "they need an NVIDIA card of compute capability 7.0 or more"
    if dtype != torch.float32 and not (dtype == torch.bfloat16 and card >= (8, 0)):
        return "they need float32, or bfloat16 on a card of compute capability 8.0 or more"
    return None


def has_triton() -> bool:
    return find_spec("triton") is not None


def triton_install_command() -> str:
    package = "triton-windows" if sys.platform == "win32" else "triton"
    minor = _TRITON_FOR_TORCH.get(int(torch.__version__.split(".")[1]))
    return f"pip install -U {package}" if minor is None else f'pip install "{package}==3.{minor}.*"'


def driver_version() -> str:
    try:
        pynvml.nvmlInit()
        version = pynvml.nvmlSystemGetDriverVersion()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:  # Jetson boards have no NVML.
        return "unknown"
    return str(version)
