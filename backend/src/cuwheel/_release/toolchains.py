"""Bring the tools of a release into the user's cache, and make each cell's toolchain of them."""

import os
import shlex
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from cuwheel._build.requirements import linked_libraries
from cuwheel._project.project import Project
from cuwheel._release import posing, tool_wrapper
from cuwheel._release.arm_toolkit import arm_toolkit
from cuwheel._release.frontend import HookResult
from cuwheel._release.logs import Log
from cuwheel._release.matrix import Cell, Variant, is_foreign
from cuwheel._release.shell import search_path, step_variables
from cuwheel._settings.model import Settings
from cuwheel._settings.release_table import ReleaseSettings
from cuwheel._settings.values import CudaRequest
from cuwheel._toolchain.archs import JETSON_ARCHS, Archs, parse_archs
from cuwheel._toolchain.host import HostCompiler
from cuwheel._toolchain.host_packages import (
    host_packages,
    pkg_config_programs,
    pkg_config_variables,
)
from cuwheel._toolchain.parts import Part
from cuwheel._toolchain.portable_gcc import PortableGcc, portable_gcc
from cuwheel._toolchain.portable_python import conda_python, python_for
from cuwheel._toolchain.script_variables import NVCC_WRAPPER
from cuwheel._toolchain.static_libraries import with_static_libraries
from cuwheel._toolchain.toolchain import MACHINE_VARIABLE, Toolchain
from cuwheel._toolchain.toolkit import Toolkit, toolkit_of
from cuwheel._toolchain.toolkit_download import install_toolkit
from cuwheel.errors import ProjectError


class ReleaseTools:
    """The toolkits, compilers and Pythons of one release. Making it installs what is missing."""

    def __init__(
        self,
        cuda: Sequence[CudaRequest],
        parts: Collection[Part],
        variants: Sequence[Variant],
        settings: ReleaseSettings,
    ) -> None:
        glibc = settings.manylinux
        self._host_packages: dict[str, Path | None] = {}
        for machine in dict.fromkeys(variant.machine for variant in variants):
            # First, since a machine may lack one, and the rest is much larger.
            self._host_packages[machine] = host_packages(settings.host_requires, machine, glibc)
        self.toolkits: dict[int, Toolkit] = {}
        for request in cuda:
            # The hooks take the other parts from PyPI.
            install = install_toolkit(request, [part.name for part in parts if not part.on_pypi])
            self.toolkits[request.major] = toolkit_of(install.root / "bin/nvcc", "the release")
        here = os.uname().machine
        machines = dict.fromkeys([here, *(variant.machine for variant in variants)])
        self.gccs = {machine: portable_gcc(machine, glibc) for machine in machines}
        self.native_gcc = self.gccs[here]
        self._any_python = conda_python(variants[0].python)
        self._parts = parts
        self._script_tools: list[ScriptTools] = []

    def hook_programs(self, tree: Path, scratch: Path) -> list[Path]:
        """Return the folders for the ``PATH`` of the hooks that build one copy of the tree."""
        folders = [self._wrappers(tree, self.native_gcc, scratch), self.native_gcc.compilers_dir]
        if self._host_packages.get(self.native_gcc.machine):
            folders.append(pkg_config_programs())
        return folders

    def _wrappers(self, tree: Path, gcc: PortableGcc, scratch: Path) -> Path:
        tools = ScriptTools(tree, gcc, self._any_python, scratch)
        self._script_tools.append(tools)
        return tools.folder

    def check_scripts(self) -> None:
        """Raise the refusal of a flag that a project's build script has given to a compiler."""
        for wrappers in self._script_tools:
            wrappers.check()

    def hook_variables(self, major: int) -> Mapping[str, str]:
        """Return the variables that point the hooks, and a kept ``setup.py``, at these tools."""
        variables = {
            "CC": "gcc",
            "CXX": "g++",
            "AR": "ar",
            # Python's own commands would link its folder in as a run path.
            "LDSHARED": "gcc -pthread -shared",
            "LDCXXSHARED": "g++ -pthread -shared",
        }
        if major in self.toolkits:
            variables["CUDA_PATH"] = str(self.toolkits[major].root)
        host = self._host_packages.get(self.native_gcc.machine)
        if host:
            variables |= pkg_config_variables(host)
            variables["CPATH"] = str(host / "include")
            variables["LIBRARY_PATH"] = str(host / "lib")
            variables["CMAKE_PREFIX_PATH"] = str(host)
        return variables

    def toolchain(self, cell: Cell, project: Project, hooks: HookResult, log: Log) -> Toolchain:
        """Return what a cell is built with."""
        self.check_scripts()
        machine = cell.variant.machine
        settings = project.configuration.settings(cell.major)
        python = python_for(cell.variant.python, machine, hooks.environment)
        gcc = self.gccs[machine]
        toolkit = self.toolkits.get(cell.major)
        if toolkit:
            toolkit = replace(toolkit, import_path=python.import_path)
            if is_foreign(machine):
                toolkit = arm_toolkit(toolkit, gcc, self._parts, log)
            libraries = linked_libraries(settings.all_options())
            toolkit = with_static_libraries(toolkit, libraries, install=True)
        host = self._host_packages[machine]
        variables = step_variables() | hooks.handover.variables | pkg_config_variables(host)
        programs = [gcc.binutils_dir, hooks.environment / "bin"]
        if project.cmake_cores or any(options.pkg_config for options in settings.all_options()):
            programs.append(pkg_config_programs())
        wrappers = None
        if project.cmake_cores:
            wrappers = self._wrappers(project.root, gcc, hooks.file.parent)
        if is_foreign(machine):
            posing_programs = hooks.file.with_name(f"as-on-{machine}")
            posing.write_programs(posing_programs, machine)
            programs.append(posing_programs)
            variables["PYTHONPATH"] = posing.PYTHON_PATH
        variables["PATH"] = search_path(*programs)
        variables[MACHINE_VARIABLE] = machine
        device_code = project.has_device_code(settings) or bool(settings.generate)
        cc, cxx = (_at_home(compiler, gcc) for compiler in gcc.compilers())
        toolchain = Toolchain(
            python=python,
            machine=machine,
            toolkit=toolkit,
            archs=_archs(settings, toolkit) if toolkit and device_code else Archs(),
            cc=cc,
            cxx=cxx,
            cuda_host=cxx,
            environment=MappingProxyType(variables),
            is_release=True,
            portable_gcc=gcc,
            wrappers=wrappers,
            host_packages=host,
        )
        return toolchain.with_settings(settings).for_wheel(settings)


