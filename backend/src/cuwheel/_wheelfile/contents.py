"""Find the compiled code among some files."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from cuwheel._wheelfile.binaries.inspection import Binary, inspect_file
from cuwheel._wheelfile.output import file_chunks

Binaries = Mapping[str, Binary]


def inspect_paths(files: Mapping[str, Path]) -> Binaries:
    """Describe those of the files that are compiled code, under the same names."""
    binaries = {}
    for name, path in files.items():
        binary = inspect_file(file_chunks(path), partial(file_chunks, path))
        if binary:
            binaries[name] = binary
    return binaries
