"""Shapes, strides, out= and numbers: on the host, and on a GPU."""

import itertools
import random

import numpy as np
import pytest

from cuwheel import ops


def axpy(a, x, y):
    return a * x + y


def sum_and_double(x, b):
    return x + b, b * 2


def two_sums(x, y, b):
    return x + b, y + b


def both(x, y):
    return x + 1, y * 2


def swap(x, y):
    return ops.where(x > y, y, x), ops.where(x > y, x, y)


def whole_numbers(*shape, dtype="float32"):
    """Small enough that every dtype computes with them exactly."""
    return np.random.default_rng([len(shape), *shape]).integers(-10, 11, shape).astype(dtype)


def assert_same(found, expected):
    np.testing.assert_array_equal(found.get(), expected, strict=True)


def random_view(rng, shape, dtype):
    """A larger array, and how to get a view of `shape` from it: offset, stepped and transposed."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else range(len(shape))
    extents, starts, steps = [], [], []
    for axis in order:
        start, step = rng.choice([0, 0, 0, 1, 8]), rng.choice([1, 1, 1, 1, 2, -1])
        extents.append(start + shape[axis] * abs(step))
        starts.append(slice(start, None))
        steps.append(slice(None, None, step))
    back = tuple(np.argsort(order).tolist())

    def view(base):
        return base[(..., *starts)][(..., *steps)].transpose(back)

    return whole_numbers(*extents, dtype=dtype), view


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
def test_random_views_that_broadcast(machine, dtype):
    rng, fused = random.Random(dtype), machine.fuse(axpy)
    for _ in range(80):
        shape = [rng.choice([1, 2, 3, 8, 16, 21]) for _ in range(rng.randint(0, 3))]
        hosts, arrays = [], []
        for _ in range(3):
            own = [rng.choice([1, n, n, n]) for n in shape[rng.choice([0, 0, 1, 2]) :]]
            base, view = random_view(rng, own, dtype)
            hosts.append(view(base))
            arrays.append(view(machine.array(base)))
        expected = np.asarray(axpy(*hosts))
        assert_same(fused(*arrays), expected)

        base, view = random_view(rng, expected.shape, dtype)
        placed = machine.array(base)
        fused(*arrays, out=view(placed))
        view(base)[...] = expected
        assert_same(placed, base)  # and nothing between the view's elements was touched


@pytest.mark.parametrize("length", [1, 7, 8, 9, 2047, 2048, 2049, 70001])
@pytest.mark.parametrize("offset", [0, 1])
def test_tails_and_unaligned_starts_in_place(machine, length, offset):
    host = whole_numbers(length + 9, dtype="float16")
    whole = machine.array(host)
    x = whole[offset : offset + length]
    assert machine.fuse(axpy)(2, x, x, out=x) is x
    host[offset : offset + length] *= 3
    assert_same(whole, host)


def test_more_axes_than_a_layout_holds(machine):
    x, y = whole_numbers(*[2, 1] * 5, 3), whole_numbers(*[1, 2] * 5, 1)
    assert_same(machine.fuse(axpy)(2, machine.array(x), machine.array(y)), 2 * x + y)


@pytest.mark.parametrize("shapes", [[(0,), (0,)], [(0, 3), (3,)], [(2, 0), (1,)], [(), ()]])
def test_empty_arrays_and_single_elements(machine, shapes):
    x, y = (whole_numbers(*shape) for shape in shapes)
    assert_same(machine.fuse(axpy)(2, machine.array(x), machine.array(y)), np.asarray(2 * x + y))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (sum_and_double, [(5, 16), (16,)]),
        (sum_and_double, [(0, 16), (16,)]),
        (two_sums, [(3,), (4,), (1,)]),
        (both, [(3, 2), (5,)]),
        (lambda x: [x, x, -x], [(9,)]),
        (lambda x, unused: (x,), [(9,), (4,)]),
    ],
)
def test_each_result_has_the_shape_that_numpy_gives_it(machine, function, shapes):
    hosts = [whole_numbers(*shape) for shape in shapes]
    results = machine.fuse(function)(*map(machine.array, hosts))
    assert type(results) is tuple
    for found, expected in zip(results, function(*hosts), strict=True):
        assert_same(found, expected)


def test_several_results_in_place(machine):
    a, b = whole_numbers(2, 50)
    x, y = machine.array(a), machine.array(b)
    machine.fuse(swap)(x, y, out=(x, y))
    assert_same(x, np.minimum(a, b))
    fresh, same = machine.fuse(both)(x, y, out=[None, y])
    assert same is y
    assert_same(fresh, np.minimum(a, b) + 1)
    assert_same(y, np.maximum(a, b) * 2)


@pytest.mark.parametrize(
    ("left", "right"), [(np.s_[:, :8], np.s_[:, 8:]), (np.s_[:, ::2], np.s_[:, 1::2])]
)
def test_one_half_of_an_array_may_be_written_while_the_other_is_read(machine, left, right):
    host = whole_numbers(5, 16)
    whole = machine.array(host)
    machine.fuse(axpy)(2, whole[left], whole[right], out=whole[left])
    host[left] = 2 * host[left] + host[right]
    assert_same(whole, host)


def test_numbers_by_position_keyword_and_default(machine):
    def affine(x, scale=2, *, shift=0.5, flip=False):
        return ops.where(flip, -x, x) * scale + shift

    host, fused = whole_numbers(9), machine.fuse(affine)
    x = machine.array(host)
    assert_same(fused(x), host * 2 + 0.5)
    assert_same(fused(x, 0.25, flip=True), host * -0.25 + 0.5)
    assert_same(fused(shift=np.float64(3), x=x, flip=np.True_, scale=np.int8(4)), host * -4 + 3)
    assert_same(fused(x, x), host * host + 0.5)


def test_a_number_keeps_the_precision_of_its_kernel(machine):
    fused, ones = machine.fuse(axpy), np.ones(3, "int64")
    assert_same(fused(2**60 + 1, machine.array(ones), 0), ones * (2**60 + 1))
    assert_same(fused(0.1, machine.array(ones.astype(float)), 0), ones * 0.1)


def test_halves_are_rounded_once_unless_cast(machine):
    fused = machine.fuse(lambda x: (x * 1000 / 1000, (x * 1000).astype(x.dtype) / 1000))
    kept, rounded = fused(machine.array(np.full(3, 100, "float16")))
    assert_same(kept, np.full(3, 100, "float16"))
    assert_same(rounded, np.full(3, np.inf, "float16"))


def test_awkward_names_and_constants(machine):
    def größe(n, i, int, größe, out, lane, x0, layout, self):
        return n - i * 2 + int * 3 - größe * 4 + out * 5 - lane * 6 + x0 * 7 - layout * 8 + self

    hosts = dict(zip(größe.__code__.co_varnames, whole_numbers(9, 11), strict=True))
    placed = {name: machine.array(host) for name, host in hosts.items()}
    assert_same(machine.fuse(größe)(**placed, out_=placed["n"]), größe(**hosts))

    names = ["a.b", "a_b", "*/\\", "\n#error", "", "v0"]
    nodes = [ops.Node(name, "sub", [before, 1]) for before, name in itertools.pairwise(names)]
    graph = ops.Graph(names[:1], nodes, names)
    for step, found in enumerate(machine.fuse(graph)(placed["i"])):
        assert_same(found, hosts["i"] - step)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_constants_keep_every_bit(machine, dtype):
    constants = [0.1, 2, np.inf, -np.inf, -0.0, 0.0, 1e-45, 1e22, 1 / 3, -5, 2**70, 1e300, np.nan]
    fused = machine.fuse(lambda x: [ops.where(x > 0, each, x) for each in constants])
    found = np.concatenate([each.get() for each in fused(machine.array(np.ones(1, dtype)))])
    with np.errstate(over="ignore"):
        assert found[:-1].tobytes() == np.array(constants[:-1], float).astype(dtype).tobytes()
    assert np.isnan(found[-1])


def test_a_choice_between_one_and_minus_zero_keeps_the_sign(machine):
    fused = machine.fuse(lambda x: ops.where(x > 0, 1, -0.0))
    assert np.signbit(fused(machine.array(np.float32([2, -2]))).get()).tolist() == [False, True]


def test_an_operation_of_the_users(machine):
    ops.register("halved", "0.5 * {0}", integer="{0} / 2")
    is_odd = ops.register(
        "is_odd",
        integer="odd<{T}>({0})",
        result="bool",
        definitions="template <class T> __device__ bool odd(T x) { return x & 1; }",
    )
    host = np.arange(9, dtype="int32")
    fused = machine.fuse(lambda x: (ops.halved(x), (x * 1.0).halved(), is_odd(x)))
    expected = host // 2, (host / 2).astype("float32"), host % 2 == 1
    for found, wanted in zip(fused(machine.array(host)), expected, strict=True):
        assert_same(found, wanted)
