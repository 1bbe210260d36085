"""Keep tracers from the functions of a source that has its own ``PYBIND11_MODULE``.

They have no operator. A tracer would record the allocation of their results, and not the launch.
"""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from cuwheel._kernels.pytorch.imported_torch import import_torch
from cuwheel._kernels.runtime import _torch_private as private
from cuwheel._kernels.runtime._torch_hooks import is_compiling, is_tracing


def refuse_tracers(module: ModuleType) -> None:
    """Have each function that the source itself has bound raise if it is traced with a tensor."""
    for name, each in list(vars(module).items()):
        if inspect.isbuiltin(each) and not name.startswith("__"):
            setattr(module, name, _guarded(each))
        elif inspect.ismodule(each) and each.__name__.endswith(f".{name}") and not each.__spec__:
            refuse_tracers(each)  # It is one of def_submodule().
        elif inspect.isclass(each) and each.__module__.startswith(module.__name__):
            _guard_methods(each)


def _guard_methods(bound: type) -> None:
    for name, each in list(vars(bound).items()):
        function = getattr(each, "__func__", None)
        if inspect.isbuiltin(function) and (name == "__call__" or not name.startswith("_")):
            guarded = _guarded(function)
            setattr(bound, name, staticmethod(guarded) if type(each) is staticmethod else guarded)


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        # torch.compile leaves the call out of its graph by itself.
        if is_compiling() or not is_tracing():
            return function(*arguments, **keywords)
        _refuse_tensors(function.__name__, (arguments, keywords))
        result = function(*arguments, **keywords)
        _refuse_tensors(function.__name__, result)
        return result

    return call


def _refuse_tensors(name: str, values: object) -> None:
    torch = import_torch()
    leaves = private.leaves_of(values)
    if any(isinstance(each, torch.Tensor) for each in leaves):
        raise RuntimeError(
            f"{name}() cannot be traced: a graph would lack its kernels. Call it from a "
            "torch.library.custom_op, or remove the PYBIND11_MODULE to get an operator; "
            f"if it only calls PyTorch's operators, trace {name}.__wrapped__"
        )
