"""Keep torch.compile from getting an operator wrong: its writes, its gradients or its shapes."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from . import _torch_private as private

# By name, so that no freezer packs PyTorch into a program that does not use it.
torch: Any = importlib.import_module("torch")


def tensors_in(values: Sequence[Any]) -> list[Any]:
    """List the tensors among some values, and in the lists and tuples among them."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
    return found


def needs_grad(values: Sequence[Any]) -> bool:
    """Return whether autograd follows one of the tensors."""
    return bool(torch.is_grad_enabled()) and any(each.requires_grad for each in tensors_in(values))


def has_backward(operator: Any) -> bool:
    """Return whether someone has told autograd about an operator."""
    has_kernel = operator.has_kernel_for_dispatch_key
    keys = torch.DispatchKey
    return bool(has_kernel(keys.Autograd) or has_kernel(keys.AutogradCUDA))


def missing_shape(name: str, operator: str) -> str:
    """Say that a function cannot be traced. ``operator`` is the Python that gives its operator."""
    return (
        f"nothing tells the shape of what {name} returns; decorate a function that returns an "
        f"empty one with @torch.library.register_fake({operator})"
    )


def guard_writes(operator: Any, refuses_gradients: bool = False) -> None:
    """Have a compiled graph give an operator copies of the tensors that it would misplace.

    Inductor adds an input's storage offset twice to a view of it that an operator writes to. In
    PyTorch 2.11 it also misplaces written inputs that share a storage. The copies are copied back.
    ``refuses_gradients`` is for host code, whose own calls autograd sees only outside a graph.
    """
    rule = _without_gradients if refuses_gradients else _through_copies
    private.add_rule_for_writes(operator, rule)


def _without_gradients(mode: Any, operator: Any, types: Any, given: Any, named: Any) -> Any:
    if needs_grad(given) and not has_backward(operator):
        raise RuntimeError(
            f"a graph would have no gradient for {operator}; call it under torch.no_grad() or "
            "inside a torch.autograd.Function"
        )
    return _through_copies(mode, operator, types, given, named)


def _through_copies(mode: Any, operator: Any, types: Any, given: Any, named: Any) -> Any:
    written = {}
    for argument, value in zip(private.arguments_of(operator), given, strict=False):
        if argument.is_write:
            for tensor in tensors_in([value]):
                written[id(tensor)] = tensor
    copies = {}
    with mode:
        for key, tensor in written.items():
            if _is_misplaced(tensor, is_only_one_written=len(written) == 1):
                # Inductor would drop a clone().
                copies[key] = torch.ops.prims.copy_strided(tensor, tensor.stride())
    if copies:
        given = tuple(_with_copies(given, copies))
    result = mode.__torch_dispatch__(operator, types, given, named)
    with mode:
        for key, copy in copies.items():
            written[key].copy_(copy)
    return result


def _with_copies(value: Any, copies: Mapping[int, Any]) -> Any:
    if isinstance(value, (list, tuple)):
        return [_with_copies(item, copies) for item in value]
    return copies.get(id(value), value)


def _is_misplaced(tensor: Any, is_only_one_written: bool) -> bool:
    """Return whether Inductor would misplace a written tensor, as ``guard_writes`` describes."""
    base = private.base_of(tensor)
    if base is not None:
        return bool(base.storage_offset() != 0)
    # It may be one of the graph's inputs, which have no base here even if they share a storage.
    if is_only_one_written:
        return False
    return torch.__version__ < "2.13" and bool(tensor.storage_offset() != 0)
