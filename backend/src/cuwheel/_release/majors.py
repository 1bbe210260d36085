"""Which CUDA majors a project is released for, where the command does not say."""

import os
import re
import tarfile
from pathlib import Path

from cuwheel._build.requirements import asks_for_cuda
from cuwheel._project.project import Project
from cuwheel._settings.values import CpuBuild, CudaRequest
from cuwheel._toolchain.parts import Part, part_with_header, part_with_library

_BOTH = (CudaRequest(12), CudaRequest(13))
_HOST_CODE = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".pyx", ".pxd", ".pxi")
_INCLUDED = re.compile(rb"""(?:include|extern[ \t]+from)[ \t]*["'<]+([\w./]+)""")
_CUDA_HEADERS = (
    "cuda.h",
    "cuda_",
    "cuda/",
    "cub/",
    "thrust/",
    "driver_types.h",
    "ATen/cuda/",
    "c10/cuda/",
)


def default_cuda(project: Project, sdist: Path) -> tuple[CudaRequest, ...]:
    """Return the project's own ``cuda``; or both majors if it shows a sign of CUDA, else none."""
    settings = project.settings
    if settings.cuda:
        return (settings.cuda,)
    if settings.cpu_build is CpuBuild.ALWAYS:
        return ()
    is_named = asks_for_cuda(project) or settings.cpu_build is not CpuBuild.NEVER
    return _BOTH if is_named or linked_parts(project) or _has_cuda(sdist) else ()


def linked_parts(project: Project) -> set[Part]:
    """List the parts of the toolkit whose libraries the project links."""
    names: set[str] = set()
    for options in project.all_options():
        names.update(options.libraries)
        names.update(flag[2:] for flag in options.link_flags if flag.startswith("-l"))
    return {part for name in names if (part := part_with_library(name.removesuffix("_static")))}


def _has_cuda(sdist: Path) -> bool:
    """Whether a file is CUDA code, or includes one of the toolkit's headers."""
    with tarfile.open(sdist) as archive:
        for member in archive:
            if member.name.endswith((".cu", ".cuh")):
                return True
            if member.name.endswith(_HOST_CODE) and (stream := archive.extractfile(member)):
                names = map(os.fsdecode, _INCLUDED.findall(stream.read()))
                if any(name.startswith(_CUDA_HEADERS) or part_with_header(name) for name in names):
                    return True
    return False
