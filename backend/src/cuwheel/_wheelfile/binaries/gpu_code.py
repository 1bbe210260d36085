"""What GPU code says of the toolkit that made it: in a fatbin, a cubin or a PTX file.

NVIDIA does not publish the fatbin format. These facts hold for what CUDA 12.8 to 13.5 write, and
for the libraries of 12.9 and 13.0. They all lie in headers, which are never compressed.
"""

import re
import struct
from typing import NamedTuple

from cuwheel._wheelfile.binaries.mark import Mark, MarkOrigin

FATBIN_MAGIC = b"\x50\xed\x55\xba"
FATBIN_HEADER = struct.Struct("<4sHHQ")
"""The magic, the format, this header's size, and the size of the images that follow."""

# Kind, format, the sizes of header and code, where the attributes' place is stated, the code's
# minor and major version, the arch, and flags. A cubin's minor is its ABI.
_IMAGE_HEADER = struct.Struct("<HHIQ4xIHHI8xQ16x")
_IMAGE_FORMAT = 0x101
_PTX = 1
_CUBIN = 2
_ARCH_LETTERS = {0x100000: "a", 0x200000: "f"}

_MAJOR_OF_PTX_ISA = {7: 11, 8: 12, 9: 13}
# CUDA 12 writes cubins of ABI 7, and of ABI 8 for Blackwell alone. CUDA 13 writes only ABI 8.
_OLD_ABI = 7
_NEW_ABI = 8
_FIRST_BLACKWELL = 100
# A Blackwell cubin's header repeats its .nv.compat section, which CUDA 13 starts with a new entry.
_FIRST_ATTRIBUTE = {b"\0\2\2": (12, 12), b"\0\2\x09": (13, None)}

# An ELF header whose machine is CUDA (0xbe).
_CUBIN_HEADER = re.compile(rb"\x7fELF.{4}(?P<abi>.).{9}\xbe\0(?P<version>.)", re.DOTALL)
_RELEASE = re.compile(rb"Cuda compilation tools, release ([0-9]+)\.[0-9]+")
RELEASE_TEXT = b"Cuda compilation tools, release "


class FatbinEntry(NamedTuple):
    """The code for one arch in a fatbin. `size` counts its header too."""

    size: int
    arch: str
    """Such as ``sm_90a`` or ``compute_120``; empty for code that is neither a cubin nor PTX."""
    mark: Mark | None
    ptx_version: int = 0
    """For PTX, the CUDA version that a driver must support to compile it, such as 12090."""


def fatbin_size(header: bytes) -> int:
    """Return the size of a fatbin's images, or 0 if these bytes only look like its start."""
    if len(header) < FATBIN_HEADER.size:
        return 0
    _, format_, header_size, size = FATBIN_HEADER.unpack_from(header)
    return int(size) if (format_, header_size) == (1, FATBIN_HEADER.size) else 0


def read_image(header: bytes) -> FatbinEntry | None:
    """Describe the image that starts with these bytes; None if there is none."""
    if len(header) < _IMAGE_HEADER.size:
        return None
    fields = _IMAGE_HEADER.unpack_from(header)
    kind, format_, header_size, code_size, attributes_at, minor, version, number, flags = fields
    if format_ != _IMAGE_FORMAT or header_size < _IMAGE_HEADER.size:
        return None
    size = header_size + code_size
    code = str(number)
    for bit, letter in _ARCH_LETTERS.items():
        if flags & bit:
            code += letter
    mark = None
    if kind == _PTX:
        major = _MAJOR_OF_PTX_ISA.get(version)
        if major:
            mark = Mark(MarkOrigin.GPU_CODE, major, major, f"holds PTX of ISA {version}.{minor}")
        return FatbinEntry(size, f"compute_{code}", mark, _cuda_of(version, minor))
    if kind == _CUBIN:
        attribute = _first_attribute(header[:header_size], attributes_at)
        bounds = _cubin_majors(minor, number, attribute)
        if bounds:
            mark = Mark(MarkOrigin.GPU_CODE, *bounds, f"holds machine code for sm_{code}")
        return FatbinEntry(size, f"sm_{code}", mark)
    return FatbinEntry(size, "", None)


def is_cubin(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a cubin."""
    return _CUBIN_HEADER.match(head) is not None


def old_cubin_mark(head: bytes) -> Mark | None:
    """Return the mark of a cubin of ABI 7, whose ELF version is its toolkit's: 129 for 12.9."""
    found = _CUBIN_HEADER.match(head)
    if not found or ord(found["abi"]) != _OLD_ABI:
        return None
    major = ord(found["version"]) // 10
    return Mark(MarkOrigin.GPU_CODE, major, major, "is a cubin") if major else None


def release_mark(text: bytes, in_cubin: bool) -> Mark | None:
    """Return the mark of the compiler's own note, in a cubin of ABI 8 or in a PTX file."""
    found = _RELEASE.match(text)
    if not found:
        return None
    major = int(found[1])
    if in_cubin:
        return Mark(MarkOrigin.GPU_CODE, major, major, "is a cubin")
    # A PTX file is source text, which every later driver compiles.
    return Mark(MarkOrigin.GPU_CODE, major, None, "is PTX")


def _cuda_of(isa_major: int, isa_minor: int) -> int:
    """Return the first CUDA version with this PTX ISA, such as 12090 for 8.8; 0 if unknown."""
    if isa_major not in _MAJOR_OF_PTX_ISA:
        return 0
    # CUDA's minor is the ISA's, except that CUDA 12.6 kept ISA 8.5: so 8.6 came with 12.7.
    minor = isa_minor + 1 if isa_major == 8 and isa_minor > 5 else isa_minor
    return 1000 * _MAJOR_OF_PTX_ISA[isa_major] + 10 * minor


def _first_attribute(header: bytes, stated_at: int) -> bytes:
    start = int.from_bytes(header[stated_at : stated_at + 4], "little")
    return header[start : start + 3] if stated_at and start else b""


def _cubin_majors(abi: int, arch: int, attribute: bytes) -> tuple[int | None, int | None] | None:
    """Return the oldest and the newest major that can have made a cubin, if that is known."""
    if abi == _OLD_ABI:
        return None, 12
    if abi != _NEW_ABI:
        return None
    if arch < _FIRST_BLACKWELL:
        return 13, None
    return _FIRST_ATTRIBUTE.get(attribute)
