"""The bytes that reach the driver, and the arguments that never get that far."""

import ctypes
import math
import struct
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from support.needs import need_module
from support.standin import DLPack, Exchange, Interface, OldDLPack, floats

PROTOCOLS = [Interface, DLPack, OldDLPack, Exchange]
INTEGERS = [(f"{kind}{bits}", kind == "i", bits) for bits in (8, 16, 32, 64, 128) for kind in "iu"]
POINTERS = dict.fromkeys(["any", "text", "vectors", "pairs", "halves", "jobs", "rows", "mask"])


def refused(driver, error, message, launch, *arguments, **keywords):
    before = len(driver.launches)
    with pytest.raises(error, match=message) as caught:
        launch(*arguments, **keywords)
    assert len(driver.launches) == before
    return caught.value


@pytest.mark.parametrize("wrap", PROTOCOLS)
def test_arrays_are_passed_by_address_and_not_kept(ops, driver, wrap):
    x, y = wrap(floats()[2:]), wrap(floats().reshape(2, 1, 4))
    references = sys.getrefcount(x), sys.getrefcount(x.host)
    ops.saxpy[1, 1](2.5, x, y, 6)
    assert b"".join(driver.arguments) == struct.pack("<fQQi", 2.5, x.address, y.address, 6)
    assert (sys.getrefcount(x), sys.getrefcount(x.host)) == references


def test_keywords_numpy_scalars_and_null(ops, driver):
    ops.saxpy[1, 1](np.float16(3), n=np.int64(-4), y=None, x=None)
    assert b"".join(driver.arguments) == struct.pack("<fQQi", 3, 0, 0, -4)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((1.0, None, None), {}, r"saxpy\(\): 'n' is missing; the parameters are \(a, x, y, n\)"),
        ((1.0, None, None, 1, 2), {}, r"saxpy\(a, x, y, n\) takes 4 arguments, but 5"),
        ((1.0, None, None, 1), {"a": 1}, "'a' was given twice"),
        ((1.0, None, None), {"m": 1}, "'m' is not among the parameters"),
        (("1", None, None, 1), {}, "'a' must be a real number, not str"),
        ((1.0, None, None, 1.0), {}, "'n' must be an integer, not float"),
        ((1.0, [1.0], None, 1), {}, "'x' must be a GPU array .*, not list"),
        ((1.0, None, 4096, 1), {}, "'y' must be a GPU array .*, not int"),
    ],
)
def test_wrong_counts_and_types(ops, driver, arguments, keywords, message):
    refused(driver, TypeError, message, ops.saxpy[1, 1], *arguments, **keywords)


def test_a_gpu_array_is_not_taken_for_a_number(ops, driver):
    class OneElement:
        __cuda_array_interface__ = None
        __float__ = __index__ = None

    refused(driver, TypeError, "'a' must be a real", ops.saxpy[1, 1], OneElement(), None, None, 1)


@pytest.mark.parametrize("wrap", PROTOCOLS)
@pytest.mark.parametrize(
    ("host", "error", "message"),
    [
        (np.zeros(4), TypeError, "'y' must hold float32, not float64"),
        (np.zeros(4, np.int32), TypeError, "'y' must hold float32, not int32"),
        (floats()[::2], ValueError, "'y' is not C-contiguous"),
        (floats()[::-1], ValueError, "'y' is not C-contiguous"),
        (floats().reshape(2, 4).T, ValueError, "'y' is not C-contiguous"),
    ],
)
def test_wrong_arrays(ops, driver, wrap, host, error, message):
    refused(driver, error, message, ops.saxpy[1, 1], 1.0, wrap(floats()), wrap(host), 1)


@pytest.mark.parametrize("wrap", PROTOCOLS)
@pytest.mark.parametrize("host", [floats()[:0:2], floats().reshape(2, 4)[::2], floats(1)[0, ...]])
def test_strides_that_cannot_matter_are_ignored(ops, driver, wrap, host):
    ops.saxpy[1, 1](1.0, wrap(host), None, 0)
    assert len(driver.launches) == 1


