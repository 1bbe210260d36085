import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuwheel._kernels.handles import naming
from cuwheel.errors import CompileError
from support.needs import need_module
from support.standin import Driver, Interface, floats, on_standin

NAMES = Path(__file__).parent / "sources/names.cu"

EXPECTED = {
    "fill_doubles": "(out, value)",
    "saxpy": "(a, x, y, n)",
    "file_local": "(x)",
    "unmangled": "(n)",
    "declared_twice": "(second)",
    "nested": "(depth)",
    "hidden": "(x)",
    "left_twin": "(l)",
    "right_twin": "(r)",
    "scale_float": "(x, n)",
    "scale_double": "(x, n)",
    "touch_const_int_ptr": "(x)",
    "touch_int_ptr": "(x)",
    "tile_float_4": "(x)",
    "tile_half_minus8": "(x)",
    "pack_int_float": "(values, values_2)",
    "lambda_": "(in_, is_, arg2, größe, self)",
    "PTX_": "()",
    "tuple_": "()",
    "_private": "(x)",
    "rt": "()",
}


@pytest.fixture(scope="module")
def names(load):
    return load(NAMES)


def signatures(module):
    return {name: str(inspect.signature(kernel)) for name, kernel in module.KERNELS.items()}


def test_every_kernel_has_one_handle_and_nothing_else_has(names):
    assert signatures(names) == EXPECTED
    assert all(getattr(names, name) is kernel for name, kernel in names.KERNELS.items())
    assert len({kernel.symbol for kernel in names.KERNELS.values()}) == len(EXPECTED)
    assert all(f".entry {kernel.symbol}(" in names.PTX for kernel in names.KERNELS.values())


@pytest.mark.parametrize("options", [{"archs": "120"}, {"rdc": True}], ids=["blackwell", "rdc"])
def test_other_code_generators_give_the_same_names(load, options):
    assert signatures(load(NAMES, **options)) == EXPECTED


def test_a_handle_documents_its_declaration(names):
    assert names.saxpy.__doc__.endswith("saxpy(real a, const real *x, real *const y, int n)")
    assert names.hidden.__doc__ == "__global__ void outer::inner::hidden(int *x)"
    assert repr(names.saxpy) == "<kernel saxpy(a, x, y, n)>"


def test_fields_that_python_would_refuse_are_renamed(names):
    assert names.Pair._fields == ("from_", "count_", "hidden")


def test_constness_is_seen_through_typedefs(names, tmp_path):
    saxpy, driver = on_standin(names, tmp_path).saxpy, Driver(tmp_path)
    frozen = floats()
    frozen.flags.writeable = False
    saxpy[1, 1](1.0, Interface(frozen), Interface(floats()), 0)
    with pytest.raises(ValueError, match="'y' is read-only"):
        saxpy[1, 1](1.0, Interface(floats()), Interface(frozen), 0)
    assert len(driver.launches) == 1


def test_parameters_that_the_debugger_would_not_list(load):
    source = """
        struct Large { float values[100]; };
        __global__ void k(Large unused, const __grid_constant__ int2 fixed, int n) {}
    """
    module = load(source=source, archs="100f", nvcc_flags="-Xptxas -O3 -lineinfo")
    assert signatures(module) == {"k": "(unused, fixed, n)"}


@pytest.mark.slow
def test_thrusts_types_work_for_several_archs_and_cubs_own_kernel_is_hidden(load):
    source = """
        #include <cub/util_device.cuh>
        #include <thrust/device_ptr.h>
        __global__ void k(thrust::device_ptr<float> data) {}
    """
    module = load(source=source, archs="80,90a")
    assert "EmptyKernel" in module.PTX
    assert signatures(module) == {"k": "(data)"}


def test_parameters_that_change_under_debugging_are_refused(load):
    source = """
        #ifdef __CUDACC_DEBUG__
        struct Options { int a, extra; };
        #else
        struct Options { int a; };
        #endif
        __global__ void shifty(Options options) {}
    """
    with pytest.raises(CompileError, match=r"does not match the kernel shifty\(Options options\)"):
        load(source=source)


@pytest.mark.slow
def test_mypy_accepts_right_calls_and_rejects_each_wrong_one(names, tmp_path):
    need_module("mypy")
    package = on_standin(names, tmp_path).__name__
    right = [
        "ops.saxpy[1, (2, 3)](2.0, x, x, 8)",
        "import numpy; ops.saxpy[1, 1](numpy.float32(2), x, x, numpy.int32(8))",
        "ops.saxpy[1, 1, None, 64](2.0, x, y=None, n=8)",
        "ops.lambda_[1, 1](1, 2.0, 3, 4, ops.Pair(1, 2, 3))",
        "ops.lambda_[1, 1](1, 2.0, 3, 4, (1, 2, 3))",
        "ops.KERNELS['saxpy'][1, 1](ops.PTX.upper())",
    ]
    wrong = [
        "ops.saxpy[1, 1](2.0, x, x)",
        "ops.saxpy[1, 1](2.0, x, x, 8.5)",
        "ops.saxpy[1, 1](x, 2.0, x, 8)",
        "ops.saxpy[1, 1](2.0, [1.0], x, 8)",
        "ops.saxpy[1.5, 1](2.0, x, x, 8)",
        "ops.saxpy(2.0, x, x, 8)",
        "ops.sapxy[1, 1](2.0, x, x, 8)",
        "ops.lambda_[1, 1](1, 2.0, 3, 4, (1, 2))",
    ]
    head = [
        f"import {package} as ops",
        "class X:",
        "    __cuda_array_interface__ = {0: 0}",
        "x = X()",
    ]
    (tmp_path / "use.py").write_text("\n".join(head + right + wrong))
    command = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={os.devnull}", "use.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    places = {line.partition(": error")[0] for line in report.splitlines() if ": error" in line}
    first = len(head) + len(right) + 1
    assert places == {f"use.py:{first + i}" for i in range(len(wrong))}, report


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text("a_2$<>,- ªéPTX", max_size=4) | st.sampled_from(["in", "in_", "PTX"])))
def test_any_names_become_distinct_identifiers(texts):
    names = naming.distinct((naming.public(text, "k") for text in texts), naming.MODULE_NAMES)
    code = compile(f"lambda {', '.join(names)}: 0", "names", "eval").co_consts[0]
    assert list(code.co_varnames) == names
    assert len(names) == len(texts)
    assert not set(names) & naming.MODULE_NAMES
