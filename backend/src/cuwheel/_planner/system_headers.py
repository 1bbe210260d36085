"""Keep a package's own files from standing in for the system's headers.

A package's folders are on the include path unasked, so its data file ``version`` or its own
``math.h`` would be what the standard library itself gets for ``<version>`` or ``<math.h>``.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._engine.store import digest_of
from cuwheel._toolchain.host import HostCompiler

# Any other folder, such as fmt/ or Eigen/, is a library of which the package has its own copy.
_SYSTEM_FOLDERS = (
    *("backward", "bits", "debug", "experimental", "ext", "pstl", "tr1"),
    *("arpa", "asm", "asm-generic", "gnu", "linux", "net", "netinet", "sys"),
)
_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


class SystemHeaders:
    """Turns a target's include folders into flags, for one compiler."""

    def __init__(
        self, compiler: HostCompiler, environment: Mapping[str, str], stage: Stage
    ) -> None:
        self._stage = stage
        # What the user installed or added may well be an older copy of this very package.
        added: list[str] = []
        for name in _PATH_VARIABLES:
            added += environment.get(name, "").split(":")
        self._folders = []
        self._top_level: set[str] = set()
        for folder in compiler.include_dirs:
            if folder not in added and not folder.startswith("/usr/local/include"):
                self._folders.append(folder)
                self._top_level.update(_entries(folder))
        self._clashes = cache(self._find_clashes)

    def include_flags(self, folders: Sequence[str], of_packages: Sequence[str]) -> list[str]:
        """Return the flags for these folders, of which ``of_packages`` hide no system header.

        A package's header that has a system header's name is found by ``"name"`` only.
        """
        angled = list(folders)
        clashes: set[str] = set()
        last_with_clash = -1
        for index, folder in enumerate(folders):
            if folder in of_packages and self._clashes(folder):
                clashes |= self._clashes(folder)
                angled[index] = self._copy_without(folder, self._clashes(folder))
                last_with_clash = index
        quoted = []
        if clashes:
            quoted = [self._redirects(clashes), *folders[: last_with_clash + 1]]
        return [f"-iquote{folder}" for folder in quoted] + [f"-I{folder}" for folder in angled]

    def _find_clashes(self, folder: str) -> frozenset[str]:
        """Return the names in a folder that the system's folders have too."""
        clashes = set()
        for entry in self._top_level.intersection(_entries(self._stage.path(folder))):
            for name in self._files(folder, entry):
                if any(os.path.isfile(f"{system}/{name}") for system in self._folders):
                    clashes.add(name)
        return frozenset(clashes)

    def _files(self, folder: str, entry: str) -> Iterator[str]:
        """Yield an entry that is a file, or the files in one that has a system folder's name."""
        path = self._stage.path(f"{folder}/{entry}")
        if os.path.isfile(path):
            yield entry
        elif entry.partition("/")[0] in _SYSTEM_FOLDERS:
            for inner in _entries(path):
                yield from self._files(folder, f"{entry}/{inner}")

    def _copy_without(self, folder: str, left_out: frozenset[str]) -> str:
        copy = f"headers/{digest_of(os.fsencode(folder))[:12]}"
        for entry in _entries(self._stage.path(folder)):
            is_split = any(name.startswith(f"{entry}/") for name in left_out)
            names = self._files(folder, entry) if is_split else [entry]
            for name in names:
                if name not in left_out:
                    self._stage.mount(f"{copy}/{name}", self._stage.path(f"{folder}/{name}"))
        return f"{WORK_DIR}/{copy}"

    def _redirects(self, clashes: set[str]) -> str:
        """Return a folder that sends ``"new"`` to ``<new>``, since Cython's code spells it so."""
        data_files = sorted(name for name in clashes if "." not in name)
        folder = f"headers/system-{digest_of(os.fsencode('/'.join(data_files)))[:12]}"
        for name in data_files:
            self._stage.write(f"{folder}/{name}", os.fsencode(f"#include <{name}>\n"))
        return f"{WORK_DIR}/{folder}"


def _entries(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []
