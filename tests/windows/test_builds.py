"""Builds under Wine, from the hook to the import. nvcc.exe is real, and MinGW plays MSVC."""

import json

import pytest

from support.projects import KERNEL, PYX, plain_module, returning
from support.wine import windows_path

pytestmark = pytest.mark.slow

COUNTER = 'static int calls; extern "C" int count() { return ++calls; }\n'
COUNT = 'extern "C" int count();\n'


def output(project, site, code, *sites, **variables):
    start = f"import site; site.addsitedir({windows_path(site)!r})\n"
    done = project.python_for_windows("-c", start + code, sites=sites, cwd=site, **variables)
    return done.stdout.strip()


def record(site):
    return json.loads(next(site.glob("*.dist-info/cuwheel.json")).read_text())["builds"]


@pytest.mark.parametrize("hook", ["build_wheel", "build_editable"])
def test_modules_and_ctypes_share_one_library(project, hook):
    project.write(
        {
            "__init__.py": '"""The package."""\r\nfrom __future__ import annotations\r\n',
            "_m.cpp": plain_module() + COUNT + returning("count()"),
            "inner/__init__.py": "",
            "inner/_m.pyx": PYX,
            "inner/_cpp/m.cpp": COUNT + returning("10 * count()"),
            "/top.cpp": plain_module("top") + COUNT + returning("100 * count()"),
            "/core.cpp": COUNTER + "int variable = 1;",
        }
    ).configure("""
        [tool.cuwheel]
        libraries = ["pkg.core"]
        modules.top.sources = ["top.cpp"]
        shared-libraries."pkg.core".sources = ["core.cpp"]
    """)
    site, _ = project.installed(hook)
    code = """if True:
        import top, ctypes, pkg.inner._m, pkg._m
        core = ctypes.CDLL(pkg.__path__[0] + "/libcore.so")
        print(pkg.__doc__, pkg._m.get(), pkg.inner._m.get(), top.get(), core.count())
    """
    assert output(project, site, code, *project.sites) == "The package. 1 20 300 4"
    assert output(project, site, "import pkg.inner._m as m; print(m.get())", *project.sites) == "10"


def test_a_library_is_loaded_for_its_initialisers(project):
    starting = '#include <stdlib.h>\nstatic int started = putenv("STARTED=yes");'
    asking = "#include <stdlib.h>\n" + returning('getenv("STARTED") != 0')
    project.write({"_m.cpp": plain_module() + asking, "/core.cpp": starting}).configure("""
        [tool.cuwheel]
        libraries = ["pkg.core"]
        shared-libraries."pkg.core".sources = ["core.cpp"]
    """)
    assert output(project, project.installed()[0], "import pkg._m as m; print(m.get())") == "1"


def test_device_code_with_rdc_in_a_module_and_in_a_library(project, nvcc_13):
    caller = "__device__ int other();\n__global__ void call(int* out) { *out = other(); }\n"
    text = 'constexpr char text[] = TEXT; static_assert(sizeof text == 9 && text[1] == 44, "");\n'
    project.write(
        {
            "_m.cpp": plain_module(),
            "_cpp/m/a.cu": caller + text + "int major();\n" + returning("major() + LIST(1)"),
            "_cpp/m/b.cu": '#include "seven.h"\n__device__ int other() { return SEVEN; }',
            "/my headers/seven.h": "#define SEVEN 7",
            "/core.cu": KERNEL.replace("value", "major"),
        }
    ).configure(r"""
        [tool.cuwheel]
        cxx-flags = ["-std=c++20", "-Wextra"]
        nvcc-flags = ["-Xcompiler", "-fPIC,-Wextra", "--use_fast_math"]
        shared-libraries."pkg.core".sources = ["core.cu"]
        [tool.cuwheel.modules."pkg._m"]
        rdc = true
        libraries = ["pkg.core"]
        include-dirs = ["my headers"]
        defines = ['TEXT="a, b\\c &"', "LIST(x)=(0, 100 * x)"]
    """)
    project.sites.append(nvcc_13)
    site, log = project.installed(CUWHEEL_ARCHS="75,90")
    assert "CUDA 13.0 at" in log
    assert record(site) == [{"cuda": "13.0", "archs": ["sm_75", "sm_90"], "shared_libraries": []}]
    assert output(project, site, "import pkg._m as m; print(m.get())") == "113"
    from cuwheel._wheelfile.contents import inspect_paths

    binaries = inspect_paths({file.name: file for file in site.glob("pkg/*.*")})
    assert binaries["_m.cp312-win_amd64.pyd"].archs == {"sm_75", "sm_90"}
    assert binaries["libpkg.core.so"].archs == {"sm_75", "sm_90"}


def test_commands_past_32_kb(project, nvcc_13):
    macros = [f"A_MACRO_WITH_A_LONG_NAME_{'X' * 60}_{number}={number}" for number in range(400)]
    last = macros[-1].partition("=")[0]
    flags = [f"/EXPORT:an_alias_{'x' * 80}_{number}=PyInit__m" for number in range(400)]
    sized = 'constexpr char text[] = TEXT; static_assert(sizeof text == 5, "");\n'
    project.write(
        {"_m.cpp": plain_module() + f"int part();\n{sized}" + returning(f"part() + {last}")}
    )
    project.write({"_cpp/m.cu": sized + returning(last, "part")})
    macros.append('TEXT="a, b"')
    project.configure(f"[tool.cuwheel]\ndefines = {macros}\nlink-flags = {flags}")
    project.sites.append(nvcc_13)
    site, _ = project.installed()
    assert output(project, site, "import pkg._m as m; print(m.get())") == "798"


def test_a_cmake_core_with_cuda(project, nvcc_13):
    project.write(
        {
            "inner/__init__.py": "",
            "inner/_m.cpp": plain_module()
            + "#include <core.h>\n"
            + returning("major() + in_archive()"),
            "/native/core.h": "int major(); int in_archive();",
            "/native/core.cu": KERNEL.replace("value", "major"),
            "/native/archive.cpp": returning(100, "in_archive"),
            "/native/CMakeLists.txt": """
                cmake_minimum_required(VERSION 3.26)
                project(core CXX CUDA)
                add_library(core SHARED core.cu)
                add_library(archive STATIC archive.cpp)
                install(TARGETS core archive)
                install(FILES core.h TYPE INCLUDE)
            """,
        }
    ).configure("""
        [tool.cuwheel]
        libraries = ["core", "archive"]
        cmake.core = { source = "native", package = "pkg" }
    """)
    project.sites.append(nvcc_13)
    site, _ = project.installed()
    assert (site / "pkg/core.dll").is_file()
    assert output(project, site, "import pkg.inner._m as m; print(m.get())") == "113"
