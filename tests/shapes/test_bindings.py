"""Each binding is seen from the sources, and brings its own requirement."""

import sys

import pytest

from cuwheel._settings.configuration import Configuration
from support.environments import cuwheel_wheel, make_venv, newest_python
from support.in_process import as_the_build_sees
from support.needs import need_module
from support.projects import plain_module, returning

NANOBIND = """\
#include <nanobind/nanobind.h>
NB_MODULE({name}, m) {{ m.def("get", [] {{ return {value}; }}); }}
"""
PYBIND11 = """\
#include <pybind11/pybind11.h>
PYBIND11_MODULE(_m, m) { m.def("get", [] { return 5; }); }
"""
C_API = """\
#include <Python.h>
#include <numpy/arrayobject.h>
static PyObject* get(PyObject* self, PyObject* none) { return PyLong_FromLong(NPY_FLOAT); }
static PyMethodDef methods[] = {{"get", get, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plain", NULL, -1, methods};
PyMODINIT_FUNC PyInit_plain(void) { return PyModule_Create(&definition); }
"""


@pytest.mark.parametrize(
    ("files", "binding", "requires"),
    [
        ({"_m.cpp": PYBIND11}, "pybind11", ["pybind11>=2.13"]),
        ({"_m.cu": PYBIND11}, "pybind11", ["pybind11>=2.13"]),
        ({"_m.cpp": NANOBIND.format(name="_m", value=1)}, "nanobind", ["nanobind>=2.2"]),
        ({"_m.cpp": "// Once PYBIND11_MODULE(_m, m).\n" + plain_module()}, "c-api", []),
        ({"_m.cpp": "#include <Python.h>\n#include <other/bind.h>\nBIND(_m)"},
         "pybind11", ["pybind11>=2.13"]),
        ({"_m.cpp": '#include "a.h"\nMINE(_m)', "a.h": "#include <nanobind/nanobind.h>"},
         "nanobind", ["nanobind>=2.2"]),
        ({"_m.cu": f"__global__ void k() {{}}\n#ifdef BIND\n{PYBIND11}#endif\n"},
         "kernels", ["pyelftools>=0.31"]),
    ],
)  # fmt: skip
def test_what_the_sources_show(project, cuda13, files, binding, requires):
    project.write(files)
    assert project.requirements() == requires
    (module,) = as_the_build_sees(project, Configuration()).modules
    assert module.binding.name == binding


def test_the_c_api_in_c_with_numpy_and_the_limited_api(project):
    project.write({"/plain.c": C_API})
    project.configure(
        '[tool.cuwheel]\nlimited-api = "3.11"\n'
        '[tool.cuwheel.modules."pkg.plain"]\nsources = ["plain.c"]'
    )
    built = project.build()
    assert "-cp311-abi3-" in built.wheel.name
    assert "pkg/plain.abi3.so" in built.names
    assert built.value("pkg.plain") == 11


def test_the_setting_overrides_the_sources(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)})
    project.configure('[tool.cuwheel.modules."pkg._m"]\nbinding = "PyBind11"')
    assert project.requirements() == ["pybind11>=2.13"]


@pytest.mark.slow
def test_pybind11_in_a_cu_file(project, cuda13):
    project.write({"_m.cu": "__global__ void k(int* x) { *x = 1; }\n" + PYBIND11})
    assert project.build(archs="75", cxx_flags="-O0").value() == 5


@pytest.mark.slow
def test_nanobind_compiles_its_runtime_once_and_is_abi3_from_3_12(project):
    need_module("nanobind")
    project.write({f"_{n}.cpp": NANOBIND.format(name=f"_{n}", value=ord(n)) for n in "ab"})
    project.configure('[tool.cuwheel]\nlimited-api = "3.12"\ndefines = ["NB_FREE_THREADED"]')
    built = project.build(cxx_flags="-O0")
    assert built.value("pkg._a") == 97
    assert built.value("pkg._b") == 98
    assert sum("runtime" in step for step in built.ran + built.cached) == 1
    assert ("-cp312-abi3-" in built.wheel.name) == (sys.version_info >= (3, 12))


@pytest.mark.slow
def test_one_nanobind_wheel_for_every_later_python(project, tmp_path, run_folder):
    packages = (cuwheel_wheel(run_folder), "nanobind")
    project.python = make_venv(tmp_path / "venv", *packages, python=newest_python())
    project.write({"_m.cpp": NANOBIND.format(name="_m", value=4)})
    built = project.build(**{"limited-api": "3.12"})
    assert "-cp312-abi3-" in built.wheel.name
    assert built.binary().name == "_m.abi3.so"
    assert built.value() == 4
    assert "from 3.12 on" in project.failure(**{"limited-api": "3.11"})
