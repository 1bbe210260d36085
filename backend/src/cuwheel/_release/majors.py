"""Which CUDA majors a project is released for, where the command does not say."""

import tarfile
from pathlib import Path

from cuwheel._build.requirements import asks_for_cuda, linked_libraries
from cuwheel._console.messages import say
from cuwheel._project.project import Project
from cuwheel._scan.named_files import named_in_text
from cuwheel._settings.model import CPU
from cuwheel._settings.values import CpuBuild, CudaRequest
from cuwheel._toolchain.parts import is_nvidia_library, part_with_header

_NONE = CudaRequest(CPU)
_BOTH = (CudaRequest(12), CudaRequest(13))
_HOST_CODE = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".pyx", ".pxd", ".pxi")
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
        return (_NONE,)
    if settings.cpu_build is not CpuBuild.NEVER:
        return (_NONE, *_BOTH)
    links_cuda = any(is_nvidia_library(name) for name in linked_libraries(project.all_options()))
    if links_cuda or project.has_device_code(settings) or _has_cuda(sdist):
        return _BOTH
    if asks_for_cuda(project):
        setting = "`archs` is set" if settings.archs else "a setting is for CUDA"
        say(
            f"cuwheel: no source uses CUDA, but {setting}, so the release is for CUDA 12 and 13; "
            "for one without CUDA, leave that out or pass --cuda none"
        )
        return _BOTH
    return (_NONE,)


def _has_cuda(sdist: Path) -> bool:
    """Whether a file is CUDA code, or includes one of the toolkit's headers."""
    with tarfile.open(sdist) as archive:
        for member in archive:
            if member.name.endswith((".cu", ".cuh")):
                return True
            if not member.name.endswith(_HOST_CODE):
                continue
            stream = archive.extractfile(member)
            if stream is None:
                continue
            text = stream.read().decode(errors="replace")
            for name in named_in_text(text, member.name).included:
                if name.startswith(_CUDA_HEADERS) or part_with_header(name):
                    return True
    return False
