"""One PyTorch: an installation, or only its headers. Nothing here imports it."""

import ast
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cuwheel._settings.values import OLDEST_TORCH, TorchRelease
from cuwheel._toolchain.downloads import kept_downloads
from cuwheel.errors import ToolchainError

LIBRARIES = ("c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python")
LIBRARY_FILES = tuple(f"lib{name}.so" for name in LIBRARIES)
LIBRARY_DLLS = tuple(f"{name}.dll" for name in LIBRARIES)
HEADER_NAME = re.compile(r"(?:ATen|c10|torch)/")


class PyTorch(NamedTuple):
    """The ``torch`` package in a folder. ``cuda`` is None for a CPU build."""

    folder: Path
    version: str
    cuda: str | None
    commit: str = ""
    other_vendor: str = ""
    """``ROCm`` or ``XPU``, if it is built for GPUs that are not NVIDIA's."""
    among_other_pybind11s: bool = False
    """Whether the same wheel is for a release with another ``pybind11_abi`` too."""

    def __str__(self) -> str:
        return f"PyTorch {self.version}"

    @property
    def release(self) -> TorchRelease:
        """Its minor release, which a binary built against it needs."""
        return TorchRelease(*Version(self.version).release[:2])

    @property
    def is_snapshot(self) -> bool:
        """Whether it is a nightly, or was built from source as NGC's is. Its ABI is its own."""
        return Version(self.version).is_prerelease

    @property
    def cuda_major(self) -> int | None:
        """The major that it is built for."""
        return int(self.cuda.partition(".")[0]) if self.cuda else None

    @property
    def include_dir(self) -> Path:
        """The folder of its headers."""
        return self.folder / "include"

    @property
    def cxx_standard(self) -> str:
        """The C++ that its headers are written in."""
        return "c++20" if self.release >= (2, 12) else "c++17"

    @property
    def pybind11_abi(self) -> str:
        """The version of its own pybind11's tables of types. Empty if it has no pybind11."""
        header = self.include_dir / "pybind11/detail/internals.h"
        text = header.read_text("utf-8") if header.is_file() else ""
        found = re.search(r"define PYBIND11_INTERNALS_VERSION (\d+)", text)
        return found[1] if found else ""

    def require_supported(self) -> "PyTorch":
        """Return it, unless it is too old."""
        if self.release < OLDEST_TORCH:
            raise ToolchainError(f"{self} is too old", f"install {OLDEST_TORCH} or newer")
        return self


def torch_in(folder: Path) -> PyTorch:
    """Describe a ``torch`` folder by its ``version.py``, since an import takes seconds."""
    facts = {}
    for node in ast.parse((folder / "version.py").read_bytes()).body:
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(str(value))):
                facts[name] = value
            case ast.AnnAssign(ast.Name(name), _, ast.Constant(str(value))):
                facts[name] = value
    if "__version__" not in facts:
        raise ToolchainError(f"{folder}/version.py names no version", "install PyTorch again")
    return described_torch(folder, facts)


def described_torch(folder: Path, facts: Mapping[str, str | None]) -> PyTorch:
    """Describe a ``torch`` folder by the variables of ``torch.version``."""
    version = str(facts["__version__"])
    label = version.partition("+")[2]
    other_vendor = ""
    if facts.get("hip") or facts.get("rocm") or label.startswith("rocm"):
        other_vendor = "ROCm"
    elif facts.get("xpu") or label.startswith("xpu"):
        other_vendor = "XPU"
    return PyTorch(folder, version, facts.get("cuda"), facts.get("git_version") or "", other_vendor)


def first_torch(folders: Iterable[Path]) -> PyTorch | None:
    """Return the PyTorch in the first of these ``torch`` folders that holds one."""
    for folder in folders:
        if os.path.isfile(folder / "version.py"):
            return torch_in(folder)
    return None


def headers_name(version: str, machine: str) -> str:
    """Return the name of the kept folder with a release's headers."""
    return f"torch-{version}-{machine}"


def kept_headers(release: TorchRelease, machine: str, allowed: SpecifierSet) -> PyTorch | None:
    """Return the earliest allowed version of a release whose headers have been fetched."""
    pattern = re.compile(headers_name(rf"{re.escape(str(release))}\.\d+", machine))
    fitting = []
    for _, folder in kept_downloads():
        if pattern.fullmatch(folder.name):
            torch = torch_in(folder / "torch")
            if allowed.contains(torch.version, prereleases=True) and not torch.other_vendor:
                fitting.append(torch)
    # A CPU build lacks a few headers that are generated for CUDA.
    with_cuda = [each for each in fitting if each.cuda]
    return min(with_cuda or fitting, key=lambda each: Version(each.version), default=None)
