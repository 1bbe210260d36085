"""After any change, the wheel from a warm cache is byte for byte the wheel from none."""

import os
import shutil
import time

import pytest

from support.needs import missing, need_program
from support.projects import KERNEL, PYX, Project, plain_module, returning, run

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


def warm_like_cold(project, env=None, **settings):
    warm = project.build(env, **settings)
    cold = project.build(env, **settings, cache="off")
    assert cold.cached == []
    assert warm.wheel.read_bytes() == cold.wheel.read_bytes()
    return warm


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
def test_a_flag_set_and_then_dropped(project, env, settings):
    project.write(NESTED | {"/flags.txt": "-DEXTRA=5", "/more/optional.h": "#define EXTRA 5\n"})
    before = project.build()
    assert warm_like_cold(project, env, **settings).value() == 6
    after = project.build()
    assert (after.ran, after.wheel.read_bytes()) == ([], before.wheel.read_bytes())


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


def test_the_date_counts_only_where_the_code_asks_for_it(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning("__DATE__[10] - '0'")})
    assert project.build({"SOURCE_DATE_EPOCH": 1_000_000_000}).value() == 1
    later = project.build({"SOURCE_DATE_EPOCH": 1_100_000_000})
    assert (later.value(), "c++ _m.cpp" in later.cached) == (4, True)


def test_changes_to_cython(project):
    assert project.write(CYTHON).build().value() == 6
    assert project.write({"sizes.pxd": "cdef enum:\n    SIZE = 20\n"}).build().value() == 16
    assert project.write({"extra.pxi": "cdef int EXTRA = 100\n"}).build().value() == 116
    assert project.build(cython_directives="cdivision=True").value() == 117
    assert project.build().ran == []
    project.write({"_m.pxd": "cdef int exported"})  # No file names it, and Cython finds it.
    assert "cython _m.pyx" in warm_like_cold(project).ran


def test_changes_to_cuda(project, cuda12, cuda13):
    source = '#if __CUDA_ARCH__ == 750\n#include "device.cuh"\n#endif\n' + KERNEL
    project.write({"_m.pyx": PYX, "_cpp/m.cu": source, "_cpp/device.cuh": ""})
    first = project.build(cuda="13", archs="75")
    twelve = project.build(cuda="12", archs="75")
    assert (twelve.value(), twelve.cached[:2]) == (12, ["c++ _m.pyx", "cython _m.pyx"])
    for env, archs in (({}, "80"), ({"NVCC_APPEND_FLAGS": "-Dfill=other"}, "75")):
        changed = project.build(env, cuda="13", archs=archs)
        assert changed.binary().read_bytes() != first.binary().read_bytes()
    back = project.build(cuda="13", archs="75")
    assert (back.value(), back.ran, back.wheel.read_bytes()) == (13, [], first.wheel.read_bytes())
    project.write({"_cpp/device.cuh": "#define READ_BY_THE_DEVICE_PASS_ONLY\n"})
    assert "nvcc _cpp/m.cu" in warm_like_cold(project, cuda="13", archs="75").ran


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
    assert (during.value(), "leaf.h changed during `c++ _cpp/m/a.cpp`" in during.log) == (1, True)
    assert warm_like_cold(project, {"CXX": editing}).value() == 2


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def with_value(project, expression="V", before='#include "v.h"\n'):
    return project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": before + returning(expression)})


def test_a_pxd_in_an_absolute_folder(project, tmp_path):
    project.write({"_m.pyx": "# distutils: language = c\nfrom q.k cimport V\ndef get(): return V"})
    (tmp_path / "pxds/q").mkdir(parents=True)
    for name, number in (("k.pxd", 1), ("k.pxd", 2), ("k.cython-30.pxd", 3)):
        (tmp_path / "pxds/q" / name).write_text(f"cdef enum:\n    V = {number}\n")
        built = project.build({"CFLAGS": "-O0"}, include_dirs=str(tmp_path / "pxds"))
        assert built.value() == number
    project.write({"unrelated.py": ""})
    assert project.build({"CFLAGS": "-O0"}, include_dirs=str(tmp_path / "pxds")).ran == []


