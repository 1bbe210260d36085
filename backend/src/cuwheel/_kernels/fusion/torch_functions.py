"""Trace the elementwise functions of torch, each with torch's meaning. It never imports torch."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cuwheel._kernels.fusion import builtin_operations as ops
from cuwheel._kernels.fusion import formulas
from cuwheel._kernels.fusion import unlisted_operations as unlisted
from cuwheel._kernels.fusion.formulas import clamp, filled, with_dtype_of
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.promotion import Argument, Conversion
from cuwheel._kernels.fusion.symbolic import (
    Operation,
    StandIn,
    Value,
    cannot_trace,
    detach,
    not_an_operand,
)
from cuwheel._kernels.fusion.writes import overwrite, sharing
from cuwheel._kernels.runtime import _torch_private

where = ops.where

_MODULES = ("torch", "torch.nn.functional", *_torch_private.FUNCTION_MODULES)
_RANDOM_HINT = "make the random numbers outside the fused function, and pass them in"
_REFUSED = {
    "prelu": ("has a weight for each channel", "use ops.leaky_relu(x, weight), which broadcasts"),
    **dict.fromkeys(("dropout", "rrelu", "bernoulli"), ("is random", _RANDOM_HINT)),
}
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def name_in_torch(function: object) -> str | None:
    """Return the name of one of torch's own functions, and None for any other."""
    if getattr(function, "__module__", None) not in _MODULES:
        return None
    return str(getattr(function, "__name__", "")).removeprefix("special_").removeprefix("_")


