"""Where a launch goes: its grid, device and stream."""

import copy
import pickle
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from support.standin import DLPack, Exchange, Interface, floats, on_standin

ORDERING = "cuLaunchKernel", "cuStreamWaitEvent", "cuStreamSynchronize"
NO_BINARY, UNSUPPORTED_PTX, NOT_FOUND, ILLEGAL_ADDRESS = 209, 222, 500, 700


@pytest.fixture(autouse=True)
def current_streams(monkeypatch):
    monkeypatch.setattr(Exchange, "current_streams", {0: 100, 1: 101})


def story(driver):
    told = []
    for call in driver.calls(*ORDERING):
        told.append(tuple(call[key] for key in ("call", "stream", "awaited") if key in call))
    return told


def test_the_configuration_reaches_the_driver(ops, driver):
    ops.nothing[np.int64(7), 32]()
    ops.nothing[(1, 2, 3), [4, 5], 99, 16]()
    first, second = driver.launches
    assert first["grid"] == [7, 1, 1]
    assert first["block"] == [32, 1, 1]
    assert first["stream"] == 0
    assert first["shared"] == 0
    assert second["grid"] == [1, 2, 3]
    assert second["block"] == [4, 5, 1]
    assert second["stream"] == 99
    assert second["shared"] == 16
    assert driver.launches[0]["symbol"] == "_Z7nothingv"


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (1, TypeError, r"takes \[grid, block\]"),
        ((1, 1, None, 0, 0), TypeError, r"takes \[grid, block\]"),
        ((1.5, 1), TypeError, "'grid' takes integers"),
        ((1, -1), ValueError, "'block' takes integers from 0 to 2147483647, not -1"),
        ((2**32 + 1, 1), ValueError, "'grid' takes integers"),
        (((1, 1, 1, 1), 1), ValueError, "'grid' has one to three dimensions, not 4"),
        ((1, 1, "default"), TypeError, "'stream' must be a CUDA stream"),
        ((1, 1, None, -1), ValueError, "'shared_bytes' takes integers"),
    ],
)
def test_a_wrong_configuration(ops, key, error, message):
    with pytest.raises(error, match=message):
        ops.nothing[key]


def test_a_call_with_no_configuration_shows_how_to_give_one(ops):
    with pytest.raises(TypeError, match=r"nothing\[grid, block\]\(\.\.\.\)"):
        ops.nothing()


def test_an_empty_grid_checks_its_arguments_and_launches_nothing(ops, driver):
    ops.saxpy[0, 256](1.0, None, None, 0)
    with pytest.raises(TypeError, match="'n'"):
        ops.saxpy[0, 256](1.0, None, None, None)
    assert not driver.launches


def test_more_shared_memory_is_asked_for_once_on_each_gpu(ops, driver):
    for size, device in [(100_000, 0), (60_000, 0), (100_000, 0), (60_000, 1), (120_000, 0)]:
        ops.through_shared[1, 1, None, size](Interface(floats(), device), 0)
    asked = [(call["shared"], call["device"]) for call in driver.calls("cuKernelSetAttribute")]
    assert asked == [(100_000, 0), (60_000, 1), (120_000, 0)]


@pytest.mark.parametrize("wrap", [Interface, DLPack, Exchange])
@pytest.mark.parametrize("current", [None, 0, 1])
def test_it_runs_on_the_arrays_gpu_and_leaves_the_current_one(ops, driver, wrap, current):
    if current is not None:
        driver.make_current(current)
    ops.saxpy[1, 1](1.0, wrap(floats(), 1), wrap(floats(), 1), 1)
    ops.nothing[1, 1]()
    assert [call["device"] for call in driver.launches] == [1, current or 0]
    assert driver.current_device == current


@pytest.mark.parametrize("wrap", [Interface, DLPack, Exchange])
def test_arrays_on_two_gpus(ops, driver, wrap):
    with pytest.raises(ValueError, match="'y' is on GPU 1, but the arrays before it are on GPU 0"):
        ops.saxpy[1, 1](1.0, Exchange(floats(), 0), wrap(floats(), 1), 1)
    assert not driver.launches


def test_the_current_stream_is_asked_for_at_every_launch(ops, driver):
    launch, x = ops.saxpy[1, 1], Exchange(floats(), 1)
    launch(1.0, x, x, 1)
    Exchange.current_streams[1] = 555
    launch(1.0, x, x, 1)
    assert story(driver) == [("cuLaunchKernel", 101), ("cuLaunchKernel", 555)]


@pytest.mark.parametrize(
    ("stream", "handle"),
    [
        (7, 7),
        (0, 0),
        (SimpleNamespace(__cuda_stream__=lambda: (0, 7)), 7),
        (SimpleNamespace(cuda_stream=7), 7),
        (SimpleNamespace(ptr=7), 7),
    ],
)
def test_a_given_stream_replaces_the_current_one(ops, driver, stream, handle):
    ops.saxpy[1, 1, stream](1.0, Exchange(floats()), None, 1)
    assert story(driver) == [("cuLaunchKernel", handle)]


def test_an_arrays_own_stream_is_used(ops, driver):
    ops.saxpy[1, 1](1.0, Interface(floats()), Interface(floats(), stream=33), 1)
    ops.saxpy[1, 1, 0](1.0, Interface(floats(), stream=1), None, 1)  # 1 is the default stream too
    assert story(driver) == [("cuLaunchKernel", 33), ("cuLaunchKernel", 0)]


