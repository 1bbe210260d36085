"""Parameters that only Python can read, such as ``inplace`` and ``approximate="none"``.

A function is traced once, so each is held at its default, and is no parameter of the kernel.
"""

import dis
import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from cuwheel._kernels.fusion.dtypes import as_number

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "STORE_FAST_LOAD_FAST")
_TESTS = ("IF_TRUE", "IF_FALSE", "_OR_POP", "UNARY_NOT", "TO_BOOL", "IS_OP")


class Held(NamedTuple):
    """A function's held parameters."""

    defaults: tuple[tuple[str, object], ...]
    positional: tuple[str, ...]
    """All that the function takes by position, held or not."""
    start: int
    """How many of those come before any that is held."""


def is_held(parameter: inspect.Parameter, function: Callable[..., object]) -> bool:
    """Whether its default is no number, or is a bool that the function branches on."""
    if not isinstance(parameter.default, bool):
        return parameter.default is not parameter.empty and as_number(parameter.default) is None
    # The code is read and not run, since the trace must wait for the first call.
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return parameter.name == "inplace"
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("COPY", "EXTENDED_ARG")]
    # Without the constant, `flag is True` reads as any other test of it does.
    steps = [s for s in steps if not (s.opname == "LOAD_CONST" and isinstance(s.argval, bool))]
    for step, following in itertools.pairwise(steps):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opname.startswith(_LOADS) and parameter.name in names:
            is_tested = names[-1] == parameter.name and following.opname.endswith(_TESTS)
            if is_tested or parameter.name == "inplace":  # That one is also handed on.
                return True
    return False


def without_held(
    name: str, held: Held, given: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, ...]:
    """Check and drop a call's held arguments. Those after one move to ``keywords``."""
    if len(given) > len(held.positional):
        most = len(held.positional)
        raise TypeError(f"{name}() takes at most {most} by position, not {len(given)}")
    for index in range(held.start, len(given)):
        if held.positional[index] in keywords:
            raise TypeError(f"{name}(): {held.positional[index]!r} was given twice")
        keywords[held.positional[index]] = given[index]
    for parameter, default in held.defaults:
        value = keywords.pop(parameter, default)
        if value is not default and (type(value) is not type(default) or value != default):
            remedy = (
                "pass out= to write to an array"
                if parameter == "inplace"
                else f"for another, fuse functools.partial({name}, {parameter}=...)"
            )
            raise TypeError(
                f"{name}(): {parameter!r} can only be {default!r}, "
                f"with which the function is traced; {remedy}"
            )
    return given[: held.start]
