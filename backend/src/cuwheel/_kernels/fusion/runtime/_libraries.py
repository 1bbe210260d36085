"""What a fused function must know of an argument's type: is it a number, or how to make another."""

import contextlib
import functools
import numbers
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

NUMBER_CODES: dict[type, int] = {bool: 6, int: 0, float: 2}  # DLPack's

_Extents: TypeAlias = tuple[int, ...]
# (an array of the library, its GPU, shape, dtype, strides in elements or None for C order)
_Allocate: TypeAlias = Callable[[Any, int, _Extents, str, _Extents | None], object]


class Library(NamedTuple):
    """The code of a number's type, or the functions that allocate arrays of an array's type."""

    number: int | None = None
    allocate: _Allocate | None = None  # It may ignore the strides.
    allocate_like: Callable[[Any], object] | None = None  # quicker, for a contiguous array's twin
    is_grad_enabled: Callable[[], bool] | None = None  # Its arrays then have requires_grad.


class Libraries(dict[type, Library]):
    """The ``Library`` of each type, found on first use."""

    def __missing__(self, kind: type) -> Library:
        return self.setdefault(kind, _library_of(kind))


def _library_of(kind: type) -> Library:
    """Recognise a type by the packages of its bases, without importing any."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if kind is bool or ("numpy" in packages and kind.__name__.startswith("bool")):
        return Library(number=NUMBER_CODES[bool])
    if issubclass(kind, numbers.Integral):
        return Library(number=NUMBER_CODES[int])
    if issubclass(kind, numbers.Real):
        return Library(number=NUMBER_CODES[float])
    if "torch" in packages:
        torch = sys.modules["torch"]
        return Library(
            allocate=_allocate_torch,
            allocate_like=torch.empty_like,
            is_grad_enabled=torch.is_grad_enabled,
        )
    if "cupy" in packages:
        return Library(allocate=_cupy_allocator())
    if packages & {"numba", "numba_cuda"}:
        return Library(allocate=_allocate_numba)
    if hasattr(kind, "__array_namespace__"):
        return Library(allocate=_allocate_standard)
    return Library()


def _allocate_torch(
    like: Any, device: int, shape: _Extents, dtype: str, strides: _Extents | None
) -> object:
    kind = getattr(sys.modules["torch"], dtype)
    if strides is None:
        return like.new_empty(shape, dtype=kind)
    return like.new_empty_strided(shape, strides, dtype=kind)


def _cupy_allocator() -> _Allocate:
    cupy = sys.modules["cupy"]
    ndarray, current_device = cupy.ndarray, cupy.cuda.runtime.getDevice

    def allocate(
        like: Any, device: int, shape: _Extents, dtype: str, strides: _Extents | None
    ) -> object:
        if device == current_device():
            array = ndarray(shape, _numpy_dtype(dtype))
        else:
            with like.device:
                array = ndarray(shape, _numpy_dtype(dtype))
        if strides is None:
            return array
        return ndarray(shape, array.dtype, array.data, tuple(n * array.itemsize for n in strides))

    return allocate


def _allocate_numba(
    like: Any, device: int, shape: _Extents, dtype: str, strides: _Extents | None
) -> object:
    cuda = sys.modules["numba.cuda"]
    with cuda.gpus[device] if device >= 0 else contextlib.nullcontext():
        return cuda.device_array(shape, _numpy_dtype(dtype), stream=like.stream)


def _allocate_standard(
    like: Any, device: int, shape: _Extents, dtype: str, strides: _Extents | None
) -> object:
    """Allocate by the array API standard, which JAX follows."""
    library = like.__array_namespace__()
    return library.empty(shape, dtype=getattr(library, dtype), device=like.device)


@functools.cache
def _numpy_dtype(name: str) -> Any:
    return sys.modules["numpy"].dtype(name)
