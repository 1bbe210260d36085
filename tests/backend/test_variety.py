"""The ways in which real projects differ."""

import os
import shutil
import sys

import pytest

from support.environments import cuwheel_wheel, make_venv, newest_python
from support.needs import missing, need_module
from support.projects import KERNEL, PYX, Built, Project, plain_module, returning, run

SIMPLE = {"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)}


@pytest.mark.parametrize(
    ("package", "toml", "module"),
    [
        ("pkg", "", "pkg._m"),
        ("src/space/pkg", "", "space.pkg._m"),
        ("space/pkg", "[tool.setuptools.packages.find]\ninclude = ['space.*']", "space.pkg._m"),
        ("lib", "[tool.setuptools]\npackages = ['pkg']\npackage-dir = {pkg = 'lib'}", "pkg._m"),
    ],
)
def test_layouts(tmp_path, package, toml, module):
    project = Project(tmp_path / "project", package=package).configure(toml)
    cimport = f"from {module.removesuffix('._m')}.sizes cimport SIZE\ndef get():\n    return SIZE\n"
    built = project.write({"_m.pyx": cimport, "sizes.pxd": "cdef enum:\n    SIZE = 4\n"}).build()
    assert (built.value(module), "space/__init__.py" in built.names) == (4, False)


def test_a_subpackage_sees_its_parents_headers_and_an_excluded_one_is_left_alone(project):
    project.write({"_include/top.h": "#define TOP 8\n", "a/__init__.py": "", "a/b/__init__.py": ""})
    project.write(
        {"a/b/_m.cpp": plain_module(), "a/b/_cpp/m.cpp": "#include <top.h>\n" + returning("TOP")}
    )
    project.write({"tests/__init__.py": "", "tests/_broken.pyx": "!", "tests/x.h": ""})
    project.configure("[tool.setuptools.packages.find]\nwhere = ['src']\nexclude = ['*.tests']")
    built = project.build()
    assert (built.value("pkg.a.b._m"), [n for n in built.names if "tests" in n]) == (8, [])


def test_header_comments_in_a_file_with_a_bom_and_crlf(project):
    pyx = """\
# distutils: language = c
# distutils: sources = [extra/seven.c]
# distutils: define_macros = SEVEN=7
# cython: cdivision=True
from .shared cimport seven, IS_CXX
def get():
    return -seven() // 2 + IS_CXX
"""
    pxd = """\
# distutils: include_dirs = extra
cdef extern from "seven.h":
    int seven()
    int IS_CXX
"""
    files = {
        "_m.pyx": pyx,
        "shared.pxd": pxd,
        "/extra/seven.h": "int seven(void);\n#define IS_CXX (sizeof('c') == 1 ? 1 : 0)\n",
        "/extra/seven.c": "int seven(void) { return SEVEN; }\n",
    }
    project.write({n: text.replace("\n", "\r\n").encode("utf-8-sig") for n, text in files.items()})
    assert project.build().value() == -3


def test_cimport_numpy(project):
    need_module("numpy")
    pyx = "cimport numpy as cnp\ncnp.import_array()\ndef get():\n    return cnp.NPY_INT16\n"
    assert project.write({"_m.pyx": pyx}).build().value() == 3


def test_public_and_api_headers(project):
    pyx = PYX + "cdef public int forty():\n    return 40\ncdef api int two():\n    return 2\n"
    own = '#include <Python.h>\n#include "_m.h"\n' + returning("forty()")
    other = '#include "_m_api.h"\n' + returning("import_pkg___m() ? -1 : two()")
    project.write(
        {"_m.pyx": pyx, "_cpp/m.cpp": own, "_n.cpp": plain_module("_n"), "_cpp/n.cpp": other}
    )
    for _ in ("cold", "warm"):
        built = project.build()
        assert (built.value(), built.value("pkg._n")) == (40, 2)
        assert {"pkg/_m.h", "pkg/_m_api.h"} <= built.names


def test_a_source_shared_by_two_modules_with_different_defines(project):
    project.write(
        {"_m.cpp": plain_module(), "_n.cpp": plain_module("_n"), "_cpp/both.cpp": returning("V")}
    )
    table = '[tool.cuwheel.modules."pkg._{}"]\n'
    table += 'sources = ["src/*/_cpp/both.cpp"]\ndefines = ["V={}"]\n'
    built = project.configure(table.format("m", 1) + table.format("n", 2)).build()
    assert (built.value(), built.value("pkg._n"), "no module claims" in built.log) == (1, 2, False)


def test_cython_env_for_each_major_and_a_misspelled_directive(project, cuda12):
    project.write({"_m.pyx": "def get():\n    return MAJOR\n"})
    project.configure("[tool.cuwheel]\ncu12.cython-env.MAJOR = 12\ncu13.cython-env.MAJOR = 13")
    assert project.build(cuda="12").value() == 12
    assert "did you mean boundscheck?" in project.failure(cython_directives="boundcheck=False")


def test_a_cython_error_shows_the_file_and_line(project):
    log = project.write({"_m.pyx": "\nfrom absent.thing cimport x\n"}).failure()
    assert "src/pkg/_m.pyx:2:0: 'absent/thing.pxd' not found" in log
    assert "[build-system] requires" in log


def test_a_setup_py_beside_the_rule(project):
    setup_py = """\
        from setuptools import Distribution, Extension, setup
        from setuptools.command.build_py import build_py

        class Stamping(build_py):
            def run(self):
                super().run()
                open(f"{self.build_lib}/pkg/stamp.py", "w").close()

        class Mine(Distribution):
            pass

        theirs = Extension("pkg._theirs", ["src/pkg/_theirs.cpp"], define_macros=[("V", "5")])
        setup(ext_modules=[theirs], cmdclass={"build_py": Stamping}, distclass=Mine)
        """
    project.write(
        SIMPLE | {"/setup.py": setup_py, "_theirs.cpp": plain_module("_theirs") + returning("V")}
    )
    built = project.build()
    assert (built.value(), built.value("pkg._theirs"), "pkg/stamp.py" in built.names) == (
        1,
        5,
        True,
    )
    assert project.requirements() == ["pybind11>=2.13"]


def test_setup_requires_is_passed_on(project):
    project.write(
        SIMPLE | {"/setup.py": "import setuptools; setuptools.setup(setup_requires=['numpy'])"}
    )
    assert project.requirements() == ["numpy", "pybind11>=2.13"]


def test_a_mistake_in_the_project_table_has_no_traceback(project):
    assert "project.dependencies" in project.configure("dependencies = 3").failure()


def test_a_read_only_tree(project):
    project.write(SIMPLE)
    paths = [project.root, *project.root.rglob("*")]
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    # Modes do not bind root, so the dates must also show that nothing was written and removed.
    before = [path.stat().st_mtime_ns for path in paths]
    assert (project.build().value(), project.sdist().exists()) == (1, True)
    assert [path.stat().st_mtime_ns for path in paths] == before
    for path in paths:
        path.chmod(0o755)


def test_names_with_spaces_commas_and_accents(tmp_path, cuda13):
    project = Project(tmp_path / "my project, größer").configure(
        "[tool.cuwheel]\ninclude-dirs = ['../a b,c']"
    )
    project.write({"_m.pyx": PYX, "_cpp/m/grö ße,1.cu": '#include "é #1.h"\n' + KERNEL})
    for number in (1, 2):
        project.write({"/../a b,c/é #1.h": f"#define cudaRuntimeGetVersion(v) *v = {number}000\n"})
        temporary = tmp_path / "temp dir,é"
        temporary.mkdir(exist_ok=True)
        assert project.build({"TMPDIR": temporary}, archs="75").value() == number


def test_a_path_that_nvccs_shell_would_act_on_is_refused(tmp_path, cuda13):
    project = Project(tmp_path / "$(true)").write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    assert "nvcc hands this path to a shell" in project.failure(archs="75")


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_other_systems_are_told_at_once(project, platform):
    code = f"import sys, cuwheel.backend as b; sys.platform = '{platform}'; b.build_wheel('.')"
    log = run(sys.executable, "-c", code, cwd=project.root, status=1).stderr
    assert log.startswith(f"cuwheel: error: cuwheel builds on Linux only, and this is {platform}")


def test_the_limited_api(project):
    built = project.write({"_m.pyx": PYX, "_cpp/m.cpp": returning(4)}).build(limited_api="3.11")
    assert ("-cp311-abi3-linux_" in built.wheel.name, "pkg/_m.abi3.so" in built.names) == (
        True,
        True,
    )
    assert Built(built.wheel, "", newest_python()).value() == built.value() == 4
    project.write({"_n.cpp": plain_module("_n")})
    assert "pybind11 does not support" in project.failure(limited_api="3.11")


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_the_oldest_and_newest_tools_with_a_cache_warmed_by_others(
    project, run_folder, tmp_path, age
):
    versions = "#include <pybind11/detail/common.h>\n" + returning(
        "PYBIND11_VERSION_MAJOR * 100 + PY_MINOR_VERSION"
    )
    cython = "cdef extern from *:\n    int CYTHON_HEX_VERSION\n"
    cython += "def get():\n    return CYTHON_HEX_VERSION >> 16 & 255\n"
    project.write(
        {"_m.cpp": plain_module(), "_cpp/m.cpp": versions, "_c.pyx": cython, "_c.pyi": ""}
    )
    project.build()
    if age == "oldest":
        python = shutil.which("python3.11") if sys.version_info[:2] != (3, 11) else sys.executable
        tools, expected = ["setuptools==77.0.3", "Cython==3.1.0", "pybind11==2.13.1"], 211
    else:
        python, tools, expected = newest_python(), ["Cython", "pybind11==3.*"], 314
    python = python or missing("python3.11 is not on PATH")
    project.python = make_venv(tmp_path / "venv", cuwheel_wheel(run_folder), *tools, python=python)
    built = project.build()
    version = run(project.python, "-c", "import Cython; print(Cython.__version__)").stdout
    assert (built.value(), built.value("pkg._c")) == (expected, int(version.split(".")[1]))
    assert built.names == {"pkg/__init__.py", "pkg/_m.so", "pkg/_c.so", "pkg/_c.pyi"}
    assert project.sdist().exists()
    project.hook("build_editable", project.output_folder(), settings={"editable-mode": "strict"})
    assert os.listdir(project.root / "build")
