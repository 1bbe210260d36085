"""Say a toolchain in CMake's words."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from cuwheel._build.tool_variables import (
    archs_for_tools,
    cuda_home_for,
    required_program,
    tool_variables,
)
from cuwheel._engine.recorder.own_programs import without_recorder
from cuwheel._planner.device_code import compression_flags
from cuwheel._settings.model import Settings
from cuwheel._settings.values import CpuBuild
from cuwheel._toolchain import script_variables as scripts
from cuwheel._toolchain.host import HostCompiler, allows_any_host_compiler, check_host_compiler
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._toolchain.toolkit import NVCC

PREFIX = "cuwheel-prefix"
"""The install's prefix, below ``DESTDIR``. A binary that records it names no real folder."""

# With these, FetchContent reaches what the shell reaches.
_FOR_DOWNLOADS = re.compile(r"(?i:(?:https?|all|no)_proxy)|SSL_CERT_\w+|CPM_SOURCE_CACHE")
_BINUTILS = ("AR", "RANLIB", "NM", "OBJCOPY", "OBJDUMP", "READELF", "STRIP")


class CMakeCall:
    """The programs, ``-D`` variables and environment for the CMake runs of one toolchain."""

    def __init__(self, toolchain: Toolchain, settings: Settings, root: Path, scratch: Path) -> None:
        self._toolchain = toolchain
        self._home = cuda_home_for(toolchain, settings, root, scratch)
        if self._home and toolchain.wrappers:
            wrapper = str(toolchain.wrappers / scripts.NVCC_WRAPPER)
            self._home = scripts.wrapped_home(self._home, wrapper, scratch / "cuda-for-cmake")
        # An editable install learns from ninja what was read, and need not watch CMake.
        self.variables = without_recorder(tool_variables(toolchain, settings, self._home))
        self.variables["CMAKE_INSTALL_MODE"] = "COPY"
        self.cmake = required_program(toolchain, "cmake", "a CMake core")
        self.ninja = required_program(toolchain, "ninja", "a CMake core")
        python = toolchain.python.with_packages or toolchain.python.executable
        self.defines = {
            "CMAKE_MAKE_PROGRAM": self.ninja,
            "CMAKE_BUILD_TYPE": "Debug" if toolchain.debug else "Release",
            "CMAKE_POSITION_INDEPENDENT_CODE": "ON",  # Modules link its static libraries.
            "CMAKE_INSTALL_PREFIX": f"/{PREFIX}",
            "CMAKE_INSTALL_LIBDIR": "lib",
            "CMAKE_INSTALL_RPATH_USE_LINK_PATH": "OFF" if toolchain.is_release else "ON",
            "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
            "Python_EXECUTABLE": python,
            "Python3_EXECUTABLE": python,
        }
        self.prefixes: list[Path] = []
        """Where it looks for packages and libraries."""
        self.hides_cuda = not self._home and settings.cpu_build is not CpuBuild.NEVER
        """Whether this is the CPU build of a project in which CUDA is optional."""
        self._add_compilers()
        if self._home:
            self._add_toolkit(self._home, settings)
        elif self.hides_cuda:  # Or it would find a toolkit by itself.
            self.defines["CMAKE_CUDA_COMPILER"] = "NOTFOUND"
            self.defines["CMAKE_DISABLE_FIND_PACKAGE_CUDA"] = "ON"
            self.defines["CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit"] = "ON"
        if toolchain.is_release:
            self._add_release()

    def search_defines(self, prefixes: Sequence[Path], folders: Sequence[Path]) -> dict[str, str]:
        """Return where it looks. A release sees only its own prefixes, these and ``folders``."""
        prefixes = [*prefixes, *self.prefixes]
        defines = {"CMAKE_PREFIX_PATH": ";".join(map(str, prefixes))}
        gcc, toolkit = self._toolchain.portable_gcc, self._toolchain.toolkit
        if gcc:
            roots = [*prefixes, gcc.sysroot, gcc.runtime_dir, *folders]
            roots += map(Path, self._toolchain.python.import_path)
            if toolkit:
                roots += [toolkit.root, *toolkit.pypi_parts]
            defines["CMAKE_FIND_ROOT_PATH"] = ";".join(map(str, roots))
            defines["CMAKE_FIND_ROOT_PATH_MODE_PROGRAM"] = "NEVER"
            for kind in ("INCLUDE", "LIBRARY", "PACKAGE"):
                defines[f"CMAKE_FIND_ROOT_PATH_MODE_{kind}"] = "ONLY"
        return defines

    def _path_of(self, compiler: HostCompiler) -> str:
        wrappers = self._toolchain.wrappers
        if wrappers:
            return str(wrappers / ("gcc" if compiler.language == "c" else "g++"))
        return compiler.path

    def _add_flags(self, variable: str, *flags: str) -> None:
        """Put flags before the user's. In a variable, they join those that CMake starts from."""
        words = subprocess.list2cmdline(flags) if os.name == "nt" else shlex.join(flags)
        self.variables[variable] = f"{words} {self.variables.get(variable, '')}".strip()

    def _add_compilers(self) -> None:
        toolchain = self._toolchain
        for language, compiler in (("C", toolchain.cc), ("CXX", toolchain.cxx)):
            self.defines[f"CMAKE_{language}_COMPILER"] = self._path_of(compiler)
            self._add_flags(f"{language}FLAGS", *compiler.flags, *toolchain.flags_in("CPPFLAGS"))
            launcher = toolchain.compiler_prefix or compiler.prefix
            if launcher:
                self.defines[f"CMAKE_{language}_COMPILER_LAUNCHER"] = ";".join(launcher)
        if os.name == "nt":
            self.defines["CMAKE_MSVC_RUNTIME_LIBRARY"] = "MultiThreadedDLL"  # Python's.
            self.defines["CMAKE_WINDOWS_EXPORT_ALL_SYMBOLS"] = "ON"  # As on Linux.
        elif not toolchain.debug:
            self._add_flags("LDFLAGS", "-s")

    def _add_toolkit(self, home: Path, settings: Settings) -> None:
        toolchain = self._toolchain
        toolkit, archs = toolchain.require_toolkit(), archs_for_tools(toolchain, settings)
        host = self._path_of(toolchain.cuda_host)
        flags = ["-Wno-deprecated-gpu-targets"]
        if os.name == "nt":
            flags += ["--use-local-env", "-Xcompiler=/Zc:preprocessor"]
        flags += compression_flags(toolchain, toolchain.flags_in("CUDAFLAGS"))
        self.defines |= {
            "CMAKE_CUDA_COMPILER": str(home / "bin" / NVCC),
            "CMAKE_CUDA_HOST_COMPILER": host,
            "CMAKE_CUDA_ARCHITECTURES": scripts.as_cmake_list(archs),
            "CMAKE_CUDA_RUNTIME_LIBRARY": "Shared" if toolchain.shared_runtime else "Static",
            "CUDAToolkit_ROOT": str(home),
            # The same for the older FindCUDA.
            "CUDA_TOOLKIT_ROOT_DIR": str(home),
            "CUDA_HOST_COMPILER": host,
            "CUDA_NVCC_FLAGS": ";".join([*flags, *archs.flags]),
            "CUDA_USE_STATIC_CUDA_RUNTIME": "OFF" if toolchain.shared_runtime else "ON",
        }
        self.variables["CUDAHOSTCXX"] = host
        self._add_flags("CUDAFLAGS", *flags)
        if toolchain.compiler_prefix and "ccache" in os.path.basename(toolchain.compiler_prefix[0]):
            self.defines["CMAKE_CUDA_COMPILER_LAUNCHER"] = ";".join(toolchain.compiler_prefix)
        self.prefixes += [home, toolkit.include_dir.parent]
        if os.name == "nt":
            return
        if toolkit.pypi_parts:  # CMake asks nvcc for the headers, and it knows only its own.
            for variable in ("CFLAGS", "CXXFLAGS"):
                self._add_flags(variable, f"-idirafter{home / 'include'}")
        # CMake then takes the folder for the linker's own, and keeps it out of run paths.
        self._add_flags("LDFLAGS", f"-L{home / 'lib64'}")

    def check_cuda_host(self) -> None:
        """Refuse a compiler that is too new for the toolkit, before CMake says so less clearly."""
        toolchain = self._toolchain
        flags = [value for name, value in self.variables.items() if "FLAGS" in name]
        if os.name != "nt" and toolchain.toolkit and not allows_any_host_compiler(flags):
            check_host_compiler(toolchain.cuda_host, toolchain.toolkit)

    def _add_release(self) -> None:
        toolchain, gcc = self._toolchain, self._toolchain.portable_gcc
        assert gcc is not None
        for name, value in os.environ.items():
            if _FOR_DOWNLOADS.fullmatch(name):
                self.variables[name] = value
        for name in _BINUTILS:
            self.defines[f"CMAKE_{name}"] = gcc.program(name.lower())
        for language in ("C", "CXX"):  # For link-time optimisation.
            self.defines[f"CMAKE_{language}_COMPILER_AR"] = gcc.program("gcc-ar")
            self.defines[f"CMAKE_{language}_COMPILER_RANLIB"] = gcc.program("gcc-ranlib")
        host = toolchain.host_packages
        if host:
            self.prefixes.insert(0, host)
            for variable in ("CFLAGS", "CXXFLAGS", "CUDAFLAGS"):
                self._add_flags(variable, "-isystem", str(host / "include"))
            self._add_flags("LDFLAGS", f"-L{host / 'lib'}")
            # For the programs that it builds, and then runs to build more.
            self.defines["CMAKE_EXE_LINKER_FLAGS_INIT"] = shlex.quote(f"-Wl,-rpath,{host / 'lib'}")
        if toolchain.machine != os.uname().machine:
            self.defines["CMAKE_SYSTEM_NAME"] = "Linux"
            self.defines["CMAKE_SYSTEM_PROCESSOR"] = toolchain.machine
            qemu = shutil.which(f"qemu-{toolchain.machine}")
            if qemu:
                search = f"LD_LIBRARY_PATH={gcc.runtime_dir}:{gcc.sysroot / 'lib64'}"
                self.defines["CMAKE_CROSSCOMPILING_EMULATOR"] = (
                    f"{qemu};-L;{gcc.sysroot};-E;{search}"
                )
