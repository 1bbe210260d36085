"""The toolchain of a build with no nvcc: this Python, and the toolkit's headers if it has any."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from cuwheel._settings.model import CPU
from cuwheel._settings.values import CpuBuild, CudaRequest
from cuwheel._toolchain.archs import Archs
from cuwheel._toolchain.host import HostCompiler
from cuwheel._toolchain.python import running_python
from cuwheel._toolchain.toolchain import MACHINE_VARIABLE, Toolchain
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._project.project import Project
from cuwheel.errors import ToolchainError

_VERSION = re.compile(rb"#define\s+CUDA_VERSION\s+(\d+)")


def find_headers(project: Project) -> Toolkit | None:
    """Find a toolkit by its ``cuda.h``, unless this is a CPU build."""
    settings = project.settings
    may_do_without = settings.cpu_build is CpuBuild.WITH_NO_TOOLKIT
    if settings.cpu_build is CpuBuild.ALWAYS or (
        may_do_without and project.has_device_code(settings)
    ):
        return None
    fitting = (
        each for each in _toolkits() if not settings.cuda or settings.cuda.accepts(each.version)
    )
    return next(fitting, None)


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
    names = (
        "CUDA_PATH",
        "CUDA_HOME",
        *sorted(n for n in os.environ if n.startswith("CUDA_PATH_V")),
    )
    roots = [
        Path(each) for name in names for each in os.environ.get(name, "").split(os.pathsep) if each
    ]
    for entry in sys.path:
        roots += (*Path(entry, "nvidia").glob("cu[0-9][0-9]"), Path(entry, "nvidia/cuda_runtime"))
    roots.append(Path(sys.prefix, "Library"))  # conda's place.
    for root in dict.fromkeys(roots):
        for header in (*root.glob("include/cuda.h"), *root.glob("targets/*/include/cuda.h")):
            if found := _VERSION.search(header.read_bytes()):
                version = int(found[1]) // 1000, int(found[1]) % 1000 // 10
                yield Toolkit(root, version, header.parent, "", platform.machine(), tuple(sys.path))
