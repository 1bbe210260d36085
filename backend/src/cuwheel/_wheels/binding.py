"""What a row of the binding table says, and the module that it is applied to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from cuwheel._core import source_rule
from cuwheel._core.engine.stage import WORK_DIR, Stage
from cuwheel._core.planner.target import Kind, Rank, SourceFile, Target
from cuwheel._core.settings.model import BuildOptions, Settings
from cuwheel._core.toolchain.toolchain import Toolchain
from cuwheel._wheels.staged_packages import StagedPackages


@dataclass(frozen=True)
class Module:
    """One importable module of a project. Its paths start at the project's root."""

    name: str
    binding: type["Binding"]
    file: Path
    sources: tuple[Path, ...]
    include_dirs: tuple[Path, ...]

    @property
    def package(self) -> str:
        """The dotted name of the package that holds it."""
        return self.name.rpartition(".")[0]

    @property
    def needs_nvcc(self) -> bool:
        """Whether it has device code."""
        return self.binding.needs_nvcc or any(source.suffix == ".cu" for source in self.sources)

    def shown(self, file: Path) -> str:
        """Return a file's path from the top package's folder, which is short and still unique."""
        top = self.file.parents[self.name.count(".") - 1]
        return str(file.relative_to(top) if file.is_relative_to(top) else file)


class BuildContext(NamedTuple):
    """What a binding may know of the build that it serves."""

    toolchain: Toolchain
    stage: Stage
    settings: Settings
    packages: StagedPackages


class Binding:
    """A way to make C, C++ or CUDA code importable. Each subclass is one row of the table.

    Most rows set the attributes and override ``options``. A build makes one object of each row
    that it uses.
    """

    name: ClassVar[str]
    ending: ClassVar[str]
    """How the name of a module's own file ends, such as ``.pyx``."""
    requires: ClassVar[tuple[str, ...]] = ()
    """Added to the build's requirements."""
    needs_nvcc: ClassVar[bool] = False
    precedence: ClassVar[int] = 0
    """Among the rows with one ending, the highest is asked first."""

    def __init__(self, build: BuildContext) -> None:
        self.build = build

    @classmethod
    def recognises(cls, file: Path) -> bool:
        """Whether a file that has this binding's ending is one of its modules."""
        return source_rule.has_module_name(file)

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
        stage, limited = self.build.stage, self.build.settings.limited_api
        own = self.options(module)
        # The user's flags and folders must be able to override the binding's.
        options = replace(own, include_dirs=()).extended(options)
        options = options.extended(BuildOptions(include_dirs=own.include_dirs))
        if limited:
            define = "Py_LIMITED_API=0x{:02X}{:02X}0000".format(*limited)
            options = options.extended(BuildOptions(defines=(define,)))
        sources = self.source_files(module, (module.file, *module.sources))
        sources[0] = sources[0]._replace(rank=Rank.LONG_COMPILE)
        sources += map(SourceFile, map(stage.name_of, own.sources))
        suffix = ".abi3.so" if limited else self.build.toolchain.python.extension_suffix
        binary = module.name.replace(".", "/") + suffix
        output = f"{WORK_DIR}/binaries/{binary}"
        return Target(
            name=module.name,
            kind=Kind.EXTENSION,
            output=output,
            sources=tuple(sources),
            options=options,
            after=after,
            files={binary: output},
        )

    def source_files(self, module: Module, files: Sequence[Path]) -> list[SourceFile]:
        """Return some of a module's files as the planner takes them."""
        return [SourceFile(self.build.stage.name_of(file), module.shown(file)) for file in files]
