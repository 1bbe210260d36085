"""Handles for a module's ``__constant__``, ``__device__`` and ``__managed__`` variables."""

import struct
from typing import Any

from . import _launcher
from ._runtime import Image, Layout
from ._torch_hooks import is_compiling, is_tracing

_REALS = {2: "e", 4: "f", 8: "d"}


class Variable:
    """A variable in GPU memory. Each GPU has its own.

    ``device`` is a GPU's number, by default the current one. Both methods wait for that GPU.
    """

    __slots__ = ("_declaration", "_layout", "_name", "_place")

    def __init__(self, image: Image, symbol: str, name: str, declaration: str, layout: Layout):
        self._name = name
        self._declaration = declaration
        self._layout = layout
        self._place = _launcher.Kernel(image.code, symbol.encode(), name, layout)

    def get(self, *, device: int | None = None) -> Any:
        """Return its value: a list for an array, a tuple for a struct, an address for a pointer."""
        return _decoded(self._layout, memoryview(self._copy("get", device)))

    def set(self, value: Any, *, device: int | None = None) -> None:
        """Give it a value, as to a kernel's parameter. An array also takes any library's array."""
        item = self._layout
        while item.kind == "a":
            item = item.members[0].layout
        if item.kind != "p" and hasattr(value, "tolist") and not isinstance(value, memoryview):
            value = value.tolist()
        self._copy("set", device, value)

    def _copy(self, method: str, device: int | None, *value: Any) -> bytearray:
        name = f"{self._name}.{method}"
        if not is_compiling() and is_tracing():
            raise RuntimeError(f"{name}() cannot be traced; call it outside the traced function")
        return _launcher.copy_variable(self._place, name, _ordinal(device), *value)

    def __repr__(self) -> str:
        return f"<variable {self._declaration}>"


def _ordinal(device: int | None) -> int:
    if device is not None and not (isinstance(device, int) and device >= 0):
        raise ValueError(f"'device' must be a GPU's number, not {device!r}")
    return -1 if device is None else device


def _decoded(layout: Layout, data: memoryview, first_bit: int = 0, bit_count: int = 0) -> Any:
    """Return the value at the start of ``data``."""
    match layout.kind:
        case "a":
            item = layout.members[0].layout
            return [_decoded(item, data[start:]) for start in range(0, layout.size, item.size)]
        case "s":
            fields = []
            for each in layout.members:
                rest = data[each.offset :]
                fields.append(_decoded(each.layout, rest, each.first_bit, each.bit_count))
            return tuple(fields)
        case "f":
            return struct.unpack_from(_REALS[layout.size], data)[0]
        case "h":  # the upper half of a float
            return struct.unpack("f", bytes(2) + data[:2])[0]
        case "r":
            return bytes(data[: layout.size])
    bits = bit_count or 8 * layout.size
    number = int.from_bytes(data[: (first_bit + bits + 7) // 8], "little") >> first_bit
    number %= 1 << bits
    if layout.kind == "i" and number >> (bits - 1):  # The sign bit is set.
        number -= 1 << bits
    return bool(number) if layout.kind == "b" else number