def test_another_arrays_stream_is_ordered_before_and_after(ops, driver):
    ops.saxpy[1, 1](1.0, Exchange(floats()), Interface(floats(), stream=33), 1)
    assert story(driver) == [
        ("cuStreamWaitEvent", 100, 33),
        ("cuLaunchKernel", 100),
        ("cuStreamWaitEvent", 33, 100),
    ]


def test_it_waits_for_a_library_that_names_no_stream(ops, driver):
    ops.saxpy[1, 1](1.0, DLPack(floats()), DLPack(floats()), 1)
    assert story(driver) == [("cuLaunchKernel", 0), ("cuStreamSynchronize", 0)]


def test_nothing_waits_while_a_graph_is_captured(ops, driver):
    driver.capture(7)
    ops.saxpy[1, 1, 7](1.0, DLPack(floats()), Interface(floats(), stream=33), 1)
    assert story(driver) == [("cuLaunchKernel", 7)]


def test_threads_share_one_load_and_never_mix_their_arguments(ops, driver, tmp_path):
    launch = on_standin(ops, tmp_path).saxpy[1, 1]

    def work(thread):
        x = Interface(floats(), thread % 2, stream=thread + 10)
        for _ in range(200):
            launch(thread, x, x, thread)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert len(driver.calls("cuLibraryLoadData")) == 1
    assert len(driver.launches) == 8 * 200
    for call in driver.launches:
        a, _, _, n = struct.unpack("<fQQi", bytes.fromhex("".join(call["arguments"])))
        assert a == n
        assert call["device"] == n % 2
        assert call["stream"] == n + 10


@pytest.mark.parametrize("function", ["cuLibraryLoadData", "cuLibraryGetKernel", "cuLaunchKernel"])
def test_no_kernel_image_names_the_gpu_and_the_archs(ops, driver, tmp_path, function):
    saxpy, x = on_standin(ops, tmp_path).saxpy, Interface(floats())
    driver.fail(function, NO_BINARY)
    message = r"saxpy\(\): no kernel image for GPU 0 \(Stand-in A, sm_75\): .* built for sm_80\b"
    with pytest.raises(RuntimeError, match=message):
        saxpy[1, 1](1.0, x, x, 1)
    assert driver.current_device is None
    driver.fail("", 0)
    saxpy[1, 1](1.0, x, x, 1)
    assert len(driver.launches) == 1


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (UNSUPPORTED_PTX, "the driver is too old for its PTX"),
        (NOT_FOUND, r"nothing\(\) is not in the code built for GPU 0"),
        (
            ILLEGAL_ADDRESS,
            r"nothing\(\) on GPU 0 .*: the stand-in refused \(CUDA_ERROR_ILLEGAL_ADD",
        ),
    ],
)
def test_other_driver_errors(ops, driver, status, message):
    driver.fail("cuLaunchKernel", status)
    with pytest.raises(RuntimeError, match=message):
        ops.nothing[1, 1]()


def test_too_large_a_block_is_told_the_limit(ops, driver):
    with pytest.raises(RuntimeError, match=r"block \(64, 64, 1\) .* at most 1024 threads"):
        ops.nothing[1, (64, 64)]()


def test_a_handle_is_copied_and_pickled_by_name(ops):
    assert copy.deepcopy(ops.saxpy) is pickle.loads(pickle.dumps(ops.saxpy)) is ops.saxpy


def test_cupy_is_asked_once_for_its_current_stream_on_the_arrays_gpu(ops, driver, monkeypatch):
    asked = []

    def get_current_stream(device):
        asked.append(device)
        return SimpleNamespace(ptr=77)

    cuda = SimpleNamespace(get_current_stream=get_current_stream)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    attributes = {"__module__": "cupy", "__dlpack__": None}
    attributes["data"] = SimpleNamespace(ptr=4096, device_id=1)
    x = floats().view(type("ndarray", (np.ndarray,), attributes))
    ops.saxpy[1, 1](1.0, x, x, 1)
    ops.saxpy[1, 1, 5](1.0, x, x, 1)
    assert asked == [1]
    assert story(driver) == [("cuLaunchKernel", 77), ("cuLaunchKernel", 5)]
    assert driver.launches[0]["device"] == 1
    assert driver.arguments[1] == struct.pack("Q", 4096)
    with pytest.raises(ValueError, match="'y' is not C-contiguous"):
        ops.saxpy[1, 1](1.0, x, x[::2], 1)


def test_jax_is_waited_for_on_both_sides_and_never_written(ops, driver):
    ready = []
    attributes = {"__module__": "jaxlib._jax", "block_until_ready": lambda x: ready.append(x) or x}
    x = type("ArrayImpl", (DLPack,), attributes)(floats())
    ops.saxpy[1, 1](1.0, x, Exchange(floats()), 1)
    assert ready == [x]
    assert story(driver) == [("cuLaunchKernel", 100), ("cuStreamSynchronize", 100)]
    with pytest.raises(ValueError, match="'y' is read-only"):
        ops.saxpy[1, 1](1.0, None, x, 1)
