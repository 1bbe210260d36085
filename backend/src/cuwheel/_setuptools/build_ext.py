"""Build a project's targets with setuptools' own ``build_ext``, on Windows and macOS."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext

from cuwheel._bindings.cython.translator import translate_once
from cuwheel._build.leftovers import refuse_leftovers
from cuwheel._build.notices import cpu_notice
from cuwheel._build.other_systems import adapted_flags as flags
from cuwheel._build.other_systems.unlinked_stage import UnlinkedStage
from cuwheel._build.other_systems.without_nvcc import toolchain_for
from cuwheel._build.targets import ProjectTargets
from cuwheel._build.variants import with_variants
from cuwheel._console.messages import say, warn
from cuwheel._planner.compile import CXX_STANDARD, c_flags_of
from cuwheel._planner.target import Kind, SourceFile, Target
from cuwheel._planner.tools import python_options
from cuwheel._project.project import Project
from cuwheel._project.warnings import project_warnings
from cuwheel.errors import ProjectError


@contextlib.contextmanager
def built_by_setuptools(
    project: Project, distribution: Distribution, editable: bool
) -> Iterator[tuple[dict[str, Path], list[str]]]:
    """Yield each built file by its path in the wheel, and the paths of the generated ones."""
    for core in project.cmake_cores:
        raise ProjectError(
            f"{core.key}: cuwheel runs CMake on Linux only",
            f"move the table to [tool.cuwheel.linux.cmake.{core.name}]",
        )
    for warning in project_warnings(project):
        warn(warning)
    refuse_leftovers(project)
    with contextlib.ExitStack() as cleanup:
        temporary = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cuwheel-"))
        stage = UnlinkedStage(Path(temporary), project.root, cleanup)
        built = ProjectTargets(project, toolchain_for(project), stage)
        notice = cpu_notice(built)
        if notice:
            say(notice)
        for module, target in zip(built.modules, built.targets, strict=True):
            own = built.settings.shared_libraries.keys() & set(target.options.libraries)
            if own:
                raise ProjectError(
                    f"{module.key}: it links {min(own)}, and cuwheel links a project's own "
                    "libraries on Linux only",
                    "list that library's sources in this table",
                )
        for target in built.targets:
            for step in target.generators:
                translate_once(step, built.context, stage.folders)
        _BuildTargets(distribution, built, stage).build_all()
        files = {path: Path(stage.path(name)) for path, name in built.data.items()}
        for target in built.targets:
            for path, name in _files_of(target, editable):
                if os.path.exists(stage.path(name)):
                    files[path] = Path(stage.path(name))
        yield files, list(built.data)


def _files_of(target: Target, editable: bool) -> Iterator[tuple[str, str]]:
    for path, name in target.files.items():
        if target.kind is Kind.SHARED_LIBRARY:
            yield target.name, name
        elif name == target.output or not editable:
            # On Windows the limited API has no ending of its own.
            if os.name == "nt":
                path = path.replace(".abi3.so", ".pyd")
            yield path, name


class _BuildTargets(build_ext):
    """Compiles each source with its own options, and leaves the link to its base class."""

    compiler: Any

    def __init__(
        self, distribution: Distribution, built: ProjectTargets, stage: UnlinkedStage
    ) -> None:
        super().__init__(distribution)
        self._toolchain, self._stage = built.context.toolchain, stage
        self._targets = {target.name: with_variants(target, stage) for target in built.targets}
        self._objects: dict[tuple[str, ...], str] = {}

    def build_all(self) -> None:
        """Write each target's binary at its output."""
        extensions: list[Any] = [Extension(name, []) for name in self._targets]
        theirs, self.distribution.ext_modules = self.distribution.ext_modules, extensions
        try:
            self.force, self.debug = True, False
            self.ensure_finalized()
            self.run()
        finally:
            self.distribution.ext_modules = theirs

    def get_ext_fullpath(self, ext_name: str) -> str:
        """Return where a target's binary is written."""
        return self._stage.path(self._targets[ext_name].output)

    def get_export_symbols(self, ext: Any) -> list[str]:
        """List what a DLL exports beyond what its sources say: a module's ``PyInit_``."""
        is_module = self._targets[ext.name].kind is Kind.EXTENSION
        return list(super().get_export_symbols(ext)) if is_module else []  # type: ignore[no-untyped-call,unused-ignore]

    def build_extension(self, ext: Any) -> None:
        """Compile a target's sources, and link them."""
        target, toolkit = self._targets[ext.name], self._toolchain.toolkit
        options = target.options
        ext.extra_objects = []
        for part in (target, *target.links):
            for source in part.sources:
                ext.extra_objects.append(self._object(part, source))
        ext.language, ext.libraries = "c++", list(options.libraries)
        ext.library_dirs = list(map(self._stage.path, options.library_dirs))
        if toolkit:
            folders = (*toolkit.library_dirs, toolkit.root / "lib/x64")
            ext.library_dirs += [str(folder) for folder in folders]
            if any(list(folder.glob("*cudart_static.*")) for folder in folders):
                ext.libraries.append("cudart_static")
        for_both = () if self._is_msvc else options.cxx_flags  # Such as -fopenmp.
        ext.extra_link_args = self._flags([*for_both, *options.link_flags])
        super().build_extension(ext)

    @property
    def _is_msvc(self) -> bool:
        return bool(self.compiler.compiler_type == "msvc")

    def _flags(self, given: list[str]) -> list[str]:
        real = [self._stage.with_real_paths(flag) for flag in given]
        return flags.for_msvc(real) if self._is_msvc else flags.for_unix(real)

    def _object(self, target: Target, source: SourceFile) -> str:
        stage, toolkit = self._stage, self._toolchain.toolkit
        options = (source.options or target.options).extended(
            python_options(self._toolchain, stage)
        )
        folders: list[str] = []
        for name in options.include_dirs:
            folders += stage.folders(name)
        if toolkit:
            folders += [str(toolkit.include_dir), str(toolkit.include_dir / "cccl")]
            folders += [str(part / "include") for part in toolkit.pypi_parts]
        is_c = source.name.endswith(".c")
        given = c_flags_of(options) if is_c else [f"-std={CXX_STANDARD}", *options.cxx_flags]
        macros = [f"-D{define}" for define in options.defines]
        arguments = self._flags([*given, *macros])
        folders = [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]
        key = (source.name, *folders, *arguments)
        if key not in self._objects:
            say(f"cuwheel: setuptools compiles {source.subject}")
            path, number = stage.path(source.name), len(self._objects)
            if path.endswith(".cu"):  # The host compilers go by the ending.
                text = f'#include "{Path(path).as_posix()}"\n'
                path = stage.path(stage.write(f"{number}.cpp", text.encode()))
            # In a short folder, since the object's path repeats the source's.
            (self._objects[key],) = self.compiler.compile(
                [path],
                str(stage.temporary / str(number)),
                include_dirs=folders,
                extra_postargs=arguments,
            )
        return self._objects[key]
