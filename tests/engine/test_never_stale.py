"""After any change, the wheel from a warm cache is byte for byte the wheel from none."""

import os
import shutil
import time

import pytest

from support.needs import need_program
from support.projects import KERNEL, PYX, Project, plain_module, returning, run, warm_like_cold

NESTED = {
    "_m.cpp": plain_module(),
    "_cpp/m/a.cpp": '#include "outer.h"\n' + returning("INNER + EXTRA"),
    "_include/outer.h": """\
        #include "lib/inner.h"
        #if __has_include("optional.h")
        #include "optional.h"
        #endif
        #ifndef EXTRA
        #define EXTRA 0
        #endif
        """,
    "_include/lib/inner.h": '#include "leaf.h"\n',
    "_include/leaf.h": "#define INNER 1\n",
}
CYTHON = {
    "_m.pyx": """\
        from pkg.sizes cimport SIZE
        include "extra.pxi"
        def get():
            cdef int minus = -7
            return SIZE + EXTRA + minus // 2
        """,
    "sizes.pxd": "cdef enum:\n    SIZE = 10\n",
    "extra.pxi": "cdef int EXTRA = 0\n",
}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        pytest.param({"_include/leaf.h": "#define INNER 22\n"}, 22, id="a deep header"),
        pytest.param({"_cpp/outer.h": "#define INNER 3\n#define EXTRA 0\n"}, 3, id="a shadow"),
        pytest.param(
            {"_include/lib/leaf.h": "#define INNER 4\n"}, 4, id="a shadow by the includer"
        ),
        pytest.param(
            {"lib/inner.h": "#define INNER 5\n", "_include/lib/inner.h": None}, 5, id="moved"
        ),
        pytest.param({"optional.h": "#define EXTRA 5\n"}, 6, id="__has_include"),
        pytest.param(
            {"_cpp/m/a.cpp": None, "_cpp/m/b.cpp": returning(8)}, 8, id="a renamed source"
        ),
    ],
)
def test_a_change_to_cpp(project, change, expected):
    assert project.write(NESTED).build().value() == 1
    assert warm_like_cold(project.write(change)).value() == expected


def test_a_new_header_that_has_include_asks_for_through_macros(project):
    source = (
        "#define HAS(x) __has_include(x)\n#if HAS(NAME)\n#define V 2\n#else\n#define V 1\n#endif\n"
    )
    project.write({"_m.cpp": plain_module(), "name.h": '#define NAME "maybe.h"\n'})
    assert (
        project.write({"_cpp/m.cpp": '#include "name.h"\n' + source + returning("V")})
        .build()
        .value()
        == 1
    )
    assert project.write({"maybe.h": ""}).build().value() == 2


@pytest.mark.parametrize("place", ["elsewhere", "usr/src/app", "lib/site-packages/vendored"])
@pytest.mark.slow
def test_a_new_header_wherever_the_sources_lie(project, tmp_path, place):
    folder = tmp_path / place
    outside = Project(folder).write(
        {"/sub/v.cpp": '#include "sysexits.h"\n' + returning("EX_USAGE")}
    )
    project.write({"_m.cpp": plain_module()})
    project.configure(f'[tool.cuwheel.modules."pkg._m"]\nsources = ["{folder}/sub/v.cpp"]')
    assert project.build().value() == 64
    outside.write({"/sub/sysexits.h": "#define EX_USAGE 2\n"})
    assert project.build().value() == 2


def test_a_header_of_the_same_size_with_an_older_date(project):
    header = project.write(NESTED).package / "_include/leaf.h"
    os.utime(header, (1e9, 1e9))
    time.sleep(2)  # Until then a digest is not trusted.
    project.build()
    header.write_text("#define INNER 9\n")
    os.utime(header, (1e9, 1e9))
    assert warm_like_cold(project).value() == 9


def test_deleted_and_renamed_modules_and_python_files(project):
    project.write(NESTED | {"old.py": "", "_n.cpp": plain_module("_n"), "_cpp/n.cpp": returning(2)})
    assert {"pkg/old.py", "pkg/_n.so"} <= project.build().names
    project.write({"old.py": None, "new.py": "", "_n.cpp": None, "_cpp/n.cpp": None})
    names = {name for name in warm_like_cold(project).names if not name.endswith(".h")}
    assert names == {"pkg/__init__.py", "pkg/new.py", "pkg/_m.so"}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ({}, {"defines": "EXTRA=5"}),
        ({}, {"cxx_flags": "@flags.txt"}),
        ({"CXXFLAGS": "-DEXTRA=5"}, {}),
        ({"CPATH": "more"}, {}),
    ],
)
@pytest.mark.slow
def test_a_flag_set_and_then_dropped(project, env, settings):
    project.write(NESTED | {"/flags.txt": "-DEXTRA=5", "/more/optional.h": "#define EXTRA 5\n"})
    before = project.build()
    assert warm_like_cold(project, env, **settings).value() == 6
    after = project.build()
    assert after.ran == []
    assert after.wheel.read_bytes() == before.wheel.read_bytes()


