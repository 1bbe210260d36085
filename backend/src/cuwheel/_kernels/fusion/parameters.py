"""A fused function's parameters: how calls bind to them, and how dtypes are given for them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cuwheel._kernels.fusion.dtypes import KINDS, Number, as_number, dtype_name, kind_of
from cuwheel._kernels.fusion.errors import FusionError
from cuwheel._kernels.fusion.held import Held, is_held, without_held
from cuwheel._kernels.fusion.promotion import Argument


class FusedParameter(NamedTuple):
    """One parameter of a fused function."""

    name: str
    annotated_kind: str | None = None
    """Its annotation, if that is bool, int or float."""
    default: Number | None = None
    keyword_only: bool = False
    held: Held | None = None
    """The function's held parameters. The first parameter has them, for ``bind`` to find."""

    @property
    def is_number(self) -> bool:
        """Whether an annotation or a default says that it takes a number."""
        return self.annotated_kind is not None or self.default is not None

    def argument(self, given: object) -> Argument:
        """Return the argument for an array's dtype, or for a number's type.

        The annotation may widen a number's type.
        """
        if not any(given is kind for kind in (bool, int, float)):
            return Argument(dtype_name(given))
        assert isinstance(given, type)
        wider = max(given.__name__, self.annotated_kind or "bool", key=KINDS.index)
        return Argument(wider, is_array=False)

    def argument_among(self, dtype: str) -> Argument:
        """Return the argument that it takes in a call whose arrays all hold ``dtype``."""
        if not self.is_number:
            return Argument(dtype)
        if self.annotated_kind is None and type(self.default) is int and kind_of(dtype) == "float":
            return Argument("float", is_array=False)
        return Argument(self.annotated_kind or type(self.default).__name__, is_array=False)


def parameters_of(name: str, function: Callable[..., object]) -> tuple[FusedParameter, ...]:
    """Return a function's parameters, and refuse those that a kernel cannot take."""
    try:
        signature = inspect.signature(function).parameters.values()
    except ValueError:
        raise FusionError(
            f"{name}() does not tell its parameters", "call it from a function of your own"
        ) from None
    found, defaults = [], {}
    for each in signature:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise FusionError(f"{name}() takes {each}", "give each parameter a name of its own")
        default = as_number(each.default)
        if default is None and isinstance(getattr(each.default, "shape", None), tuple):
            raise FusionError(
                f"{name}() has an array as the default of {each.name!r}",
                "give a number as the default, or none",
            )
        if is_held(each, function):
            defaults[each.name] = each.default
            continue
        written = getattr(each.annotation, "__name__", each.annotation)
        kind = written if written in KINDS else None
        # After a held parameter, a position would mean another one than it does in Python.
        keyword_only = each.kind is each.KEYWORD_ONLY or bool(defaults)
        found.append(FusedParameter(each.name, kind, default, keyword_only))
    if found and defaults:
        positional = tuple(each.name for each in signature if each.kind is not each.KEYWORD_ONLY)
        plain = sum(not each.keyword_only for each in found)
        found[0] = found[0]._replace(held=Held(tuple(defaults.items()), positional, plain))
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    if found and found[0].name in ("self", "cls") and owner and not owner.endswith("<locals>"):
        raise FusionError(
            f"{name}() is a method, but a fused function takes only arrays and numbers",
            f"make it a @staticmethod or a function, and pass in what it reads of {found[0].name}",
        )
    return tuple(found)


def bind(
    name: str,
    parameters: Sequence[FusedParameter],
    given: tuple[Any, ...],
    keywords: dict[str, Any],
) -> tuple[Any, ...]:
    """Return one value for each parameter. It is several times quicker than ``inspect``."""
    if parameters and (held := parameters[0].held) is not None:
        given = without_held(name, held, given, keywords)
    count = len(given)
    if count > len(parameters) or (count and parameters[count - 1].keyword_only):
        most = sum(not each.keyword_only for each in parameters)
        noun = "argument" if most == 1 else "arguments"
        raise TypeError(f"{name}() takes {most} positional {noun}, not {count}")
    rest = [keywords.pop(each.name, each.default) for each in parameters[count:]]
    for keyword in keywords:
        known = any(each.name == keyword for each in parameters)
        problem = "was given twice" if known else "is no parameter"
        raise TypeError(f"{name}(): {keyword!r} {problem}")
    for parameter, value in zip(parameters[count:], rest, strict=True):
        if value is None:
            raise TypeError(f"{name}(): {parameter.name!r} is missing")
    return (*given, *rest)


def arguments_for(
    name: str, parameters: Sequence[FusedParameter], dtypes: object
) -> tuple[Argument, ...]:
    """Return each parameter's argument for one entry of ``dtypes=``.

    ``dtypes`` is one for all arrays, or a sequence of one for each parameter.
    """
    if not isinstance(dtypes, tuple | list):
        arguments = tuple(each.argument_among(dtype_name(dtypes)) for each in parameters)
    elif len(dtypes) == len(parameters):
        arguments = tuple(map(FusedParameter.argument, parameters, dtypes))
    else:
        raise FusionError(
            f"{name}({', '.join(each.name for each in parameters)}) needs a dtype for each "
            f"parameter, but got {len(dtypes)}",
            "give one dtype for all, or one for each parameter; float, int or bool means a number",
        )
    if not any(each.is_array for each in arguments):
        raise FusionError(
            f"{name}() would take numbers only", "an array's parameter is not annotated as a number"
        )
    return arguments