def trace_function(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Value:
    """Trace a call that torch hands over, since a traced value is among its arguments."""
    for each in (*arguments, *keywords.values()):
        if not isinstance(each, StandIn) and hasattr(each, "__torch_function__"):
            raise not_an_operand(each, function.__name__)
    name = name_in_torch(function)
    if name in _REFUSED:
        reason, hint = _REFUSED[name]
        raise FusionError(f"torch's {name} {reason}, so it cannot be traced", hint)
    if name is None or not is_known(name):
        raise cannot_trace("torch", name or str(function))
    return trace(name, *arguments, **keywords)


def is_known(name: str) -> bool:
    """Whether there is a formula for this name, which may be that of an in-place form."""
    return name in FORMULAS or name.removesuffix("_") in FORMULAS


def is_method(name: str) -> bool:
    """Whether tensors have a method of this name. Only torch knows those that have no formula."""
    if is_known(name):
        return name.removesuffix("_") not in _NO_METHODS
    return "torch" in sys.modules and hasattr(sys.modules["torch"].Tensor, name)


def trace(name: str, /, *arguments: Any, **keywords: Any) -> Value:
    """Trace torch's function or method of that name."""
    formula = FORMULAS[name] if name in FORMULAS else FORMULAS[name.removesuffix("_")]
    is_in_place = keywords.pop("inplace", False) or name.endswith("_")
    settle = float32_under_autocast if _ALIASES.get(name, name) in _AUTOCAST else _settled
    result = settle(formulas.checked_call(name, formula, arguments, keywords))
    first = arguments[0] if arguments else keywords.get("input")
    if not isinstance(first, Value):
        return result
    if is_in_place:
        return overwrite(name, first, result)
    if name in ("contiguous", "detach", "positive"):
        return sharing(result, first)
    return result


def _dtype_in_torch(value: Argument) -> str:
    """Return the dtype of a result. One that no array's dtype decides is torch's default."""
    if not value.is_array:
        return value.dtype
    return {"int": "int64", "float": "float32"}.get(value.dtype, value.dtype)


_settled = Conversion("torch_dtype", 1, {}, choose=_dtype_in_torch)
float32_under_autocast = Conversion("torch_dtype_or_float32", 1, {}, choose=_dtype_in_torch)
"""The same, and it marks the results that ``autocast.under_autocast`` widens."""


def _scaled(value: Any, factor: Any) -> Any:
    return value if isinstance(factor, int | float) and factor == 1 else value * factor


def _chosen(keyword: str, given: object, choices: Mapping[Any, Operation]) -> Operation:
    """Return the operation that a keyword's text selects."""
    if isinstance(given, Value) or given not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise FusionError(f"{keyword}= must be one of {listed}")
    return choices[given]


def _div(input: Any, other: Any, *, rounding_mode: object = None) -> Value:
    modes = {None: ops.div, "floor": ops.floor_divide, "trunc": unlisted.trunc_divide}
    return _chosen("rounding_mode", rounding_mode, modes)(input, other)


def _gelu(input: Value, approximate: object = "none") -> Value:
    return _chosen("approximate", approximate, {"none": ops.gelu, "tanh": ops.gelu_tanh})(input)


def _pairwise(name: str, operation: Operation) -> Callable[..., Value]:
    """Return ``torch.max`` or ``torch.min``, which is a reduction unless it has two tensors."""

    def formula(input: Value, other: Any = None, keepdim: Any = None, dim: Any = None) -> Value:
        if not isinstance(other, Value) or keepdim is not None or dim is not None:
            raise cannot_trace("torch", name)
        return operation(input, no_axis(other))

    def dtype_of_array(other: Argument) -> str:
        if not other.is_array:  # Then it names the axis.
            raise cannot_trace("torch", name)
        return other.dtype

    no_axis = Conversion("no_axis", 1, {}, choose=dtype_of_array)
    return formula


def _where(condition: Value, input: Any, other: Any) -> Value:
    return where(condition, input, other)


def _lerp(input: Value, end: Any, weight: Any) -> Value:
    """Start from the nearer end, so that both are met exactly."""
    span = end - input
    return where(abs(weight) < 0.5, input + weight * span, end - span * (1 - weight))


def _times_log(x: Any, y: Any, log: Operation, pole: int) -> Any:
    """Return ``x * log(y)``, which is 0 where x is, unless y is NaN."""
    is_spared = ops.logical_not(x) & (ops.le(y, pole) | ops.eq(y, math.inf))
    return x * log(where(is_spared, pole + 1, y))


def _logit(input: Value, eps: Any = None) -> Value:
    x = input if eps is None else where(input < eps, eps, unlisted.at_most(input, 1 - eps))
    return ops.log(x / (1.0 - x))


def _sinc(input: Value) -> Value:
    angle = math.pi * where(input, input, 1)
    return where(input, ops.sin(angle) / angle, 1)


def _hardtanh(input: Value, min_val: Any = -1.0, max_val: Any = 1.0) -> Value:
    """Clip, with no gradient at the bounds themselves."""
    low, high = with_dtype_of(min_val, input), with_dtype_of(max_val, input)
    return where(input <= low, low, where(input >= high, high, input))


def _hardsigmoid(input: Value) -> Value:
    return (_hardtanh(input, -3, 3) + 3) * (1 / 6)


def _elu(input: Value, alpha: Any = 1.0) -> Value:
    return where(input > 0, input, _scaled(ops.elu(input), alpha))


def _celu(input: Value, alpha: Any = 1.0) -> Value:
    return where(input > 0, input, alpha * ops.expm1(where(input > 0, 0, input) / alpha))


def _softplus(input: Value, beta: Any = 1.0, threshold: Any = 20.0) -> Value:
    scaled = _scaled(input, beta)
    smooth = ops.softplus(scaled)
    return where(scaled > threshold, input, smooth if scaled is input else smooth / beta)


def _softshrink(input: Value, lambd: Any = 0.5) -> Value:
    return where(abs(input) <= lambd, 0, where(input > 0, input - lambd, input + lambd))


def _as_it_is(operation: Operation) -> Callable[..., Value]:
    """Return the operation with torch's names for its operands."""
    if operation.arity == 1:
        return lambda input: operation(input)
    return lambda input, other: operation(input, other)


# fmt: off
_SAME = (
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_not",
    "bitwise_or", "bitwise_xor", "ceil", "copysign", "cos", "cosh", "eq", "erf", "erfc", "exp",
    "exp2", "expm1", "floor", "floor_divide", "ge", "gt", "hypot", "isfinite", "isinf", "isnan",
    "le", "log", "log10", "log1p", "log2", "logical_and", "logical_not", "logical_or",
    "logical_xor", "lt", "maximum", "minimum", "mul", "ne", "neg", "reciprocal", "relu",
    "remainder", "rsqrt", "sigmoid", "silu", "sin", "sinh", "sqrt", "square", "tan", "tanh",
    "trunc",
)
# Those of AT_FORALL_FP32 in ATen/autocast_mode.h, and square, which torch computes with pow.
_AUTOCAST = (
    "acos", "asin", "cosh", "exp", "expm1", "log", "log10", "log1p", "log2", "pow", "reciprocal",
    "rsqrt", "sinh", "softplus", "square", "tan",
)
_NO_METHODS = (
    "celu", "elu", "entr", "expit", "full_like", "gelu", "hardsigmoid", "hardswish", "hardtanh",
    "leaky_relu", "log_sigmoid", "logsigmoid", "mish", "ndtr", "ones_like", "relu6", "rsub", "selu",
    "silu", "softplus", "softshrink", "softsign", "tanhshrink", "threshold", "xlog1py",
    "zeros_like",
)
_ALIASES = {
    "absolute": "abs", "arccos": "acos", "arccosh": "acosh", "arcsin": "asin", "arcsinh": "asinh",
    "arctan": "atan", "arctan2": "atan2", "arctanh": "atanh", "clip": "clamp",
    "contiguous": "clone", "divide": "div", "expit": "sigmoid", "fix": "trunc", "greater": "gt",
    "greater_equal": "ge", "less": "lt", "less_equal": "le", "logsigmoid": "log_sigmoid",
    "multiply": "mul", "negative": "neg", "not_equal": "ne", "positive": "clone", "sgn": "sign",
    "subtract": "sub",
}
# fmt: on
FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: _as_it_is(getattr(ops, name)) for name in _SAME},
    **formulas.COMMON,
    # Arithmetic
    "add": lambda input, other, *, alpha=1: ops.add(input, _scaled(other, alpha)),
    "sub": lambda input, other, *, alpha=1: ops.sub(input, _scaled(other, alpha)),
    "rsub": lambda input, other, *, alpha=1: ops.sub(other, _scaled(input, alpha)),
    "div": _div,
    "true_divide": _as_it_is(ops.div),
    "fmod": _as_it_is(unlisted.fmod),
    "pow": lambda input, exponent: ops.pow(input, exponent),
    "float_power": lambda input, exponent: ops.to_float64(input) ** exponent,
    "addcmul": lambda input, tensor1, tensor2, *, value=1: (
        input + _scaled(tensor1, value) * tensor2
    ),
    "addcdiv": lambda input, tensor1, tensor2, *, value=1: (
        input + _scaled(tensor1 / tensor2, value)
    ),
    "lerp": _lerp,
    "sign": lambda input: with_dtype_of(where(ops.isnan(input), 0, ops.sign(input)), input),
    "frac": lambda input: input - ops.trunc(input),
    "round": lambda input, *, decimals=0: formulas.rounded(input, decimals),
    "bitwise_left_shift": _as_it_is(ops.left_shift),
    "bitwise_right_shift": _as_it_is(ops.right_shift),
    # Choice
    "where": _where,
    "masked_fill": lambda input, mask, value: where(mask, with_dtype_of(value, input), input),
    "clamp": lambda input, min=None, max=None: clamp(input, min, max),
    "clamp_min": lambda input, min: clamp(input, min, None),
    "clamp_max": lambda input, max: clamp(input, None, max),
    "max": _pairwise("max", ops.maximum),
    "min": _pairwise("min", ops.minimum),
    "heaviside": lambda input, values: where(input, input > 0, values),
    "nan_to_num": lambda input, nan=0.0, posinf=None, neginf=None: formulas.made_finite(
        input, nan, posinf, neginf
    ),
    # torch.special
    "logit": _logit,
    "sinc": _sinc,
    "ndtr": _as_it_is(unlisted.normal_cdf),
    "xlogy": lambda input, other: _times_log(input, other, ops.log, 0),
    "xlog1py": lambda input, other: _times_log(input, other, ops.log1p, -1),
    "entr": lambda input: where(input < 0, -math.inf, -_times_log(input, input, ops.log, 0)),
    # torch.nn.functional
    "gelu": _gelu,
    "elu": _elu,
    "celu": _celu,
    "selu": lambda input: _SELU_SCALE * _elu(input, _SELU_ALPHA),
    "leaky_relu": lambda input, negative_slope=0.01: ops.leaky_relu(input, negative_slope),
    "hardtanh": _hardtanh,
    "relu6": lambda input: _hardtanh(input, 0, 6),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda input: input * _hardsigmoid(input),
    "softplus": _softplus,
    "mish": lambda input: input * ops.tanh(ops.softplus(input)),
    "log_sigmoid": lambda input: -ops.softplus(-input),
    "softsign": lambda input: input / (abs(input) + 1),
    "tanhshrink": lambda input: input - ops.tanh(input),
    "softshrink": _softshrink,
    "hardshrink": lambda input, lambd=0.5: where(abs(input) <= lambd, 0, input),
    "threshold": lambda input, threshold, value: where(
        input <= threshold, with_dtype_of(value, input), input
    ),
    # New tensors
    "clone": lambda input: input,
    "detach": _as_it_is(detach),
    "zeros_like": lambda input, *, dtype=None: filled(input, 0, dtype),
    "ones_like": lambda input, *, dtype=None: filled(input, 1, dtype),
    "full_like": lambda input, fill_value, *, dtype=None: filled(input, fill_value, dtype),
    "zero_": lambda input: filled(input, 0),
    "fill_": lambda input, value: filled(input, value),
    "copy_": lambda input, other: filled(input, other),
}
FORMULAS |= {alias: FORMULAS[name] for alias, name in _ALIASES.items()}
