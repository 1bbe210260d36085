"""``<name>.pyx``: a module that Cython translates to C or C++."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from cuwheel._bindings.binding import Binding, BuildContext, Module
from cuwheel._bindings.cython.cimports import CimportWalker, CythonNeeds
from cuwheel._bindings.cython.constants import build_constants, uname_constants
from cuwheel._bindings.cython.templates import is_superseded
from cuwheel._bindings.cython.translator import Translation, Translator
from cuwheel._bindings.staged_packages import PACKAGES_DIR
from cuwheel._engine.stage import WORK_DIR
from cuwheel._planner.target import Target
from cuwheel._scan.cython import read_cython_source
from cuwheel._settings.model import BuildOptions

_GENERATED = f"{WORK_DIR}/generated"
_Value = TypeVar("_Value")


class Cython(Binding):
    """Compiles Cython's output in place of the module's own file."""

    name = "cython"
    endings = (".pyx", ".pyx.in")
    requires = ("Cython>=3.1",)

    def __init__(self, build: BuildContext) -> None:
        super().__init__(build)
        self._walker = CimportWalker(build)

    @classmethod
    def recognises(cls, file: Path) -> bool:
        """Take any name, with or without an underscore."""
        return not file.name.startswith(".") and not (file.suffix == ".in" and is_superseded(file))

    @classmethod
    def translates(cls, file: Path) -> bool:
        """Take plain Python too, where a table names it."""
        return file.name.endswith((*cls.endings, ".py"))

    @classmethod
    def options_in(cls, file: Path) -> BuildOptions:
        """Read the file's ``# distutils:`` comments."""
        return read_cython_source(file).options

    def source_with_headers(self, module: Module) -> str | None:
        """Name the translation of a module that has ``cdef public`` or ``api`` declarations."""
        return self._output(module) if self._needs(module).exports_header else None

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return the extension, with Cython's step and the headers that it may write."""
        options = options.extended(self._needs(module).options)
        # A cimported package's own folders go before the folder of all packages.
        folders = sorted(options.include_dirs, key=lambda folder: folder == PACKAGES_DIR)
        options = replace(options, include_dirs=tuple(folders))
        extension = super().target(module, options, after)
        pyx, *others = extension.sources
        given = pyx.options or extension.options
        step = self._translator.step(self._translation(module, given))
        # Cython's code assumes that signed integers wrap, as they do under CPython's own flags.
        # On Windows, CPython has no such flag to hand on, since MSVC has none.
        first = BuildOptions(cxx_flags=() if os.name == "nt" else ("-fwrapv",))
        if not module.by_rule:  # The generated file includes headers that lie beside the .pyx.
            beside = (os.path.dirname(pyx.name) or ".",)
            first = replace(first, include_dirs=beside, package_dirs=beside)
        generated = pyx._replace(
            name=step.name, shown_as=step.subject, options=first.extended(given)
        )
        headers, reports = {}, {}
        for name in step.optional_outputs:
            path = name.removeprefix(f"{_GENERATED}/")
            if path.endswith(".html"):
                reports[f"cython/{path}"] = name
            else:
                headers[path] = name
        return replace(
            extension,
            sources=(generated, *others),
            generators=(step,),
            files={**extension.files, **headers, **self._interface(module)},
            reports=reports,
        )

    @cached_property
    def _translator(self) -> Translator:
        return Translator(self.build)

    def _interface(self, module: Module) -> dict[str, str]:
        """Return the filled-in templates to ship: its own ``.pxd``, and the project's others.

        A module with a table ships its own ``.pxd``, since the table may set ``cython-env``.
        """
        own_pxd = f"{module.path}.pxd"
        for_module = self._walker.templates(module).interface
        without_table = replace(module, table=BuildOptions(), by_rule=True)
        for_project = self._walker.templates(without_table).interface
        of_tables = {f"{name.replace('.', '/')}.pxd" for name in self.build.settings.modules}
        shipped = {path: name for path, name in for_project.items() if path not in of_tables}
        if own_pxd in for_module:
            shipped[own_pxd] = for_module[own_pxd]
        return shipped

    def _is_shared_utility(self, module: Module) -> bool:
        return module.name == self.build.settings.cython_shared_utility

    def _needs(self, module: Module) -> CythonNeeds:
        if self._is_shared_utility(module):
            return CythonNeeds(BuildOptions(), "c", exports_header=False)
        return self._walker.needs(module)

    def _translation(self, module: Module, options: BuildOptions) -> Translation:
        is_utility = self._is_shared_utility(module)
        named = self._needs(module).constants
        return Translation(
            module=module.name,
            subject=module.name if is_utility else module.shown(module.file),
            source="" if is_utility else self._walker.own_file(module),
            output=self._output(module),
            search_path=[] if is_utility else self._walker.search_path(module),
            options=options,
            offered=_only_named(named, build_constants(self.build)),
            uname=_only_named(named, uname_constants(self.build)),
        )

    def _output(self, module: Module) -> str:
        suffix = ".c" if self._needs(module).language == "c" else ".cpp"
        return f"{_GENERATED}/{module.path}{suffix}"


def _only_named(names: Collection[str], constants: Mapping[str, _Value]) -> dict[str, _Value]:
    return {name: value for name, value in constants.items() if name in names}
