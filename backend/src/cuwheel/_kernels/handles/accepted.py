"""Which arrays may stand for a pointer."""

import re

from cuwheel._kernels.handles.signature import Array, Pointer, Scalar, Struct, Type

_VECTOR = re.compile(
    r"(?:u?(?:char|short|int|long|longlong)|float|double|__half|__nv_bfloat16)[24]"
    r"(?:_(?P<alignment>16|32)a)?"
)


def dtypes(pointer: Pointer) -> tuple[str, ...]:
    """Return the dtypes that an array may have, the most natural first. Empty means any."""
    target = pointer.target
    if target is None:
        return ()
    if isinstance(target, Pointer):
        return ("uint64", "int64")
    if isinstance(target, Scalar):
        is_plain_char = target.spelling.split()[-1:] == ["char"] and "signed" not in target.spelling
        return ("int8", "uint8") if is_plain_char else (target.dtype,)
    element = _only_scalar(target)
    if element is None:
        return ()
    if element.dtype in ("float32", "float64") and target.size == 2 * element.size:
        return (element.dtype, f"complex{8 * target.size}")
    return (element.dtype,)


def alignment(pointer: Pointer) -> int:
    """Return what the address must be a multiple of.

    DWARF omits ``alignas``, so this is a lower bound.
    """
    return _alignment(pointer.target) if pointer.target else 1


def _only_scalar(kind: Type) -> Scalar | None:
    """Return the scalar that fills ``kind`` alone, with no padding: float for ``float4``."""
    if isinstance(kind, Array):
        return _only_scalar(kind.item)
    if not isinstance(kind, Struct):
        return kind if isinstance(kind, Scalar) else None
    if sum(field.type.size for field in kind.fields) != kind.size:
        return None
    if any(field.bit_count for field in kind.fields):
        return None
    first = None
    for field in kind.fields:
        scalar = _only_scalar(field.type)
        if scalar is None or (first and scalar.dtype != first.dtype):
            return None
        if first is None:
            first = scalar
    return first


def _alignment(kind: Type) -> int:
    if isinstance(kind, Array):
        return _alignment(kind.item)
    if isinstance(kind, Struct):
        vector = _VECTOR.fullmatch(kind.name)
        if not vector:
            return 1  # Any struct but CUDA's vectors may be packed.
        if vector["alignment"]:  # as in double4_32a
            return int(vector["alignment"])
        return min(kind.size, 16)
    return kind.size if isinstance(kind, Scalar | Pointer) else 1
