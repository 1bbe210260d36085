"""MSVC, as setuptools finds it, and the files that its tools need."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from setuptools.errors import CCompilerError, PlatformError

from cuwheel._build.other_systems.adapted_flags import lost_to_msvc
from cuwheel._build.tool_variables import required_program
from cuwheel._console.messages import say
from cuwheel._settings.model import Settings
from cuwheel._setuptools.build_ext import idle_build_ext
from cuwheel._toolchain.host import HostCompiler, allows_any_host_compiler
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._wheelfile.binaries.pe import exported_names
from cuwheel.errors import CompileError, ToolchainError

_GET_MSVC = 'install Visual Studio\'s Build Tools with the workload "Desktop development with C++"'
# A command ends at 32 KB, and may hold two such lists.
_LONGEST_LIST = 8000


def set_up(compiler: Any) -> None:
    """Have one of setuptools' compilers find MSVC."""
    if compiler.initialized:
        return
    try:
        compiler.initialize()
    except (PlatformError, CCompilerError):  # Which one depends on setuptools' version.
        raise ToolchainError("MSVC was not found", _GET_MSVC) from None
    if not os.path.isabs(compiler.cc):
        is_told = os.environ.get("DISTUTILS_USE_SDK")
        hint = "with DISTUTILS_USE_SDK set, build in an x64 Native Tools Command Prompt"
        raise ToolchainError("MSVC's cl.exe was not found", hint if is_told else _GET_MSVC)
    # With /GL, an object would not show which symbols a DLL is to export.
    compiler.compile_options = [flag for flag in compiler.compile_options if flag != "/GL"]


def with_msvc(toolchain: Toolchain, compiler: Any) -> Toolchain:
    """Return the toolchain with cl.exe, and with the variables that lead nvcc and CMake to it."""
    set_up(compiler)
    variables = {
        **toolchain.environment,
        "PATH": compiler._paths,  # noqa: SLF001  # setuptools shows it in no other way.
        "INCLUDE": os.pathsep.join(type(compiler).include_dirs),
        "LIB": os.pathsep.join(type(compiler).library_dirs),
        "DISTUTILS_USE_SDK": "1",  # So that PyTorch takes these as they are.
    }
    cl = HostCompiler(compiler.cc, "c++")
    return replace(toolchain, cc=cl, cxx=cl, cuda_host=cl, environment=variables)


def described_msvc() -> str:
    """Return the path and the version of the cl.exe that a build would use."""
    compiler = idle_build_ext().compiler
    set_up(compiler)
    major, minor = _version(compiler.cc)
    return f"{compiler.cc}, MSVC {major}.{minor}"


def _version(path: str) -> tuple[int, int]:
    """Ask cl.exe for its version, such as 19.44. Its words are in the user's language."""
    done = subprocess.run([path], capture_output=True, check=False)
    found = re.search(rb"(\d\d)\.(\d\d)\.\d+", done.stderr)
    if not found:
        raise ToolchainError(f"{path} does not say which version it is", _GET_MSVC)
    return int(found[1]), int(found[2])


def check_msvc(toolchain: Toolchain, settings: Settings) -> None:
    """Refuse an MSVC that is too new for the toolkit, before nvcc does so for every file."""
    toolkit = toolchain.require_toolkit()
    flags = [value for name, value in toolchain.environment.items() if "FLAGS" in name]
    for options in settings.all_options():
        flags += options.nvcc_flags
    if allows_any_host_compiler(flags):
        return
    limit = toolkit.newest_host_compiler("msvc")  # Such as 1949, for MSVC 19.49.
    major, minor = _version(toolchain.cxx.path)
    if limit is not None and 100 * major + minor > limit:
        build_tools = f"14.{limit % 100 // 10}"
        raise ToolchainError(
            f"this is MSVC {major}.{minor}, and CUDA {toolkit.release} accepts MSVC "
            f"{limit / 100:.2f} at most",
            f"use a newer toolkit; or install the build tools {build_tools}x, run "
            f"`vcvarsall x64 -vcvars_ver={build_tools}` and set DISTUTILS_USE_SDK=1",
        )


def check_paths_for_nvcc(toolchain: Toolchain, project_root: Path) -> None:
    """Refuse a folder that nvcc cannot name. It reads its arguments in the system's code page."""
    remedies = {
        tempfile.gettempdir(): "set TEMP and TMP to a folder",
        str(project_root): "move the project to a folder",
        str(toolchain.require_toolkit().root): "install the toolkit in a folder",
    }
    for folder, remedy in remedies.items():
        try:
            folder.encode("mbcs")
        except UnicodeEncodeError:
            raise ToolchainError(
                f"nvcc cannot open {folder}, since this system's code page lacks a letter of it",
                f"{remedy} with a plain name",
            ) from None


def mention_lost_flags(settings: Settings) -> None:
    """Say which of the settings' flags MSVC does not get."""
    lost = []
    for options in settings.all_options():
        lost += lost_to_msvc((*options.cxx_flags, *options.c_flags, *options.link_flags))
    if lost:
        say(
            f"cuwheel: left out for MSVC: {' '.join(dict.fromkeys(lost))}; give its own flags, "
            "which start with /, under [tool.cuwheel.windows]"
        )


def in_response_file(words: Sequence[str], file: Path) -> list[str]:
    """Return words for cl.exe or link.exe; if they are many, the name of a file with them."""
    if len(subprocess.list2cmdline(words)) < _LONGEST_LIST:
        return list(words)
    file.write_text("\n".join(subprocess.list2cmdline([word]) for word in words), "utf-16")
    return [f"@{file}"]


def write_exports(objects: Sequence[str], file: Path, toolchain: Toolchain) -> None:
    """Write the .def file by which a DLL exports all of its objects, as a library does on Linux."""
    cmake = required_program(toolchain, "cmake", "on Windows, a shared library")
    listing = file.with_suffix(".objects")
    listing.write_text("".join(f"{name}\n" for name in objects), "utf-8")
    # What CMake itself runs for WINDOWS_EXPORT_ALL_SYMBOLS.
    run_tool([cmake, "-E", "__create_def", str(file), str(listing)], toolchain, file.name)


def import_library(dll: Path, folder: Path, toolchain: Toolchain, compiler: Any) -> str:
    """Make the file by which a DLL is linked, and return its path."""
    library = folder / f"{dll.stem}.lib"
    if not library.exists():
        with dll.open("rb") as stream:

            def read_at(offset: int, length: int) -> bytes:
                stream.seek(offset)
                return stream.read(length)

            lines = [f"LIBRARY {dll.name}", "EXPORTS", *exported_names(read_at), ""]
        definition = library.with_suffix(".def")
        definition.write_text("\n".join(lines), "utf-8")
        command = [compiler.lib, "/nologo", "/MACHINE:X64", f"/DEF:{definition}", f"/OUT:{library}"]
        run_tool(command, toolchain, dll.name)
    return str(library)


def run_tool(command: Sequence[str], toolchain: Toolchain, subject: str) -> None:
    """Run a program that prints its own errors."""
    if subprocess.run(command, env=toolchain.environment, check=False).returncode:
        raise CompileError(f"{Path(command[0]).stem} failed on {subject}; the cause is above")
