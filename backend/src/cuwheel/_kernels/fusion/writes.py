"""In-place operations such as ``y.mul_(2)`` and ``y *= 2``, and the values that they can reach."""

# ruff: noqa: SLF001 (any public name of a Value would hide an operation of that name)

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from cuwheel._kernels.fusion.dtypes import KINDS, kind_of
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.graph import Graph
from cuwheel._kernels.fusion.promotion import Argument, Conversion
from cuwheel._kernels.fusion.symbolic import Value, latest


def copy(value: Any) -> Any:
    """Return an equal value. A write to either one leaves the other as it is."""
    if not isinstance(value, Value):
        return value
    equal = Value()
    equal._latest = latest(value)
    return equal


def sharing(value: Value, source: Value) -> Value:
    """Note that in torch ``value`` may have the memory of ``source``, and return it."""
    value._sharing = _group_of(source)
    value._sharing.append(value)
    return value


def _group_of(value: Value) -> list[Value]:
    """Return the values that may share this one's memory. They all hold that same list."""
    if value._sharing is None:
        value._sharing = [value]
    return value._sharing


def overwrite(name: str, target: Value, result: Value) -> Value:
    """Have ``target`` hold ``result`` from now on, and return it. ``name`` is the operation's."""
    reached = _group_of(target)
    if any(_is_parameter(each) for each in reached):
        raise FusionError(
            f"{name}() in place may write to a parameter, which a fused function cannot do",
            "use the form that returns a new value, or inplace=False; a call's out= writes",
        )
    target._latest = _stored(result, target)
    for other in reached:
        # Whether `other` changes too may depend on the dtypes, and one trace serves them all.
        if other is not target:
            other._latest = FusionError(
                f"a value is used after {name}() wrote to one that may have its memory",
                "use the form that returns a new value, or clone() first",
            )
    return target


def assign(symbol: str, target: Value, result: Value) -> Value:
    """Return the value that an assignment such as ``target += 1`` gives to its name.

    That writes to an array, but leaves a number as it is. Only a call's dtypes tell which the
    target is, so whatever else the write could change gets a check that waits for them.
    """
    written = latest(target)
    assigned = Value(_assigned, (result, written))
    group = _group_of(target)
    for each in group:
        if _is_parameter(each):
            if each._writers is None:
                each._writers = []
            each._writers.append((symbol, written))
        elif not isinstance(each._latest, FusionError):
            each._latest = Value(_unchanged_by(symbol), (latest(each), written))
    # The target's check now covers all later writes too, so a long loop need not add to it.
    group[:] = [each for each in group if each is not target or _is_parameter(each)]
    group.append(assigned)
    assigned._sharing = group
    return assigned


def with_parameters_checked(parameters: Mapping[str, Value], results: Sequence[Any]) -> list[Any]:
    """Return the results, with a check for each assignment that may write to a parameter."""
    checked = list(results)
    if checked and isinstance(checked[0], Value):
        for name, parameter in parameters.items():
            for symbol, written in parameter._writers or ():
                choose = functools.partial(_dtype_if_not_written, name, symbol)
                check = _ParameterCheck("parameter_unchanged", 3, {}, choose=choose)
                checked[0] = Value(check, (latest(checked[0]), parameter, written))
    return checked


def assigned_parameters(graph: Graph) -> tuple[int, ...]:
    """Return the positions of the parameters that an assignment may write to."""
    positions = set()
    for node in graph.nodes:
        # Once inlined in another function, a parameter may be a computed value or a number.
        if isinstance(node.op, _ParameterCheck) and node.operands[1] in graph.inputs:
            positions.add(graph.inputs.index(node.operands[1]))
    return tuple(sorted(positions))


class _ParameterCheck(Conversion):
    """Gives its first operand, unless a write to the third would change the second."""


def _is_parameter(value: Value) -> bool:
    return value.op is None and value._latest is None


def _is_reached(value: Argument, written: Argument) -> bool:
    """Whether a write changes a value that may share its memory. A real cast makes a copy."""
    if not (value.is_array and written.is_array):
        return False
    dtypes = {value.dtype, written.dtype}
    return len(dtypes) == 1 or dtypes in ({"int", "int64"}, {"float", "float32"})


def _dtype_if_not_written(
    name: str, symbol: str, result: Argument, parameter: Argument, written: Argument
) -> str:
    if _is_reached(parameter, written):
        raise FusionError(
            f"{symbol} would write to the array {name!r}, which a fused function cannot do",
            f"write x = x {symbol[:-1]} y, and return x; a call's out= writes to an array",
        )
    return result.dtype


@functools.cache
def _unchanged_by(symbol: str) -> Conversion:
    """Return the check that gives its first operand, unless a write to the second changes it."""

    def choose(value: Argument, written: Argument) -> str:
        if _is_reached(value, written):  # JAX would keep the old values, and torch would not.
            raise FusionError(
                f"an array is used after {symbol} wrote to it under another name",
                f"write x = x {symbol[:-1]} y to keep the old values, or use only the new name",
            )
        return value.dtype

    return Conversion("unchanged", 2, {}, choose=choose)


def _assigned_dtype(result: Argument, target: Argument) -> str:
    return _stored_dtype(result, target) if target.is_array else result.dtype


def _stored_dtype(result: Argument, target: Argument) -> str:
    if KINDS.index(kind_of(result.dtype)) > KINDS.index(kind_of(target.dtype)):
        raise FusionError(
            f"an in-place operation cannot write {result.dtype} to {target.dtype}",
            "use the form that returns a new value",
        )
    return target.dtype


_stored = Conversion("stored", 2, {}, choose=_stored_dtype)
_assigned = Conversion("assigned", 2, {}, choose=_assigned_dtype)
