"""Whatever is not built gets a word, and each message names the real cause."""

import contextlib
import shutil

import pytest

from cuwheel._project.warnings import project_warnings
from cuwheel._setuptools.hooks import Setuptools
from cuwheel.errors import ProjectError
from support.projects import REPOSITORY, Project

FIND = "[tool.setuptools.packages.find]\nwhere = ['src']\n"
SETUP_PY = "from setuptools import *\nsetup({})"


def warnings(root):
    with contextlib.chdir(root):
        try:
            return "\n".join(project_warnings(Setuptools(None).read_project()[0]))
        except ProjectError as error:
            return str(error)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("_k.CU", "lower case"),
        ("_c.PYX", "lower case"),
        ("_a.Fuse.py", "lower case"),
        ("act.fuse.py", "name it _act.fuse.py"),
        ("_x.c", "a module's own file ends in"),
        ("_x.cc", "a module's own file ends in"),
        ("_x.v2.cpp", "no dot"),
        ("kernels.cu", "a kernel module is named _<stem>.cu"),
        ("helpers/a.cpp", "must lie in _cpp/<stem>/"),
        ("_CPP/m.cpp", "is _cpp, not _CPP"),
        ("_cpp/m/a.c++", "a source ends in"),
        ("_cpp/m/a.C", "a source ends in"),
        ("_cpp/m/a.S", "a source ends in"),
        ("_cpp/_n.pyx", "beside _cpp/"),
        ("v1.0/_n.pyx", "cannot hold a dot"),
        ("/k.cu", "outside the packages"),
        ("/csrc/deep/k.cu", "outside the packages"),
        ("/src/_top.pyx", "must lie in one of the packages"),
    ],
)
def test_a_file_that_is_not_built_is_named_with_the_cause(project, name, cause):
    project.write({"_m.pyx": "", "_cpp/m/m.cpp": "", name: ""})
    (warning,) = warnings(project.root).splitlines()
    assert name.lstrip("/") in warning, warning
    assert cause in warning, warning


def test_many_files_of_one_cause_share_a_line(project):
    project.write({"_m.pyx": ""} | {f"/csrc/{number}/k.cu": "" for number in range(30)})
    (warning,) = warnings(project.root).splitlines()
    assert "and 22 more are not built" in warning


def test_a_normal_project_gets_no_warning(project):
    quiet = ["/tests/a.cu", "/examples/a.cu", "/third_party/x/a.c", "/build/a.cpp", "/.git/a.c"]
    quiet += ["/env/pyvenv.cfg", "/env/lib/a.c", "/cutlass/LICENSE.txt", "/cutlass/tools/a.cu"]
    quiet += ["vendor/z-1.2/a.c", "tests/a.pyx", "jit/a.cu", "_cpp/unity.cu", "_m.c"]
    project.write(dict.fromkeys(quiet, "") | {"_m.pyx": "", "_cpp/m.cpp": '#include "unity.cu"'})
    project.configure("[tool.setuptools.package-data]\n'*' = ['jit/*.cu']")
    assert warnings(project.root) == ""
    assert warnings(REPOSITORY) == ""


