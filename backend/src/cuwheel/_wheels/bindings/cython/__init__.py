"""``<name>.pyx``: a module that Cython translates to C or C++."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.planner.target import Target
from cuwheel._core.settings.model import BuildOptions
from cuwheel._wheels.binding import Binding, BuildContext, Module
from cuwheel._wheels.bindings.cython.cimports import CimportWalker
from cuwheel._wheels.bindings.cython.source import read_cython_source
from cuwheel._wheels.bindings.cython.translator import Translator
from cuwheel._wheels.staged_packages import PACKAGES_DIR

_GENERATED = f"{WORK_DIR}/generated"
# Cython's code assumes that signed integers wrap, as they do under CPython's own flags.
_FOR_GENERATED_CODE = BuildOptions(cxx_flags=("-fwrapv",))


class Cython(Binding):
    """Compiles Cython's output in place of the module's own file."""

    name = "cython"
    ending = ".pyx"
    requires = ("Cython>=3.1",)

    def __init__(self, build: BuildContext) -> None:
        super().__init__(build)
        self._walker = CimportWalker(build)

    @classmethod
    def recognises(cls, file: Path) -> bool:
        """Take any name, with or without an underscore."""
        return not file.name.startswith(".")

    @classmethod
    def options_in(cls, file: Path) -> BuildOptions:
        """Read the file's ``# distutils:`` comments."""
        return read_cython_source(file).options

    def source_with_headers(self, module: Module) -> str | None:
        """Name the translation of a module that has ``cdef public`` or ``api`` declarations."""
        return self._translation(module) if self._walker.needs(module).exports_header else None

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return the extension, with Cython's step and the headers that it may write."""
        options = options.extended(self._walker.needs(module).options)
        # A cimported package's own folders go before the folder of all packages.
        folders = sorted(options.include_dirs, key=lambda folder: folder == PACKAGES_DIR)
        options = replace(options, include_dirs=tuple(folders))
        extension = super().target(module, options, after)
        pyx, *others = extension.sources
        search_path = self._walker.search_path(module)
        step = self._translator.step(module, self._translation(module), options, search_path)
        generated = pyx._replace(
            name=step.name, options=_FOR_GENERATED_CODE.extended(extension.options)
        )
        headers = {name.removeprefix(f"{_GENERATED}/"): name for name in step.optional_outputs}
        return replace(
            extension,
            sources=(generated, *others),
            generators=(step,),
            files={**extension.files, **headers},
        )

    @cached_property
    def _translator(self) -> Translator:
        return Translator(self.build)

    def _translation(self, module: Module) -> str:
        suffix = ".c" if self._walker.needs(module).language == "c" else ".cpp"
        return f"{_GENERATED}/{module.name.replace('.', '/')}{suffix}"
