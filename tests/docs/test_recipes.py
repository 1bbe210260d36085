"""Build each recipe's settings, on sources of the shape that it describes."""

import os
import re

import pytest

from support.environments import pypi_packages
from support.needs import need_module, need_program
from support.projects import KERNEL, PYX, REPOSITORY, Project, plain_module, returning

SECTIONS = dict(
    re.findall(
        r"^## (.+)\n((?:(?!## ).*\n)*)", (REPOSITORY / "docs/guides/recipes.md").read_text(), re.M
    )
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
SPREAD = """
template <int> __global__ void spread() {}
template <int> int dims();
template <> int dims<DIM>() { return (void*)spread<DIM> ? DIM : 0; }
"""
SUM = "template <int> int dims();\n" + returning("dims<1>() + dims<2>() + dims<3>()")
JAX = "A JAX FFI extension"
# Each recipe's files, and what each module's get() then returns.
SHAPES = {
    "Modules by name": (
        {"/wrap/solver.pyx": PYX, "/wrap/ops.cc": plain_module("ops"), "/csrc/a/k.cu": KERNEL},
        {"Solver": 13, "fast.ops": 13},
    ),
    "One wheel for every later Python": (
        {"/csrc/bindings.cpp": plain_module("ext") + returning(1)},
        {"fast.ext": 1},
    ),
    "A shared library": (SCALE | {"/csrc/k.cu": KERNEL}, {"fast._scale": 13}),
    "A system library": (
        SCALE | {"_cpp/scale.cpp": "#include <zlib.h>\n" + returning("adler32(0, nullptr, 0)")},
        {"fast._scale": 1},
    ),
    "A CMake core": (SCALE | {"/native/core.cu": KERNEL}, {"fast._scale": 13}),
    "One source compiled several times": (
        SCALE | {"_cpp/scale/spread.cpp": SPREAD, "_cpp/scale/sum.cpp": SUM},
        {"fast._scale": 6},
    ),
    "Files for one machine": (
        SCALE
        | {"_cpp/scale/a_avx2.cpp": returning("__AVX2__"), "_cpp/scale/a_neon.cpp": returning(1)},
        {"fast._scale": 1},
    ),
    "A module for one major": (
        {
            "_scale.cpp": plain_module("_scale") + returning(1),
            "/csrc/tiles.cpp": plain_module("tiles") + returning(2),
        },
        {"fast._scale": 1, "fast.tiles": 2},
    ),
    "Optional CUDA": (
        SCALE | {"_cpp/scale.cpp": returning("_OPENMP > 0"), "_cpp/scale.cu": "#error for nvcc"},
        {"fast._scale": 1},
    ),
    "Compile many sources as one": (
        SCALE | {"_cpp/scale/a.cpp": "static int two = 2;", "_cpp/scale/b.cpp": returning("two")},
        {"fast._scale": 2},
    ),
    "One source for the CPU and the GPU": ({"/csrc/both.cu": BOTH}, {"fast.gpu": 1, "fast.cpu": 0}),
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


def as_in_the_recipe(title, folder):
    """Return a project with a recipe's settings and the files that it shows, and those settings."""
    (toml,) = re.findall(r"```toml\n(.*?)```", SECTIONS[title], re.S)
    shown = re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", SECTIONS[title], re.S | re.M)
    project = Project(folder / "fast", "fast", "src/fast").configure(toml)
    return project.write({f"/{name}": text for name, text in shown}), toml


@pytest.mark.slow
@pytest.mark.parametrize("title", [title for title in SECTIONS if title != JAX])
def test_recipe(tmp_path, run_folder, cuda13, title):
    files, values = SHAPES[title]
    project, toml = as_in_the_recipe(title, tmp_path)
    project.write(files)
    if "pkg-config" in toml:
        need_program("pkg-config")
    project.env = {"CUWHEEL_ARCHS": "75", "CUWHEEL_CUDA": "none" if "optional" in toml else "13"}
    if "cutlass" in toml:
        project.env["PYTHONPATH"] = pypi_packages(
            run_folder, "cutlass", "--no-deps", "nvidia-cutlass"
        )
    built = project.unpacked_sdist().build()
    assert {module: built.value(module) for module in values} == values
    for code in re.findall(r"```python\n(.*?)```", SECTIONS[title], re.S):
        assert built.output(f"{code}\nprint(core._Z5valuev())") == "13"


@pytest.mark.slow
def test_the_jax_recipe_builds_with_no_warning_and_is_called_by_its_name(tmp_path, cuda13):
    need_module("jax")
    built = as_in_the_recipe(JAX, tmp_path)[0].unpacked_sdist().build(cuda="13", archs="75")
    assert "-py3-none-" in built.wheel.name
    assert "jaxlib" not in built.log
    code = "import fast, jax; print(jax.jit(fast.twice).lower(jax.numpy.ones(3)).as_text())"
    assert "custom_call @fast_twice" in built.output(code, JAX_PLATFORMS="cpu")


@pytest.mark.gpu
def test_the_jax_recipe_runs(tmp_path):
    need_module("jax")
    built = as_in_the_recipe(JAX, tmp_path)[0].build(archs="native")
    code = "import fast, jax; print(jax.jit(fast.twice)(jax.numpy.arange(1000.0)).sum())"
    variables = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH"),
    }
    assert built.output(code, **variables) == "999000.0"
