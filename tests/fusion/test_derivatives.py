"""The derived backward against torch.autograd: on the host, and on a GPU."""

import math

import numpy as np
import pytest

import cuwheel
from cuwheel import ops
from cuwheel._kernels.fusion.backward import Term, derive
from cuwheel._kernels.fusion.promotion import Argument
from cuwheel._kernels.fusion.variant import TranslationUnit
from cuwheel.ops import FusionError
from fusion.gradients import arguments_of, gradients_of, launch
from support.needs import need_module

POINTS = np.array([0.0, 1, -1, 2, 0.5, -0.3, 0.9, -2.5, 3, 30, -800])
F32, F64 = Argument("float32"), Argument("float64")
DIFFERENTIABLE = [
    each
    for each in vars(ops).values()
    if isinstance(each, ops.Operation)
    and "float" in each.expressions
    and "float" in (each.result or "float")
]


def in_torch(name):
    import torch
    from torch.nn import functional

    others = {
        "where": lambda c, x, y: torch.where(c != 0, x, y) + 0 * c,
        "cbrt": lambda x: torch.where(x < 0, -1, 1) * torch.where(x < 0, -x, x) ** (1 / 3),
        "floor_divide": lambda x, y: torch.div(x, y, rounding_mode="floor"),
        "leaky_relu": lambda x, slope: torch.where(x > 0, x, x * slope),
        "softplus": lambda x: functional.softplus(x, threshold=100),
        "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    }
    if name.startswith("to_"):
        return lambda x: x.to(getattr(torch, name[3:])).double()
    return others.get(name) or getattr(torch, name, None) or getattr(functional, name)


def assert_as_torch(found, expected, name):
    """Where torch has a NaN, a number is as good."""
    expected = np.zeros_like(found) if expected is None else expected.detach().numpy()
    known = ~np.isnan(expected)
    assert known.mean() > 0.25, name
    np.testing.assert_allclose(found[known], expected[known], 1e-9, 1e-12, err_msg=name)


@pytest.mark.parametrize("arity", [1, 2, 3])
def test_first_and_second_derivatives_of_every_operation(machine, arity):
    need_module("torch")
    import torch

    grid = [each.ravel() for each in np.meshgrid(*[POINTS] * arity)]
    seed, second_seed = (np.resize(each, grid[0].shape) for each in ([2.0, -0.5], [1.0, 3, -2]))
    launched = []
    for operation in (each for each in DIFFERENTIABLE if each.arity == arity):
        names = list("xyz"[:arity])
        graph = ops.Graph(names, [ops.Node("result", operation, names)], ["result"])
        first = derive(graph, [F64] * arity, range(arity))
        given = [grid[i] if kind == "argument" else seed for kind, i in first.sources]
        given = [each.astype(a.dtype) for each, a in zip(given, first.arguments, strict=True)]
        seeds = [second_seed] * len(first.graph.outputs)
        second = derive(first.graph, first.arguments, range(len(given)))
        launched.append((operation, first, second, given, seeds))
    results = machine.map(
        lambda _, first, second, given, seeds: (
            launch(machine, first.graph, given),
            gradients_of(machine, second, given, seeds),
        ),
        *zip(*launched, strict=True),
    )
    for (operation, first, *_), (once, twice) in zip(launched, results, strict=True):
        leaves = [torch.tensor(each, requires_grad=True) for each in (*grid, seed)]
        result = in_torch(operation.name)(*leaves[:-1])
        expected = torch.autograd.grad(result, leaves[:-1], leaves[-1], create_graph=True)
        assert [term.argument for term in first.terms] == list(range(arity))
        for term in first.terms:
            assert_as_torch(once[term.result].get(), expected[term.argument], operation.name)
        distinct = {term.result: expected[term.argument] for term in first.terms}.values()
        total = (sum(distinct) + 0 * leaves[-1]) * torch.tensor(second_seed)
        expected = torch.autograd.grad(total.sum(), leaves, allow_unused=True)
        for position, found in twice().items():
            kind, index = first.sources[position]
            wanted = expected[index if kind == "argument" else -1]
            if wanted is not None:  # At a pole, a NaN will do for the second derivative.
                wanted = wanted.where(wanted.isfinite(), math.nan)
            assert_as_torch(found, wanted, f"{operation.name} twice")


def test_powers_with_constants_numbers_and_integers(machine):
    need_module("torch")
    import torch

    def powers(x, n, small):
        constants = [x**each for each in (0, 1, 2, 3, 0.5, -0.5, -1, 2.5)]
        return *constants, x**n, x**small, 2**x, 0**x, x / small, x / 0

    x, small = POINTS[:-1], np.arange(10, dtype=np.uint8)
    backward = derive(cuwheel.fuse(powers).graph, arguments_of([x, 4, small]), [0, 1, 2])
    leaf = torch.tensor(x, requires_grad=True)
    for index, result in enumerate(powers(leaf, 4, torch.tensor(small).double())):
        seeds = [np.ones(10) if each == index else None for each in range(14)]
        found = gradients_of(machine, backward, [x, 4, small], seeds)()
        assert list(found) == [0]
        assert_as_torch(found[0], torch.autograd.grad(result.sum(), leaf)[0], str(index))


def test_terms_follow_shapes_and_dtypes(machine):
    def several(x, bias, like):
        return x * bias, (x + bias).to(like.dtype), bias.exp(), x > 0, x.int() * 1.5, like

    given = [np.float32([[1, 2], [3, 4]]), np.float16([0, 2]), np.zeros(1)]
    backward = derive(cuwheel.fuse(several).graph, arguments_of(given), [0, 1])
    assert backward.differentiable == (True, True, True, False, False, False)
    assert backward.terms == (Term(0, 0, (0, 1)), Term(1, 1, (0, 1)), Term(1, 2, (2,)))
    seeds = [np.ones((2, 2), "float32"), np.full((2, 2), 10.0), np.float16([1, 0])]
    found = gradients_of(machine, backward, given, seeds)()
    assert [(each.dtype, each.tolist()) for each in found.values()] == [
        ("float64", [[10, 12], [10, 12]]),  # A term that may be summed is as wide as its outputs.
        ("float64", [25, 26]),
    ]


def test_only_what_is_needed_is_read_and_written():
    backward = derive(cuwheel.fuse(lambda x, bias: x + bias).graph, [F32, F32], [0, 1])
    assert backward.sources == (("gradient", 0),)
    assert backward.terms == (Term(0, 0, (0,)), Term(1, 0, (0,)))
    assert backward.graph.nodes == ()
    assert derive(cuwheel.fuse(lambda x: x > 0).graph, [F32], [0]).graph is None


@pytest.mark.parametrize("number", ["float", "int", "bool"])
def test_a_float32_backward_holds_no_double(number):
    def every(x, n):
        total = 0
        for operation in DIFFERENTIABLE:
            if operation is ops.to_float64:
                continue
            for place in range(operation.arity):
                operands = [n] * operation.arity
                operands[place] = x
                total = total + operation(*operands)
        return total

    backward = derive(cuwheel.fuse(every).graph, [F32, Argument(number, False)], [0])
    unit = TranslationUnit()
    unit.add("every", backward.graph, backward.arguments)
    assert "double" not in unit.source


def test_a_registered_derivative(machine):
    slope = cuwheel.fuse(lambda x, k: k * ops.cos(k * x))
    wave = ops.register("wave", "sin({0} * {1})", derivative=lambda x, k: (slope(x, k.abs()), None))
    graph = cuwheel.fuse(lambda x, k: wave(x, 3) + wave(x, k)).graph
    backward = derive(graph, [F64, F64], [0, 1])
    assert list(backward.obstacles) == [1]
    assert "wave() has no derivative for its operand {1}" in backward.obstacles[1]
    found = gradients_of(machine, backward, [np.ones(1), np.full(1, 2.0)], [np.ones(1)])()
    assert found == {0: pytest.approx(3 * math.cos(3) + 2 * math.cos(2))}


def test_what_has_no_gradient_says_why():
    opaque = ops.register("opaque", "{0} + 1")
    graph = cuwheel.fuse(lambda x, y: opaque(x) * y + opaque(y).floor() + (opaque(y) > 0)).graph
    backward = derive(graph, [F32, F32], [0, 1])
    assert [term.argument for term in backward.terms] == [1]
    assert "opaque() has no derivative: give it one" in backward.obstacles[0]

    wide = derive(cuwheel.fuse(lambda x: [x * i for i in range(30)]).graph, [F32], [0])
    assert wide.graph is None
    assert all(wide.differentiable)
    assert "has 61 parameters and results" in wide.obstacles[0]

    with pytest.raises(FusionError, match="not a function"):
        ops.register("textual", "{0}", derivative="1")
    short = ops.register("short", "{0} * {1}", derivative=lambda x, y: y)
    with pytest.raises(FusionError, match="one value for each operand: 2, not 1"):
        derive(cuwheel.fuse(short).graph, [F32, F32], [0])
