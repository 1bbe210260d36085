"""Every private name of PyTorch's that cuwheel uses. PyTorch has no public way to any of them.

Nothing here imports PyTorch: the caller has. No name is looked up before it is needed, so a
release that drops one breaks only what uses it.
"""

# ruff: noqa: SLF001

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

FUNCTION_MODULES = ("torch._C._nn", "torch._C._special")
"""Where the functions of ``torch.nn.functional`` and ``torch.special`` say that they are from."""
PYTREE_MODULE = "torch.utils._pytree"
TYPE_TESTS = ("is_tensor_like", "_isinstance")
"""The names of functions with which PyTorch asks for a value's type on its caller's behalf."""
BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
"""The attributes in which a ``torch.nn.Module`` keeps its backward hooks."""
MODULE_TABLES = ("_modules", "_parameters", "_buffers")
"""The dicts in which a ``torch.nn.Module`` keeps its children and its tensors, in that order."""


def _torch() -> Any:
    return sys.modules["torch"]


def watch_flags() -> tuple[tuple[dict[str, Any], str, object], ...]:
    """Return variables that change while a tracer or forward AD watches, as ``Hooks.flags``."""
    torch = _torch()
    return (
        (vars(torch.autograd.forward_ad), "_current_level", -1),
        # torch.export's modes are not on the dispatch stack, and FakeTensorMode sets no flag.
        (vars(torch.utils._python_dispatch), "_is_in_torch_dispatch_mode", False),
    )


def watch_probes() -> tuple[Callable[[], object], ...]:
    """Return functions that are true while something watches. A missing one is always true."""
    names = ("_len_torch_dispatch_stack", "_is_tracing")
    return tuple(getattr(_torch()._C, name, lambda: True) for name in names)


def version_raiser() -> Any:
    """Return the quickest function that raises the version counters of a list of tensors."""
    torch = _torch()
    return getattr(torch._C, "_increment_version", torch.autograd.graph.increment_version)


def graph_break(reason: str) -> None:
    """Have Dynamo leave the calling function out of its graph, or under fullgraph show why."""
    sys.modules["torch"]._dynamo.graph_break(msg=reason)


def constant_result(function: _Function) -> _Function:
    """Do as ``torch.compiler.assume_constant_result``, which takes seconds to import."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def below_autograd() -> Any:
    """Return a context in which an operator skips its kernel for autograd."""
    return _torch()._C._AutoDispatchBelowAutograd()


def arguments_of(operator: Any) -> Any:
    """Return the arguments in an operator's schema."""
    return operator._schema.arguments


def forget_kernels(operator: Any) -> None:
    """Have an operator look its kernels up anew, and so find one that was registered since."""
    operator._dispatch_cache.clear()


def fake_of(definition: Any, default: object) -> object:
    """Return the function that gives the shapes of a ``torch.library.custom_op``'s results."""
    return getattr(definition, "_abstract_fn", default)


def base_of(tensor: Any) -> Any:
    """Return the tensor that a traced one is a view of, or None."""
    base = getattr(tensor, "_inference_mode_base", None)
    return tensor._base if base is None else base


def add_rule_for_writes(operator: Any, rule: Callable[..., Any]) -> None:
    """Have ``rule`` take an operator's calls while a compiler rids a graph of its writes."""
    try:
        registry = importlib.import_module("torch._library.simple_registry")
        mode = importlib.import_module("torch._subclasses.functional_tensor").FunctionalTensorMode
        find_rule = registry.find_torch_dispatch_rule
    except (ImportError, AttributeError):  # An export must load with releases still to come.
        return
    # An export's package may be imported under two names.
    if not find_rule(operator, mode):
        _torch().library.register_torch_dispatch(operator, mode, rule)


def leaves_of(values: object) -> Any:
    """List what lies in nested lists, dicts and whatever else PyTorch can look into."""
    return importlib.import_module(PYTREE_MODULE).tree_leaves(values)


def operator_names() -> Sequence[str]:
    """List all operators of the dispatcher, such as ``aten::add.Tensor``."""
    return list(_torch()._C._dispatch_get_all_op_names())


def schema_of(name: str, overload: str) -> Any:
    """Return an operator's ``FunctionSchema``."""
    return _torch()._C._get_schema(name, overload)


def has_kernel(name: str, key: str) -> bool:
    """Return whether the dispatcher has anything to call for an operator and a dispatch key."""
    return bool(_torch()._C._dispatch_has_computed_kernel_for_dispatch_key(name, key))


def unregister(library: Any) -> None:
    """Take back all that a ``torch.library.Library`` has registered."""
    library._destroy()


def demangled(symbol: str) -> str:
    """Return a C++ symbol as the source spells it."""
    return str(_torch()._C._demangle(symbol))
