"""What a row of the binding table says, and the module that it is applied to."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from cuwheel._bindings.placeholders import as_written
from cuwheel._bindings.staged_packages import StagedPackages
from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._planner.target import Kind, Rank, SourceFile, Target, is_device_code
from cuwheel._planner.tools import python_options
from cuwheel._scan import source_rule
from cuwheel._scan.sources import Locate, SourceCode
from cuwheel._settings.globs import is_match
from cuwheel._settings.model import BuildOptions, Settings
from cuwheel._toolchain.toolchain import Toolchain

BINARIES_DIR = f"{WORK_DIR}/binaries"


@dataclass(frozen=True)
class Module:
    """One importable module of a project, or a shared library.

    Its paths start at the project's root. Until a build fills them in, some may be patterns that
    start with a placeholder.
    """

    name: str
    binding: type["Binding"]
    file: Path
    """The source that defines the module."""
    sources: tuple[Path, ...]
    """The others."""
    include_dirs: tuple[Path, ...]
    key: str
    """The dotted key of its table, whether or not it has one."""
    table: BuildOptions
    by_rule: bool
    """Whether its file's name made it a module, and not its table."""
    file_options: Mapping[Path, BuildOptions] = field(default_factory=dict)

    @property
    def files(self) -> tuple[Path, ...]:
        """All its sources, its own file first."""
        return self.file, *self.sources

    @property
    def path(self) -> str:
        """Its place in the wheel, without an ending."""
        path = self.name.replace(".", "/")
        return f"{path}/__init__" if self.file.name.startswith("__init__.") else path

    @property
    def package(self) -> str:
        """The dotted name of the package that holds it; empty at the top level."""
        return self.path.rpartition("/")[0].replace("/", ".")

    def options_with(self, settings: Settings) -> BuildOptions:
        """Return the project's options, with those of its own table on top."""
        return settings.options.extended(self.table)

    def needs_nvcc(self, settings: Settings) -> bool:
        """Whether it has device code."""
        return self.binding.always_cuda or bool(self.device_files(settings))

    def device_files(self, settings: Settings) -> list[Path]:
        """List the sources that nvcc compiles."""
        options = self.options_with(settings)
        tables = [table for table in options.files if table.options.cpp_as_cu is not None]
        files = []
        for file in self.files:
            own = options
            for table in tables:
                if is_match(file, table.pattern):
                    own = own.extended(table.options)
            if is_device_code(file.name, own):
                files.append(file)
        return files

    def code(self, locate: Locate, settings: Settings) -> SourceCode:
        """Return its sources to be read, with the folders in which they find headers."""
        given = [Path(folder) for folder in self.options_with(settings).include_dirs]
        return SourceCode(locate, self.files, [*self.include_dirs, *given])

    def shown(self, file: Path) -> str:
        """Return a file's path from the top package's folder, which is short and still unique."""
        # `package-dir` may put the package a.b.c into a folder that is only one deep.
        depth = min(self.path.count("/"), len(self.file.parents))
        top = self.file.parents[depth - 1] if self.by_rule else Path()
        return as_written(file.relative_to(top) if file.is_relative_to(top) else file)


class BuildContext(NamedTuple):
    """What a binding may know of the build that it serves."""

    toolchain: Toolchain
    stage: Stage
    settings: Settings
    packages: StagedPackages
    editable: bool = False
    modules: Sequence[Module] = ()
    """All that it builds, and the shared libraries."""

    def libraries_of(self, module: Module) -> list[Module]:
        """List the project's shared libraries that a module links, itself or through others."""
        return libraries_linked(module, self.modules, self.settings)


def libraries_linked(module: Module, among: Sequence[Module], settings: Settings) -> list[Module]:
    """List the shared libraries among some targets that one links, itself or through others."""
    unreached = {each.name: each for each in among if each.binding.is_library}
    # The project's own `libraries` are for its modules, or each library would link itself.
    options = module.table if module.binding.is_library else module.options_with(settings)
    names = list(options.libraries)
    reached = []
    while names:
        library = unreached.pop(names.pop(), None)
        if library is not None:
            reached.append(library)
            names += library.table.libraries
    return reached


