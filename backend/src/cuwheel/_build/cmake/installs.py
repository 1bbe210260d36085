"""Bring each CMake core into a private prefix, once for all the builds that can share it."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._build.cmake.arguments import PREFIX, CMakeCall
from cuwheel._build.cmake.kept_folder import BuildRecord, kept_place, locked, signature_of
from cuwheel._build.cmake.reads import CMakeReads
from cuwheel._build.cmake.run import CMakeError, CMakeRun, cmake_label
from cuwheel._console.messages import say
from cuwheel._engine.jobs import budget_for
from cuwheel._planner.diagnosis import NOT_IN_A_RELEASE
from cuwheel._project.cmake_cores import CMakeCore
from cuwheel._settings.model import Settings
from cuwheel._toolchain.parts import part_with_header, part_with_library
from cuwheel._toolchain.toolchain import Toolchain

# Compilers read these by themselves, so ninja sees no change in a command.
_READ_BY_COMPILERS = re.compile(r"CPATH|C\w*_INCLUDE_PATH|LIBRARY_PATH|NVCC_\w+|SOURCE_DATE_EPOCH")
_MISSING_PART = re.compile(r"CUDA::(\w+)|CUDA_(\w+)_LIBRARY|cannot find -l(\w+)|(\w+\.h): No such")
_MISSING_PACKAGE = re.compile(
    r"Could NOT find|Could not find|required packages? w\w+ not found|NOTFOUND|cannot find -l"
    r"|\.h\w*: No such file"
)
_MISSING_SOURCE = re.compile(r"Cannot find source|does not exist|not an existing|cannot find")
_IN_A_SOURCE = re.compile(r"(?::\d+:\d+|\(\d+\)): error")


class Install(NamedTuple):
    """What CMake has made of a core."""

    core: CMakeCore
    folder: Path
    """``DESTDIR``, which holds the prefix."""
    reads: CMakeReads
    private: Collection[Path] = ()
    """The files that it read and that the project keeps to itself, by paths from its root."""


PrivateAmong = Callable[[Collection[Path]], Collection[Path]]


class CMakeInstalls:
    """Builds cores for the orders of one run. What they install lasts until ``cleanup`` ends."""

    def __init__(
        self,
        cleanup: contextlib.ExitStack,
        may_build: bool = True,
        private_among: PrivateAmong | None = None,
    ) -> None:
        self._private_among = private_among
        self._cleanup = cleanup
        self._may_build = may_build
        self._made: dict[tuple[str, str | None], list[Install]] = {}

    def of(
        self,
        cores: Sequence[CMakeCore],
        defines: Mapping[str, Mapping[str, str]],
        toolchain: Toolchain,
        settings: Settings,
    ) -> list[Install]:
        """Return each core's install, with the ``defines`` of its name. Pythons share them."""
        release = toolchain.toolkit.release if toolchain.toolkit else None
        key = (toolchain.machine, release)
        if not cores or key in self._made:
            return self._made.get(key, [])
        temporary = tempfile.TemporaryDirectory(prefix="cuwheel-cmake-")
        scratch = Path(self._cleanup.enter_context(temporary)).resolve()
        call = CMakeCall(toolchain, settings, cores[0].root, scratch) if self._may_build else None
        installs: list[Install] = []
        self._made[key] = installs
        for core in cores:
            folder = scratch / core.name
            if not (toolchain.is_release or toolchain.by_setuptools):
                folder = kept_place(settings, core.root, core.name, *key) or folder
            if call is None:  # A plan goes by what the last build has installed.
                installs.append(Install(core, folder / "install", CMakeReads(core.root)))
                continue
            if folder.parent != scratch:
                self._cleanup.enter_context(locked(folder))
            given = _CoreInputs(call, defines[core.name], list(installs), toolchain, settings)
            install = _install(core, folder, given)
            if self._private_among:
                install = install._replace(private=self._private_among(install.reads.own_files))
            installs.append(install)
        return installs


