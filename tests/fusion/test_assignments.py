"""``+=`` and its kin, which write to an array and only rename a number."""

import numpy as np
import pytest

import cuwheel
from cuwheel.ops import FusionError
from fusion.gradients import launch
from fusion.test_questions import function_of

SYMBOLS = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>"]


@pytest.mark.parametrize("symbol", SYMBOLS)
def test_an_assignment_to_an_array_parameter_is_refused(symbol):
    fused = cuwheel.fuse(function_of(f"x {symbol}= s\nreturn x"))
    with pytest.raises(FusionError, match=r"would write to the array 'x'|cannot write float"):
        fused.source("int32")
    assert "__global__" in fused.source(int, "int32")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x -= s\nreturn s * 2", "-= would write to the array 'x'"),
        ("y = x\ny -= s\nreturn s, y", "the array 'x'"),
        ("both = [x, s]\nboth[1] *= 2\nreturn x", "the array 's'"),
        ("y = x.float()\ny += s\nreturn y", "the array 'x'"),
        ("y = x.detach()\ny += s\nreturn y", "the array 'x'"),
        ("y = x.half()\ny += s\nz = x.contiguous()\nz += s\nreturn y + z", "the array 'x'"),
        ("def step(p):\n  p -= 1\n  return p\nreturn cuwheel.fuse(step)(x)", "the array 'p'"),
        ("y = x * s\nz = y\ny += 1\nreturn z", "under another name"),
        ("y = x * s\nz = y\ny += 1\nz += 1\nreturn y", "under another name"),
        ("y = x * s\nz = y\ny += 1\nz.neg_()\nreturn y", r"after neg_\(\) wrote"),
        ("y = x * s\nz = y.float()\nz += 1\nreturn y", "under another name"),
        ("y = x.int()\ny += s\nreturn y", "cannot write float32 to int32"),
    ],
)
def test_a_write_that_another_name_would_see_is_refused(body, message):
    with pytest.raises(FusionError, match=message):
        cuwheel.fuse(function_of(body)).source("float32")


def assignments(x, y, s):
    first = s
    s *= 2
    total = 0
    for power in range(3):
        total += x * s**power
    narrow = x + 1
    narrow += y
    grown = first
    grown += y
    grown -= x
    return total, narrow, grown, x * first


def on_numbers(x, whole, n, m):
    return x * 2**-n, x * 2 ** (n - 5), whole * 2**m, whole * ((m > 0) + (m > 1))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (assignments, [np.float16([1, -2]), np.float32([0.5, 3]), 1.5]),
        (on_numbers, [np.float32([1, -2]), np.int32([4, 7]), 3, 2]),
    ],
)
def test_values_and_dtypes_are_pythons(machine, function, arguments):
    for found, expected in zip(
        launch(machine, function, arguments), function(*arguments), strict=True
    ):
        np.testing.assert_array_equal(found.get(), expected, strict=True)


def test_a_write_to_a_converted_copy_is_no_write_to_the_parameter():
    assert "__global__" in cuwheel.fuse(function_of("x = x.float()\nx += s\nreturn x")).source(
        "float16"
    )


def test_a_cpu_tensor_that_stands_for_a_number_is_not_left_unwritten(device):
    import torch

    fused, x = cuwheel.fuse(function_of("s += 1\nreturn x * s")), torch.ones(2, device=device)
    assert fused(x, 2).tolist() == [3, 3]
    with pytest.raises(TypeError, match="would write to the tensor 's'"):
        fused(x, torch.tensor(2.0))
    with pytest.raises(FusionError, match="would write to the array 's'"):
        fused(x, x)


def test_arithmetic_on_numbers_that_has_no_one_dtype_is_refused(host):
    whole = host.array(np.int32([4]))
    with pytest.raises(OverflowError, match="'n'"):
        cuwheel.fuse(lambda x, n: x * 2**n)(whole, -1)
    with pytest.raises(FusionError, match="power that may be negative"):
        cuwheel.fuse(lambda x, n: x * 2**-n)(whole, 1)
    with pytest.raises(FusionError, match="~ of a Python bool"):
        cuwheel.fuse(lambda x, flag: x * ~flag)(whole, True)
