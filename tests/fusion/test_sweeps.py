"""How a launch shares the elements of arrays among threads."""

import struct

import numpy as np
import pytest

from fusion.test_calls import axpy, whole_numbers
from support.standin import Interface, floats


def layout_of(launch):
    fields = "aligned", "plain_threads", "threads", "axes", "row_length"
    values = struct.unpack_from("Q4I", bytes.fromhex(launch["arguments"][0]))
    return dict(zip(fields, values, strict=True))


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


def test_transposed_arrays_are_swept_in_memory_order(host):
    x, out = (host.array(whole_numbers(6, 4, 16)).transpose(2, 0, 1) for _ in range(2))
    host.fuse(axpy)(2, x, x, out=out)
    assert layout_of(*host.driver.launches).items() >= {"aligned": 0b111, "axes": 1}.items()


@pytest.mark.parametrize("shape", [(2**32 + 5,), (3, 2**31 + 8), (2**21 + 1, 2**11)])
def test_past_two_to_the_31_elements_every_one_is_covered_once(host, shape):
    """The arrays only claim their size, and the launches are never played."""
    start, row = 1 << 56, shape[-1]
    x, bias, out = (Interface(floats(), shape=each) for each in (shape, shape[-1:], shape))
    for number, array in enumerate((x, bias, out)):
        array.__cuda_array_interface__["data"] = (start + (number << 40), False)
    host.fuse(axpy)(2, x, bias, out=out)
    covered = 0
    for launch in host.driver.launches:
        pointers = [int.from_bytes(bytes.fromhex(a), "little") for a in launch["arguments"][1:4]]
        offsets = [(each - start - (number << 40)) // 4 for number, each in enumerate(pointers)]
        assert offsets == [covered, covered % row, covered]
        layout = layout_of(launch)
        assert launch["grid"][0] * launch["block"][0] >= layout["threads"]
        covered += layout["threads"] // -(-layout["row_length"] // 4) * layout["row_length"]
    assert covered == np.prod(shape)
