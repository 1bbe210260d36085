"""Where the dynamic loader would look for a library, by ``LD_LIBRARY_PATH`` and its own cache.

Both differ from one machine to the next. A step depends only on what they say of its own libraries.
"""

import glob
import os
import struct
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from cuwheel._engine.stage import Stage

LOADER_CACHE = "/etc/ld.so.cache"

# In these, the loader looks first for a build that is made for this processor.
_FOR_PROCESSORS = ("glibc-hwcaps", "tls", "haswell", "avx512_1", "x86_64", "aarch64", "atomics")
_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("=20xI24x")  # The number of entries.
_ENTRY = struct.Struct("=iII4xQ")  # Flags, the offsets of name and path, the processor's features.


class Loader:
    """Answers for one plan's variables."""

    def __init__(self, stage: Stage, environment: Mapping[str, str]) -> None:
        self._stage = stage
        text = environment.get("LD_LIBRARY_PATH", "")
        entries = text.replace(";", ":").split(":") if text else []
        self._folders = [os.path.normpath(entry) for entry in entries]

    def candidates(self, name: str) -> list[str]:
        """List the files that a search for a library such as ``libz.so.1`` may end at."""
        found = []
        for folder in self._searched:
            path = os.path.join(folder, name)
            # Only the loader knows what $ORIGIN or $LIB stands for.
            if "$" in folder or os.path.exists(self._stage.path(path)):
                found.append(path)
        return found + self._cached.get(name, [])

    def is_on_path(self, name: str) -> bool:
        """Whether a file or folder lies where ``candidates`` searches, which then covers it."""
        name = os.path.normpath(name)
        for place in (name, os.path.dirname(name) or "."):
            for folder in self._folders:
                inside = place if folder == "." else place.removeprefix(f"{folder}/")
                if place == folder or inside.partition("/")[0] in _FOR_PROCESSORS:
                    return True
        return False

    @cached_property
    def _searched(self) -> list[str]:
        folders = []
        for folder in self._folders:
            for name in _FOR_PROCESSORS:
                below = glob.glob(f"{name}/**/", root_dir=self._stage.path(folder), recursive=True)
                folders += [os.path.join(folder, each) for each in sorted(below)]
            folders.append(folder)
        return folders

    @cached_property
    def _cached(self) -> dict[str, list[str]]:
        """Read the loader's cache: for each name, its entries in their order."""
        try:
            with open(LOADER_CACHE, "rb") as stream:
                content = stream.read()
        except OSError:
            return {}
        data = content[content.find(_MAGIC) :]  # An older format may stand before it.
        entries = defaultdict(list)
        if data.startswith(_MAGIC):
            (count,) = _HEADER.unpack_from(data)
            table = data[_HEADER.size : _HEADER.size + count * _ENTRY.size]
            for flags, name, path, features in _ENTRY.iter_unpack(table):
                entries[_text_at(data, name)].append(f"{_text_at(data, path)} {flags} {features}")
        return entries


def _text_at(data: bytes, offset: int) -> str:
    return os.fsdecode(data[offset : data.index(b"\0", offset)])
