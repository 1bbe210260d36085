"""What the soname of one of NVIDIA's libraries says of its major."""

import posixpath
import re
from collections.abc import Iterator

from cuwheel._wheelfile.binaries.elf import Linkage
from cuwheel._wheelfile.binaries.mark import Mark, MarkOrigin
from cuwheel._wheelfile.binaries.nvidia import as_soname, is_nvidia_library

_Bounds = tuple[int | None, int | None]

# auditwheel puts a hash after the name, and takes the file's whole version.
_SONAME = re.compile(r"lib(.+?)(?:-[0-9a-f]{8})*\.so(?:\.([0-9]+).*)?")
_NUMBERED_BY_MAJOR = re.compile(
    r"cudart|cublas(Lt)?|nvblas|cupti|npp(c|s|i[a-z]*)|nvfatbin|nvJitLink|nvjpeg"
    r"|nvrtc(-builtins)?(\.alt)?"
)
# These libraries have their own numbers: libcufft.so.12 is of CUDA 13 or later. Those of cuRAND,
# cuSPARSE and cuFile say nothing, since they are the same under CUDA 12 and 13.
_CUFFT: dict[int, _Bounds] = {11: (None, 12), 12: (13, None)}
_CUSOLVER: dict[int, _Bounds] = {11: (None, 12), 12: (13, None)}
_OWN_NUMBERS = {"cufft": _CUFFT, "cufftw": _CUFFT, "cusolver": _CUSOLVER, "cusolverMg": _CUSOLVER}


def nvidia_library(soname: str) -> str | None:
    """Return the linker's name for one of NVIDIA's libraries, such as ``cublas``; else None."""
    found = _SONAME.fullmatch(as_soname(posixpath.basename(soname)))
    return found[1] if found and is_nvidia_library(f"lib{found[1]}.so") else None


def soname_marks(linkage: Linkage) -> Iterator[Mark]:
    """Yield the marks in a binary's own soname, and in those of the libraries that it loads."""
    bounds = _majors_of(linkage.soname)
    if bounds:
        yield Mark(MarkOrigin.LIBRARY, *bounds, f"is {linkage.soname}")
    for needed in linkage.needed:
        bounds = _majors_of(needed)
        if bounds:
            yield Mark(MarkOrigin.LIBRARY, *bounds, f"loads {needed}", nvidia_library(needed) or "")


def _majors_of(soname: str) -> _Bounds | None:
    """Return the oldest and the newest major that have a library of this soname, if known."""
    found = _SONAME.fullmatch(as_soname(posixpath.basename(soname)))
    if not found or not found[2]:
        return None
    name, number = found[1], int(found[2])
    if _NUMBERED_BY_MAJOR.fullmatch(name):
        return number, number
    return _OWN_NUMBERS.get(name, {}).get(number)
