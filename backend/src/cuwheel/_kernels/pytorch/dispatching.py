"""Stand between the dispatcher and an implementation."""

import functools
import inspect
import threading
import warnings
from collections.abc import Callable
from typing import Any

from cuwheel._kernels.pytorch.aten_operators import AtenOperator
from cuwheel._kernels.pytorch.imported_torch import import_torch
from cuwheel._kernels.runtime import _torch_private as private
from cuwheel.errors import ProjectError

Implementation = Callable[..., Any]

_NUMBERS = (bool, int, float, complex)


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
    exists = private.has_kernel(str(operator), key)
    replaced = torch.library.get_kernel(str(operator), key) if exists else None
    arguments = operator.schema.arguments
    tensor_positions = {i for i, argument in enumerate(arguments) if "Tensor" in str(argument.type)}
    with_numbers = _numbers_as_tensors()
    state = threading.local()

    def kernel(keys: Any, *given: Any, **named: Any) -> Any:
        # In `x + 1`, a number stands for a tensor. Compiled code would take it for GPU memory.
        has_number = any(i < len(given) and type(given[i]) in _NUMBERS for i in tensor_positions)
        if getattr(state, "inside", False) or (has_number and compiled):
            if replaced is None:
                raise NotImplementedError(f"PyTorch has no {key} kernel of its own for {operator}")
            call = functools.partial(replaced.call_boxed, keys, *given, **named)
            return with_numbers(call) if has_number else call()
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


@functools.cache
def _numbers_as_tensors() -> Callable[[Callable[[], Any]], Any]:
    """Return a function that makes a call during which PyTorch takes numbers for tensors.

    PyTorch marks a tensor that it made from a number, and promotes it as one: a float16 0.25 times
    65536.0 is 16384. Python cannot set that mark. But PyTorch sets it for as long as an operator
    of the ``prims`` namespace runs, so the call is made from inside such an operator.
    """
    torch = import_torch()
    pending = threading.local()

    def run_pending() -> None:
        pending.result = pending.call()

    name = "prims::cuwheel_call"
    torch.library.define(name, "() -> ()")
    torch.library.impl(name, "default", run_pending)

    def make(call: Callable[[], Any]) -> Any:
        pending.call = call
        try:
            torch.ops.prims.cuwheel_call.default()
            return pending.result
        finally:
            vars(pending).clear()  # Or the tensors would live until the next call.

    return make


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
        values = list(given)
        for name, default in defaults[len(given) :]:
            values.append(named.get(name, default))
        for value, (name, default) in zip(values[count:], defaults[count:], strict=True):
            if value is not default and (isinstance(value, torch.Tensor) or value != default):
                raise TypeError(f"{function.__name__}() has no parameter for {name}={value!r}")
        return function(*values[:count])

    return call
