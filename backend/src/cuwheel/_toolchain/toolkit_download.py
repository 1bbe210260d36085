"""Install a toolkit from conda-forge, whole or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from cuwheel._settings.values import CudaRequest
from cuwheel._toolchain.conda.prefixes import SUBDIRS, install_packages
from cuwheel._toolchain.folders import is_writable
from cuwheel._toolchain.parts import PARTS
from cuwheel._toolchain.toolkit import toolkit_of
from cuwheel._toolchain.toolkits_folder import (
    Install,
    installed_toolkits,
    toolkits_dir,
    write_record,
)
from cuwheel.errors import ToolchainError

# Not the `cuda-nvcc` package: that would bring a second gcc.
_COMPILER = (
    "cuda-nvcc-tools",
    "cuda-nvcc-dev_{platform}",
    "cuda-nvcc-impl",
    "cuda-cudart-dev",
    "cuda-cudart-static",
)
_CONDA_PACKAGES = {part.name: part.conda_package for part in PARTS}


def install_toolkit(request: CudaRequest, parts: Iterable[str] = ()) -> Install:
    """Install a toolkit with these parts, unless it is there already."""
    wanted = {part.lower() for part in parts}
    if unknown := sorted(wanted - _CONDA_PACKAGES.keys()):
        raise ToolchainError(
            f"no toolkit part is called {unknown[0]}", f"choose from {', '.join(_CONDA_PACKAGES)}"
        )
    present = _installed(request)
    if present and _has_all(present, wanted):
        return present
    home = toolkits_dir()
    if not is_writable(home):
        parts_text = f" with {', '.join(sorted(wanted))}" if wanted else ""
        raise ToolchainError(
            f"CUDA {request}{parts_text} is not in {home}, which is read-only",
            "install it as that folder's owner, or set CUWHEEL_TOOLKITS_DIR to another",
        )
    home.mkdir(parents=True, exist_ok=True)
    with (home / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        present = _installed(request)  # Another process may have been installing it.
        if present:
            if _has_all(present, wanted):
                return present
            request, wanted = CudaRequest(*present.version), wanted | set(present.parts)
        scratch = home / ".partial"
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed run left.
        try:
            release = _download(request, sorted(wanted), scratch)
            toolkit = toolkit_of(scratch / "prefix/bin/nvcc", "")
            write_record(scratch / "prefix", release, sorted(wanted))
            if (home / release).exists():
                (home / release).rename(scratch / "replaced")
            (scratch / "prefix").rename(home / release)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return Install(home / release, toolkit.version, tuple(sorted(wanted)))


def _installed(request: CudaRequest) -> Install | None:
    return next((each for each in installed_toolkits() if request.accepts(each.version)), None)


def _has_all(install: Install, parts: set[str]) -> bool:
    return parts <= set(install.parts) and (install.root / "bin/nvcc").exists()


def _download(request: CudaRequest, parts: list[str], scratch: Path) -> str:
    """Install the packages into ``scratch/prefix``, and return the CUDA release."""
    platform = SUBDIRS.get(os.uname().machine)
    specs = [f"cuda-version={request}", *(name.format(platform=platform) for name in _COMPILER)]
    specs += [_CONDA_PACKAGES[part] for part in parts]
    scratch.mkdir()
    prefix = scratch / "prefix"
    versions = install_packages(f"CUDA {request}", specs, prefix, final_folder=scratch.parent)
    return versions["cuda-version"]
