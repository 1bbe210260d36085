"""A project as the build sees it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cuwheel._bindings.cython import Cython
from cuwheel._bindings.placeholders import has_placeholder
from cuwheel._project.cmake_cores import find_cmake_cores
from cuwheel._project.layout import ProjectLayout
from cuwheel._project.libraries import check_library_names, find_libraries
from cuwheel._project.modules import find_modules
from cuwheel._project.packages import files_by_package
from cuwheel._scan.cython import read_cython_source
from cuwheel._scan.source_rule import is_generated_package
from cuwheel._settings.configuration import Configuration
from cuwheel._settings.model import CPU, BuildOptions, Settings
from cuwheel._settings.platforms import Platform
from cuwheel._toolchain.parts import RELOCATABLE_LIBRARIES
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._torch.extension.torch_library import refuse_unlinked, with_torch_libraries


class Project:
    """A project's packages, files, modules and shared libraries, as the tree is now.

    ``absent`` holds an error for each thing that the project names and the tree lacks. They wait
    for ``require_complete``, since a command of its ``setup.py`` may yet write those files.
    """

    def __init__(
        self,
        root: Path,
        configuration: Configuration,
        layout: ProjectLayout,
        major: int | None = None,
    ) -> None:
        self.root = root
        self.configuration = configuration
        # An editable install leaves each kernel module in the tree as a package.
        self.packages: dict[str, Path] = {}
        for name, folder in layout.packages.items():
            if not is_generated_package(root / folder):
                self.packages[name] = folder
        self.layout = replace(layout, packages=self.packages)
        self.files = files_by_package(root, self.packages)
        self.settings = settings = configuration.settings(major)
        """Without a ``major``, the settings that all majors share, with every major's modules."""
        self.modules, self.absent = find_modules(root, self.layout, self.files, settings)
        self.libraries, absent = find_libraries(root, self.layout, settings)
        self.absent += absent
        self.cmake_cores, absent = find_cmake_cores(root, self.layout, settings)
        self.absent += absent
        self.libraries, self.modules = with_torch_libraries(
            self.libraries, self.modules, root.joinpath, settings
        )
        self.compiled = [*self.libraries, *self.modules]
        """All that it builds, each after the libraries that it links."""
        check_library_names(settings, self.layout, self.compiled)
        if not self.absent:
            refuse_unlinked(self.libraries, self.modules, settings)
        self.module_files: set[Path] = set()
        for module in self.compiled:
            self.module_files.update(file for file in module.files if not has_placeholder(file))

    def for_major(self, major: int) -> "Project":
        """Return the project with only what a CUDA major, or ``CPU``, builds."""
        if not self.settings.sources_vary:
            return self
        project = Project(self.root, self.configuration, self.layout, major)
        project.require_complete()
        return project

    def for_machine(self, machine: str) -> "Project":
        """Return the project as a build for Linux on that machine sees it."""
        if not self.configuration.other_platforms:
            return self
        return Project(self.root, self.configuration.on(Platform("linux", machine)), self.layout)

    @cached_property
    def on_all_platforms(self) -> list["Project"]:
        """This project, and what each other system's or machine's table makes of it."""
        projects = [self]
        for platform in self.configuration.other_platforms:
            projects.append(Project(self.root, self.configuration.on(platform), self.layout))
        return projects

    @property
    def builds_binaries(self) -> bool:
        """Whether it has a module, a shared library or a CMake core."""
        return bool(self.compiled or self.cmake_cores)

    @cached_property
    def package_files(self) -> set[Path]:
        """The files of all packages."""
        files: set[Path] = set()
        for own in self.files.values():
            files.update(own)
        return files

    @cached_property
    def all_settings(self) -> list[Settings]:
        """The common settings, then those of each major that has a table of its own."""
        majors = self.configuration.majors
        return [self.settings, *(self.configuration.settings(major) for major in majors)]

    def settings_for(self, toolkit: Toolkit | None) -> Settings:
        """Return the settings of a build with a toolkit, or of one for the CPU."""
        return self.configuration.settings(toolkit.major if toolkit else CPU)

    def has_device_code(self, settings: Settings) -> bool:
        """Whether nvcc compiles any of its sources."""
        if any(module.needs_nvcc(settings) for module in self.compiled):
            return True
        for options in settings.all_options():
            if RELOCATABLE_LIBRARIES.intersection(options.libraries):
                return True
        return any(core.uses_cuda for core in self.cmake_cores)

    def place_in_tree(self, path_in_wheel: str) -> Path:
        """Return where an editable install puts a built file."""
        parts = path_in_wheel.split("/")
        owners = {module.package for module in self.compiled}
        for packages in (owners, self.packages):
            for depth in reversed(range(1, len(parts))):
                package = ".".join(parts[:depth])
                if package in packages:
                    return self.packages[package].joinpath(*parts[depth:])
        return self.layout.top_level.joinpath(*parts)

    def require_complete(self) -> None:
        """Refuse a project that names a source or a module that is not there."""
        if self.absent:
            raise self.absent[0]

    def all_options(self) -> Iterator[BuildOptions]:
        """Yield the options of every major, module, Cython file and extension of ``setup.py``."""
        for settings in self.all_settings:
            yield from settings.all_options()
        for file in sorted(self.package_files | self.module_files):
            if file.suffix == ".pxd" or (file in self.module_files and Cython.translates(file)):
                yield read_cython_source(self.root / file).options
        yield self.layout.their_options
