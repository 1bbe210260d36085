"""Work on numbers alone: in double, and on the host wherever that can do it."""

import itertools
import math

import numpy as np
import pytest

import cuwheel
from cuwheel import ops
from cuwheel._kernels.fusion import host_steps
from cuwheel.ops import Graph, Node
from fusion import reference


def adam(p, m, v, lr=1e-3, beta1=0.9, beta2=0.999999, t=0):
    return p - lr / (1 - beta1 ** (t + 1)) * m / ((v / (1 - beta2 ** (t + 1))) ** 0.5 + 1e-8)


def test_numbers_combine_as_python_combines_them(machine):
    x = np.arange(1, 9, dtype=np.float32)
    found = machine.fuse(lambda x, decay: x * (1 - decay))(machine.array(x), 0.999999)
    np.testing.assert_array_equal(found.get(), x * (1 - 0.999999))
    zeros = np.zeros_like(x)
    for t in (0, 7, 10**6):
        found = machine.fuse(adam)(*map(machine.array, (zeros, x, x)), t=t)
        np.testing.assert_allclose(found.get(), adam(zeros, x, x, t=t), rtol=1e-6)


def test_the_kernel_is_left_with_none_of_that_work():
    kernel = cuwheel.fuse(adam).source("bfloat16").partition("__global__")[2]
    assert "double" not in kernel
    assert "pow" not in kernel


@pytest.mark.parametrize("count", [1, 60])
def test_what_the_host_cannot_do_is_still_done_in_double(machine, count):
    """It has no remainder, and passes at most 48 values."""

    def function(x, a):
        return sum(x * (i + 1 - a - i) for i in range(count)) + x * (-a % 1)

    x = np.ones(3, np.float32)
    found = machine.fuse(function)(machine.array(x), 0.999999)
    np.testing.assert_allclose(found.get(), function(x, 0.999999), rtol=1e-5)


def test_a_number_serves_an_integer_and_a_real_part_at_once(machine):
    fused = machine.fuse(lambda x, n: (x + (n + 1), x * 0.5 ** (n + 1 - 2**60 + 2**60 > 0)))
    sums, halves = fused(machine.array(np.array([2, 4])), 2**60)
    assert sums.get().tolist() == [2**60 + 3, 2**60 + 5]
    assert halves.get().tolist() == [1, 2]


@pytest.mark.slow
def test_each_operation_of_the_host_on_special_values(host):
    values = [0.0, -0.0, 0.5, -2.5, 3.0, math.inf, math.nan]
    one = host.array(np.ones(1))
    names = sorted(host_steps._OPERATIONS["float"])
    calls = []
    for arity in (1, 2, 3):
        batch = [name for name in names if getattr(ops, name).arity == arity]
        nodes = [Node(name, name, list("abc"[:arity])) for name in batch]
        nodes += [Node(f"{name}!", "mul", ["one", name]) for name in batch]
        graph = Graph(["one", *"abc"[:arity]], nodes, [f"{name}!" for name in batch])
        for numbers in itertools.product(values, repeat=arity):
            calls.append((batch, numbers, host.fuse(graph)(one, *numbers)))
    for batch, numbers, results in calls:
        with np.errstate(all="ignore"):
            expected = [float(reference.FUNCTIONS[name](*np.array(numbers))) for name in batch]
        found = [each.get()[0] for each in results]
        np.testing.assert_allclose(found, expected, rtol=1e-14, err_msg=f"{batch} of {numbers}")
