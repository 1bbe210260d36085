"""Stand between the dispatcher and an implementation."""

import inspect
import threading
import warnings
from collections.abc import Callable
from typing import Any

from cuwheel._kernel_tools.pytorch.installation import import_torch
from cuwheel._kernel_tools.pytorch.operators import AtenOperator
from cuwheel.errors import ProjectError

Implementation = Callable[..., Any]

_WIDEST = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


def register(
    library: Any,
    operator: AtenOperator,
    key: str,
    implementation: Implementation,
    *,
    compiled: bool,
) -> None:
    """Make ``implementation`` the operator's kernel for the dispatch key ``key``.

    An implementation that calls its own operator gets the kernel that it replaced.
    """
    torch = import_torch()
    exists = torch._C._dispatch_has_computed_kernel_for_dispatch_key(str(operator), key)
    replaced = torch.library.get_kernel(str(operator), key) if exists else None
    arguments = operator.schema.arguments
    tensors = {i for i, argument in enumerate(arguments) if str(argument.type) == "Tensor"}
    state = threading.local()

    def kernel(keys: Any, *given: Any, **named: Any) -> Any:
        # In `x + 1`, a number stands for a tensor. Compiled code would take it for GPU memory.
        numbers = [i for i in tensors if i < len(given) and type(given[i]) in _WIDEST]
        if getattr(state, "inside", False) or (numbers and compiled):
            if replaced is None:
                raise NotImplementedError(f"PyTorch has no {key} kernel of its own for {operator}")
            values = list(given)
            for index in numbers:
                values[index] = _as_tensor(torch, given[index], given)
            return replaced.call_boxed(keys, *values, **named)
        state.inside = True
        try:
            return implementation(*given, **named)
        except Exception as error:
            error.add_note(f"in the override of {operator}")
            raise
        finally:
            state.inside = False

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl(operator.name, kernel, key, with_keyset=True, allow_override=True)


def _as_tensor(torch: Any, number: Any, arguments: tuple[Any, ...]) -> Any:
    """Return a tensor that promotes as the number would, and loses as little of it as can be."""
    wide = torch.tensor(number, dtype=getattr(torch, _WIDEST[type(number)]), device="cpu")
    other = next((each for each in arguments if isinstance(each, torch.Tensor)), number)
    wanted = torch.result_type(other, number)
    return wide if torch.result_type(other, wide) == wanted else wide.to(wanted)


def positional(operator: AtenOperator, function: Implementation) -> Implementation:
    """Wrap a C++ function so that it gets the schema's arguments by position.

    The function may leave out optional ones at the end, as long as calls do not set them.
    """
    torch = import_torch()
    arguments = operator.schema.arguments
    count = len(inspect.signature(function).parameters)
    if count > len(arguments) or not all(each.has_default_value() for each in arguments[count:]):
        raise ProjectError(
            f"{function.__doc__} does not fit {operator.schema}",
            "take the schema's arguments, in its order",
        )
    defaults = [(each.name, each.default_value) for each in arguments]

    def call(*given: Any, **named: Any) -> Any:
        values = [*given, *(named.get(name, default) for name, default in defaults[len(given) :])]
        for value, (name, default) in zip(values[count:], defaults[count:], strict=True):
            if value is not default and (isinstance(value, torch.Tensor) or value != default):
                raise TypeError(f"{function.__name__}() has no parameter for {name}={value!r}")
        return function(*values[:count])

    return call