class Binding:
    """A way to make C, C++ or CUDA code importable. Each subclass is one row of the table.

    Most rows set the attributes and override ``options``. A build makes one object of each row
    that it uses.
    """

    name: ClassVar[str]
    """As the ``binding`` setting and ``cuwheel plan`` spell it."""
    endings: ClassVar[tuple[str, ...]] = ()
    """How the name of a file ends that the source rule gives to this row, such as ``.pyx``."""
    macro: ClassVar[re.Pattern[str] | None] = None
    """The code with which a C++ source defines one of its modules."""
    header: ClassVar[re.Pattern[str] | None] = None
    """How the names of its headers start. Headers count only if no source has a row's macro."""
    precedence: ClassVar[int] = 0
    """The row with the highest is asked first."""
    is_row: ClassVar[bool] = True
    """Whether it is in the table, and so can be what a module is bound with."""
    is_library: ClassVar[bool] = False
    """Whether it makes a shared library, which cannot be imported."""
    requires: ClassVar[tuple[str, ...]] = ()
    """Added to the build's requirements."""
    always_cuda: ClassVar[bool] = False

    def __init__(self, build: BuildContext) -> None:
        self.build = build

    @classmethod
    def recognises(cls, file: Path) -> bool:
        """Whether the rule makes a module of a file that has one of this row's endings."""
        return source_rule.has_module_name(file)

    @classmethod
    def claims(cls, module: Module, code: SourceCode, options: BuildOptions) -> bool:
        """Whether a module is this row's, whichever other row's macro or header it uses too."""
        return False

    @classmethod
    def requirements(cls, module: Module, locate: Locate, settings: Settings) -> tuple[str, ...]:
        """Return what one of its modules adds to the build's requirements."""
        return cls.requires

    @classmethod
    def translates(cls, file: Path) -> bool:
        """Whether a file is in this row's own language, which no C or C++ compiler takes."""
        return file.name.endswith(cls.endings) and file.suffix not in source_rule.SOURCE_SUFFIXES

    @classmethod
    def options_in(cls, file: Path) -> BuildOptions:
        """Read the options that a module's own file sets, more sources among them."""
        return BuildOptions()

    def options(self, module: Module) -> BuildOptions:
        """Return the include folders, flags, extra sources and link inputs that it adds."""
        return BuildOptions()

    def source_with_headers(self, module: Module) -> str | None:
        """Name a file that it generates, beside which headers appear for any module to include."""
        return None

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return what the module is built as: by default, an extension of all its sources."""
        own = self.options(module)
        # The user's flags and folders must be able to override the binding's.
        options = replace(own, include_dirs=()).extended(options)
        options = options.extended(others_headers(*own.include_dirs))
        options = options.extended(self.python_api())
        sources = self.source_files(module, module.files, options)
        sources[0] = sources[0]._replace(rank=Rank.LONG_COMPILE)
        for source in own.sources:
            sources.append(SourceFile(self.build.stage.name_of(source)))
        binary = module.path + self.binary_suffix
        output = f"{BINARIES_DIR}/{binary}"
        return Target(
            name=module.name,
            kind=Kind.EXTENSION,
            output=output,
            sources=tuple(sources),
            options=options,
            after=after,
            files={binary: output},
            declared_in="" if module.by_rule else module.key,
        )

    @property
    def binary_suffix(self) -> str:
        """How the name of an extension's file ends."""
        if self.build.settings.limited_api:
            return ".pyd" if os.name == "nt" else ".abi3.so"
        return self.build.toolchain.python.extension_suffix

    def python_api(self) -> BuildOptions:
        """Return the options that give Python's and NumPy's headers, and choose the limited API."""
        stage = self.build.stage
        headers = _numpy_headers(self.build.toolchain)
        if headers is not None:
            stage.mount("numpy", headers)
        else:  # The cache notes whether each include folder exists, so this one always does.
            os.makedirs(stage.path(f"{WORK_DIR}/numpy"), exist_ok=True)
        options = python_options(self.build.toolchain, stage)
        options = options.extended(others_headers(f"{WORK_DIR}/numpy"))
        if self.build.settings.limited_api:
            major, minor = self.build.settings.limited_api
            define = f"Py_LIMITED_API=0x{major:02X}{minor:02X}0000"
            return options.extended(BuildOptions(defines=(define,)))
        return options

    def source_files(
        self, module: Module, files: Sequence[Path], options: BuildOptions
    ) -> list[SourceFile]:
        """Return some of a module's files as the planner takes them, each with its own options."""
        sources = []
        for file in files:
            own = module.file_options.get(file)
            special = options.extended(own) if own else None
            sources.append(SourceFile(self.build.stage.name_of(file), module.shown(file), special))
        return sources


def others_headers(*folders: str) -> BuildOptions:
    """Return the options for headers that are not the project's, and so draw no warnings."""
    return BuildOptions(include_dirs=folders, system_include_dirs=folders)


def _numpy_headers(toolchain: Toolchain) -> Path | None:
    for numpy in toolchain.python.package_folders("numpy"):
        for core in ("_core", "core"):  # NumPy 2's folder, and NumPy 1's.
            if os.path.isdir(numpy / core / "include"):
                return numpy / core / "include"
    return None
