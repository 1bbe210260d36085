"""Graphs, promotion and the generated source. None of it needs a GPU."""

import math
import pickle
import re
import subprocess

import numpy as np
import pytest

import cuwheel
from cuwheel import ops
from cuwheel.ops import FusionError, Graph, Node
from fusion.machines import DTYPES
from support.needs import need_module, need_nvcc

ONES = np.ones(3)


@cuwheel.fuse
def swiglu(a, b):
    """The gated unit."""
    return a * ops.sigmoid(a) * b


class Layer:
    def forward(self, x):
        return -x


def names_of(graph):
    return [node.op.name for node in graph.nodes]


def test_dead_and_repeated_work_is_dropped():
    def wasteful(x, y):
        ops.exp(x)
        return ops.tanh(x * y) + ops.tanh(y * x), (x - y) * (y - x)

    assert names_of(cuwheel.fuse(wasteful).graph) == ["mul", "tanh", "add", "sub", "sub", "mul"]
    nodes = [Node("a", "exp", "x"), Node("dead", "log", "a"), Node("b", ops.exp, ["x"])]
    assert Graph("x", nodes, ["b", "a"]).simplified() == Graph("x", nodes[:1], ["a", "a"])


def test_constants_that_only_compare_equal_stay_apart():
    constants = [0.0, -0.0, 0, False, math.nan, float("nan")]
    assert len(cuwheel.fuse(lambda x: [x * each for each in constants]).graph.nodes) == 5


def test_outputs_that_share_a_value_share_a_kernel():
    fused = cuwheel.fuse(lambda a, b, c, d: (a + 1, d * 2, b + 1, b * a, c))
    groups = fused.graph.groups()
    assert [(each.inputs, len(each.outputs)) for each in groups] == [
        (("a", "b"), 3),
        (("d",), 1),
        (("c",), 1),
    ]
    assert fused.source("float32").count("__global__") == 3


def test_one_fused_function_takes_another_in():
    outer = cuwheel.fuse(lambda x: swiglu(x, b=2) + swiglu(x, x))
    assert names_of(outer.graph) == ["sigmoid", "mul", "mul", "mul", "add"]


def test_a_long_chain_needs_no_recursion():
    def long(x):
        for _ in range(3000):
            x = x * x + 1
        return x

    assert "v5999 = v5998 + 1.0f;" in cuwheel.fuse(long).source("float32")


def test_it_passes_for_the_function():
    assert swiglu.__name__ == "swiglu"
    assert swiglu.__doc__ == "The gated unit."
    assert pickle.loads(pickle.dumps(swiglu)) is swiglu
    assert names_of(cuwheel.fuse(ops.gelu).graph) == ["gelu"]
    assert names_of(cuwheel.fuse(lambda x: np.float32(2) * x.exp().half()).graph)[-1] == "mul"


def test_a_parameter_that_is_not_used_gets_a_warning(capsys):
    assert not cuwheel.fuse(lambda x, negate=False: x).graph.nodes
    assert "depends on 'negate'" in capsys.readouterr().err
    assert cuwheel.fuse(lambda x, like, same, _spare: (x.to(like.dtype), same)).graph.nodes
    assert capsys.readouterr().err == ""


def test_only_a_method_cannot_have_self():
    assert names_of(cuwheel.fuse(lambda self: -self).graph) == ["neg"]
    assert names_of(cuwheel.fuse(Layer().forward).graph) == ["neg"]


def test_dtypes_as_people_write_them():
    need_module("torch")
    import torch

    spellings = [np.float16, np.dtype("float16"), torch.float16, " Float16", ("float16",) * 2]
    assert {swiglu.source(each) for each in spellings} == {swiglu.source("float16")}
    with pytest.raises(FusionError, match="sum is a reduction"):
        cuwheel.fuse(lambda x: torch.sum(x)).source("float32")


def test_a_name_changes_nothing_but_a_comment():
    def code(*names):
        nodes = [Node(names[2], "sub", names[:2]), Node(names[3], "mul", names[1:3])]
        source = cuwheel.fuse(Graph(names[:2], nodes, names[2:])).source("float32")
        assert source.isascii()
        return re.sub(r" *//.*", "", source)

    assert code("n", "int", "a.b", "a_b") == code("größe", "\\", "\n}", "") == code(*"wxyz")


def every_float_operation(x, y, z, scale=0.1, count=2):
    table = {name: each for name, each in vars(ops).items() if isinstance(each, ops.Operation)}
    total = x * 0.1 + 2 - math.inf * y + ops.where(z > 0, math.nan, -0.0) + scale * scale / count
    for name, operation in table.items():
        if "float" in operation.expressions and name != "to_float64":
            total = total + operation(*[x, y, z][: operation.arity])
    total = total + ops.register("turned", "{0} * M_PI + M_SQRT1_2 / {0} + M_2_SQRTPI")(x)
    return total + ops.register("damped", "1e-3 * {0} + .5 * exp(-2. * {0})")(x) + x**1.5


