"""A fused function's parameters: how calls bind to them, and how dtypes are given for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cuwheel._kernels.fusion.dtypes import KINDS, Number, dtype_name, kind_of
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.promotion import Argument


class Held(NamedTuple):
    """The parameters that only Python can read, such as ``inplace`` and ``approximate="none"``.

    A function is traced once, so each is held at its default, and is no parameter of the kernel.
    """

    defaults: tuple[tuple[str, object], ...]
    positional: tuple[str, ...]
    """All that the function takes by position, held or not."""
    start: int
    """How many of those come before any that is held."""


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
        if type(given) is not type or given not in (bool, int, float):
            return Argument(dtype_name(given))
        wider = max(given.__name__, self.annotated_kind or "bool", key=KINDS.index)
        return Argument(wider, is_array=False)

    def argument_among(self, dtype: str) -> Argument:
        """Return the argument that it takes in a call whose arrays all hold ``dtype``."""
        if not self.is_number:
            return Argument(dtype)
        if self.annotated_kind is None and type(self.default) is int and kind_of(dtype) == "float":
            return Argument("float", is_array=False)
        return Argument(self.annotated_kind or type(self.default).__name__, is_array=False)


def bind(
    name: str,
    parameters: Sequence[FusedParameter],
    given: tuple[Any, ...],
    keywords: dict[str, Any],
) -> tuple[Any, ...]:
    """Return one value for each parameter. It is several times quicker than ``inspect``."""
    if parameters and parameters[0].held is not None:
        given = _without_held(name, parameters[0].held, given, keywords)
    count = len(given)
    if count > len(parameters) or (count > 0 and parameters[count - 1].keyword_only):
        most = len([each for each in parameters if not each.keyword_only])
        noun = "argument" if most == 1 else "arguments"
        raise TypeError(f"{name}() takes {most} positional {noun}, not {count}")
    values = list(given)
    missing = None
    for parameter in parameters[count:]:
        value = keywords.pop(parameter.name, parameter.default)
        values.append(value)
        if value is None and missing is None:
            missing = parameter.name
    if keywords:
        keyword = next(iter(keywords))
        known = any(each.name == keyword for each in parameters)
        problem = "was given twice" if known else "is no parameter"
        raise TypeError(f"{name}(): {keyword!r} {problem}")
    if missing is not None:
        raise TypeError(f"{name}(): {missing!r} is missing")
    return tuple(values)


def _without_held(
    name: str, held: Held, given: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, ...]:
    """Check and drop a call's held arguments.

    The other arguments that follow a held one by position move to ``keywords``.
    """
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
            if parameter == "inplace":
                remedy = "pass out= to write to an array"
            else:
                remedy = f"for another, fuse functools.partial({name}, {parameter}=...)"
            raise TypeError(
                f"{name}(): {parameter!r} can only be {default!r}, "
                f"with which the function is traced; {remedy}"
            )
    return given[: held.start]


def arguments_of_call(
    parameters: Sequence[FusedParameter], dtypes: Sequence[object]
) -> tuple[Argument, ...]:
    """Return each parameter's argument, given a dtype or a number's type for each."""
    arguments = []
    for parameter, dtype in zip(parameters, dtypes, strict=True):
        arguments.append(parameter.argument(dtype))
    return tuple(arguments)


def arguments_for(
    name: str, parameters: Sequence[FusedParameter], dtypes: object
) -> tuple[Argument, ...]:
    """Return each parameter's argument for one entry of ``dtypes=``.

    ``dtypes`` is one for all arrays, or a sequence of one for each parameter.
    """
    if not isinstance(dtypes, tuple | list):
        arguments = tuple(each.argument_among(dtype_name(dtypes)) for each in parameters)
    elif len(dtypes) == len(parameters):
        arguments = arguments_of_call(parameters, dtypes)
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
