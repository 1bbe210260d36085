"""The methods of traced values: registered operations first, and then those of torch's tensors.

Importing this module also has values trace the functions of torch and NumPy.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from cuwheel._core.console import warn
from cuwheel._kernel_tools.fusion import builtin_operations as ops
from cuwheel._kernel_tools.fusion import numpy_functions, torch_functions
from cuwheel._kernel_tools.fusion.formulas import checked_call
from cuwheel._kernel_tools.fusion.promotion import Argument, Conversion
from cuwheel._kernel_tools.fusion.symbolic import Value, cast, handlers, not_elementwise, registry
from cuwheel._kernel_tools.fusion.writes import sharing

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
    """Return the method of that name, bound to a value."""
    is_built_in = name in registry and registry[name] is vars(ops).get(name)
    if is_built_in and torch_functions.is_known(name):
        return partial(_operation_or_torch, name, value)
    if name in registry and name != "to":
        return partial(registry[name], value)
    if name in _CASTS:
        return partial(_call, name, lambda input: _to(input, _CASTS[name]), value)
    if name in _CONVERSIONS:
        return partial(_call, name, _CONVERSIONS[name], value)
    if torch_functions.is_known(name):
        return partial(torch_functions.trace, name, value)
    raise not_elementwise(name)


def _call(name: str, formula: Callable[..., Value], /, *arguments: Any, **keywords: Any) -> Value:
    return checked_call(name, formula, arguments, keywords)


def _operation_or_torch(name: str, /, *arguments: Any, **keywords: Any) -> Value:
    """Call a built-in operation, or torch's method if only that takes such arguments."""
    operation = registry[name]
    is_plain = not keywords and all(each is not None for each in arguments)
    if name == "where" and not is_plain:
        return _call(name, _where_in_torch, *arguments, **keywords)
    if not is_plain or len(arguments) != operation.arity:
        return torch_functions.trace(name, *arguments, **keywords)
    if name == "where" and getattr(arguments[0].op, "result", None) != "bool":
        return operation(_condition(*arguments[:2]), *arguments[1:])
    return operation(*arguments)


def _where_in_torch(input: Value, condition: Value, other: Any) -> Value:
    return torch_functions.trace("where", condition, input, other)


def _checked_condition(own: Argument, second: Argument) -> str:
    """Warn of ``x.where(mask, y)``, which has one meaning as an operation and another in torch."""
    if own.dtype != "bool" and second == Argument("bool"):
        warn(
            "in a fused function x.where(a, b) is ops.where(x, a, b), so x is the condition. "
            "For torch's meaning, write x.where(a, other=b) or torch.where(a, x, b)"
        )
    return own.dtype


def _to(input: Value, dtype: Any) -> Value:
    """Convert as torch does, which gives the tensor itself if it has the dtype already."""
    return sharing(cast(input, dtype.dtype if isinstance(dtype, Value) else dtype), input)


_condition = Conversion("condition", 2, {}, choose=_checked_condition)
_CONVERSIONS: dict[str, Callable[..., Value]] = {
    "to": _to,
    "type": _to,
    "type_as": lambda input, other: _to(input, other),
}

handlers.update(
    method=find_method, torch=torch_functions.trace_function, numpy=numpy_functions.trace_function
)
