"""Sort the *loose* files: those outside every package, such as top-level modules and libraries."""

import posixpath
import re
from collections.abc import Sequence

from cuwheel._merge.input_wheels import InputWheel, all_site_paths
from cuwheel._merge.package_paths import (
    init_files,
    is_shared_object,
    is_surely_extension,
    module_name,
    parents,
)

_ASKS_FOR_ITS_PLACE = re.compile(rb"\b__(file|spec)__\b")


class LooseFiles:
    """The loose files of all inputs, by their paths in site-packages."""

    def __init__(self, wheels: Sequence[InputWheel]) -> None:
        self._wheels = wheels
        every = all_site_paths(wheels)
        self._packages = set(init_files(every))
        self._has_binaries = any(is_shared_object(path) for path in every)
        self.paths: set[str] = set()
        self.vendored: set[str] = set()
        """What auditwheel and delvewheel put beside the packages."""
        self.binaries: set[str] = set()
        self.differing: set[str] = set()
        for path in every:
            if self._is_loose(path):
                self._add(path)
        self.modules = self._modules_to_select()
        """The modules that must follow the choice of major, each with the majors that have it."""
        same_in_all = self.paths - self.differing - self.vendored
        self._moved_names = {posixpath.basename(path) for path in every - same_in_all}

    def can_stay(self, path: str) -> bool:
        """Return whether one copy of a loose file can also be left in its old place."""
        if path in self.differing or path in self.vendored or module_name(path) in self.modules:
            return False
        wheel = self._wheels[-1]
        linkage = wheel.linkage(wheel.site_files[path])
        if linkage is None:
            return True
        return self._moved_names.isdisjoint(posixpath.basename(name) for name in linkage.needed)

    def _add(self, path: str) -> None:
        self.paths.add(path)
        if _top(path).endswith(".libs"):
            self.vendored.add(path)
        if self._is_binary(path):
            self.binaries.add(path)
        if not self._is_equal(path):
            self.differing.add(path)

    def _is_loose(self, path: str) -> bool:
        # Python and type checkers read these where they lie, before any build is chosen.
        is_fixed = _top(path).endswith("-stubs") or ("/" not in path and path.endswith(".pth"))
        return not is_fixed and self._packages.isdisjoint(parents(path))

    def _holders(self, path: str) -> list[InputWheel]:
        return [wheel for wheel in self._wheels if path in wheel.site_files]

    def _is_binary(self, path: str) -> bool:
        if is_shared_object(path):
            return True
        return any(wheel.linkage(wheel.site_files[path]) for wheel in self._holders(path))

    def _is_equal(self, path: str) -> bool:
        hashes = [wheel.site_files[path].hash for wheel in self._holders(path)]
        return len(hashes) == len(self._wheels) and len(set(hashes)) == 1

    def _modules_to_select(self) -> dict[str, list[int]]:
        majors: dict[str, set[int]] = {}
        selected = set()
        for path in self.paths:
            module = module_name(path)
            # Python takes a package before a module of the same name.
            if module is None or module in self._packages:
                continue
            holders = self._holders(path)
            if not path.endswith(".py"):
                holders = [wheel for wheel in holders if _is_extension(wheel, path, module)]
            majors.setdefault(module, set()).update(wheel.major for wheel in holders)
            if holders and self._depends_on_major(holders[-1], path):
                selected.add(module)
        return {module: sorted(majors[module]) for module in sorted(selected)}

    def _depends_on_major(self, wheel: InputWheel, path: str) -> bool:
        """Return whether a module is compiled, differs, or may look for binaries beside itself."""
        if path in self.binaries or path in self.differing:
            return True
        return self._has_binaries and bool(_ASKS_FOR_ITS_PLACE.search(wheel.read(path)))


def _top(path: str) -> str:
    """Return the outermost folder of a path; "" for a file at the top level."""
    top, slash, _ = path.partition("/")
    return top if slash else ""


def _is_extension(wheel: InputWheel, path: str, module: str) -> bool:
    """Tell an extension module such as ``_fast.so`` from a library, by its init function."""
    if is_surely_extension(path):
        return True
    symbols = re.compile(rb"Py(Init|ModExport)(U_|_%b\0)" % posixpath.basename(module).encode())
    end_of_last = b""
    for chunk in wheel.original.archive.chunks(wheel.site_files[path].member):
        if symbols.search(end_of_last + chunk):
            return True
        end_of_last = chunk[-512:]
    return False
