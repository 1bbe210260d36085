"""Tell whether a wheel serves every Python, because nothing in it uses Python's API."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from cuwheel._wheelfile.binaries.elf import ELF_MAGIC
from cuwheel._wheelfile.output import file_chunks
from cuwheel._wheelfile.zip_reader import Archive

ANY_PYTHON = "py3-none"

_CPYTHON_TAGS = re.compile(r"cp3\d+-(?:cp3\d+\w*|abi3)(?=-[^-]+$)")
_FOR_ONE_PYTHON = re.compile(r"\.(?:cpython-|abi3)|\.pyc$")
# A whole name in a string table. Other text that looks so only keeps the narrower tag.
_PYTHON_NAME = re.compile(rb"\0(?:_?Py[A-Z_]\w*|libpython3[\w.]*)\0")
_OVERLAP = 256


def name_for_any_python(name: str, base_wheel: Archive, built: Mapping[str, Path]) -> str:
    """Return a wheel's file name with the tags ``py3-none``, if all its binaries allow that."""
    if not _CPYTHON_TAGS.search(name):
        return name
    if any(_FOR_ONE_PYTHON.search(path) for path in (*base_wheel.members, *built)):
        return name
    if any(uses_python(file_chunks(file)) for file in built.values()):
        return name
    if any(uses_python(base_wheel.chunks(member)) for member in base_wheel.members.values()):
        return name
    return _CPYTHON_TAGS.sub(ANY_PYTHON, name)


def uses_python(chunks: Iterable[bytes]) -> bool:
    """Whether a file is a binary that calls Python, or that Python can import."""
    text = b""
    for chunk in chunks:
        if not text and not chunk.startswith(ELF_MAGIC):
            return False
        text = text[-_OVERLAP:] + chunk
        if _PYTHON_NAME.search(text):
            return True
    return False
