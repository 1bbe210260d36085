"""A stand-in for Visual Studio under Wine. setuptools, nvcc and CMake take it for real."""

import shutil
import sys
from pathlib import Path

from support.environments import once
from support.needs import need_program
from support.projects import run
from support.wine import windows_path

_HERE = Path(__file__).parent
_BIN = "VC/Tools/MSVC/14.44.35207/bin/Hostx86/x64"
_HEADERS = """
    assert.h cmath corecrt.h crtdefs.h cstdarg cstdlib ctype.h limits.h math.h new stddef.h stdio.h
    stdlib.h string.h time.h utility
"""


def visual_studio(run_folder):
    """Return the variables under which it is found."""
    folder = once(run_folder / "Program Files", _install)
    return {
        "STANDIN_PROGRAM_FILES": windows_path(folder),
        "STANDIN_VISUAL_STUDIO": windows_path(folder / "Visual Studio"),
        "STANDIN_RUNTIME": folder / "runtime.o",
    }


def _install(folder):
    gcc = need_program("x86_64-w64-mingw32-gcc")
    need_program("clang")
    need_program("ld.lld")
    studio = folder / "Visual Studio"
    vswhere = folder / "Microsoft Visual Studio/Installer/vswhere.exe"
    for each in (studio / _BIN, studio / "VC/include", studio / "VC/Auxiliary/Build"):
        each.mkdir(parents=True)
    vswhere.parent.mkdir(parents=True)
    macros = (f'-DPYTHON="{sys.executable}"', f'-DSCRIPT="{_HERE / "tools.py"}"')
    run(gcc, "-municode", *macros, _HERE / "forward.c", "-o", vswhere)
    for name in ("cl", "link", "lib", "rc", "mt"):
        shutil.copyfile(vswhere, studio / _BIN / f"{name}.exe")
    run(gcc, "-c", _HERE / "runtime.c", "-o", folder / "runtime.o")
    for name in _HEADERS.split():
        (studio / "VC/include" / name).write_text(f'#include "{_HERE / "crt.h"}"\n')
    # nvcc takes cl.exe for MSVC only where it finds this file above it.
    (studio / "VC/Auxiliary/Build/vcvarsall.bat").write_text(
        f"@set PATH={windows_path(studio / _BIN)};%PATH%\n"
        f"@set INCLUDE={windows_path(studio / 'VC/include')}\n"
        f"@set LIB={windows_path(studio / 'VC/lib')}\n",
        newline="\r\n",
    )
