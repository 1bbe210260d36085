"""Refuse a ``libraries`` that names a CMake table, in place of a library that it makes."""

from collections.abc import Sequence
from pathlib import Path

from cuwheel._build.cmake.arguments import PREFIX
from cuwheel._build.cmake.installs import Install
from cuwheel._engine.stage import Stage
from cuwheel._planner.target import Target
from cuwheel._project.causes import listing
from cuwheel._toolchain.folders import system_folders
from cuwheel._toolchain.parts import is_nvidia_library
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel.errors import ProjectError


def refuse_table_names(
    installs: Sequence[Install], targets: Sequence[Target], toolchain: Toolchain, stage: Stage
) -> None:
    """Say so before the linker does, whose error reads as if a system's library were missing."""
    for install in installs:
        name = install.core.name
        for target in targets:
            # CMake's shared libraries have been taken out of this list.
            if name not in target.options.libraries or not install.folder.is_dir():
                continue
            if not _may_be_found(name, target, toolchain, stage):
                raise ProjectError(
                    f"`libraries` names {name}, which is a CMake table and no library",
                    f"name the libraries that it makes: {listing(_made_by(install)) or 'none'}",
                )


def _may_be_found(name: str, target: Target, toolchain: Toolchain, stage: Stage) -> bool:
    """Whether there is a library that is called like the table."""
    folders = [Path(stage.path(folder)) for folder in target.options.library_dirs]
    folders += system_folders(toolchain.machine)
    if toolchain.host_packages:
        folders.append(toolchain.host_packages / "lib")
    if is_nvidia_library(name):
        return True
    return any(list(folder.glob(f"lib{name}.*")) for folder in folders)


def _made_by(install: Install) -> list[str]:
    names = set()
    for pattern in ("lib*.so*", "lib*.a"):
        for file in (install.folder / PREFIX).rglob(pattern):
            names.add(file.name.removeprefix("lib").partition(".")[0])
    return sorted(names)
