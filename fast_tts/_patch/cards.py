"""What an NVIDIA or AMD card can run with this torch and Triton, and what to install if it cannot."""

import re
import sys
from importlib.util import find_spec

import pynvml
import torch

# The Triton release that each torch 2.x was built with, by x. triton-windows has the same version numbers.
_TRITON_FOR_TORCH = {5: 1, 6: 2, 7: 3, 8: 4, 9: 5, 10: 6, 11: 6, 12: 7, 13: 7, 14: 8, 15: 9, 16: 9}
_TORCH_INDEX = "https://download.pytorch.org/whl"
# CDNA, and RDNA from version 3. Other AMD cards only emulate bfloat16.
_AMD_WITH_BFLOAT16 = re.compile(r"gfx(908|90a|9[45].|1[1-9]..)")
# A generic build runs on a whole family of AMD cards. These are LLVM's names for them.
_AMD_FAMILIES = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx9(42|50)",
    "gfx10-1-generic": r"gfx101.",
    "gfx10-3-generic": r"gfx103.",
    "gfx11-generic": r"gfx11[05].",
    "gfx12-generic": r"gfx120.",
}


def is_amd() -> bool:
    """Whether torch is a ROCm build. That calls an AMD card "cuda", and its gfx version a capability."""
    return torch.version.hip is not None


def architecture(device: torch.device) -> str:
    """Return the card's generation as users know it, such as "capability 8.6" or "gfx1100"."""
    if is_amd():
        return torch.cuda.get_device_properties(device).gcnArchName.partition(":")[0]
    return "capability {}.{}".format(*torch.cuda.get_device_capability(device))


def processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def has_bfloat16(device: torch.device) -> bool:
    """Whether the card computes in bfloat16. `is_bf16_supported()` also says yes where it is emulated."""
    if is_amd():
        return bool(_AMD_WITH_BFLOAT16.fullmatch(architecture(device)))
    return torch.cuda.get_device_capability(device) >= (8, 0)


def has_tf32(device: torch.device) -> bool:
    return not is_amd() and torch.cuda.get_device_capability(device) >= (8, 0)


def has_dependent_launch(device: torch.device) -> bool:
    return not is_amd() and torch.cuda.get_device_capability(device) >= (9, 0)


def activation_dtype(device: torch.device, weights: torch.dtype) -> torch.dtype:
    """Return the dtype that the card computes in, and keeps its KV cache in, for weights of this dtype."""
    return torch.float32 if weights == torch.bfloat16 and not has_bfloat16(device) else weights


def why_torch_cannot_run(device: torch.device) -> str | None:
    """Return a message if this build of torch has no kernels for the card."""
    return _why_rocm_cannot_run(device) if is_amd() else _why_cuda_cannot_run(device)


def _why_rocm_cannot_run(device: torch.device) -> str | None:
    card, builds = architecture(device), [name.partition(":")[0] for name in torch.cuda.get_arch_list()]
    if not builds or any(re.fullmatch(_AMD_FAMILIES.get(built, re.escape(built)), card) for built in builds):
        return None
    # The cards of one RDNA generation run the code of its first, though AMD does not promise it.
    first = {"gfx103": ("gfx1030", "10.3.0"), "gfx110": ("gfx1100", "11.0.0")}.get(card[:-1])
    advice = "install a ROCm build of torch that lists it"
    if first and first[0] in builds:
        advice = f"set HSA_OVERRIDE_GFX_VERSION={first[1]}, or {advice}"
    name = torch.cuda.get_device_name(device)
    return f"torch {torch.__version__} has no kernels for the {name} ({card}); {advice}"


def _why_cuda_cannot_run(device: torch.device) -> str | None:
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
    """Return a reason that no installation can fix. On an AMD card, only the self-test can tell."""
    if not is_amd() and torch.cuda.get_device_capability(device) < (7, 0):
        return "they need a card of compute capability 7.0 or more"
    return None if dtype in (torch.float32, torch.bfloat16) else "they need float32 or bfloat16"


def has_triton() -> bool:
    return find_spec("triton") is not None


def triton_install_command() -> str:
    if torch.version.hip and sys.platform != "win32":  # Its torch brings a Triton that PyPI does not have.
        index = f"{_TORCH_INDEX}/rocm{'.'.join(torch.version.hip.split('.')[:2])}"
        return f"pip install --force-reinstall torch torchaudio --index-url {index}"
    package = "triton-windows" if sys.platform == "win32" else "triton"
    minor = _TRITON_FOR_TORCH.get(int(torch.__version__.split(".")[1]))
    if minor is None:
        return f"pip install -U {package}"
    if sys.platform == "win32":  # Its release can come later than torch's, so allow an earlier one.
        return f'pip install -U "{package}<3.{minor + 1}"'
    return f'pip install "{package}==3.{minor}.*"'


def driver_version() -> str:
    try:
        pynvml.nvmlInit()
        version = pynvml.nvmlSystemGetDriverVersion()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:  # Jetson boards and AMD cards have no NVML.
        return "unknown"
    return str(version)
