"""What the launcher must know of each library's arrays and streams."""

import struct
import sys
from collections.abc import Callable
from typing import Any

# DLPack's type codes. A dtype is such a code, then a byte with the number of bits.
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5}
DTYPES = {
    **{
        f"{kind}{bits}": code << 8 | bits
        for kind, code in _CODES.items()
        for bits in (8, 16, 32, 64, 128)
    },
    "bool": 6 << 8 | 8,
    "float8_e4m3fn": 10 << 8 | 8,
    "float8_e5m2": 12 << 8 | 8,
    "float8_e8m0fnu": 14 << 8 | 8,
}
_TYPESTR_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_OPAQUE = 3 << 8

# An array's traits, as arrays.c reads them.
_STREAM_IS_CURRENT = 1  # its library's current stream, which a stream given by the caller replaces
_READ_ONLY = 2
_BLOCKING = 4  # the launch must finish before the call returns

# (a DLPack capsule or the interface's fields, the stream that the array is used on, its traits)
_Report = tuple[object, int | None, int]
_Reader = Callable[[Any], _Report | None]


def dtype_name(dtype: int) -> str:
    for name, known in DTYPES.items():
        if known == dtype:
            return name
    if dtype == _OPAQUE:
        return "records or another dtype that is no plain number"
    return f"the {dtype & 0xFF}-bit DLPack type {dtype >> 8}"


def stream_handle(stream: Any) -> int:
    if isinstance(stream, int) and not isinstance(stream, bool) and stream >= 0:
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    # Releases of torch and CuPy from before that protocol.
    for attribute in ("cuda_stream", "ptr"):
        if isinstance(handle := getattr(stream, attribute, None), int):
            return handle
    raise TypeError(f"'stream' must be a CUDA stream, its handle or None, not {stream!r}")


def reader_for(kind: type) -> tuple[object, _Reader]:
    """The type's table of C functions, if any, and the reader to use where that is not usable."""
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    reader: _Reader
    if not hasattr(kind, "__dlpack__"):
        reader = _read_interface
    elif "torch" in libraries:
        reader = _read_torch
    elif "cupy" in libraries:
        reader = _cupy_reader()
    elif libraries & {"jax", "jaxlib"}:
        reader = _read_jax
    else:
        reader = _read_dlpack
    return getattr(kind, "__dlpack_c_exchange_api__", None), reader


def _read_torch(tensor: Any) -> _Report:
    torch = sys.modules["torch"]
    stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None
    return torch.utils.dlpack.to_dlpack(tensor), stream, _STREAM_IS_CURRENT


def _cupy_reader() -> _Reader:
    current_stream = sys.modules["cupy"].cuda.get_current_stream

    def read(array: Any) -> _Report | None:
        try:
            capsule = array.__dlpack__(stream=-1)  # -1: no waiting
        except BufferError:  # DLPack has no dtype for records
            return _read_interface(array)
        return capsule, current_stream(array.device.id).ptr, _STREAM_IS_CURRENT

    return read


def _read_jax(array: Any) -> _Report:
    # JAX hides its streams, and reuses an array's memory as soon as the array is dropped.
    return array.block_until_ready().__dlpack__(), None, _READ_ONLY | _BLOCKING


def _read_dlpack(array: Any) -> _Report:
    # Asked with no stream, an exporter makes its array ready for the default one.
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__()
    return capsule, 0, _BLOCKING


def _read_interface(array: Any) -> _Report | None:
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise ValueError("it has a mask, which the kernel would not see")
    typestr, shape = interface["typestr"], interface["shape"]
    order, kind, size = typestr[0], typestr[1], int(typestr[2:].partition("[")[0])
    if order == ">" and size > 1:
        raise ValueError("it is big-endian")
    name = "bool" if kind == "b" else f"{_TYPESTR_KINDS.get(kind)}{size * 8}"
    strides = _strides_in_elements(shape, interface.get("strides"), size)
    extents = struct.pack(f"{2 * len(shape)}q", *shape, *strides)
    address, read_only = interface["data"]
    fields = address or 0, DTYPES.get(name, _OPAQUE), extents
    return fields, interface.get("stream"), _READ_ONLY if read_only else 0


def _strides_in_elements(shape: list[int], strides: list[int] | None, size: int) -> list[int]:
    if strides is None:
        dense = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            dense[axis - 1] = dense[axis] * shape[axis]
        return dense
    if any(stride % size and extent > 1 for stride, extent in zip(strides, shape, strict=True)):
        raise ValueError("its strides are not whole elements")
    return [stride // size for stride in strides]
