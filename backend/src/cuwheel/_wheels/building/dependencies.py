"""Make the packages that a project cimports visible in the stage, each for the right major."""

import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.discovery import DEFAULT_CUDA
from cuwheel._wheels.installed import build_folder
from cuwheel._wheels.project.cython_source import CythonSource, read_cython_source
from cuwheel._wheels.project.modules import Module
from cuwheel._wheels.project.project import Project
from cuwheel.errors import WheelError

FOLDER = f"{WORK_DIR}/packages"
_CYTHONS_OWN = ("cpython", "cython", "libc", "libcpp", "openmp", "posix")
_HEADER_FOLDERS = ("_include", "include", "_cpp", "_core/include", "core/include")


class Reach(NamedTuple):
    """What follows from a ``.pyx`` and all that it cimports and includes."""

    options: BuildOptions
    language: str
    exports_header: bool


class Dependencies:
    def __init__(self, project: Project, workspace: Workspace) -> None:
        self._stage = workspace.stage
        toolkit = workspace.optional_toolkit
        self._major = toolkit.major if toolkit else DEFAULT_CUDA.major
        self._own = project.packages
        self._mounted: dict[str, str] = {}
        self._sources: dict[str, CythonSource] = {}
        self._searched: set[str] = set()
        self.search_path = [*self._own_roots(), FOLDER]
        for name in _built_by_cuwheel():
            self._mount_installed(name, required=False)

    def reach_of(self, module: Module, user_dirs: tuple[str, ...]) -> Reach:
        start = self._stage.name_of(module.file)
        folders = [*self.search_path, *user_dirs]
        first = self._read(start)
        options, language, exports = first.options, first.language, first.exports_header
        header_dirs: dict[str, None] = {}
        seen, pending = {start}, [(start, module.package)]
        for path, package in pending:
            source = self._read(path)
            found = [
                each for name in source.cimports for each in self._pxds(name, package, folders)
            ]
            if path == start:
                found += self._pxds(module.name, package, folders)
            for name in source.includes:
                places = (os.path.join(f, name) for f in (os.path.dirname(path), *folders))
                found += [(each, package) for each in places if self._exists(each)][:1]
            for other in found:
                if other[0] in seen:
                    continue
                seen.add(other[0])
                pending.append(other)
                inner = self._read(other[0])
                options = options.extended(inner.inherited_options)
                language = language or inner.language
                is_own = (
                    not other[0].endswith(".pxd") or other[0] == start.removesuffix("yx") + "xd"
                )
                exports = exports or (is_own and inner.exports_header)
                header_dirs |= dict.fromkeys(self._header_dirs(other[0]))
        options = options.extended(BuildOptions(include_dirs=tuple(header_dirs)))
        return Reach(options, language or "c++", exports)

    def _read(self, path: str) -> CythonSource:
        if path not in self._sources:
            self._sources[path] = read_cython_source(Path(self._stage.path(path)))
        return self._sources[path]

    def _exists(self, path: str) -> bool:
        return os.path.isfile(self._stage.path(path))

    def _pxds(self, name: str, package: str, folders: list[str]) -> list[tuple[str, str]]:
        """The ``.pxd`` for a cimported name, if there is one, and the package that it lies in."""
        if dots := len(name) - len(name.lstrip(".")):
            name = f"{package.rsplit('.', dots - 1)[0]}.{name[dots:]}".rstrip(".")
        if name.partition(".")[0] in _CYTHONS_OWN:
            return []
        self._mount_installed(name, required=True)
        stem = name.replace(".", "/")
        for folder in folders:
            base = os.path.normpath(f"{folder}/{stem}")
            if self._exists(f"{base}.pxd"):
                return [(f"{base}.pxd", name.rpartition(".")[0])]
            if self._exists(f"{base}/__init__.pxd"):
                return [(f"{base}/__init__.pxd", name)]
        return []

    def _header_dirs(self, path: str) -> Iterator[str]:
        # A .pxd names its headers as they lie beside it, or on its own package's include path.
        yield os.path.dirname(path) or "."
        for top in self._mounted.values():
            if path.startswith(f"{top}/"):
                yield top
                inner = (f"{top}/{name}" for name in _HEADER_FOLDERS)
                yield from (each for each in inner if os.path.isdir(self._stage.path(each)))

    def _own_roots(self) -> list[str]:
        roots: dict[str, None] = {}
        for name, folder in sorted(self._own.items()):
            parts = tuple(name.split("."))
            if folder.parts[-len(parts) :] == parts:
                roots[self._stage.name_of(Path(*folder.parts[: -len(parts)]))] = None
            elif not self._is_mounted(name):  # `package-dir` gave the folder another name.
                self._mount(name, Path(self._stage.path(self._stage.name_of(folder))).resolve())
        return list(roots)

    def _is_mounted(self, name: str) -> bool:
        return any(f"{name}.".startswith(f"{each}.") for each in self._mounted)

    def _mount(self, name: str, folder: Path) -> None:
        self._mounted[name] = self._stage.mount(f"packages/{name.replace('.', '/')}", folder)

    def _mount_installed(self, name: str, required: bool) -> None:
        """Mount the outermost regular package of a dotted name; namespaces stay plain folders."""
        if name in self._searched or self._is_mounted(name):
            return
        parts = name.split(".")
        for depth in range(1, len(parts) + 1):
            prefix, tail = ".".join(parts[:depth]), Path(*parts[:depth])
            # An older install of the project itself must never stand in for its sources.
            if prefix in self._own and self._exists(f"{self._own[prefix]}/__init__.py"):
                break
            if folder := _installed_package(prefix, tail):
                try:
                    self._mount(prefix, build_folder(folder, self._major))
                except WheelError:
                    if required:
                        raise
                    return
                break
            loose = (Path(entry, f"{tail}.pxd") for entry in sys.path)
            if pxd := next(filter(Path.is_file, loose), None):
                self._stage.mount(f"packages/{tail}.pxd", pxd)
        self._searched.add(name)


def _installed_package(name: str, tail: Path) -> Path | None:
    folders = [Path(entry, tail) for entry in sys.path]
    # Editable installs may be known to an import hook only, and Cython asks none.
    for finder in sys.meta_path:
        if finder is not PathFinder and (spec := finder.find_spec(name, None)):
            folders += map(Path, spec.submodule_search_locations or ())
    markers = ("__init__.py", "__init__.pxd")
    return next((f for f in folders if any((f / marker).is_file() for marker in markers)), None)


def _built_by_cuwheel() -> Iterator[str]:
    """Packages whose headers can be included as ``<package/...>`` with no cimport."""
    for entry in sys.path:
        for record in Path(entry).glob("*.dist-info/cuwheel.json"):
            listing = record.with_name("RECORD")
            text = listing.read_text(encoding="utf-8") if listing.exists() else ""
            paths = (line.partition(",")[0] for line in text.splitlines())
            for path in paths:
                if path.endswith("/__init__.py") and not path.startswith("."):
                    yield os.path.dirname(path).replace("/", ".")
