"""One PyTorch: an installation, or only its headers. Nothing here imports it."""

import ast
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cuwheel._core.settings.values import OLDEST_TORCH, TorchRelease
from cuwheel._core.toolchain.downloads import kept_downloads
from cuwheel.errors import ToolchainError

NEWEST_TORCH = TorchRelease(2, 16)
"""The newest that cuwheel was tried with. Later ones are not refused."""
LIBRARIES = ("c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python")
LIBRARY_FILES = tuple(f"lib{name}.so" for name in LIBRARIES)
HEADER_NAME = re.compile(r"(?:ATen|c10|torch)/")


class PyTorch(NamedTuple):
    """The ``torch`` package in a folder. ``cuda`` is None for a CPU build."""

    folder: Path
    version: str
    cuda: str | None

    def __str__(self) -> str:
        return f"PyTorch {self.version}"

    @property
    def release(self) -> TorchRelease:
        """Its minor release, which a binary built against it needs."""
        return TorchRelease(*Version(self.version).release[:2])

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
    return PyTorch(folder, facts["__version__"], facts.get("cuda"))


def first_torch(folders: Iterable[Path]) -> PyTorch | None:
    """Return the PyTorch in the first of these ``torch`` folders that holds one."""
    found = (folder for folder in folders if os.path.isfile(folder / "version.py"))
    return next(map(torch_in, found), None)


def torch_outside_isolation() -> PyTorch | None:
    """Find the PyTorch of the environment from which an isolated build was started.

    pip hides its own environment from the import path. Other frontends make a new one, which may
    record who made it, and leave the variables of the active one as they are.
    """
    record = Path(sys.prefix, "pyvenv.cfg")
    text = record.read_text("utf-8") if record.is_file() else ""
    prefixes = re.findall(r"^command = (.+)/bin/[^/]+ -m venv ", text, re.M)
    prefixes += filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    sites = (
        sysconfig.get_path("platlib", "posix_prefix", {"platbase": prefix})
        for prefix in (sys.prefix, *prefixes)
    )
    return first_torch([Path(site, "torch") for site in sites])


def headers_name(version: str, machine: str) -> str:
    """Return the name of the kept folder with a release's headers."""
    return f"torch-{version}-{machine}"


def kept_headers(release: TorchRelease, machine: str, allowed: SpecifierSet) -> PyTorch | None:
    """Return the earliest allowed version of a release whose headers have been fetched."""
    pattern = re.compile(headers_name(rf"{re.escape(str(release))}\.\d+", machine))
    kept = [torch_in(top / "torch") for _, top in kept_downloads() if pattern.fullmatch(top.name)]
    fitting = (each for each in kept if allowed.contains(each.version, prereleases=True))
    return min(fitting, key=lambda each: Version(each.version), default=None)
