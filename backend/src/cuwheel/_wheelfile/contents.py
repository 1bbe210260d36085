"""Find the compiled code among some files, or in a wheel."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from cuwheel._wheelfile.binaries.inspection import Binary, inspect_file
from cuwheel._wheelfile.output import file_chunks
from cuwheel._wheelfile.zip_reader import Archive

Binaries = Mapping[str, Binary]


def inspect_paths(files: Mapping[str, Path]) -> Binaries:
    """Describe those of the files that are compiled code, under the same names."""
    binaries = {}
    for name, path in files.items():
        binary = inspect_file(file_chunks(path), partial(file_chunks, path))
        if binary:
            binaries[name] = binary
    return binaries


def inspect_members(archive: Archive, skipped: Collection[str]) -> Binaries:
    """Describe the compiled code in a wheel, apart from some files."""
    binaries = {}
    for name, member in archive.members.items():
        if name in skipped:
            continue
        binary = inspect_file(archive.chunks(member), partial(archive.chunks, member))
        if binary:
            binaries[name] = binary
    return binaries
