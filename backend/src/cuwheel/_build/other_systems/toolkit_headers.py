"""Find a toolkit by its headers alone, for a project that has no use for nvcc."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from cuwheel._project.project import Project
from cuwheel._settings.platforms import this_platform
from cuwheel._settings.values import CpuBuild, CudaRequest
from cuwheel._toolchain.discovery import release_variables
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError

_VERSION = re.compile(rb"#define\s+CUDA_VERSION\s+(\d+)")


def find_headers(project: Project) -> Toolkit | None:
    """Find a toolkit by its ``cuda.h``, unless this is a CPU build."""
    settings = project.settings
    if settings.cpu_build is CpuBuild.ALWAYS or project.has_device_code(settings):
        return None
    for toolkit in _toolkits():
        if not settings.cuda or settings.cuda.accepts(toolkit.version):
            return toolkit
    return None


def no_headers_error(request: CudaRequest) -> ToolchainError:
    """Return the error for a build that asks for a CUDA whose headers are not here."""
    found = "".join(f"\n  CUDA {each.release} at {each.root}" for each in _toolkits())
    return ToolchainError(
        f"no headers of CUDA {request} were found{found}", "set CUDA_PATH to that toolkit"
    )


def _toolkits() -> Iterator[Toolkit]:
    roots = {}
    for name in ("CUDA_PATH", "CUDA_HOME", *release_variables()):
        for folder in os.environ.get(name, "").split(os.pathsep):
            if folder:
                roots[Path(folder)] = name
    for entry in sys.path:
        for pattern in ("cu[0-9][0-9]", "cuda_runtime"):
            for root in Path(entry, "nvidia").glob(pattern):
                roots.setdefault(root, "the build environment's PyPI packages")
    for prefix in (os.environ.get("CONDA_PREFIX"), sys.prefix):
        if prefix:
            roots.setdefault(Path(prefix, "Library"), "conda")
    machine = this_platform().machine
    for root, origin in roots.items():
        for header in (*root.glob("include/cuda.h"), *root.glob("targets/*/include/cuda.h")):
            found = _VERSION.search(header.read_bytes())
            if found:
                number = int(found[1])  # 12080 is 12.8.
                version = (number // 1000, number % 1000 // 10)
                yield Toolkit(root, version, header.parent, origin, machine, tuple(sys.path))