class _CoreInputs(NamedTuple):
    """What one core is built with."""

    call: CMakeCall
    defines: Mapping[str, str]
    earlier: Sequence[Install]
    toolchain: Toolchain
    settings: Settings


def _install(core: CMakeCore, folder: Path, given: _CoreInputs) -> Install:
    call, toolchain = given.call, given.toolchain
    cuda = f" and CUDA {toolchain.toolkit.release}" if toolchain.toolkit and core.uses_cuda else ""
    say(f"cuwheel: CMake builds {core.name} for {toolchain.machine}{cuda}")
    if core.uses_cuda:
        call.check_cuda_host()
    build, destination = folder / "build", folder / "install"
    record = BuildRecord(
        build, _unseen_by_ninja(core, toolchain), [str(file) for file in core.files]
    )
    run = CMakeRun(core, call, build, cmake_label(core, toolchain))
    shutil.rmtree(destination, ignore_errors=True)
    try:
        run.configure(_all_defines(core, folder, given))
        try:
            run.build(budget_for(given.settings.jobs).steps)
        finally:
            files_read = run.files_read()
            record.write(files_read)
        run.install(destination)
    except CMakeError as error:
        raise CMakeError(error.message, _remedy(core, error.message, toolchain)) from None
    reads = run.own_reads()
    reads.files |= files_read
    return Install(core, destination, reads)


def _all_defines(core: CMakeCore, folder: Path, given: _CoreInputs) -> dict[str, str]:
    """Return cuwheel's variables, and then the table's, which win."""
    named = []
    for value in given.defines.values():
        named += [Path(item) for item in value.split(";") if os.path.isabs(item)]
    prefixes = [install.folder / PREFIX for install in given.earlier]
    defines = given.call.defines | given.call.search_defines(prefixes, [core.root, folder, *named])
    if os.name == "nt":  # CMake writes some of these into files where a backslash is an escape.
        defines = {name: value.replace("\\", "/") for name, value in defines.items()}
    for name, value in given.defines.items():
        if name == "CMAKE_PREFIX_PATH":
            value = f"{value};{defines[name]}"
        defines[name] = value
    return defines


def _unseen_by_ninja(core: CMakeCore, toolchain: Toolchain) -> list[object]:
    """List the facts that change what is built without changing any of ninja's commands."""
    programs: list[str | Path] = [toolchain.cc.path, toolchain.cxx.path, toolchain.cuda_host.path]
    if toolchain.toolkit:
        programs += toolchain.toolkit.programs
    facts: list[object] = [str(core.source), core.table.targets]
    facts += [(str(program), signature_of(program)) for program in programs]
    for name, value in sorted(toolchain.environment.items()):
        if _READ_BY_COMPILERS.fullmatch(name):
            facts.append((name, value))
    return facts


def _remedy(core: CMakeCore, log: str, toolchain: Toolchain) -> str:
    toolkit = toolchain.toolkit
    for found in _MISSING_PART.finditer(log):
        name = found[found.lastindex or 0]  # The group of the alternative that has matched.
        part = part_with_library(name) or part_with_header(name)
        if part and part.libraries and toolkit and not toolkit.library(part.libraries[0]):
            return (
                f'the toolkit lacks {part.name}: add "{part.libraries[0]}" to `libraries` in this '
                f"table; without isolation, run `cuwheel toolkit install {toolkit.release} --with "
                f"{part.name}`"
            )
    if "__has_construct" in log:
        return "nvcc cannot read this gcc's C++ library as C++11; have CMake ask for C++14 or later"
    in_sdist = "it is built from the sdist, so list in MANIFEST.in any file that it misses"
    if toolchain.is_release and _MISSING_PACKAGE.search(log):
        return f"{NOT_IN_A_RELEASE}; and {in_sdist}"
    if (core.root / "PKG-INFO").exists() and _MISSING_SOURCE.search(log):
        return in_sdist
    if _IN_A_SOURCE.search(log):
        return ""  # No option of CMake's would help.
    return (
        "set CMake's options with `defines` in this table, and choose what to build with `targets`"
    )
