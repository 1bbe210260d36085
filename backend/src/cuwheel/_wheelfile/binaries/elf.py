"""Read what an ELF binary asks of the dynamic loader."""

import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

ReadAt = Callable[[int, int], bytes]
"""Given an offset and a length, the file's bytes there; fewer at its end."""

ELF_MAGIC = b"\x7fELF"
HEADER_SIZE = 64
FROM_ORIGIN = ("$ORIGIN", "${ORIGIN}")
"""An entry of a run path that starts with one of these is relative to the binary's own folder."""

_ELF_64_LITTLE_ENDIAN = ELF_MAGIC + b"\2\1"
_MACHINES = {b"\x3e\x00": "x86_64", b"\xb7\x00": "aarch64"}  # By e_machine.
_PT_LOAD = 1
_PT_DYNAMIC = 2
_PT_GNU_STACK = 0x6474E551
_PF_X = 1
_DT_NULL = 0
_DT_NEEDED = 1
_DT_STRTAB = 5
_DT_SONAME = 14
_DT_RPATH = 15
_DT_RUNPATH = 29
_LONGEST_DYNAMIC_SEGMENT = 1 << 16
_LONGEST_STRING = 1 << 16
_STRING_STEP = 256


class Linkage(NamedTuple):
    """The libraries that a binary needs, and the run path on which the loader looks for them."""

    needed: tuple[str, ...]
    run_path: tuple[str, ...]
    inherited: bool
    """The run path is a DT_RPATH, which also serves the libraries that this one loads."""
    soname: str
    executable_stack: bool = False
    """Whether loading it makes the stack executable."""


class _Segment(NamedTuple):
    """A program header. `offset` and `size` are those in the file."""

    kind: int
    flags: int
    offset: int
    address: int
    size: int


def entries_from_origin(run_path: Iterable[str]) -> tuple[str, ...]:
    """Keep the entries of a run path that hold on any machine, each once."""
    return tuple(dict.fromkeys(entry for entry in run_path if entry.startswith(FROM_ORIGIN)))


def read_linkage(read_at: ReadAt) -> Linkage | None:
    """Return a binary's linkage, or None if it is no dynamic, 64-bit, little-endian ELF file.

    Every Linux host that CUDA supports has that format.
    """
    header = read_at(0, HEADER_SIZE)
    if not header.startswith(_ELF_64_LITTLE_ENDIAN):
        return None
    try:
        return _read_dynamic_segment(read_at, header)
    except struct.error:  # A table is cut short.
        return None


def elf_machine(header: bytes) -> str | None:
    """Return ``x86_64`` or ``aarch64`` by an ELF file's header; None for any other file."""
    if not header.startswith(ELF_MAGIC):
        return None
    return _MACHINES.get(header[18:20])


def loaded_size(head: bytes) -> int:
    """Return where the last part ends that the loader maps; 0 if the file's start does not say."""
    if not head.startswith(_ELF_64_LITTLE_ENDIAN):
        return 0
    try:
        segments = _read_segments(lambda offset, length: head[offset : offset + length], head)
    except struct.error:
        return 0
    end = 0
    for segment in segments:
        if segment.kind == _PT_LOAD:
            end = max(end, segment.offset + segment.size)
    return end


def _read_segments(read_at: ReadAt, header: bytes) -> list[_Segment]:
    # e_phoff and e_phnum; then p_type, p_flags, p_offset, p_vaddr and p_filesz of each Elf64_Phdr.
    table, count = struct.unpack_from("<32xQ16xH", header)
    rows = struct.iter_unpack("<IIQQ8xQ16x", read_at(table, 56 * count))
    return [_Segment(*row) for row in rows]


def _read_dynamic_segment(read_at: ReadAt, header: bytes) -> Linkage | None:
    segments = _read_segments(read_at, header)
    entries = _dynamic_entries(read_at, segments)
    strings = _string_table(entries, segments)
    if strings is None:
        # An object file, a cubin or debug symbols: nothing that the loader would link.
        return None
    texts: dict[int, list[str]] = {_DT_NEEDED: [], _DT_SONAME: [], _DT_RPATH: [], _DT_RUNPATH: []}
    wanted = [(offset, tag) for tag, offset in entries if tag in texts]
    # In the file's order, because going back in a compressed stream means starting again.
    for offset, tag in sorted(wanted):
        texts[tag].append(_read_string(read_at, strings + offset))
    # The loader ignores a DT_RPATH where there is a DT_RUNPATH.
    run_path = ":".join(texts[_DT_RUNPATH] or texts[_DT_RPATH])
    return Linkage(
        needed=tuple(texts[_DT_NEEDED]),
        run_path=tuple(entry for entry in run_path.split(":") if entry),
        inherited=not texts[_DT_RUNPATH],
        soname="".join(texts[_DT_SONAME]),
        executable_stack=_needs_executable_stack(header, segments),
    )


def _needs_executable_stack(header: bytes, segments: list[_Segment]) -> bool:
    for segment in segments:
        if segment.kind == _PT_GNU_STACK:
            return bool(segment.flags & _PF_X)
    # Without that segment, the stack is executable on x86-64, and not on Arm.
    return elf_machine(header) == "x86_64"


def _dynamic_entries(read_at: ReadAt, segments: list[_Segment]) -> list[tuple[int, int]]:
    """Return the tags and values of the dynamic segment; none if there is no such segment."""
    dynamic = [segment for segment in segments if segment.kind == _PT_DYNAMIC]
    if not dynamic:
        return []
    data = read_at(dynamic[0].offset, min(dynamic[0].size, _LONGEST_DYNAMIC_SEGMENT))
    entries = []
    for tag, value in struct.iter_unpack("<qQ", data):
        if tag == _DT_NULL:
            break
        entries.append((tag, value))
    return entries


def _string_table(entries: list[tuple[int, int]], segments: list[_Segment]) -> int | None:
    """Return where the dynamic segment's strings start in the file."""
    # DT_STRTAB holds a memory address. The segment that is loaded there gives the file offset.
    address = dict(entries).get(_DT_STRTAB)
    if address is None:
        return None
    for segment in segments:
        if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
            return segment.offset + address - segment.address
    return None


def _read_string(read_at: ReadAt, offset: int) -> str:
    """Return the NUL-terminated string at `offset`."""
    data = read_at(offset, _STRING_STEP)
    if b"\0" not in data:
        data = read_at(offset, _LONGEST_STRING)
    return data.partition(b"\0")[0].decode(errors="surrogateescape")
