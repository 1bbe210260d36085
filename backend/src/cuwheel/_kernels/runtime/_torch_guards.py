"""Keep torch.compile from writing to the wrong memory for an operator.

It misplaces a written view of an input that starts inside its storage, and in PyTorch 2.11 also
written inputs that share a storage. A generated binding and an export both hold this text.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


def guard_writes(operator: Any, refuses_gradients: bool = False) -> None:
    """Have a compiled graph give the operator a copy of each such tensor, and copy it back.

    ``refuses_gradients`` is for host code, whose own calls autograd sees only outside a graph.
    """
    try:
        from torch._library.simple_registry import find_torch_dispatch_rule
        from torch._subclasses.functional_tensor import FunctionalTensorMode
    except ImportError:  # They are private, and an export must load with releases still to come.
        return
    # An export's package may be imported under two names.
    if not find_torch_dispatch_rule(operator, FunctionalTensorMode):
        rule = _without_gradients if refuses_gradients else _through_copies
        torch.library.register_torch_dispatch(operator, FunctionalTensorMode, rule)


def _without_gradients(mode: Any, operator: Any, types: Any, given: Any, named: Any) -> Any:
    keys = torch.DispatchKey.Autograd, torch.DispatchKey.AutogradCUDA
    has_backward = any(map(operator.has_kernel_for_dispatch_key, keys))
    tensors = [each for each in tree_leaves(given) if isinstance(each, torch.Tensor)]
    if torch.is_grad_enabled() and not has_backward and any(t.requires_grad for t in tensors):
        raise RuntimeError(
            f"a graph would have no gradient for {operator}; call it under torch.no_grad() or "
            "inside a torch.autograd.Function"
        )
    return _through_copies(mode, operator, types, given, named)


def _through_copies(mode: Any, operator: Any, types: Any, given: Any, named: Any) -> Any:
    arguments = zip(operator._schema.arguments, given, strict=False)
    marked = tree_leaves([value for argument, value in arguments if argument.is_write])
    written = {id(each): each for each in marked if isinstance(each, torch.Tensor)}
    with mode:
        # Inductor would drop a clone().
        copies = {
            key: torch.ops.prims.copy_strided(each, each.stride())
            for key, each in written.items()
            if _is_misplaced(each, alone=len(written) == 1)
        }
    given = tree_map_only(torch.Tensor, lambda each: copies.get(id(each), each), given)
    result = mode.__torch_dispatch__(operator, types, given, named)
    with mode:
        for key, copy in copies.items():
            written[key].copy_(copy)
    return result


def _is_misplaced(tensor: Any, alone: bool) -> bool:
    """Return whether a written tensor needs the copy. Here a graph's input has no base."""
    base = getattr(tensor, "_inference_mode_base", None)
    base = tensor._base if base is None else base  # noqa: SLF001
    if base is not None:
        return bool(base.storage_offset() != 0)
    return not alone and torch.__version__ < "2.13" and bool(tensor.storage_offset() != 0)
