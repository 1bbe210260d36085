"""Trace NumPy's ufuncs and elementwise functions, each with NumPy's meaning and dtypes."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cuwheel._kernels.fusion import builtin_operations as ops
from cuwheel._kernels.fusion import formulas
from cuwheel._kernels.fusion import unlisted_operations as unlisted
from cuwheel._kernels.fusion.formulas import checked_call, filled
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.promotion import Argument, Conversion
from cuwheel._kernels.fusion.symbolic import Value, cannot_trace
from cuwheel._kernels.fusion.writes import copy

# fmt: off
_OPERATORS = {
    "add": ops.add, "subtract": ops.sub, "multiply": ops.mul, "divide": ops.div,
    "floor_divide": ops.floor_divide, "remainder": ops.remainder, "power": ops.pow,
    "equal": ops.eq, "not_equal": ops.ne, "less": ops.lt, "less_equal": ops.le, "greater": ops.gt,
    "greater_equal": ops.ge, "bitwise_and": ops.bitwise_and, "bitwise_or": ops.bitwise_or,
    "bitwise_xor": ops.bitwise_xor, "left_shift": ops.left_shift, "right_shift": ops.right_shift,
}
_SAME = (
    "cbrt", "ceil", "copysign", "cos", "cosh", "exp", "exp2", "expm1", "floor", "hypot", "isfinite",
    "isinf", "isnan", "log", "log10", "log1p", "log2", "logical_and", "logical_not", "logical_or",
    "logical_xor", "maximum", "minimum", "reciprocal", "sign", "sin", "sinh", "sqrt", "square",
    "tan", "tanh", "trunc",
)
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
# fmt: on
UFUNCS: dict[str, Callable[..., Value]] = {
    **_OPERATORS,
    **formulas.COMMON,
    **{name: getattr(ops, name) for name in _SAME},
    **{f"arc{name}": getattr(ops, f"a{name}") for name in _INVERSES},
    "absolute": ops.abs,
    "fabs": ops.abs,
    "negative": ops.neg,
    "positive": copy,
    "invert": ops.bitwise_not,
    "rint": ops.round,
    "fix": ops.trunc,
    "fmod": unlisted.fmod,
    "float_power": ops.pow,
    "degrees": formulas.COMMON["rad2deg"],
    "radians": formulas.COMMON["deg2rad"],
    "heaviside": lambda x, zero: ops.where(x, ops.where(ops.ne(x, x), x, x > 0), zero),
}
"""Those that take operands alone, by position."""


def trace_function(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Value:
    """Trace a call that NumPy hands over, since a traced value is among its arguments."""
    numpy, name = sys.modules["numpy"], function.__name__
    if getattr(numpy, name, None) is not function:
        raise cannot_trace("another library", name)
    if name in FUNCTIONS:
        return checked_call(name, FUNCTIONS[name], arguments, keywords)
    if name not in UFUNCS:
        raise cannot_trace("NumPy", name)
    if keywords:
        raise FusionError(
            f"NumPy's {name} takes no keyword in a fused function, such as {next(iter(keywords))}=",
            "return the value; select with where(), and convert with astype()",
        )
    # NumPy hands `np.float32(2) * x` over as a ufunc too. It must mean the same as `2.0 * x`.
    if name in _OPERATORS and getattr(type(arguments[0]), "__module__", "") == "numpy":
        left = arguments[0]
        if left.ndim == 0:
            left = left[()]  # This takes the number out of a 0-dim array.
        return _OPERATORS[name](left, arguments[1])
    return _promoted(name, UFUNCS[name], *arguments)


def _promoted(name: str, formula: Callable[..., Value], *operands: Any) -> Value:
    """Apply a formula in the dtype that NumPy's function of that name computes in."""
    to_operand, to_result = _conversions(name, len(operands))
    converted = [to_operand(x, *operands) if isinstance(x, Value) else x for x in operands]
    if name == "where":  # The condition keeps its dtype.
        converted[0] = operands[0]
    return to_result(formula(*converted), *operands)


@functools.cache
def _conversions(name: str, count: int) -> tuple[Conversion, Conversion]:
    """Return the conversions of an operand and of the result. Each also takes all operands."""
    for_operand = functools.partial(_dtype_in_numpy, name, is_result=False)
    for_result = functools.partial(_dtype_in_numpy, name, is_result=True)
    return (
        Conversion(f"{name}_operand", count + 1, {}, choose=for_operand),
        Conversion(f"{name}_dtype", count + 1, {}, choose=for_result),
    )


def _dtype_in_numpy(name: str, own: Argument, *operands: Argument, is_result: bool) -> str:
    """Return the dtype of a result or an operand, by calling NumPy's function on samples."""
    # Numbers stay numbers, and NumPy has no bfloat16 to ask about.
    if not own.is_array or any(each.dtype == "bfloat16" for each in operands):
        return own.dtype
    numpy = sys.modules["numpy"]
    numbers = {"bool": True, "int": 1, "float": 1.0}
    samples = []
    for operand in operands:
        if not operand.is_array and operand.dtype in numbers:
            samples.append(numbers[operand.dtype])
        else:
            samples.append(numpy.ones(1, operand.dtype))
    try:
        with numpy.errstate(all="ignore"):
            result: str = getattr(numpy, name)(*samples).dtype.name
    except TypeError:
        dtypes = " and ".join(each.dtype for each in operands)
        raise FusionError(f"NumPy's {name} does not take {dtypes}", "cast first") from None
    if result == "bool" and not is_result:  # A comparison's operands meet in their own dtype.
        return str(numpy.result_type(*samples))
    return result


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low = min if a_min is None else a_min
    high = max if a_max is None else a_max
    if low is not None and high is not None:
        return _promoted("clip", ops.clip, a, low, high)
    if low is not None:
        return _promoted("maximum", unlisted.at_least, a, low)
    if high is not None:
        return _promoted("minimum", unlisted.at_most, a, high)
    return copy(a)


def _round(a: Value, decimals: object = 0) -> Value:
    return _promoted("round", lambda x: formulas.rounded(x, decimals), a)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "where": lambda condition, x, y: _promoted("where", ops.where, condition, x, y),
    "clip": _clip,
    "round": _round,
    "around": _round,
    "nan_to_num": lambda x, *, nan=0.0, posinf=None, neginf=None: formulas.made_finite(
        x, nan, posinf, neginf
    ),
    "zeros_like": lambda a, dtype=None: filled(a, 0, dtype),
    "ones_like": lambda a, dtype=None: filled(a, 1, dtype),
    "full_like": lambda a, fill_value, dtype=None: filled(a, fill_value, dtype),
}
