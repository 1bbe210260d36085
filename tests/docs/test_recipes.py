"""Build each recipe's settings, on sources of the shape that it describes."""

import re

import pytest

from support.environments import pypi_packages
from support.projects import KERNEL, PYX, REPOSITORY, Project, plain_module, returning

SECTIONS = dict(
    re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", (REPOSITORY / "docs/recipes.md").read_text(), re.M)
)
SCALE = {"_scale.cpp": plain_module("_scale")}
WRITES_A_KERNEL = f"import sys; open(sys.argv[1] + '/k.cu', 'w').write({KERNEL!r})"
BOTH = """
#include <Python.h>
#ifdef __CUDACC__
__global__ void kernel() {}
#define GPU 1
#else
#define GPU 0
#endif
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
static PyObject* get(PyObject*, PyObject*) { return PyLong_FromLong(GPU); }
static PyMethodDef methods[] = {{"get", get, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "both", nullptr, -1, methods};
PyMODINIT_FUNC INIT(NAME)() { return PyModule_Create(&definition); }
"""
# Each recipe's files, and what each module's get() then returns.
SHAPES = {
    "Modules by name": (
        {"/wrap/solver.pyx": PYX, "/wrap/ops.cc": plain_module("ops"), "/csrc/a/k.cu": KERNEL},
        {"Solver": 13, "fast.ops": 13},
    ),
    "nanobind or the C API, for every later Python": (
        {"/csrc/bindings.cpp": plain_module("ext") + returning(1)},
        {"fast.ext": 1},
    ),
    "A shared library": (SCALE | {"/csrc/k.cu": KERNEL}, {"fast._scale": 13}),
    "Optional CUDA": (
        SCALE | {"_cpp/scale.cpp": returning("_OPENMP > 0"), "_cpp/scale.cu": "#error for nvcc"},
        {"fast._scale": 1},
    ),
    "Compile many sources as one": (
        SCALE | {"_cpp/scale/a.cpp": "static int two = 2;", "_cpp/scale/b.cpp": returning("two")},
        {"fast._scale": 2},
    ),
    "One `.cu` for the CPU and the GPU": ({"/csrc/both.cu": BOTH}, {"fast.gpu": 1, "fast.cpu": 0}),
    "Generated sources": (SCALE | {"/tools/gen.py": WRITES_A_KERNEL}, {"fast._scale": 13}),
    "Headers from a build requirement": (
        SCALE
        | {"_cpp/scale.cpp": "#include <cutlass/version.h>\n" + returning("CUTLASS_MAJOR > 2")},
        {"fast._scale": 1},
    ),
    "Archs and flags for a module or for some files": (
        SCALE
        | {
            "_cpp/scale/k.cu": KERNEL,
            "_cpp/scale/k_sm90.cu": '__global__ void h() { asm("wgmma.fence.sync.aligned;"); }',
        },
        {"fast._scale": 13},
    ),
    "Link-time optimisation of device code": (
        SCALE
        | {
            "_cpp/scale/a.cu": "__device__ int f();\n__global__ void k(int* x) { *x = f(); }",
            "_cpp/scale/b.cu": "__device__ int f() { return 1; }\n" + returning(2),
        },
        {"fast._scale": 2},
    ),
    "Compile plain Python with Cython": (
        {"filters.py": "import cython\ndef get(): return int(cython.compiled)"},
        {"fast.filters": 1},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("title", SECTIONS)
def test_recipe(tmp_path, run_folder, cuda13, title):
    files, values = SHAPES[title]
    (toml,) = re.findall(r"```toml\n(.*?)```", SECTIONS[title], re.S)
    project = Project(tmp_path / "fast", "fast", "src/fast").write(files).configure(toml)
    project.env = {"CUWHEEL_ARCHS": "75", "CUWHEEL_CUDA": "none" if "optional" in toml else "13"}
    if "cutlass" in toml:
        project.env["PYTHONPATH"] = pypi_packages(
            run_folder, "cutlass", "--no-deps", "nvidia-cutlass"
        )
    built = project.unpacked_sdist().build()
    assert {module: built.value(module) for module in values} == values
    for code in re.findall(r"```python\n(.*?)```", SECTIONS[title], re.S):
        assert built.output(f"{code}\nprint(core._Z5valuev())") == "13"
