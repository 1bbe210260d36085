"""The operations of ``@cuwheel.fuse`` functions, and the graph that they are traced into."""

import typing as _typing

from cuwheel._kernels.fusion import registration as _registration
from cuwheel._kernels.fusion import symbolic as _symbolic
from cuwheel._kernels.fusion.builtin_operations import *  # noqa: F403 (add, exp, gelu, ...)
from cuwheel._kernels.fusion.fusion_error import FusionError as FusionError
from cuwheel._kernels.fusion.graph import Graph as Graph
from cuwheel._kernels.fusion.graph import Node as Node
from cuwheel._kernels.fusion.symbolic import Operation as Operation
from cuwheel._kernels.fusion.symbolic import Value as Value
from cuwheel._kernels.fusion.symbolic import cast as cast


def register(
    name: str,
    cuda: str | None = None,
    *,
    integer: str | None = None,
    boolean: str | None = None,
    result: object = None,
    commutative: bool = False,
    definitions: str | _typing.Sequence[str] = (),
    derivative: _typing.Callable[..., object] | None = None,
) -> Operation:
    """Add an operation, which is then also ``cuwheel.ops.<name>``.

    ``cuda`` is its expression for floats, ``integer`` and ``boolean`` those for the other kinds.
    In them ``{0}``, ``{1}`` and so on are the operands, and ``{T}`` is their C++ type. Operands of
    a kind with no expression take the next kind up. ``result`` fixes the result's dtype.
    ``definitions`` is CUDA that goes before the kernel, such as a ``__device__`` function.
    ``derivative`` is a function of the operands, written with these operations. It returns the
    partial derivative, or a tuple of one for each operand, with None for one that has none.
    """
    if name in globals():
        raise FusionError(f"cuwheel.ops.{name} is built in", "give the operation another name")
    return _registration.add_operation(
        name, cuda, integer, boolean, result, commutative, definitions, derivative
    )


def names() -> list[str]:
    """Return the names of all operations, sorted."""
    return sorted(_symbolic.registry)


def __getattr__(name: str) -> Operation:
    """Return an operation that ``register`` added."""
    if name in _symbolic.registry:
        return _symbolic.registry[name]
    if name.startswith("_"):
        raise AttributeError(name)
    raise _symbolic.not_elementwise(name)
