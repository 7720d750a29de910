"""Download the wheels that `.ci/gpu` needs on an x86-64 Linux host with no network.

They are the dependencies in pyproject.toml, the test tools and the engine that we are compared with, and all
that those require in turn.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from email.parser import BytesHeaderParser
from pathlib import Path

import tomllib
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

ROOT = Path(__file__).parents[1]
# Later versions of faster-qwen3-tts need transformers 5.
TOOLS = ["faster-qwen3-tts==0.3.2", "pytest-timeout", "pytest-xdist"]
# The host must have these itself. Most are large, or built for its CUDA.
ON_THE_HOST = {
    *("accelerate", "torch", "torchaudio", "triton", "onnxruntime", "pytest"),
    *("llvmlite", "numba", "numpy", "scikit-learn", "scipy"),
    # The packages above install these.
    *("filelock", "fsspec", "joblib", "packaging", "psutil", "pyyaml", "safetensors", "typing-extensions"),
}
# Nothing that runs there plays sound, reads a web page, downloads a model or starts qwen-tts's demo.
UNUSED = {"gradio", "hf-xet", "lxml", "sounddevice", "trafilatura"}
SOURCE_ONLY = {"sox"}  # It is pure Python, so a wheel that is built here runs there.
PLATFORMS = ["manylinux1", "manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]


def requirements_of(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (each for each in archive.namelist() if each.count("/") == 1 and each.endswith("/METADATA"))
        return BytesHeaderParser().parsebytes(archive.read(name)).get_all("Requires-Dist", [])


def needed(roots: Iterable[str], wheels: dict[str, Path], python: str) -> dict[str, SpecifierSet]:
    """Return the allowed versions of each package that `roots` need, as far as `wheels` can tell."""
    host = {"python_version": python, "python_full_version": f"{python}.0", "sys_platform": "linux"}
    host |= {"platform_system": "Linux", "platform_machine": "x86_64", "os_name": "posix"}
    found: dict[str, SpecifierSet] = {}
    waiting, seen = [(line, "") for line in roots], set()
    while waiting:
        line, extra = item = waiting.pop()
        wanted = Requirement(line)
        name = canonicalize_name(wanted.name)
        applies = not wanted.marker or wanted.marker.evaluate(host | {"extra": extra})
        if applies and item not in seen and name not in ON_THE_HOST | UNUSED:
            seen.add(item)
            found[name] = found.get(name, SpecifierSet()) & wanted.specifier
            if name in wheels and version_of(wheels[name]) in wanted.specifier:
                waiting += [
                    (each, its) for each in requirements_of(wheels[name]) for its in ("", *wanted.extras)
                ]
    return found


def version_of(wheel: Path) -> str:
    return str(parse_wheel_filename(wheel.name)[1])


def download(versions: dict[str, SpecifierSet], folder: Path, python: str) -> dict[str, Path]:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    binary = [f"{name}{allowed}" for name, allowed in versions.items() if name not in SOURCE_ONLY]
    target = ["--python-version", python, *(f"--platform={each}_x86_64" for each in PLATFORMS)]
    if binary:
        subprocess.run(
            [*pip, "download", "--no-deps", "--only-binary=:all:", *target, "-d", folder, *binary], check=True
        )
    for name in versions.keys() & SOURCE_ONLY:
        subprocess.run(
            [*pip, "wheel", "--no-deps", "--use-pep517", "-w", folder, f"{name}{versions[name]}"], check=True
        )
    return {parse_wheel_filename(wheel.name)[0]: wheel for wheel in folder.glob("*.whl")}


def collect(folder: Path, python: str) -> None:
    roots = [*tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"], *TOOLS]
    wheels: dict[str, Path] = {}
    with tempfile.TemporaryDirectory() as scratch:
        # A new wheel may need more packages, or rule out a version that was chosen before it.
        while missing := {
            name: allowed
            for name, allowed in needed(roots, wheels, python).items()
            if name not in wheels or version_of(wheels[name]) not in allowed
        }:
            wheels |= download(missing, Path(tempfile.mkdtemp(dir=scratch)), python)
        folder.mkdir(parents=True, exist_ok=True)
        for name in needed(roots, wheels, python):
            for old in folder.glob("*.whl"):  # Two versions of one package would stop the install.
                if parse_wheel_filename(old.name)[0] == name:
                    old.unlink()
            shutil.copy(wheels[name], folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?", default="3.12", help="the host's Python version (%(default)s)")
    wheel_folder = ROOT / ".ci" / "wheels"
    collect(wheel_folder, parser.parse_args().python)
    sizes = [wheel.stat().st_size for wheel in wheel_folder.glob("*.whl")]
    sys.stdout.write(f"{wheel_folder} holds {len(sizes)} wheels, {sum(sizes) / 2**20:.0f} MiB\n")
