"""Spell numbers in CUDA, each in exactly the type that it is computed in."""

import ctypes
import math
import re

from cuwheel._kernels.fusion.dtypes import Number, integer_range
from cuwheel._kernels.fusion.fusion_error import FusionError

_DOUBLE_LITERAL = re.compile(
    r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?![\w.])"
)
_DOUBLE_MACRO = re.compile(r"\bM_(E|LOG(2|10)E|LN(2|10)|PI(_[24])?|[12]_PI|2_SQRTPI|SQRT(1_)?2)\b")


def literal(number: Number, dtype: str) -> str:
    """Return the C++ literal for a number in ``dtype``, in brackets if it is negative."""
    if dtype == "bool":
        return "true" if number else "false"
    text = _integer(int(number), dtype) if "int" in dtype else _real(number, dtype)
    return f"({text})" if text.startswith("-") else text


def with_single_literals(cuda: str) -> str:
    """Narrow ``0.5`` and ``M_PI``, which would turn a float expression into a double one."""
    return _DOUBLE_MACRO.sub(r"float(\g<0>)", _DOUBLE_LITERAL.sub(r"\1f", cuda))


def _integer(number: int, dtype: str) -> str:
    held = integer_range(dtype)
    suffix = "LL" if dtype == "int64" else ""
    if number not in held:
        raise _out_of_range(number, dtype)
    # C++ reads a sign apart from the digits, and the least integer's digits fit no type.
    is_least = number == held.start and number <= -(2**31)
    return f"{number + 1}{suffix} - 1" if is_least else f"{number}{suffix}"


def _real(number: Number, dtype: str) -> str:
    """Return the shortest real literal that has exactly the number's value in ``dtype``."""
    try:
        value = float(number) if dtype == "float64" else _to_float32(float(number))
    except OverflowError:
        raise _out_of_range(int(number), dtype) from None
    if not math.isfinite(value):
        name = {math.inf: "INFINITY", -math.inf: "-INFINITY"}.get(value, "NAN")
        return f"double({name})" if dtype == "float64" else name
    if dtype == "float64":
        return repr(value)
    for digits in range(1, 10):  # Nine digits tell any two float32 apart.
        shorter = float(f"{value:.{digits}g}")
        if _to_float32(shorter) == value:
            break
    return f"{shorter!r}f"


def _to_float32(value: float) -> float:
    return ctypes.c_float(value).value


def _out_of_range(number: int, dtype: str) -> FusionError:
    shown = number if number.bit_length() < 128 else f"of {number.bit_length()} bits"
    return FusionError(
        f"the constant {shown} is out of range for {dtype}",
        "cast the other operand to a wider dtype",
    )
