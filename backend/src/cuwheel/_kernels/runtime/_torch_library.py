"""Define operators of ``torch.library``, through which compilers and tracers see a launch."""

import hashlib
import importlib
import numbers
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

# By name, so that no freezer packs PyTorch into a program that does not use it.
torch: Any = importlib.import_module("torch")

CPU_TENSOR = "Tensor on the CPU"

_library = torch.library.Library("cuwheel", "FRAGMENT")
_lock = threading.Lock()


def define(
    title: str,
    identity: object,
    types: Sequence[str],
    result_count: int,
    kernel: Callable[..., object],
    fake: Callable[..., object],
    for_autograd: Callable[[Any], Callable[..., object]] | None = None,
) -> str:
    """Define an operator unless it exists, and return its name.

    Besides a schema's own, ``types`` may be ``Tensor!``, which is written to, and ``CPU_TENSOR``.
    Compiled graphs are cached on disk by their operators' names, so ``identity`` must hold all that
    tracing learns of it. ``for_autograd`` makes that kernel from the operator.
    """
    digest = hashlib.sha256(repr((__package__, title, identity, types)).encode()).hexdigest()
    name = "_".join([*re.findall("[A-Za-z][A-Za-z0-9]*", title), f"v{digest[:12]}"])
    with _lock:
        if not hasattr(torch.ops.cuwheel, name):
            plain = ("Tensor" if each == CPU_TENSOR else each for each in types)
            marked = (each.replace("!", f"(a{index}!)") for index, each in enumerate(plain))
            parameters = ", ".join(f"{each} x{index}" for index, each in enumerate(marked))
            results = "Tensor" if result_count == 1 else f"({', '.join(['Tensor'] * result_count)})"
            tags = [torch.Tag.pt2_compliant_tag]
            if CPU_TENSOR in types:  # A CUDA graph would keep the number that it first held.
                tags.append(torch.Tag.cudagraph_unsafe)
            _library.define(f"{name}({parameters}) -> {results}", tags=tags)
            _library.impl(name, kernel, "CompositeExplicitAutograd")
            torch.library.register_fake(operator(name), fake, lib=_library)
            skip = torch.library.fallthrough_kernel
            _library.impl(name, for_autograd(operator(name)) if for_autograd else skip, "Autograd")
    return name


def operator(name: str) -> Any:
    """Return the operator that ``define`` named."""
    return getattr(torch.ops.cuwheel, name).default


def _offsets_as_shape(tensors: Sequence[Any]) -> Any:
    return tensors[0].new_empty(int(any(each.storage_offset() != 0 for each in tensors)))


# Dynamo cannot read a storage offset, but it knows a result's shape. No graph keeps this call.
_OFFSET_TEST = define("has_offset", (), ["Tensor[]"], 1, _offsets_as_shape, _offsets_as_shape)


def may_be_misplaced(written: Sequence[Any]) -> bool:
    """Return whether Inductor may hand an operator the wrong memory for these tensors.

    It adds an input's storage offset twice to a view that an operator writes to (2.11 to 2.13).
    """
    return bool(operator(_OFFSET_TEST)(written).shape[0] != 0)


def schema_type(value: object) -> str | None:
    """Return a schema's name for the type of a tensor or a Python number, and else None."""
    if isinstance(value, torch.Tensor):
        return "Tensor"
    if isinstance(value, (bool, torch.SymBool)):
        return "bool"
    if isinstance(value, (int, torch.SymInt)):
        return "SymInt"
    return "float" if isinstance(value, (float, torch.SymFloat)) else None


def native(function: str, name: str, value: Any) -> Any:
    """Return another library's number or GPU array as Python's or PyTorch's, and all else as is."""
    if isinstance(value, torch.Tensor) and hasattr(type(value), "to_local"):
        raise ValueError(
            f"{function}(): '{name}' has elements but no memory of its own; of a DTensor, pass its "
            "to_local()"
        )
    if schema_type(value):
        return value
    if hasattr(value, "__array_interface__"):
        return value.tolist()
    if isinstance(value, numbers.Real):
        return float(value)
    if hasattr(value, "__dlpack__"):
        return torch.from_dlpack(value)
    return torch.as_tensor(value) if hasattr(value, "__cuda_array_interface__") else value
