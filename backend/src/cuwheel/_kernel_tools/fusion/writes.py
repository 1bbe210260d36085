"""In-place operations such as ``y.mul_(2)``, and the values that they can reach."""

# ruff: noqa: SLF001 (any public name of a Value would hide an operation of that name)

from typing import Any

from cuwheel._kernel_tools.fusion.dtypes import KINDS, kind_of
from cuwheel._kernel_tools.fusion.errors import FusionError
from cuwheel._kernel_tools.fusion.promotion import Argument, Conversion
from cuwheel._kernel_tools.fusion.symbolic import Value, latest


def copy(value: Any) -> Any:
    """Return an equal value. A write to either one leaves the other as it is."""
    if not isinstance(value, Value):
        return value
    equal = Value()
    equal._latest = latest(value)
    return equal


def sharing(value: Value, source: Value) -> Value:
    """Note that in torch ``value`` may have the memory of ``source``, and return it."""
    value._sharing = source._sharing = source._sharing or [source]
    value._sharing.append(value)
    return value


def overwrite(name: str, target: Value, result: Value) -> Value:
    """Have ``target`` hold ``result`` from now on, and return it. ``name`` is the operation's."""
    reached = target._sharing or [target]
    if any(each.op is None and each._latest is None for each in reached):
        raise FusionError(
            f"{name}() in place may write to a parameter, which a fused function cannot do",
            "use the form that returns a new value, or inplace=False; a call's out= writes",
        )
    target._latest = _stored(result, target)
    for other in reached:
        if other is not target:  # One trace serves the dtypes with which it changes, and the rest.
            other._latest = FusionError(
                f"a value is used after {name}() wrote to one that may have its memory",
                "use the form that returns a new value, or clone() first",
            )
    return target


def _stored_dtype(result: Argument, target: Argument) -> str:
    if KINDS.index(kind_of(result.dtype)) > KINDS.index(kind_of(target.dtype)):
        raise FusionError(
            f"an in-place operation cannot write {result.dtype} to {target.dtype}",
            "use the form that returns a new value",
        )
    return target.dtype


_stored = Conversion("stored", 2, {}, choose=_stored_dtype)