@pytest.mark.parametrize(
    "files",
    [
        {"/cli/tool.cu": "int main(int, char**) {}", "/cli/options.cpp": ""},
        {"tool.cpp": "int main() {}"},
        {"/bindings/fit.cpp": "#include <Python.h>\nvoid mexFunction() {}"},
        {"/bindings/Fit.cpp": "JNIEXPORT void JNICALL Java_Fit_run() {}"},
        {"/csrc/checks.cpp": "#include <gtest/gtest.h>"},
        {"/matlab/helpers.cpp": "", "/include/plan.f90": ""},
        {"/csrc/test_plan.cu": "", "/csrc/plan_bench.cpp": ""},
        {"/CMakeLists.txt": "add_library(cpu cpu/fit.cpp)", "/cpu/fit.cpp": ""},
        {"/cpu/CMakeLists.txt": "file(GLOB all *.cpp)", "/cpu/fit.cpp": ""},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_source_with_another_use_gets_no_warning(project, files):
    assert warnings(project.write({"_m.pyx": ""} | files).root) == ""


@pytest.mark.parametrize(
    "files",
    [
        {"/csrc/k.cu": "// int main() {}\n#ifdef SELF_TEST\nint main() {}\n#endif"},
        {"/csrc/latest.cu": ""},
        {"/java/test_ops.cpp": "#include <pybind11/pybind11.h>"},
        {"/lib/b.cpp": "", "/lib/CMakeLists.txt": "add_library(x a.cpp b.cpp)"},
        {"/lib/b.cpp": "", "/lib/main.cpp": "int main() {}"},
        {"test_data.cu": ""},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_source_that_may_be_forgotten_keeps_it_until_it_is_excluded(project, files):
    table = "[tool.cuwheel.modules.'pkg._m']\nsources = ['lib/a.cpp']"
    project.write({"_m.pyx": "", "/lib/a.cpp": ""} | files).configure(table)
    (warning,) = warnings(project.root).splitlines()
    assert "`exclude-sources`" in warning
    name = warning.partition(" is not built")[0]
    assert name.endswith(next(iter(files)).lstrip("/"))
    project.configure(f"[tool.cuwheel]\nexclude-sources = ['{name}']\n{table}")
    assert warnings(project.root) == ""


def test_what_a_cmake_core_inside_a_package_builds_gets_no_warning(project):
    project.write({"native/CMakeLists.txt": "add_library(core a.cpp)", "native/a.cpp": ""})
    project.configure("[tool.cuwheel.cmake.core]\nsource = 'src/pkg/native'")
    assert warnings(project.root) == ""


def test_cuda_code_that_goes_nowhere_is_an_error(project):
    project.write({"kernels.cu": ""})
    assert "its wheel would hold nothing of src/pkg/kernels.cu" in project.failure()
    _, log = project.hook("build_editable", project.output_folder(), status=1)
    assert "would hold nothing" in log
    assert "Traceback" not in log
    project.configure("[tool.setuptools.package-data]\npkg = ['*.cu']")
    assert "pkg/kernels.cu" in project.build().names


def test_it_is_an_error_from_the_sdist_too(project, tmp_path):
    shutil.unpack_archive(project.write({"/csrc/k.cu": ""}).sdist(), tmp_path)
    project.root = tmp_path / "pkg-1.0"
    assert "would hold nothing of csrc/k.cu" in project.failure()


def test_a_command_may_compile_it_instead(project):
    setup_py = """\
        from setuptools import setup
        from setuptools.command.build_py import build_py

        class Compiling(build_py):
            def run(self):
                super().run()
                open(f"{self.build_lib}/pkg/k.ptx", "w").close()

        setup(cmdclass={"build_py": Compiling})
        """
    assert "pkg/k.ptx" in project.write({"/k.cu": "", "/setup.py": setup_py}).build().names


def test_a_src_folder_that_hides_the_package_is_named(tmp_path):
    project = Project(tmp_path / "project", package="pkg").write({"_m.pyx": "", "/src/k.cu": ""})
    assert "since a src/ folder exists" in project.failure()
    project.configure("[tool.cuwheel.modules.'pkg._m']\nsources = ['src/k.cu']")
    assert "since a src/ folder exists" in project.failure()
    project.configure("[tool.setuptools.packages.find]\ninclude = ['pkg*']")
    assert project.plan()["modules"][0]["name"] == "pkg._m"


@pytest.mark.parametrize(
    ("name", "files", "toml", "cause"),
    [
        ("_m", {}, "", "did you mean pkg._m?"),
        ("src.pkg._m", {}, "", "did you mean pkg._m?"),
        ("pkg.m", {}, "", "did you mean pkg._m?"),
        ("Pkg._M", {}, "", "Case matters"),
        ("pkg", {}, "", "that is a package"),
        ("other._x", {}, "", "there is no package other; the packages are pkg"),
        ("pkg._absent", {}, "", "src/pkg/ holds no file _absent"),
        ("pkg._x", {"x.cpp": ""}, "", "x.cpp is not named as a module: its name must start with _"),
        ("pkg._x", {"_x.cc": ""}, "", "_x.cc is not named as a module: a module's own file ends"),
        ("pkg._x", {"_x.cpp": "/* Generated by Cython"}, "", "is Cython's output"),
        (
            "pkg._x",
            {"_x.cu": "", "_m.pyx": "# distutils: sources = src/pkg/_x.cu"},
            "",
            "source of",
        ),
        ("pkg.a._x", {"a/_x.cu": ""}, FIND + "namespaces = false", "has no __init__.py"),
        ("pkg.a._x", {"a/_x.cu": ""}, FIND + "include = ['pkg']", "does not match pkg.a"),
        ("pkg.a._x", {"a/_x.cu": ""}, FIND + "exclude = ['*.a']", "`exclude` under"),
        ("top._x", {"/top/_x.cu": ""}, FIND, "look only in src"),
    ],
)
def test_a_table_for_no_module_is_told_the_cause(project, name, files, toml, cause):
    project.write({"_m.pyx": ""} | files).configure(f"{toml}\n[tool.cuwheel.modules.'{name}']")
    assert cause in warnings(project.root)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("more/a.cu", "write src/pkg/more/a.cu"),
        ("src/pkg/more", "is a folder"),
        ("src/pkg/More/*.cu", "case matters"),
        ("src/pkg/more/*.h", "none of the endings"),
    ],
)
def test_a_pattern_with_no_source_is_told_the_cause(project, pattern, cause):
    project.write({"_m.pyx": "", "more/a.cu": "", "more/a.h": ""})
    project.configure(f"[tool.cuwheel.modules.'pkg._m']\nsources = ['{pattern}']")
    assert cause in warnings(project.root)


def test_only_a_dynamic_attr_is_blamed_for_its_import(project):
    project.write({"__init__.py": "from ._m import __version__"})
    project.configure("[tool.setuptools]\ncmdclass.build_py = 'absent.Command'")
    assert "hint" not in project.failure()
    pyproject = project.configure().root / "pyproject.toml"
    text = pyproject.read_text().replace('version = "1.0"', 'dynamic = ["version"]')
    pyproject.write_text(text + "[tool.setuptools.dynamic]\nversion.attr = 'pkg.__version__'")
    assert "make it a literal" in project.failure()
