"""Install a toolkit from conda-forge, whole or not at all."""

import os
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
    read_record,
    toolkits_dir,
    write_record,
)
from cuwheel._toolchain.whole_installs import install_whole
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
    unknown = wanted - _CONDA_PACKAGES.keys()
    if unknown:
        raise ToolchainError(
            f"no toolkit part is called {min(unknown)}", f"choose from {', '.join(_CONDA_PACKAGES)}"
        )
    home = toolkits_dir()

    def find() -> Path | None:
        present = _installed(request)
        if present and wanted <= set(present.parts) and (present.root / "bin/nvcc").exists():
            return present.root
        return None

    def fill(draft: Path) -> Path:
        present = _installed(request)
        if present:  # More parts join that very release, which keeps those that it has.
            release = _download(CudaRequest(*present.version), wanted | set(present.parts), draft)
        else:
            release = _download(request, wanted, draft)
        return home / release

    if not find() and not is_writable(home):
        parts_text = f" with {', '.join(sorted(wanted))}" if wanted else ""
        raise ToolchainError(
            f"CUDA {request}{parts_text} is not in {home}, which is read-only",
            "install it as that folder's owner, or set CUWHEEL_TOOLKITS_DIR to another",
        )
    return read_record(install_whole(find, fill, draft=home / ".partial", lock=home / ".lock"))


def _installed(request: CudaRequest) -> Install | None:
    for install in installed_toolkits():
        if request.accepts(install.version):
            return install
    return None


def _download(request: CudaRequest, parts: set[str], draft: Path) -> str:
    """Make ``draft`` a whole toolkit, and return its CUDA release."""
    platform = SUBDIRS.get(os.uname().machine)
    specs = [f"cuda-version={request}"]
    specs += [name.format(platform=platform) for name in _COMPILER]
    specs += [_CONDA_PACKAGES[part] for part in sorted(parts)]
    versions = install_packages(f"CUDA {request}", specs, draft, final_folder=draft.parent)
    toolkit_of(draft / "bin/nvcc", "")  # This raises if its nvcc does not run.
    write_record(draft, versions["cuda-version"], sorted(parts))
    return versions["cuda-version"]