@pytest.mark.parametrize("wrap", [Interface, DLPack])
def test_a_read_only_array_needs_a_const_pointer(ops, driver, wrap):
    host = floats()
    host.flags.writeable = False
    ops.saxpy[1, 1](1.0, wrap(host), None, 1)
    refused(driver, ValueError, "'y' is read-only", ops.saxpy[1, 1], 1.0, None, wrap(host), 1)


@pytest.mark.parametrize("array", [floats(), Interface(floats(), device=None)])
def test_host_memory(ops, driver, array):
    refused(driver, ValueError, "'x' is in host memory", ops.saxpy[1, 1], 1.0, array, None, 1)


def test_only_an_empty_array_may_have_a_null_pointer(ops, driver):
    def hollow(host):
        by_table = Exchange(host)
        by_table.tensor.data = None
        return [by_table, Interface(host, data=(0, False))]

    for array in [*hollow(floats()), *hollow(floats(1)[0, ...])]:
        message = "'y' has elements but no memory"
        refused(driver, ValueError, message, ops.saxpy[1, 1], 1.0, None, array, 1)
    for array in hollow(np.zeros((3, 0), np.float32)):
        ops.saxpy[1, 1](1.0, None, array, 0)
        assert driver.arguments[2] == bytes(8)


def test_real_torch_tensors_on_the_host(ops, driver):
    need_module("torch")
    import torch

    class WithoutTable(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    tensor, launch = torch.ones(3, requires_grad=True), ops.saxpy[1, 1]
    for each in (tensor, tensor.as_subclass(WithoutTable)):
        refused(driver, ValueError, "'x' is in host memory", launch, 1.0, each, None, 1)
    sparse = torch.ones(3).to_sparse()
    error = refused(driver, ValueError, "'y' cannot be shared", launch, 1.0, None, sparse, 1)
    assert error.__cause__ is not None


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"mask": object()}, "it has a mask"),
        ({"typestr": ">f4"}, "it is big-endian"),
        ({"strides": (5,)}, "its strides are not whole elements"),
        ({"data": None}, ""),
    ],
)
def test_interfaces_that_cannot_be_honoured(ops, driver, entries, message):
    array = Interface(floats(), **entries)
    message = f"'x' cannot be shared with a kernel: {message}"
    refused(driver, ValueError, message, ops.saxpy[1, 1], 1.0, array, None, 1)


@pytest.mark.parametrize(
    ("name", "taken", "other"),
    [
        ("any", ["f8", "u1", "M8[ns]"], None),
        ("text", ["i1", "u1"], "i2"),
        ("vectors", ["f4"], "c8"),
        ("pairs", ["f4", "c8"], "f8"),
        ("halves", ["f2"], "u2"),
        ("jobs", ["u1", "i4,f4"], None),
        ("rows", ["u8", "i8"], "f4"),
        ("mask", ["?"], "u1"),
    ],
)
def test_the_dtypes_that_each_pointer_takes(ops, driver, name, taken, other):
    for dtype in taken:
        ops.pointers[1, 1](**POINTERS | {name: Interface(np.zeros(4, dtype))})
    assert len(driver.launches) == len(taken)
    if other:
        arguments = POINTERS | {name: Interface(np.zeros(4, other))}
        refused(driver, TypeError, f"'{name}' must hold", ops.pointers[1, 1], **arguments)


def test_a_vector_pointer_must_be_aligned(ops, driver):
    arguments = POINTERS | {"vectors": Interface(floats()[1:])}
    message = "'vectors' must start at a multiple of 16 bytes"
    refused(driver, ValueError, message, ops.pointers[1, 1], **arguments)


@pytest.mark.parametrize(("name", "signed", "bits"), INTEGERS)
def test_integers_fit_to_their_last_value_and_no_further(ops, driver, name, signed, bits):
    zeros = {each: 0 for each, _, _ in INTEGERS}
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    for value in (low, high, -1 if signed else 1):
        ops.integers[1, 1](**zeros | {name: value})
        packed = driver.arguments[list(zeros).index(name)]
        assert packed == value.to_bytes(bits // 8, "little", signed=signed)
    for value in (low - 1, high + 1, 2**200):
        message = f"'{name}' is {value}, which is out of range for {'' if signed else 'u'}int{bits}"
        refused(driver, OverflowError, message, ops.integers[1, 1], **zeros | {name: value})


def test_bools_and_enums(ops, driver):
    for flag in (True, 1, np.True_):
        ops.switches[1, 1](flag, 200)
        assert driver.arguments == [b"\1", b"\xc8"]
    refused(driver, OverflowError, "'flag' is 2, which is neither", ops.switches[1, 1], 2, 0)
    refused(driver, TypeError, "'flag' must be a bool, not str", ops.switches[1, 1], "no", 0)
    refused(driver, OverflowError, "'mode' is 256", ops.switches[1, 1], False, 256)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.floats(-65519, 65519) | st.floats(-1e-4, 1e-4) | st.floats(width=16, allow_nan=False))
