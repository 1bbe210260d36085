"""What a call asks of the driver, and what it refuses before asking."""

import gc
import sys
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import cuwheel
from fusion.machines import HostArray
from fusion.test_calls import axpy, both, sum_and_double, swap, whole_numbers
from support.standin import Exchange, Interface, floats


def test_each_group_is_one_launch_on_the_arrays_device_and_stream(host, monkeypatch):
    monkeypatch.setitem(Exchange.current_streams, 1, 0x77)
    x, y = (host.array(floats(), device=1) for _ in range(2))
    host.fuse(swap)(x, y)
    assert len(host.driver.launches) == 1
    assert {each.device for each in host.fuse(both)(x, y)} == {1}
    assert [(each["device"], each["stream"]) for each in host.driver.launches] == [(1, 0x77)] * 3


def test_new_numbers_compile_nothing(host):
    fused, x = host.fuse(axpy), host.array(floats())
    fused(0.5, x, x)
    before = host.kernel_count
    for number in (2, 0.1, -7, np.float32(3), float("nan")):
        fused(number, x, x)
    assert host.kernel_count == before
    assert len({each["symbol"] for each in host.driver.launches}) == 1


def refusals(host):
    x, m = host.array(floats(8)), host.array(whole_numbers(4, 4))
    ints, locked = host.array(np.zeros(8, "int32")), floats()
    locked.flags.writeable = False
    folded = HostArray(host, as_strided(floats(), (8,), (0,)))
    f, pair = host.fuse(axpy), host.fuse(both)
    return {
        r"TypeError: axpy\(\): 'y' is missing": lambda: f(2, x),
        "TypeError: .* takes 3 positional arguments, not 4": lambda: f(2, x, x, x),
        "TypeError: .*'z' is no parameter": lambda: f(2, x, z=x),
        "TypeError: .*'x' was given twice": lambda: f(2, x, x, x=x),
        "TypeError: .*'a' must be a GPU array.* not str": lambda: f("2", x, x),
        "TypeError: .*'a' must be a GPU array.* not complex": lambda: f(2j, x, x),
        "ValueError: .*'y' is in host memory": lambda: f(2, x, floats()),
        "ValueError: .*'y' is on GPU 1": lambda: f(2, x, host.array(floats(), device=1)),
        "TypeError: .*'y' holds uint16, but .* takes float16": lambda: f(
            2, x, host.array(np.zeros(8, "uint16"))
        ),
        "OverflowError: .*'a' is -1, which is out of range for uint8": lambda: f(
            -1, host.array(np.zeros(8, "uint8")), 1
        ),
        r"ValueError: .*'y' has shape \(4, 4\), which does not broadcast with \(8,\)": lambda: f(
            2, x, m
        ),
        "OverflowError: .*'a' is 2147483648, which is out of range": lambda: f(2**31, ints, ints),
        "OverflowError: .*'a' is out of range": lambda: f(10**400, x, x),
        "TypeError: .*'out' must be given, since no argument is an array": lambda: f(1, 2, 3),
        "TypeError: .*'out' must be given, since the first": lambda: f(2, Interface(floats()), x),
        "TypeError: .*'out' holds int32, but the result is float32": lambda: f(2, x, x, out=ints),
        r"ValueError: .*'out' has shape \(4, 4\), but .* \(8,\)": lambda: f(2, x, x, out=m),
        "ValueError: .*'out' is read-only": lambda: f(2, x, x, out=Interface(locked)),
        "ValueError: .*'out' has elements that share": lambda: f(2, x, x, out=folded),
        "ValueError: .*'out' would overwrite 'x'": lambda: f(2, x[1:], 1, out=x[:-1]),
        "ValueError: .*would overwrite 'y'": lambda: f(2, m, m[0], out=m),
        "ValueError: .*overwrite 'x' before": lambda: f(2, m.transpose(), 1, out=m),
        "TypeError: .*has 2 results": lambda: pair(x, x, out=x),
        r"ValueError: .*'out\[1\]' overlaps 'out\[0\]'": lambda: pair(m[0], m[1], out=[m[2]] * 2),
        r"ValueError: .*'out\[0\]' would overwrite 'y'": lambda: pair(m[0], m[1], out=[m[1], None]),
        r"ValueError: .*'out\[0\]' would overwrite 'b'": lambda: host.fuse(sum_and_double)(
            host.array(whole_numbers(4, 4)), m[3], out=[m, None]
        ),
    }


def test_a_wrong_call_names_its_cause_and_launches_nothing(host):
    for message, call in refusals(host).items():
        kind, _, pattern = message.partition(": ")
        with pytest.raises((TypeError, ValueError, OverflowError), match=pattern) as raised:
            call()
        assert raised.type.__name__ == kind
    assert host.driver.launches == []


def test_no_overlap_goes_unseen(host):
    rng, base, fused, accepted = np.random.default_rng(1), floats(600), host.fuse(axpy), 0
    for _ in range(1500):
        shape = rng.integers(1, 5, 2)
        x, out = (
            as_strided(base[rng.integers(290, 310) :], shape, 4 * rng.choice([1, 2, 8, 16, -8], 2))
            for _ in range(2)
        )
        try:
            fused(2, Interface(x), 1, out=Interface(out))
        except ValueError:
            continue
        accepted += 1
        base[:] = np.arange(600)
        assert len(set(out.flat)) == out.size
        assert (x == out).all() or not set(x.flat) & set(out.flat)
    assert accepted > 400


def test_calls_keep_nothing_alive(host):
    fused, x = cuwheel.fuse(swap), host.array(floats())
    fused(x, x)
    before = sys.getrefcount(x)
    result = weakref.ref(fused(x, x)[0])
    fused(x, 1, out=(x, None))
    with pytest.raises(TypeError):
        fused(x, x, out=(x, "wrong"))
    host.alive[:] = [x]
    gc.collect()
    assert sys.getrefcount(x) == before
    assert result() is None
