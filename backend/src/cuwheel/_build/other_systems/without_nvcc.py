"""The toolchain of a build with no nvcc: this Python, and the toolkit's headers if it has any."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from cuwheel._project.project import Project
from cuwheel._settings.values import CpuBuild, CudaRequest
from cuwheel._toolchain.archs import Archs
from cuwheel._toolchain.host import HostCompiler
from cuwheel._toolchain.python import running_python
from cuwheel._toolchain.toolchain import MACHINE_VARIABLE, Toolchain
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError

_VERSION = re.compile(rb"#define\s+CUDA_VERSION\s+(\d+)")


def find_headers(project: Project) -> Toolkit | None:
    """Find a toolkit by its ``cuda.h``, unless this is a CPU build."""
    settings = project.settings
    if settings.cpu_build is CpuBuild.ALWAYS:
        return None
    if settings.cpu_build is CpuBuild.WITH_NO_TOOLKIT and project.has_device_code(settings):
        return None
    for toolkit in _toolkits():
        if not settings.cuda or settings.cuda.accepts(toolkit.version):
            return toolkit
    return None


def toolchain_for(project: Project) -> Toolchain:
    """Describe this machine, having refused what only nvcc could build."""
    toolkit = find_headers(project)
    settings = project.settings_for(toolkit)
    if settings.cpu_build is CpuBuild.NEVER:
        refuse_device_code(project)
        if settings.cuda and not toolkit:
            raise _no_headers(settings.cuda)
    none = HostCompiler(ToolchainError("setuptools finds the compiler here"), "c++")
    python, machine = running_python(), platform.machine()
    environment = {**os.environ, MACHINE_VARIABLE: machine}
    return Toolchain(
        python, machine, toolkit, Archs(), none, none, none, environment, debug=settings.debug
    )


def refuse_device_code(project: Project) -> None:
    """Refuse a project that cannot do without nvcc."""
    settings = project.settings
    names = [module.name for module in project.compiled if module.needs_nvcc(settings)]
    if names and settings.cpu_build is CpuBuild.NEVER:
        raise ToolchainError(
            f"cuwheel runs nvcc on Linux only, and these have device code: {', '.join(names)}",
            'build under WSL 2 or in a Linux container; cuda = "optional" leaves them out here',
        )


def _no_headers(request: CudaRequest) -> ToolchainError:
    found = "".join(f"\n  CUDA {each.release} at {each.root}" for each in _toolkits())
    return ToolchainError(
        f"no headers of CUDA {request} were found{found}", "set CUDA_PATH to that toolkit"
    )


def _toolkits() -> Iterator[Toolkit]:
    # NVIDIA's installer for Windows sets CUDA_PATH, and CUDA_PATH_V13_0 for each release.
    of_releases = sorted(name for name in os.environ if name.startswith("CUDA_PATH_V"))
    roots = []
    for name in ("CUDA_PATH", "CUDA_HOME", *of_releases):
        for folder in os.environ.get(name, "").split(os.pathsep):
            if folder:
                roots.append(Path(folder))
    for entry in sys.path:
        roots += (*Path(entry, "nvidia").glob("cu[0-9][0-9]"), Path(entry, "nvidia/cuda_runtime"))
    roots.append(Path(sys.prefix, "Library"))  # conda's place.
    for root in dict.fromkeys(roots):
        for header in (*root.glob("include/cuda.h"), *root.glob("targets/*/include/cuda.h")):
            found = _VERSION.search(header.read_bytes())
            if found:
                version = int(found[1]) // 1000, int(found[1]) % 1000 // 10
                yield Toolkit(root, version, header.parent, "", platform.machine(), tuple(sys.path))