@pytest.mark.parametrize("flags", ["-MMD", "-MD -MF other.d -MP", "-Wp,-MMD,other.d"])
def test_the_users_own_dependency_flags_hide_nothing(project, flags):
    with_value(project, before="#include <v.h>\n")
    for number in (1, 2):
        project.write({"/third/v.h": f"#define V {number}\n"})
        assert project.build({"CXXFLAGS": f"{flags} -isystem third"}).value() == number


def test_twin_headers_under_pragma_once(project):
    twin = '#pragma once\n#include "add.h"\n'
    project.write({"a/k.h": twin, "a/add.h": "1\n", "b/k.h": twin, "b/add.h": "+ 10\n"})
    with_value(project, '\n#include "a/k.h"\n#include "b/k.h"\n', before="")
    for date, expected in ((1e9, 1), (1.5e9, 11), (1e9, 1)):  # gcc's own rule.
        os.utime(project.package / "a/k.h", (1e9, 1e9))
        os.utime(project.package / "b/k.h", (date, date))
        assert project.build().value() == expected
    assert project.write({"b/k.h": "#pragma once\n+ 20\n"}).build().value() == 21


def test_a_link_that_changes_while_the_compiler_runs(project, tmp_path):
    with_value(project).write({"/../a/v.h": "#define V 1\n", "/../b/v.h": "#define V 2\n"})
    (tmp_path / "current").symlink_to("a")
    swap = f'case "$*" in *_cpp/m.cpp*) ln -sfn b {tmp_path}/current;; esac'
    env = {"CXX": script(tmp_path / "swapping", f'g++ "$@" || exit\n{swap}')}
    values = [project.build(env, include_dirs="../current").value() for _ in range(2)]
    assert values == [1, 2]


def test_what_only_the_assembler_reads(project):
    embedded = 'asm(".data\\n.local byte\\nbyte: .incbin \\"src/pkg/byte.bin\\"\\n.text");\n'
    with_value(project, "byte", embedded + 'extern "C" [[gnu::visibility("hidden")]] char byte;\n')
    assert [project.write({"byte.bin": bytes([n])}).build().value() for n in (1, 2)] == [1, 2]


def test_a_response_file_that_another_names(project):
    with_value(project, before="").write({"/outer.txt": "@inner.txt"})
    for number in (1, 2):
        project.write({"/inner.txt": f"-DV={number}"})
        assert project.build(cxx_flags="@outer.txt").value() == number


def test_a_precompiled_header_that_appears(project):
    with_value(project).write({"_cpp/v.h": "#define V 1\n", "/other.h": "#define V 2\n"})
    assert project.build().value() == 1
    flags = ["-std=c++17", "-fPIC", "-O2", "-DNDEBUG", "-fvisibility=hidden"]
    run("g++", *flags, project.root / "other.h", "-o", project.package / "_cpp/v.h.gch")
    assert warm_like_cold(project).value() == 2


def test_all_that_a_wrapper_script_reads(project, tmp_path):
    with_value(project, before="")
    inner, number = tmp_path / "inner", tmp_path / "number"
    env = {"CXX": script(tmp_path / "outer", f'exec {inner} "$@"'), "MORE": "0"}
    script(inner, 'exec g++ -DV=1 "$@"')
    assert project.build(env).value() == 1
    assert project.build(env).ran == []
    script(inner, f'exec g++ "-DV=$(cat {number}) + $MORE" "$@"')
    for text, more, expected in (("2", 0, 2), ("3", 0, 3), ("3", 10, 13)):
        number.write_text(text)
        assert project.build(env | {"MORE": more}).value() == expected


def test_a_new_program_earlier_on_path(project, tmp_path):
    with_value(project, "1", "")
    (tmp_path / "bin").mkdir()
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    project.build()
    assert project.build(env).ran == []
    script(tmp_path / "bin/as", "echo error: the other assembler; exit 1")
    assert "the other assembler" in project.failure(env)


@pytest.mark.parametrize("macro", ["__TIME__", "__DATE__", "__TIMESTAMP__", "JOIN(__TI, ME__)"])
def test_a_step_that_reads_the_clock_is_not_cached_and_the_plan_says_why(project, macro):
    with_value(project, f"{macro}[0]", "#define JOIN(a, b) a##b\n").build()
    again = project.build()
    assert "`c++ _cpp/m.cpp` is not cached: cc1plus read the clock" in again.log
    reasons = {step["step"]: step["reason"] for step in project.plan()["steps"]}
    assert reasons["c++ _cpp/m.cpp"] == "it cannot be cached: cc1plus read the clock"
    assert reasons["c++ _m.cpp"] is None


