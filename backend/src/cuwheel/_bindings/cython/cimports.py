"""Follow a module's cimports and includes, to learn what its build needs before Cython runs."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cuwheel._bindings.binding import BuildContext, Module
from cuwheel._bindings.cython.templates import Templates
from cuwheel._bindings.placeholders import GENERATED_DIR
from cuwheel._bindings.staged_packages import PACKAGES_DIR
from cuwheel._scan.cython import CythonSource, read_cython_source
from cuwheel._settings.model import BuildOptions

_CYTHONS_OWN = ("cpython", "cython", "libc", "libcpp", "openmp", "posix")


class CythonNeeds(NamedTuple):
    """What follows from a ``.pyx`` and all that it cimports and includes."""

    options: BuildOptions
    language: str
    exports_header: bool
    constants: tuple[str, ...] = ()


class _CythonFile(NamedTuple):
    name: str
    package: str
    """The one that its relative cimports start from."""


class CimportWalker:
    """Reads each Cython file once, and links each cimported package into the stage."""

    def __init__(self, build: BuildContext) -> None:
        self._build = build
        self._templates: dict[object, Templates] = {}
        self._sources: dict[str, CythonSource] = {}
        self._needs: dict[str, CythonNeeds] = {}

    def search_path(self, module: Module) -> list[str]:
        """List the folders in which Cython looks for a module's ``.pxd`` and ``.pxi`` files."""
        settings = self._build.settings
        given = list(module.options_with(settings).include_dirs)
        if settings.generate:
            given.append(GENERATED_DIR)
        given += self.templates(module).search_path(module.file)
        if not module.by_rule:
            given.append(str(module.file.parent))
        names = [self._build.stage.name_of(folder) for folder in given]
        return [*self._build.packages.search_path, *names]

    def templates(self, module: Module) -> Templates:
        """Return the templates as they are filled in for a module."""
        constants = module.table.cython_env
        beside = None if module.by_rule else module.file.parent
        key = repr(sorted(constants.items())), beside
        if key not in self._templates:
            self._templates[key] = Templates(self._build, constants, beside)
        return self._templates[key]

    def own_file(self, module: Module) -> str:
        """Return the name under which Cython reads the module's own file."""
        return self.templates(module).filled(module.file, module.package)

    def needs(self, module: Module) -> CythonNeeds:
        """Return a module's options, language and whether it exports a header."""
        if module.name not in self._needs:
            self._needs[module.name] = self._gather(module)
        return self._needs[module.name]

    def _gather(self, module: Module) -> CythonNeeds:
        pyx, *others = self._files_of(module)
        first = self._read(pyx)
        options = first.options
        language = first.language
        exports_header = first.exports_header
        header_dirs: list[str] = []
        constants = set(first.constants)
        for name in others:
            source = self._read(name)
            options = options.extended(source.inherited_options)
            language = language or source.language
            constants.update(source.constants)
            is_part_of_module = not name.endswith(".pxd") or Path(name).stem == Path(pyx).stem
            if is_part_of_module and source.exports_header:
                exports_header = True
            # A .pxd names its headers as they lie beside it, or on its package's include path.
            header_dirs += [os.path.dirname(name) or ".", *self._build.packages.header_dirs(name)]
        folders = tuple(dict.fromkeys(header_dirs))
        of_numpy = tuple(name for name in folders if name.startswith(f"{PACKAGES_DIR}/numpy"))
        found = BuildOptions(
            include_dirs=folders, package_dirs=folders, system_include_dirs=of_numpy
        )
        options = options.extended(found)
        return CythonNeeds(options, language or "c++", exports_header, tuple(sorted(constants)))

    def _files_of(self, module: Module) -> list[str]:
        """List the ``.pyx``, then every file that it leads to, the nearest first."""
        pyx = _CythonFile(self.own_file(module), module.package)
        folders = self.search_path(module)
        files = [pyx]
        seen = {pyx.name}
        for file in files:  # The list grows on the way.
            self.templates(module).check(file.name)
            cimports = self._read(file.name).cimports
            if file is pyx:  # Cython reads a module's own .pxd with no cimport.
                cimports += (module.name,)
            for other in self._used_by(file, cimports, folders):
                if other.name not in seen:
                    seen.add(other.name)
                    files.append(other)
        return [file.name for file in files]

    def _used_by(
        self, file: _CythonFile, cimports: tuple[str, ...], folders: list[str]
    ) -> Iterator[_CythonFile]:
        for name in cimports:
            pxd = self._pxd(name, file.package, folders)
            if pxd is not None:
                yield pxd
        for name in self._read(file.name).includes:
            for folder in (os.path.dirname(file.name), *folders):
                included = os.path.join(folder, name)
                if self._exists(included):
                    yield _CythonFile(included, file.package)
                    break

    def _pxd(self, name: str, package: str, folders: list[str]) -> _CythonFile | None:
        """Find the ``.pxd`` for a cimported name, if there is one."""
        dots = len(name) - len(name.lstrip("."))
        if dots:  # In the package a.b, ..c is a.c.
            start = package.rsplit(".", dots - 1)[0]
            name = f"{start}.{name[dots:]}".rstrip(".")
        if name.partition(".")[0] in _CYTHONS_OWN:
            return None
        self._build.packages.mount_installed(name)
        for folder in folders:
            base = os.path.normpath(f"{folder}/{name.replace('.', '/')}")
            if self._exists(f"{base}.pxd"):
                return _CythonFile(f"{base}.pxd", name.rpartition(".")[0])
            if self._exists(f"{base}/__init__.pxd"):
                return _CythonFile(f"{base}/__init__.pxd", name)
        return None

    def _read(self, name: str) -> CythonSource:
        if name not in self._sources:
            self._sources[name] = read_cython_source(Path(self._build.stage.path(name)))
        return self._sources[name]

    def _exists(self, name: str) -> bool:
        return os.path.isfile(self._build.stage.path(name))
