"""Functions that both torch and NumPy have, written with the built-in operations.

Where a choice guards a pole, it comes before the arithmetic, so that no gradient meets a NaN.
"""

import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cuwheel._kernels.fusion import builtin_operations as ops
from cuwheel._kernels.fusion.dtypes import kind_of
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.promotion import Argument, Conversion
from cuwheel._kernels.fusion.symbolic import Value, cast, detach
from cuwheel._kernels.fusion.unlisted_operations import at_least, at_most

_LARGEST = {
    "float16": 65504.0,
    "bfloat16": (2 - 2**-7) * 2.0**127,
    "float32": (2 - 2**-23) * 2.0**127,
    "float64": sys.float_info.max,
}


def checked_call(
    name: str, formula: Callable[..., Value], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Value:
    """Call the formula for a library's function, and refuse arguments that it does not take."""
    keywords = dict(keywords)
    if keywords.pop("out", None) is not None:
        raise FusionError(
            f"{name}() cannot have out= inside a fused function",
            "return the value, and call the fused function with out=",
        )
    signature = inspect.signature(formula)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        shown = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        raise FusionError(
            f"{name}(): {error}", f"in a fused function it is {name}{inspect.Signature(shown)}"
        ) from None
    return formula(*arguments, **keywords)


def _largest_of(value: Argument) -> float | bool:
    if kind_of(value.dtype) != "float":
        return False  # An integer or a bool is never infinite, and False widens neither.
    return _LARGEST.get(value.dtype, _LARGEST["float32"])


def _float_to_round(value: Argument) -> str:
    if kind_of(value.dtype) != "float":
        raise FusionError(f"round() takes decimals only for floats, not {value.dtype}")
    return value.dtype


with_dtype_of = Conversion("with_dtype_of", 2, {}, choose=lambda _, like: like.dtype)
"""As ``cast_like``, but a half that has the dtype already is not rounded."""
_largest = Conversion("largest", 1, {}, choose=_largest_of)
_to_round = Conversion("to_round", 1, {}, choose=_float_to_round)


def clamp(x: Any, low: Any, high: Any) -> Value:
    """Clip, where either bound may be None."""
    if low is None and high is None:
        raise FusionError("a clip needs a lower or an upper bound")
    if low is None:
        return at_most(x, high)
    if high is None:
        return at_least(x, low)
    return ops.clip(x, low, high)


def filled(like: Value, value: Any, dtype: object = None) -> Value:
    """Return ``value`` with the shape of ``like``, and with its dtype if there is no other."""
    like = detach(like if dtype is None else cast(like, dtype))
    return ops.where(False, like, with_dtype_of(value, like))


def rounded(x: Value, decimals: object) -> Value:
    """Round to a number of decimals, with halves to even."""
    if not isinstance(decimals, int):
        raise FusionError("round() takes a constant integer for its decimals")
    if decimals == 0:
        return ops.round(x)
    x = _to_round(x)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return ops.round(x * scale) / scale
    return ops.round(x / scale) * scale


def made_finite(x: Value, nan: Any, posinf: Any, neginf: Any) -> Value:
    """Replace what is not finite. By default an infinity gives the dtype's largest number."""
    above = _largest(x) if posinf is None else posinf
    below = -1.0 * _largest(x) if neginf is None else neginf
    other = ops.where(ops.isnan(x), 0.0 if nan is None else nan, ops.where(x > 0, above, below))
    return ops.where(ops.isfinite(x), x, with_dtype_of(other, x))


def _log_of_sum(x: Any, y: Any, scale: float) -> Value:
    """Return ``log(exp(x * scale) + exp(y * scale)) / scale``."""
    high, low = ops.where(x > y, x, y), ops.where(x > y, y, x)
    gap = ops.where(ops.isinf(high) & (x == y), 0, low - high)
    return high + (ops.softplus(gap) if scale == 1 else ops.softplus(gap * scale) / scale)


COMMON: dict[str, Callable[..., Value]] = {
    "deg2rad": lambda input: input * (math.pi / 180),
    "rad2deg": lambda input: input * (180 / math.pi),
    "fmax": lambda input, other: ops.where((input >= other) | ops.ne(other, other), input, other),
    "fmin": lambda input, other: ops.where((input <= other) | ops.ne(other, other), input, other),
    "logaddexp": lambda input, other: _log_of_sum(input, other, 1),
    "logaddexp2": lambda input, other: _log_of_sum(input, other, math.log(2)),
    "signbit": lambda input: ops.copysign(1, input) < 0,
    "isposinf": lambda input: ops.isinf(input) & (input > 0),
    "isneginf": lambda input: ops.isinf(input) & (input < 0),
}
"""Those that have one name and one meaning in both libraries."""