@pytest.mark.parametrize("how", ["static", "static inside", "cleared variables"])
def test_a_tool_that_cannot_be_watched_is_not_cached(project, tmp_path, how):
    code = '#include <unistd.h>\nint main(int n, char** w) { return execvp(w[0] = "g++", w); }'
    (tmp_path / "static.c").write_text(code)
    run("gcc", "-static", tmp_path / "static.c", "-o", tmp_path / "static")
    compiler = {
        "static": tmp_path / "static",
        "static inside": script(tmp_path / "one", f'exec {tmp_path}/static "$@"'),
        "cleared variables": script(tmp_path / "two", 'exec env -i PATH="$PATH" g++ "$@"'),
    }[how]
    with_value(project, "1", "").build({"CXX": compiler})
    again = project.build({"CXX": compiler})
    assert (again.cached, again.value(), "watched" in again.log) == ([], 1, True)


@pytest.mark.parametrize("variable", ["OCG_FLAGS", "PTXAS_FLAGS"])
def test_nvccs_own_variables(project, cuda13, variable):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL}).build(archs="75")
    assert "nvcc _cpp/m.cu" in project.build({variable: "-O0"}, archs="75").ran
    assert project.build({"UNRELATED": "1"}, archs="75").ran == []


def test_a_variable_that_nvccs_shell_expands_in_an_options_file(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": returning("V"), "/more.txt": "-DV=$N"})
    for number in (1, 2):
        built = project.build({"N": number}, archs="75", nvcc_flags="--options-file=more.txt")
        assert built.value() == number


def test_line_information_holds_the_sources_dates(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    project.build(archs="75", nvcc_flags="-lineinfo")
    os.utime(project.package / "_cpp/m.cu", (1e9, 1e9))
    assert "nvcc _cpp/m.cu" in warm_like_cold(project, archs="75", nvcc_flags="-lineinfo").ran


def test_a_launcher_that_adds_a_flag(project, tmp_path):
    with_value(project, before="#ifndef V\n#define V 1\n#endif\n")
    adding = script(tmp_path / "adding", 'flag=$1; shift; exec "$@" $flag')
    launchers = ["", f"{adding} -DV=2", f"{adding} -DV=3", ""]
    assert [project.build({"CUWHEEL_LAUNCHER": each}).value() for each in launchers] == [1, 2, 3, 1]


@pytest.mark.parametrize("folder", ["include", ".cuwheel-deps"])
def test_a_header_whose_name_starts_like_the_work_folder(project, folder):
    # From .cuwheel/generated/pkg/, where Cython's output lies, this leads to the project's root.
    pyx = f'# distutils: language = c\ncdef extern from "../../../{folder}/v.h":\n    int V\n'
    project.write({"_m.pyx": pyx + "def get(): return V"})
    for number in (1, 2):
        project.write({f"/{folder}/v.h": f"#define V {number}\n"})
        assert project.build({"CFLAGS": "-O0"}).value() == number


def test_a_program_on_a_path_that_is_spelled_oddly(project, tmp_path):
    with_value(project, before="")
    outer = script(tmp_path / "outer", 'exec inner "$@"')
    for number in (1, 2):
        (tmp_path / str(number)).mkdir()
        script(tmp_path / f"{number}/inner", f'exec g++ -DV={number} "$@"')
        env = {"CXX": outer, "PATH": f"{tmp_path}//{number}/:{os.environ['PATH']}"}
        assert project.build(env).value() == number


def test_a_preloaded_sanitizer_stays_first(project):
    asan = run("gcc", "-print-file-name=libasan.so").stdout.strip()
    if not os.path.isabs(asan):
        missing("gcc has no libasan")
    env = {"LD_PRELOAD": asan, "ASAN_OPTIONS": "detect_leaks=0"}
    assert with_value(project, "1", "").build(env).value() == 1
    assert project.build(env).ran == []
