"""The compilers that a project's own build script gets in a release.

Each is a small program that runs ``tool_wrapper.py``, which then starts the real one. So it does
not matter how the script arrives at its flags, nor whether setuptools, CMake or make calls them.
"""

import os
import shlex
import tempfile
from pathlib import Path

from cuwheel._release import tool_wrapper
from cuwheel._setuptools.cuda_variables import NVCC_WRAPPER
from cuwheel._toolchain.portable_gcc import PortableGcc
from cuwheel.errors import ProjectError


class ScriptTools:
    """A folder of wrappers, for the script in one copy of the project's tree."""

    def __init__(self, tree: Path, gcc: PortableGcc, python: Path, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tools-", dir=scratch))
        self._refusal = self.folder / "refusal"
        # The script sees the tree by its real path.
        places = (self._refusal, tree.resolve(), gcc.prefix)
        start = [str(python), "-I", "-S", tool_wrapper.__file__, *map(str, places)]
        for name in ("gcc", "g++", "cc", "c++"):
            self._write(name, [*start, gcc.program(name)])
        self._write(NVCC_WRAPPER, start)

    def check(self) -> None:
        """Raise what a wrapper has refused. The script may have gone on without that binary."""
        if self._refusal.exists():
            message = self._refusal.read_text(encoding="utf-8")
            raise ProjectError(message, "remove it from the project's build script")

    def _write(self, name: str, command: list[str]) -> None:
        program = self.folder / name
        program.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
        program.chmod(0o755)
