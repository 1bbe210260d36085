"""Find which of NVIDIA's libraries and headers a project names, and its toolkit lacks."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._build.cmake.installs import Install
from cuwheel._build.requirements import linked_libraries
from cuwheel._engine.stage import Stage
from cuwheel._planner.target import Target
from cuwheel._project.included_files import Includes
from cuwheel._project.project import Project
from cuwheel._toolchain.folders import system_folders
from cuwheel._toolchain.parts import (
    is_nvidia_library,
    part_with_header,
    part_with_library,
    remedy_for,
)
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._torch.matching_toolkit import lacks_included_parts

_ATEN_CONTEXT = ("ATen/cuda/CUDAContext.h", "ATen/cuda/CUDAContextLight.h")
_SYSTEM_HEADERS = ("/usr/local/include", "/usr/include")


class Planned(NamedTuple):
    """A build that has not run, by the engine or by setuptools."""

    project: Project
    toolchain: Toolchain
    stage: Stage
    targets: Sequence[Target]
    installs: Sequence[Install]


class Lack(NamedTuple):
    """One part that is not there."""

    part: str
    needed_by: str
    remedy: str


def lacking_parts(build: Planned) -> list[Lack]:
    """List what is lacking, each part once. A header under an ``#if`` is not counted."""
    toolkit = build.toolchain.toolkit
    if toolkit is None:
        return []
    lacks: dict[str, Lack] = {}
    found = list(_lacking_libraries(build, toolkit))
    found += _lacking_headers(build, toolkit)
    found += _lacking_for_cmake(build, toolkit)
    for lack in found:
        lacks.setdefault(lack.part, lack)
    return list(lacks.values())


def _lacking_libraries(build: Planned, toolkit: Toolkit) -> Iterator[Lack]:
    settings = build.project.settings_for(toolkit)
    tables = [*settings.all_options(), *(target.options for target in build.targets)]
    folders = [*system_folders(toolkit.machine), *_folders_in(build, "LIBRARY_PATH")]
    for target in build.targets:
        folders += [Path(build.stage.path(name)) for name in target.options.library_dirs]
    in_settings: set[str] = set()
    for options in settings.all_options():
        in_settings.update(options.libraries)
    for name in sorted(linked_libraries(tables) - settings.shared_libraries.keys()):
        if not is_nvidia_library(name) or toolkit.library(name):
            continue
        if any(_holds_library(folder, name) for folder in folders):
            continue
        part = part_with_library(name)
        if part is None:
            remedy = (
                "add its package from PyPI to build-requires under "
                f"[tool.cuwheel.cu{toolkit.major}], or its folder to `library-dirs`"
            )
        elif part.on_pypi and name in in_settings:
            remedy = "a build with isolation takes it from PyPI by itself"
            if os.name != "nt":
                command = f"cuwheel toolkit install {toolkit.release} --with {part.name}"
                remedy += f"; for one without, run `{command}`"
        else:
            remedy = remedy_for(part, toolkit.release)
        yield Lack(part.name if part else name, f"the project links {name}", remedy)


def _holds_library(folder: Path, name: str) -> bool:
    return any(folder.glob(f"lib{name}.*")) or (folder / f"{name}.lib").exists()


def _lacking_headers(build: Planned, toolkit: Toolkit) -> Iterator[Lack]:
    project, torch = build.project, build.toolchain.torch
    includes = Includes(project, certain=True)
    includes.note_flags(["-DCUWHEEL_WITH_CUDA"])
    sources = project.for_major(toolkit.major).module_files
    includes.follow(file for file in sorted(sources) if (project.root / file).is_file())
    folders = [*toolkit.include_dirs, *map(Path, _SYSTEM_HEADERS), *_folders_in(build, "CPATH")]
    for target in build.targets:
        folders += [Path(build.stage.path(name)) for name in target.options.include_dirs]
    for header, user in sorted(includes.others.items()):
        needed_by = f"{user} includes {header}"
        part = part_with_header(header)
        if part and not any((folder / header).exists() for folder in folders):
            yield Lack(part.name, needed_by, remedy_for(part, toolkit.release))
        elif torch and header in _ATEN_CONTEXT and lacks_included_parts(toolkit):
            remedy = f"run `cuwheel toolkit install {toolkit.release} --torch {torch.release}`"
            if os.name == "nt":
                remedy = "install the whole toolkit, or conda-forge's cuda-libraries-dev"
            yield Lack("the headers of cuBLAS, cuSOLVER and cuSPARSE", needed_by, remedy)


def _lacking_for_cmake(build: Planned, toolkit: Toolkit) -> Iterator[Lack]:
    for install in build.installs:
        core = install.core
        for name in sorted(core.cuda_targets):
            part = part_with_library(name)
            if part and part.on_pypi and not toolkit.library(name):
                remedy = f'if its build needs that, add "{name}" to `libraries` in [{core.key}]'
                yield Lack(part.name, f"the CMake files of {core.name} name CUDA::{name}", remedy)


def _folders_in(build: Planned, variable: str) -> list[Path]:
    """Return the folders in a variable that compilers search."""
    value = build.toolchain.environment.get(variable, "")
    return [Path(entry) for entry in value.split(os.pathsep) if entry]
