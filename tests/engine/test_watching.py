"""Inputs that no dependency file lists, and tools that cannot be watched."""

import os

import pytest

from support.needs import missing
from support.projects import KERNEL, plain_module, returning, run, warm_like_cold

pytestmark = pytest.mark.slow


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
    with_value(project).write({"/inc/v.h": "#define V 1\n", "/other.h": "#define V 2\n"})
    project.configure("[tool.cuwheel]\ninclude-dirs = ['inc']")
    assert project.build().value() == 1
    flags = ["-std=c++17", "-fPIC", "-O2", "-DNDEBUG", "-fvisibility=hidden"]
    run("g++", *flags, project.root / "other.h", "-o", project.root / "inc/v.h.gch")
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
    assert again.cached == []
    assert again.value() == 1
    assert "watched" in again.log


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


def test_line_information_holds_no_date(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    first = project.build(archs="75", nvcc_flags="-lineinfo")
    os.utime(project.package / "_cpp/m.cu", (1e9, 1e9))
    second = warm_like_cold(project, archs="75", nvcc_flags="-lineinfo")
    assert second.ran == []
    assert second.wheel.read_bytes() == first.wheel.read_bytes()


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


# A compiler's wrapper that defines V as the number that some C statements leave in `v`.
WRAPPER = """
#include <dlfcn.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>
int v;
int count(const char* path, const struct stat* status, int kind) { v += kind == FTW_F; return 0; }
int main(int length, char** words) {
  glob_t found;
  char define[32], *command[length + 2];
  STATEMENTS;
  sprintf(define, "-DV=%d", v);
  for (int i = 1; i <= length; i++) command[i + 1] = words[i];
  command[0] = "g++", command[1] = define;
  return execvp("g++", command);
}
"""
GO_NOTE = r"""
asm(".section .note.go.buildid,\"a\",@note; .long 4, 4, 4; .ascii \"Go\\0\\0abcd\"; .text");
"""


def wrapper(tmp_path, statements, before=""):
    (tmp_path / "wrapper.c").write_text(before + WRAPPER.replace("STATEMENTS", statements))
    run("gcc", "wrapper.c", "-ldl", "-o", "wrapper", cwd=tmp_path)
    return {"CXX": tmp_path / "wrapper"}


@pytest.mark.parametrize(
    ("statements", "before", "is_cached"),
    [
        ('glob("data/a/*", 0, 0, &found), v = found.gl_pathc', "", True),
        ('glob("data/*/*", 0, 0, &found), v = found.gl_pathc', "", False),
        ('ftw("data/", count, 8)', "", False),
        ('v = 1 + !syscall(SYS_faccessat, -100, "data/a/2", 0)', GO_NOTE, False),
    ],
    ids=["glob", "glob over folders", "ftw", "Go"],
)
def test_a_tool_that_libc_or_the_kernel_serves_unseen(
    project, tmp_path, statements, before, is_cached
):
    env = wrapper(tmp_path, statements, f"#include <sys/syscall.h>\n{before}")
    with_value(project, before="").write({"/data/a/1": ""})
    assert project.build(env).value() == 1
    built = project.write({"/data/a/2": ""}).build(env)
    assert built.value() == 2
    assert ("is not cached" not in built.log) == is_cached
