import shlex

import pytest

from cuwheel._settings.flag_paths import libraries_in, paths_in, with_paths_replaced
from support.projects import plain_module, returning

H, L, F = "HEADER_FOLDER", "LIBRARY_FOLDER", "OTHER"


@pytest.mark.parametrize(
    ("flags", "role"),
    [
        *((f, H) for f in ("-I../x", "-I ../x", "-I=../x", "-isystem../x", "-iquote ../x")),
        *((f, H) for f in ("--include-path=../x", "--system-include ../x", "-idirafter ../x")),
        *((f, H) for f in ("-Wp,-I,../x", "-Xcompiler=-O2,-I../x", "-Xcompiler -g,-I../x")),
        *((f, L) for f in ("-L../x", "--library-path ../x", "-Wl,-L,../x")),
        ("-Xlinker -L -Xlinker ../x", L),
        *((f, F) for f in ("-include ../x", "--pre-include=../x", "@../x", "../x", "-T../x")),
        *((f, F) for f in ("-Wl,--version-script=../x", "-Wl,--version-script,../x")),
        *((f, F) for f in ("-specs=../x", "-Xlinker --version-script=../x", "-Wl,@../x")),
    ],
)
def test_every_spelling_of_a_path(flags, role):
    words = ["-O2", *shlex.split(flags), "-g"]
    assert [(each.role.name, each.path) for each in paths_in(words)] == [(role, "../x")]
    assert with_paths_replaced(words, str.upper) == [w.replace("../x", "../X") for w in words]


@pytest.mark.parametrize("flags", ["-DP=../x", "-D P=../x", "-Wl,-rpath,../x", "-l x", "-I"])
def test_macros_run_paths_and_libraries_are_no_paths(flags):
    assert list(paths_in(shlex.split(flags))) == []


@pytest.mark.slow
def test_dot_dot_is_the_projects_parent_for_every_tool(project):
    beside = {
        "/../one.h": "#define ONE 1\n",
        "/../inc/ten.h": "#define TEN 10\n",
        "/../hundred.pxi": "cdef int hundred = 100\n",
        "/../flags.txt": "-I../inc",
        "/../exports.map": "{ global: PyInit_*; local: *; };",
    }
    top = '#include "../one.h"\n#include <ten.h>\n' + returning("ONE + TEN")
    pyx = 'include "../../../hundred.pxi"\ndef get(): return hundred\n'
    project.write(beside | {"/top.cpp": top, "_m.cpp": plain_module(), "_c.pyx": pyx})
    project.configure("""
        [tool.cuwheel]
        cxx-flags = ["@../flags.txt", "-O0"]
        link-flags = ["-Wl,--version-script=../exports.map"]
        modules."pkg._m".sources = ["top.cpp"]
    """)
    built = project.build()
    assert built.value() == 11
    assert built.value("pkg._c") == 100
    built = project.write({"/../hundred.pxi": "cdef int hundred = 200\n"}).build()
    assert built.value("pkg._c") == 200
    assert project.write({"/../one.h": "#define ONE 2\n"}).build().value() == 12


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("-lm -L. -l z", ["m", "z"]),
        ("-Wl,--as-needed,-lcublas -Xlinker -lm", ["cublas", "m"]),
        ("-l:libm.a", [":libm.a"]),
        ("-lineinfo libm.a", []),
    ],
)
def test_libraries_in_flags(flags, names):
    assert libraries_in(flags.split()) == names
