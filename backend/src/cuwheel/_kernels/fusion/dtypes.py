"""The dtypes of fused functions, and how they promote.

A Python number has one of the weak dtypes "int" and "float", which yield to an array of their kind.
"""

import numbers
from collections.abc import Iterable
from typing import TypeAlias

from cuwheel._kernels.fusion.fusion_error import FusionError

Number: TypeAlias = bool | int | float

SIZES = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}
CUDA_TYPES = {
    "bool": "bool",
    "uint8": "unsigned char",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
}
HALVES = ("float16", "bfloat16")
SMALL_INTEGERS = ("uint8", "int8", "int16")
KINDS = ("bool", "int", "float")

_RANKING = (
    "bool", "int", *SMALL_INTEGERS, "int32", "int64", "float", *HALVES, "float32", "float64",
)  # fmt: skip


def kind_of(dtype: str) -> str:
    """Return "bool", "int" or "float" for a dtype."""
    if dtype == "bool":
        return "bool"
    return "int" if "int" in dtype else "float"


def promote(dtypes: Iterable[str]) -> str:
    """Return the dtype in which operands of these dtypes are computed together."""
    present = set(dtypes)
    if present.issuperset(HALVES):
        present.add("float32")
    if present.issuperset(("uint8", "int8")):
        present.add("int16")
    return max(present, key=_RANKING.index)


def integer_range(dtype: str) -> range:
    """Return the numbers that an integer dtype holds."""
    count = 2 ** (8 * SIZES[dtype])
    return range(count) if dtype == "uint8" else range(-count // 2, count // 2)


def dtype_name(given: object) -> str:
    """Return the name of a dtype given as text, or as NumPy's, torch's, CuPy's or JAX's object."""
    text = getattr(given, "__name__", None) or str(given)
    name = text.strip().lower().rpartition(".")[2].removesuffix("_")
    if name not in SIZES:
        raise FusionError(f"{given!r} is no dtype of fused functions", f"use {', '.join(SIZES)}")
    return name


def as_number(given: object) -> Number | None:
    """Return a Python or NumPy scalar as a bool, int or float, and None for anything else."""
    if isinstance(given, bool):
        return given
    if isinstance(given, numbers.Integral):
        return int(given)
    if isinstance(given, numbers.Real):
        return float(given)
    is_numpy_bool = type(given).__module__ == "numpy" and "bool" in type(given).__name__
    return bool(given) if is_numpy_bool else None
