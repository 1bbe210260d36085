"""Keep tracers from the functions of a source that has its own ``PYBIND11_MODULE``.

They have no operator. A tracer would record the allocation of their results, and not the launch.
"""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from cuwheel._kernel_tools.handles.runtime._torch_hooks import is_compiling, is_tracing


def refuse_tracers(module: ModuleType) -> None:
    """Have each function that the source itself has bound raise while it is being traced."""
    for name, each in list(vars(module).items()):
        if inspect.isbuiltin(each) and not name.startswith("__"):
            setattr(module, name, _guarded(each))
        elif inspect.ismodule(each) and each.__name__.endswith(f".{name}") and not each.__spec__:
            refuse_tracers(each)  # It is one of def_submodule().


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    name = function.__name__

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        # torch.compile leaves the call out of its graph by itself.
        if not is_compiling() and is_tracing():
            raise RuntimeError(
                f"{name}() cannot be traced: a graph would lack its kernels. Call it from a "
                "torch.library.custom_op, or remove the PYBIND11_MODULE to get an operator; "
                f"if it only calls PyTorch's operators, trace {name}.__wrapped__"
            )
        return function(*arguments, **keywords)

    return call