@example(2.0**-25)
@example(2049.0)
@example(2047.9)
@example(-0.0)
def test_reals_round_as_ieee_says(ops, driver, value):
    single = float(np.float32(value))
    ops.echo_reals[1, 1](None, value, single, value, value)
    (bits,) = struct.unpack("<I", struct.pack("<f", single))
    bfloat = struct.pack("<H", (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    half, *wider = (struct.pack(f"<{code}", value) for code in "efd")
    assert driver.arguments[1:] == [half, bfloat, *wider]


def test_nan_stays_nan_and_too_large_a_real_is_refused(ops, driver):
    ops.echo_reals[1, 1](None, *[math.nan] * 4)
    assert driver.arguments[1:3] == [b"\x00\x7e", b"\xc0\x7f"]
    zeros = dict.fromkeys(["f16", "bf16", "f32", "f64"], 0)
    for name, value in {"f16": 65520, "bf16": 3.4e38, "f32": 1e39, "f64": 10**400}.items():
        launch = ops.echo_reals[1, 1]
        refused(
            driver, OverflowError, f"'{name}' is .* range", launch, None, **zeros | {name: value}
        )


class Job(ctypes.Structure):
    _fields_ = (
        ("tag", ctypes.c_int8),
        ("scale", ctypes.c_double),
        ("data", ctypes.c_uint64),
        ("steps", ctypes.c_int * 4),
        ("range", ctypes.c_short * 2),
        ("level", ctypes.c_uint, 3),
        ("shift", ctypes.c_int, 7),
        ("either", ctypes.c_float),
    )


def job_of(ops, **changes):
    job = ops.Job(9, 0.5, None, [[1, 2], (3, 4)], ops.Range(-5, 6), 7, -64, struct.pack("f", 8))
    return job._replace(**changes)


def test_structs_have_the_layout_that_c_gives_them(ops, driver):
    data = Interface(floats(), device=1)
    expected = Job(9, 0.5, data.address, (1, 2, 3, 4), (-5, 6), 7, -64, 8.0)
    steps = np.array([[1, 2], [3, 4]])
    for job in (expected, bytes(expected), job_of(ops, data=data, steps=steps)):
        ops.echo_structs[1, 1](None, 1, job, (11,), [1, 2, 3, 4])
        assert driver.arguments[2:] == [
            bytes(expected),
            struct.pack("<i60x", 11),
            struct.pack("<4f", 1, 2, 3, 4),
        ]
    assert driver.launches[-1]["device"] == 1


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"steps": [[1, 2], [3, 2**31]]}, OverflowError, r"'job.steps\[1\]\[1\]' is 2147483648"),
        ({"steps": np.ones((2, 2), "f4")}, TypeError, r"'job.steps\[0\]\[0\]' must be an integer"),
        ({"steps": [[1, 2]]}, ValueError, "'job.steps' must have 2 items, not 1"),
        ({"range": 3}, TypeError, r"'job.range' must be a tuple \(low, high\) or 4 bytes, not int"),
        ({"level": 8}, OverflowError, "'job.level' is 8, which is out of range for uint3"),
        ({"either": b"12345"}, ValueError, "'job.either' must be 4 bytes long, not 5"),
        ({"data": floats()}, ValueError, "'job.data' is in host memory"),
    ],
)
def test_a_wrong_member_is_named(ops, driver, changes, error, message):
    job = job_of(ops, **changes)
    refused(driver, error, message, ops.echo_structs[1, 1], None, 1, job, (0,), (0, 0, 0, 0))
