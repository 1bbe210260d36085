"""A project's CMake cores: the folders that their own ``CMakeLists.txt`` builds."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cuwheel._project import causes
from cuwheel._project.layout import ProjectLayout
from cuwheel._scan.cmake import CMakeFiles, read_cmake_folder
from cuwheel._settings.model import CMakeTable, Settings
from cuwheel._settings.tables import TOP
from cuwheel.errors import ProjectError


@dataclass(frozen=True)
class CMakeCore:
    """One table under ``[tool.cuwheel.cmake]``. Its paths start at the project's root."""

    name: str
    table: CMakeTable
    root: Path
    source: Path
    package: str

    @property
    def key(self) -> str:
        """The dotted key of its table."""
        return _key(self.name)

    @property
    def files(self) -> set[Path]:
        """All that its build is likely to read."""
        return self._read.files

    @property
    def folders(self) -> set[Path]:
        """The folders that its CMake files name."""
        return self._read.folders

    @property
    def uses_cuda(self) -> bool:
        """Whether it has CUDA code, or looks for the toolkit."""
        return self._read.uses_cuda

    @property
    def cuda_targets(self) -> set[str]:
        """NVIDIA's libraries that its CMake files name, whether or not this build links them."""
        return self._read.cuda_targets

    @cached_property
    def _read(self) -> CMakeFiles:
        return read_cmake_folder(self.root, self.source)


def find_cmake_cores(
    root: Path, layout: ProjectLayout, settings: Settings
) -> tuple[list[CMakeCore], list[ProjectError]]:
    """List the cores in the order of their tables, and errors for what is absent."""
    cores, absent = [], []
    for name, table in settings.cmake.items():
        source = Path(os.path.normpath((table.source or ".").replace("\\", "/")))
        if source.name == "CMakeLists.txt":
            source = source.parent
        package = table.package or _only_package(layout, name)
        if not (root / source / "CMakeLists.txt").is_file():
            message = f"{_key(name)}.source: {source / 'CMakeLists.txt'} does not exist"
            hint = "name the folder that holds it; if that is a git submodule, check it out"
            absent.append(ProjectError(message, hint))
        elif package not in layout.packages:
            cause = causes.why_no_package(root, layout, package)
            absent.append(ProjectError(f"{_key(name)}: there is no package {package}", cause))
        else:
            cores.append(CMakeCore(name, table, root, source, package))
    return cores, absent


def _only_package(layout: ProjectLayout, name: str) -> str:
    tops = layout.outermost_packages()
    if len(tops) != 1:
        raise ProjectError(
            f"{_key(name)}: it has no `package`, in which its shared libraries would ship",
            f"the packages are {causes.listing(tops) or 'none'}",
        )
    return tops[0]


def _key(name: str) -> str:
    return f"{TOP}.cmake.{name}"
