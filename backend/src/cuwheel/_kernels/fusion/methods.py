"""The methods of traced values: those of torch's tensors, and the registered operations.

Importing this module also has values trace the functions of torch and NumPy.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from cuwheel._kernels.fusion import builtin_operations as ops
from cuwheel._kernels.fusion import numpy_functions, torch_functions
from cuwheel._kernels.fusion.formulas import checked_call
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.promotion import Argument, Conversion
from cuwheel._kernels.fusion.symbolic import Value, cast, handlers, not_elementwise, registry
from cuwheel._kernels.fusion.writes import assign, sharing

_CASTS = {
    "bfloat16": "bfloat16",
    "bool": "bool",
    "byte": "uint8",
    "char": "int8",
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": "int64",
    "short": "int16",
}


def find_method(value: Value, name: str) -> Callable[..., Value]:
    """Return the method of that name, bound to a value. One that torch has means the same here."""
    if name == "where":
        return partial(_call, name, _where, value)
    if name in _CASTS:
        return partial(_call, name, lambda input: _to(input, _CASTS[name]), value)
    if name in _CONVERSIONS:
        return partial(_call, name, _CONVERSIONS[name], value)
    # The program has added the operation if it is none of the public built-in ones.
    is_added = name in registry and registry[name] is not vars(ops).get(name)
    if is_added and not torch_functions.is_method(name):
        return partial(registry[name], value)
    if torch_functions.is_known(name):
        return partial(torch_functions.trace, name, value)
    if is_added:
        raise FusionError(
            f"x.{name}() is torch's method, which cannot be traced",
            f"for the operation that you added, write ops.{name}(x)",
        )
    if name in registry:
        return partial(registry[name], value)
    raise not_elementwise(name)


def _call(name: str, formula: Callable[..., Value], /, *arguments: Any, **keywords: Any) -> Value:
    return checked_call(name, formula, arguments, keywords)


def _where(input: Value, condition: Value, other: Any) -> Value:
    return torch_functions.trace("where", _condition(condition), input, other)


def _checked_condition(condition: Argument) -> str:
    if condition.dtype not in ("bool", "uint8"):
        raise FusionError(
            f"x.where(condition, other) takes a bool condition, not {condition.dtype}",
            "to choose by x itself, write ops.where(x, a, b)",
        )
    return condition.dtype


def _to(input: Value, dtype: Any) -> Value:
    """Convert as torch does, which gives the tensor itself if it has the dtype already."""
    return sharing(cast(input, dtype.dtype if isinstance(dtype, Value) else dtype), input)


_condition = Conversion("condition", 1, {}, choose=_checked_condition)
_CONVERSIONS: dict[str, Callable[..., Value]] = {
    "to": _to,
    "type": _to,
    "type_as": lambda input, other: _to(input, other),
}

handlers.update(
    assign=assign,
    method=find_method,
    torch=torch_functions.trace_function,
    numpy=numpy_functions.trace_function,
)