def test_a_file_that_a_flag_names(project):
    project.write(NESTED | {"/flags.txt": "-DEXTRA=5"}).build(cxx_flags="@flags.txt")
    assert project.write({"/flags.txt": "-DEXTRA=6"}).build(cxx_flags="@flags.txt").value() == 7


@pytest.mark.parametrize("mode", ["rcsD", "rcsDT"], ids=["whole", "thin"])
def test_a_rebuilt_static_library(project, mode):
    project.write({"_m.cpp": plain_module()})
    library = Project(project.root.parent / "library")
    for number in (1, 2):
        library.write({"/v.cpp": returning(number)})
        for command in (["g++", "-fPIC", "-c", "v.cpp"], ["ar", mode, "libv.a", "v.o"]):
            run(*command, cwd=library.root)
        assert project.build(libraries="v", library_dirs="../library").value() == number


@pytest.mark.slow
def test_another_compiler(project):
    need_program("clang++")
    source = "#ifdef __clang__\n#define V 2\n#else\n#define V 1\n#endif\n" + returning("V")
    wrapper = project.root / "compiler"
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source})
    for name, expected in (("g++", 1), ("clang++", 2)):  # Both under one name.
        wrapper.write_text(f'#!/bin/sh\nexec {name} "$@"\n')
        wrapper.chmod(0o755)
        assert project.build({"CXX": wrapper}).value() == expected
    warm_like_cold(project, {"CXX": wrapper})


@pytest.mark.slow
def test_the_date_counts_only_where_the_code_asks_for_it(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning("__DATE__[10] - '0'")})
    assert project.build({"SOURCE_DATE_EPOCH": 1_000_000_000}).value() == 1
    later = project.build({"SOURCE_DATE_EPOCH": 1_100_000_000})
    assert later.value() == 4
    assert "c++ _m.cpp" in later.cached


@pytest.mark.slow
def test_changes_to_cython(project):
    assert project.write(CYTHON).build().value() == 6
    assert project.write({"sizes.pxd": "cdef enum:\n    SIZE = 20\n"}).build().value() == 16
    assert project.write({"extra.pxi": "cdef int EXTRA = 100\n"}).build().value() == 116
    assert project.build(cython_directives="cdivision=True").value() == 117
    assert project.build().ran == []
    project.write({"_m.pxd": "cdef int exported"})  # No file names it, and Cython finds it.
    assert "cython _m.pyx" in warm_like_cold(project).ran


@pytest.mark.slow
def test_changes_to_cuda(project, cuda12, cuda13):
    source = '#if __CUDA_ARCH__ == 750\n#include "device.cuh"\n#endif\n' + KERNEL
    project.write({"_m.pyx": PYX, "_cpp/m.cu": source, "_cpp/device.cuh": ""})
    first = project.build(cuda="13", archs="75")
    twelve = project.build(cuda="12", archs="75")
    assert twelve.value() == 12
    assert twelve.cached[:2] == ["c++ _m.pyx", "cython _m.pyx"]
    for env, archs in (({}, "80"), ({"NVCC_APPEND_FLAGS": "-Dfill=other"}, "75")):
        changed = project.build(env, cuda="13", archs=archs)
        assert changed.binary().read_bytes() != first.binary().read_bytes()
    back = project.build(cuda="13", archs="75")
    assert back.value() == 13
    assert back.ran == []
    assert back.wheel.read_bytes() == first.wheel.read_bytes()
    project.write({"_cpp/device.cuh": "#define READ_BY_THE_DEVICE_PASS_ONLY\n"})
    assert "nvcc _cpp/m.cu" in warm_like_cold(project, cuda="13", archs="75").ran


@pytest.mark.slow
def test_a_file_edited_while_it_compiles_is_not_cached(project):
    project.write(NESTED)
    # The real compiler reads the old header, and then the new one is saved.
    editing = project.root / "editing-compiler"
    editing.write_text(
        f'#!/bin/sh\n{shutil.which("g++")} "$@" || exit\n'
        'case "$*" in *a.cpp\\ -o*) [ -z "$EDIT" ] || '
        'echo "#define INNER 2" > src/pkg/_include/leaf.h;; esac\n'
    )
    editing.chmod(0o755)
    during = project.build({"CXX": editing, "EDIT": "1"})
    assert during.value() == 1
    assert "leaf.h changed during `c++ _cpp/m/a.cpp`" in during.log
    assert warm_like_cold(project, {"CXX": editing}).value() == 2