def ptx_of(source, folder, arch):
    (folder / "k.cu").write_text(source)
    flags = ["-ptx", f"-arch=compute_{arch}", "-Werror=all-warnings"]
    subprocess.run([need_nvcc(), *flags, "k.cu"], cwd=folder, check=True)
    return (folder / "k.ptx").read_text()


def test_a_float32_kernel_holds_no_double_arithmetic(tmp_path):
    source = cuwheel.fuse(every_float_operation).source("float32")
    assert "double" not in source
    assert ".f64" not in ptx_of(source, tmp_path, 75)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_each_aligned_array_is_one_16_byte_access(tmp_path, dtype):
    ptx = ptx_of(swiglu.source(dtype), tmp_path, 90)
    assert re.findall(r"\b(ld|st)\.global\.v4\.[buf]32", ptx) == ["ld", "ld", "st"] * 2  # two ways
    assert ".local" not in ptx
    assert ".f64" not in ptx


def test_only_a_light_kernel_has_its_registers_capped():
    assert "void CW_LIGHT" in swiglu.source("float16")
    assert "void CW_LIGHT" not in swiglu.source("float64")
    assert "void CW_LIGHT" not in cuwheel.fuse(every_float_operation).source("float32")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else -x, "(?s)cannot branch on an array.*ops.where"),
        (lambda x: 0 < x < 1, "cannot branch"),
        (lambda x: max(x, 0), "ops.maximum"),
        (lambda x: x if x.dtype == "float32" else -x, "cannot branch on a dtype"),
        (lambda x: x - x.mean(), "mean is a reduction"),
        (lambda x: x.max(), "take ops.maximum"),
        (lambda x, dim=1: x.max(dim), "max is a reduction"),
        (lambda x: ops.sum(x), "sum is a reduction"),
        (lambda x: np.sum(x), "sum is a reduction"),
        (lambda x: sum(x), "a loop or a reduction"),
        (lambda x: x @ x, "matmul is a reduction"),
        (lambda x: ops.sigmod(x), "did you mean sigmoid"),
        (lambda x: x[0], "cannot index"),
        (lambda x: x / x.shape[0], "has no shape"),
        (lambda x: math.exp(x), "cuwheel.ops in place of math"),
        (lambda x: np.asarray(x), "use the functions of cuwheel.ops"),
        (lambda x: x + np.ones(3), "(?s)not ndarray.*as a parameter"),
        (lambda x: None, "returns NoneType"),
        (lambda x: (x, 1.0), "returns float"),
        (lambda x: (), "no output"),
        (lambda x: ops.where(x, 1), "takes 3 operands, not 2"),
        (lambda x: ops.exp(x, 1), "takes 1 operand, not 2"),
        (lambda x: ops.gelu(x, approximate="tanh"), "(?s)such as approximate=.*ops.gelu_tanh"),
        (lambda x: ops.clip(x, min=0), "(?s)takes no keyword.*ops.maximum"),
        (lambda x: ops.clip(x, 0, None), "(?s)not NoneType.*ops.maximum"),
        (lambda x: x * 1j, "(?s)not complex.*an int or a float"),
        (Layer.forward, "(?s)is a method.*@staticmethod"),
        (lambda x: x > 0 & x, "takes bool or int operands, not float32"),
        (lambda x: x.astype("uint16"), "'uint16' is no dtype"),
        (lambda x: x.astype("uint8") + -1, "-1 is out of range for uint8"),
        (lambda x: x.int() + 2**31, "2147483648 is out of range for int32"),
        (lambda x: x * 10**5000, "bits is out of range"),
        (lambda x: [x + i for i in range(48)], "49 parameters and results"),
        (lambda *xs: xs[0], r"takes \*xs"),
        (lambda x, y=ONES: x, "an array as the default of 'y'"),
        (lambda x=1.0: x, "numbers only"),
        (["float32"], "dtypes go by keyword"),
    ],
)
def test_what_cannot_be_fused_gets_a_clear_error(function, message):
    with pytest.raises(FusionError, match=message):
        cuwheel.fuse(function).source("float32")


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Node("y", "sigmod", ["x"]), "did you mean sigmoid"),
        (lambda: Node("y", "exp", [None]), "None as an operand"),
        (lambda: Graph(["x"], [Node("y", "exp", ["z"])], ["y"]), "'z', which is no input"),
        (lambda: Graph(["x"], [Node("x", "exp", ["x"])], ["x"]), "'x' cannot name a value"),
        (lambda: ops.register("exp", "{0}"), "is built in"),
        (lambda: ops.register("my op", "{0}"), "cannot name an operation"),
        (lambda: ops.register("gap", "{0} + {2}"), "each of its operands"),
        (lambda: ops.register("named", "x + 1"), "each of its operands"),
        (lambda: swiglu.source("float32", "int32", "bool"), r"swiglu\(a, b\) needs .* but got 3"),
        (lambda: cuwheel.fuse(dtypes=["fp32"])(lambda x: x), f"use {', '.join(DTYPES)}"),
    ],
)
def test_wrong_graphs_operations_and_dtypes(attempt, message):
    with pytest.raises(FusionError, match=message):
        attempt()
