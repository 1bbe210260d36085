"""Every operation, and seeded random graphs, against NumPy: on the host, and on a GPU."""

import math
import random

import numpy as np
import pytest

from cuwheel import ops
from cuwheel.ops import Graph, Node
from fusion import reference
from fusion.gradients import launch
from fusion.machines import DTYPES

CASTS = [f"to_{dtype}" for dtype in DTYPES]
NAMES = [*reference.FUNCTIONS, *CASTS]
REALS = [
    0.0,
    -0.0,
    math.inf,
    -math.inf,
    math.nan,
    1,
    -1,
    2,
    3,
    0.5,
    -0.5,
    0.1,
    2.5,
    -3.5,
    -7,
    0.999,
]
EXTREMES = [1e-40, 1e-7, 20, -20, 100, -100, 60000, 3e9, -3e9, 1e19, -3e38]
INTEGERS = [0, 1, -1, 2, 3, -7, 31, 32, 63, 64, 100]
CONSTANTS = [0.1, 2, -0.0, 0.5, -3, 1, 0, 1.5, True, math.inf, math.nan]


def takes(name, dtypes):
    return name not in reference.BITWISE or "float" not in reference.promoted(dtypes)


def samples(dtype):
    if "int" in dtype:
        return np.array([*INTEGERS, np.iinfo(dtype).min, np.iinfo(dtype).max]).astype(dtype)
    with np.errstate(over="ignore"):
        return np.array([0, 1] if dtype == "bool" else REALS + EXTREMES).astype(dtype)


def check(machine, cases):
    """Run each (graph, arguments), and return the share of its results that was judged."""
    launched = machine.map(lambda case: launch(machine, *case), cases)
    shares = []
    for (graph, arguments), results in zip(cases, launched, strict=True):
        shares.append(reference.judge(graph, arguments, [each.get() for each in results]))
    return shares


def test_the_reference_knows_every_operation():
    built_in = {name for name, each in vars(ops).items() if isinstance(each, ops.Operation)}
    assert built_in | {"to_uint8", "to_int8", "to_int16"} == {*NAMES, "cast_like"}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_operation_on_special_values(machine, dtype):
    values, cases = samples(dtype), []
    for arity in (1, 2, 3):
        names = [n for n in NAMES if getattr(ops, n).arity == arity and takes(n, [dtype])]
        inputs, arguments = "xyz"[:arity], np.meshgrid(*[values] * arity)
        # A cast to float64 widens the rest of its kernel, so it gets one of its own.
        batches = [[name] for name in names if name == "to_float64"]
        names = [name for name in names if name != "to_float64"]
        batches += [names[start : start + 20] for start in range(0, len(names), 20)]
        for batch in batches:
            nodes = [Node(name, name, list(inputs)) for name in batch]
            cases.append((Graph(list(inputs), nodes, batch), arguments))
    assert min(check(machine, cases)) > 0.8


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_equals_the_number_that_it_was_made_from(machine, dtype):
    def compare(x, number):
        return x == 0.1, x >= number, x <= number, ops.minimum(x, 0.1) == 0.1, x != 2049

    x = machine.array(np.array([0.05, 0.1, 2049]).astype(dtype))
    found = [each.get().tolist() for each in machine.fuse(compare)(x, 0.1)]
    assert found == [[0, 1, 0], [0, 1, 1], [1, 1, 0], [0, 1, 1], [1, 1, 0]]


def random_array(rng, dtype):
    draw = np.random.default_rng(rng.getrandbits(32))
    if "float" not in dtype:
        return draw.integers(*((0, 2) if dtype == "bool" else (-9, 10)), 203).astype(dtype)
    special = draw.choice(REALS, 203)
    return np.where(draw.random(203) < 0.25, special, draw.normal(0, 2, 203)).astype(dtype)


def random_case(seed):
    rng = random.Random(seed)
    palette = rng.sample(DTYPES, rng.choice([1, 1, 2, 3]))
    arguments = [random_array(rng, rng.choice(palette)) for _ in range(rng.randint(1, 3))]
    arguments += rng.sample([0.3, -2.5, 3, True], rng.randint(0, 1))
    dtypes = {f"in{i}": reference.dtype_of(each) for i, each in enumerate(arguments)}
    inputs, nodes, size = list(dtypes), [], rng.randint(4, 12)
    while len(nodes) < size:
        name = rng.choice(rng.choice([NAMES, [*reference.ARITHMETIC, *reference.EXACT]]))
        # Each node reads the one before it, so that all are live and in one group.
        operands = [nodes[-1].name if nodes else "in0"]
        for _ in range(getattr(ops, name).arity - 1):
            operands.append(rng.choice(list(dtypes) if rng.random() < 0.75 else CONSTANTS))
        rng.shuffle(operands)
        given = [dtypes[o] if isinstance(o, str) else type(o).__name__ for o in operands]
        is_refused = -3 in operands and reference.common_dtype(name, given) == "uint8"
        if takes(name, given) and not is_refused:
            nodes.append(Node(f"n{len(nodes)}", name, operands))
            dtypes[nodes[-1].name] = reference.result_dtype(name, given)
    used = {}
    for name, argument in zip(inputs, arguments, strict=True):
        if any(name in node.reads for node in nodes):
            used[name] = argument
    outputs = [node.name for node in (*rng.sample(nodes, 2), nodes[-1])]
    return Graph(list(used), nodes, outputs), list(used.values())


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, 120, 40))
def test_random_graphs(machine, first_seed):
    cases = [random_case(seed) for seed in range(first_seed, first_seed + 40)]
    assert np.mean(check(machine, cases)) > 0.9


def test_the_judge_sees_small_errors_and_lost_nans():
    graph = Graph(["x"], [Node("y", "exp", ["x"])], ["y"])
    x = np.array([0.5, math.nan, math.inf, -math.inf], np.float32)
    assert reference.judge(graph, [x], [np.exp(x)]) == 1
    for wrong in (np.exp(x) * np.float32(1.00001), np.nan_to_num(np.exp(x)), np.exp(x) + (x < 0)):
        with pytest.raises(AssertionError):
            reference.judge(graph, [x], [wrong])


def test_activations_are_as_accurate_as_stated(machine):
    x = np.linspace(-30, 30, 60001, dtype=np.float32)
    fused = machine.fuse(lambda x: (ops.gelu(x), ops.sigmoid(x)))
    gelu, sigmoid = (each.get() for each in fused(machine.array(x)))
    exact = x.astype(float)
    assert (abs(gelu - reference.FUNCTIONS["gelu"](exact)) <= 5e-7 * abs(exact)).all()
    np.testing.assert_allclose(sigmoid, reference.sigmoid(exact), rtol=4e-7)


def test_sine_cosine_and_tangent_at_every_magnitude(machine):
    every = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    near_zeros = (np.arange(-30_000, 60_000) * (np.pi / 2)).astype(np.float32)
    x = np.concatenate([every[np.isfinite(every)], near_zeros])
    results = machine.fuse(lambda x: (ops.sin(x), ops.cos(x), ops.tan(x)))(machine.array(x))
    for found, exact in zip(results, (np.sin, np.cos, np.tan), strict=True):
        np.testing.assert_allclose(found.get(), exact(x.astype(float)), rtol=4e-7)
