"""How a launch shares the elements of arrays among threads, and that each way computes right."""

import struct

import numpy as np
import pytest

from fusion.test_calls import assert_same, axpy, whole_numbers
from support.standin import Interface, floats

DTYPES = ["uint8", "float16", "float64"]  # 16, 8 and 2 lanes


def layout_of(launch):
    fields = (
        "aligned plain_threads elements axes lane_step lane_rows row_pattern plane_pattern "
        "row_length rounding thread_step warp_width warp_height"
    )
    values = struct.unpack_from("Q12I", bytes.fromhex(launch["arguments"][0]))
    return dict(zip(fields.split(), values, strict=True))


def check_in_place(machine, dtype, x_shape, x_view, y_shape, y_view=lambda y: y):
    """In place, an element that two threads take comes out wrong, as does one that none takes."""
    x, y = whole_numbers(*x_shape, dtype=dtype), whole_numbers(*y_shape, dtype=dtype)
    whole = machine.array(x)
    machine.fuse(axpy)(3, x_view(whole), y_view(machine.array(y)), out=x_view(whole))
    x_view(x)[...] = 3 * x_view(x) + y_view(y)
    assert_same(whole, x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_packs_that_run_on_through_rows_and_planes(machine, dtype):
    for shapes in [
        [(101, 3), (3,)],
        [(99, 2), (99, 1)],
        [(7, 197), (197,)],
        [(5, 6, 7, 7), (6, 1, 1)],
        [(37, 2, 3), (37, 1, 3)],
        [(3, 5, 3, 16, 3), (5, 1, 16, 1)],
        [(3, 5, 3, 7, 3), (5, 1, 7, 1)],
    ]:
        check_in_place(machine, dtype, shapes[0], lambda x: x, shapes[1])
    check_in_place(machine, dtype, (9, 5, 3), lambda x: x, (9, 5, 7), lambda y: y[::-1, :, ::-3])


@pytest.mark.parametrize("dtype", DTYPES)
def test_tiles_cover_a_transposed_array_once(machine, dtype):
    for m, n in [(64, 128), (65, 144), (131, 67), (2, 531), (3, 300), (20, 49), (70, 3)]:
        check_in_place(machine, dtype, (m, n), lambda x: x, (n, m), lambda y: y.transpose())
    for n, c, h, w in [(3, 24, 7, 7), (5, 3, 12, 16)]:
        shapes = (n, c, h, w), (n, h, w, c)
        for (x, y), axes in [(shapes, (0, 3, 1, 2)), (shapes[::-1], (0, 2, 3, 1))]:
            check_in_place(machine, dtype, x, lambda x: x, y, lambda y, a=axes: y.transpose(*a))


@pytest.mark.parametrize("dtype", DTYPES)
def test_outputs_with_gaps(machine, dtype):
    for shape, view, other in [
        ((5, 208), np.s_[:, :197], (197,)),
        ((5, 208), np.s_[:, 1:198], (5, 1)),
        ((45, 4), np.s_[:, :3], (3,)),
        ((3, 21, 16), np.s_[:, 2:, :5], (19, 1)),
    ]:
        check_in_place(machine, dtype, shape, lambda x, view=view: x[view], other)


def test_a_long_output_that_starts_within_a_pack(machine):
    length = 2**22 + 9
    check_in_place(machine, "float16", (length + 4,), lambda x: x[3:-1], (length,))


def test_results_of_other_orders_and_sizes_than_the_first(machine):
    x, y = whole_numbers(37, 70, dtype="float16"), whole_numbers(70, 37)
    out = machine.array(np.zeros((70, 37), bool)).transpose()
    fused = machine.fuse(lambda x, y: (x + y, x > y))
    total, _ = fused(machine.array(x), machine.array(y).transpose(), out=(None, out))
    assert_same(total, x + y.T)
    assert_same(out, x > y.T)


@pytest.mark.parametrize(
    ("view", "other", "expected"),
    [
        (np.s_[...], np.s_[...], {"aligned": 0b111, "axes": 1, "plain_threads": 96}),
        (np.s_[...], np.s_[0, 0], {"aligned": 0b111, "axes": 2, "plain_threads": 96}),
        (np.s_[:, :, :8], np.s_[:, :, 8:], {"aligned": 0b111, "axes": 2}),
        (np.s_[:, :, :8], np.s_[:, :, 1:9], {"aligned": 0b101}),
        (np.s_[...], np.s_[:, :, :1], {"aligned": 0b101}),
    ],
)
def test_aligned_arrays_move_in_whole_packs(host, view, other, expected):
    x = host.array(whole_numbers(6, 4, 16))
    host.fuse(axpy)(2, x[view], x[other])
    assert layout_of(*host.driver.launches).items() >= expected.items()


def test_each_layout_is_shared_out_in_the_way_that_suits_it(host):
    def new(*shape):
        return host.array(whole_numbers(*shape))

    for x, y, expected in [
        (new(50, 3), new(3), {"aligned": 0b101, "row_length": 0}),
        (new(4, 5, 7, 7), new(5, 1, 1), {"aligned": 0b101, "row_length": 0}),
        (new(40, 64), new(64, 40).transpose(), {"aligned": 0b101, "warp_height": 3}),
        (new(40, 63), new(63, 40).transpose(), {"aligned": 0b101, "warp_height": 4}),
        (new(5, 200)[:, :197], new(197), {"aligned": 0b111, "row_length": 197}),
        (new(5, 200)[:, 1:], new(199), {"aligned": 0, "lane_step": 50}),
        (new(40, 4)[:, :3], new(3), {"aligned": 0, "lane_rows": 10}),
        (new(2**22 + 9)[1:], new(1), {"aligned": 0b101, "elements": 2**22 + 5}),
    ]:
        host.fuse(axpy)(2, x, y, out=x)
        assert layout_of(host.driver.launches[-1]).items() >= expected.items()


def test_transposed_arrays_are_swept_in_memory_order(host):
    x, out = (host.array(whole_numbers(6, 4, 16)).transpose(2, 0, 1) for _ in range(2))
    host.fuse(axpy)(2, x, x, out=out)
    assert layout_of(*host.driver.launches).items() >= {"aligned": 0b111, "axes": 1}.items()


def launches_on_claimed_arrays(host, *claims):
    """Each launch's layout, and where it starts in each array. They are never played."""
    starts = [(1 << 56) + (number << 40) for number in range(3)]
    x, y, out = arrays = [Interface(floats(), **each) for each in claims]
    for start, array in zip(starts, arrays, strict=True):
        array.__cuda_array_interface__["data"] = (start, False)
    host.fuse(axpy)(2, x, y, out=out)
    for launch in host.driver.launches:
        pointers = [int.from_bytes(bytes.fromhex(a), "little") for a in launch["arguments"][1:4]]
        layout = layout_of(launch)
        assert 4 * launch["grid"][0] * launch["block"][0] >= layout["elements"]
        yield layout, [(each - start) // 4 for each, start in zip(pointers, starts, strict=True)]


@pytest.mark.parametrize("shape", [(2**32 + 5,), (3, 2**31 + 8), (2**21 + 1, 2**11)])
def test_past_two_to_the_31_elements_every_one_is_covered_once(host, shape):
    claims, covered = [{"shape": each} for each in (shape, shape[-1:], shape)], 0
    for layout, offsets in launches_on_claimed_arrays(host, *claims):
        assert offsets == [covered, covered % shape[-1], covered]
        assert layout["elements"] <= 2**30
        covered += layout["elements"]
    assert covered == np.prod(shape)


@pytest.mark.parametrize("step", [2**29, -(2**29), 2**33])
def test_no_launch_reaches_further_into_an_array_than_an_int_can(host, step):
    dense, covered = {"shape": (11,)}, 0
    sparse = {"shape": (11,), "strides": (4 * step,)}
    for layout, offsets in launches_on_claimed_arrays(host, sparse, dense, dense):
        assert offsets == [covered * step, covered, covered]
        assert (layout["elements"] - 1) * abs(step) < 2**31
        covered += layout["elements"]
    assert covered == 11
