"""What the launcher must know of each library's arrays and streams."""

import struct
import sys
from collections.abc import Callable
from typing import Any

from . import _torch_hooks

# DLPack's type codes. A dtype is such a code, then a byte with the number of bits.
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5}
DTYPES = {
    "bool": 6 << 8 | 8,
    "float8_e4m3fn": 10 << 8 | 8,
    "float8_e4m3fnuz": 11 << 8 | 8,
    "float8_e5m2": 12 << 8 | 8,
    "float8_e5m2fnuz": 13 << 8 | 8,
    "float8_e8m0fnu": 14 << 8 | 8,
}
for _kind, _code in _CODES.items():
    for _bits in (8, 16, 32, 64, 128):
        DTYPES[f"{_kind}{_bits}"] = _code << 8 | _bits
_TYPESTR_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_OPAQUE = 3 << 8

# An array's traits, as arrays.c reads them.
_READ_ONLY = 1
_BLOCKING = 2  # the launch must finish before the call returns

# (an export, the stream that the array is used on, its traits). The export is a DLPack capsule, or
# (address, dtype, packed shape and strides).
_Report = tuple[object, int | None, int]
_Extents = tuple[int, ...]


def dtype_name(dtype: int) -> str:
    """Return the name of a dtype's code, for error messages."""
    for name, known in DTYPES.items():
        if known == dtype:
            return name
    if dtype == _OPAQUE:
        return "records or another dtype that is no plain number"
    return f"the {dtype & 0xFF}-bit DLPack type {dtype >> 8}"


def stream_handle(stream: Any) -> int:
    """Return the driver's handle for any library's stream."""
    if isinstance(stream, int) and not isinstance(stream, bool) and stream >= 0:
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    # Releases of torch and CuPy from before that protocol.
    for attribute in ("cuda_stream", "ptr"):
        handle = getattr(stream, attribute, None)
        if isinstance(handle, int):
            return handle
    raise TypeError(f"'stream' must be a CUDA stream, its handle or None, not {stream!r}")


def reader_for(kind: type) -> tuple[object, Callable[..., object], object, bool]:
    """Return how to read a type's instances.

    The four items are DLPack's table of C functions or None, the reader to fall back on, PyTorch's
    hooks or None, and whether it only stands in for a value, as a fake tensor does.
    CuPy's arrays are read in C, so the first two are a dict of dtypes and the stream's getter.
    """
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    table = getattr(kind, "__dlpack_c_exchange_api__", None)
    if "torch" in libraries:
        is_stand_in = _torch_hooks.is_stand_in(kind)
        if is_stand_in or hasattr(kind, "__dlpack__"):
            return table, _read_torch, _torch_hooks.hooks(), is_stand_in
    if kind.__module__.startswith("torch.fx."):  # Its proxies have every attribute.
        return None, lambda *_: None, None, False
    if not hasattr(kind, "__dlpack__"):
        return table, _read_interface, None, False
    if "cupy" in libraries:
        return _CupyDtypes(), sys.modules["cupy"].cuda.get_current_stream, None, False
    if libraries & {"jax", "jaxlib"}:
        return table, _read_jax, None, False
    return table, _read_dlpack, None, False


def _read_torch(tensor: Any, wants_stream: bool) -> _Report:
    """Read a tensor. Every reader is told whether this call still wants the library's stream."""
    torch = sys.modules["torch"]
    stream = None
    if wants_stream and tensor.is_cuda:
        stream = torch.cuda.current_stream(tensor.device).cuda_stream
    return torch.utils.dlpack.to_dlpack(tensor), stream, 0


class _CupyDtypes(dict[Any, tuple[int, int]]):
    """Each dtype's code and item size."""

    def __missing__(self, dtype: Any) -> tuple[int, int]:
        return self.setdefault(dtype, (DTYPES.get(dtype.name, _OPAQUE), dtype.itemsize))


def _read_jax(array: Any, _: bool) -> _Report:
    # JAX hides its streams, and reuses an array's memory as soon as the array is dropped.
    return array.block_until_ready().__dlpack__(), None, _READ_ONLY | _BLOCKING


def _read_dlpack(array: Any, _: bool) -> _Report:
    # Asked with no stream, an exporter makes its array ready for the default one.
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__()
    return capsule, 0, _BLOCKING


def _read_interface(array: Any, _: bool) -> _Report | None:
    """Read ``__cuda_array_interface__``, or return None if there is none."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise ValueError("it has a mask, which the kernel would not see")
    typestr, shape = interface["typestr"], interface["shape"]
    order, kind = typestr[0], typestr[1]  # of a text such as "<f4" or "<M8[ns]"
    size = int(typestr[2:].partition("[")[0])
    if order == ">" and size > 1:
        raise ValueError("it is big-endian")
    name = "bool" if kind == "b" else f"{_TYPESTR_KINDS.get(kind)}{size * 8}"
    extents = _pack_extents(shape, interface.get("strides"), size)
    address, read_only = interface["data"]
    export = address or 0, DTYPES.get(name, _OPAQUE), extents
    return export, interface.get("stream"), _READ_ONLY if read_only else 0


def _pack_extents(shape: _Extents, strides: _Extents | None, item_size: int) -> bytes:
    """Pack the shape and then the strides, in elements, as int64."""
    if strides is None:
        steps = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            steps[axis - 1] = steps[axis] * shape[axis]
    elif any(step % item_size and extent > 1 for step, extent in zip(strides, shape, strict=True)):
        raise ValueError("its strides are not whole elements")
    else:
        steps = [stride // item_size for stride in strides]
    return struct.pack(f"{2 * len(shape)}q", *shape, *steps)