def _at_home(compiler: HostCompiler, gcc: PortableGcc) -> HostCompiler:
    """Have gcc find its headers by the path that started it, which is then kept out of binaries."""
    return replace(compiler, home=str(gcc.prefix), flags=("-no-canonical-prefixes",))


def _archs(settings: Settings, toolkit: Toolkit) -> Archs:
    default = ["all-major"]
    if toolkit.machine == "aarch64" and not toolkit.excludes_jetson:
        default += [code for code in JETSON_ARCHS if code in toolkit.gpu_codes]
    return parse_archs(settings.archs or ",".join(default), toolkit, "archs")


class ScriptTools:
    """The compilers that the build script or CMake gets, in one copy of the project's tree.

    Each is a small program that runs ``tool_wrapper.py``, which then starts the real one. So it
    does not matter how the script arrives at its flags, nor whether CMake or make calls them.
    """

    def __init__(self, tree: Path, gcc: PortableGcc, python: Path, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tools-", dir=scratch))
        self._refusal = self.folder / "refusal"
        # The script sees the tree by its real path.
        places = (self._refusal, tree.resolve(), gcc.prefix)
        start = [str(python), "-I", "-S", tool_wrapper.__file__, *map(str, places)]
        for name in ("gcc", "g++", "cc", "c++"):
            self._write(name, [*start, gcc.program(name)])
        self._write(NVCC_WRAPPER, start)

    def check(self) -> None:
        """Raise what a wrapper has refused. The script may have gone on without that binary."""
        if self._refusal.exists():
            message = self._refusal.read_text(encoding="utf-8")
            raise ProjectError(message, "remove it from the project's build script")

    def _write(self, name: str, command: list[str]) -> None:
        program = self.folder / name
        program.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
        program.chmod(0o755)
