"""Define operators of ``torch.library``, through which compilers and tracers see a launch."""

import hashlib
import numbers
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ._torch_guards import guard_writes, torch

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
    ``for_autograd`` takes the operator, and returns its kernel for autograd.
    """
    name = operator_name(title, (identity, types))
    with _lock:
        if hasattr(torch.ops.cuwheel, name):
            return name
        tags = [torch.Tag.pt2_compliant_tag]
        if CPU_TENSOR in types:  # A CUDA graph would keep the number that it first held.
            tags.append(torch.Tag.cudagraph_unsafe)
        _library.define(name + _schema(types, result_count), tags=tags)
        defined = operator(name)
        _library.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(defined, fake, lib=_library)
        if for_autograd:
            _library.impl(name, for_autograd(defined), "Autograd")
        else:
            _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        if "Tensor!" in types:
            guard_writes(defined)
    return name


def define_open(
    name: str,
    schema: str,
    written: Sequence[str],
    kernel: Callable[..., object],
    fake: Callable[..., object] | None,
) -> Any:
    """Define an operator whose fake and backward the user may give, and return its definition.

    Only a ``custom_op`` lets those be replaced, and checks what a kernel that is not ours returns.
    """
    definition = torch.library.custom_op(
        f"cuwheel::{name}", kernel, mutates_args=tuple(written), schema=schema
    )
    if fake:
        definition.register_fake(fake)
    if written:
        guard_writes(operator(name))
    return definition


def operator_name(title: str, identity: object) -> str:
    """Return a name for an operator, from the title of its function.

    Compiled graphs are cached on disk by their operators' names, so ``identity`` must hold all that
    tracing learns of it. A loaded module's own name is a digest of its code.
    """
    digest = hashlib.sha256(repr((__package__, title, identity)).encode()).hexdigest()
    return "_".join([*re.findall("[A-Za-z][A-Za-z0-9]*", title), f"v{digest[:12]}"])


def operator(name: str) -> Any:
    """Return the operator of that name, once it is defined."""
    return getattr(torch.ops.cuwheel, name).default


def _schema(types: Sequence[str], result_count: int) -> str:
    """Return a text such as ``(Tensor(a0!) x0, float x1) -> ()``."""
    parameters = []
    for index, kind in enumerate(types):
        spelled = "Tensor" if kind == CPU_TENSOR else kind.replace("!", f"(a{index}!)")
        parameters.append(f"{spelled} x{index}")
    results = ", ".join(["Tensor"] * result_count)
    if result_count != 1:
        results = f"({results})"
    return f"({', '.join(parameters)}) -> {results}"


def schema_type(value: object) -> str | None:
    """Return a schema's name for the type of a tensor or a Python number, and else None."""
    if isinstance(value, torch.Tensor):
        return "Tensor"
    if isinstance(value, (bool, torch.SymBool)):
        return "bool"
    if isinstance(value, (int, torch.SymInt)):
        return "SymInt"
    if isinstance(value, (float, torch.SymFloat)):
        return "float"
    return None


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
    if hasattr(value, "__cuda_array_interface__"):
        return torch.as_tensor(value)
    return value
