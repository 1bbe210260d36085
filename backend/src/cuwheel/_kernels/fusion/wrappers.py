"""Write the Python function that stands for a fused function in a generated module."""

import inspect
import math
from collections.abc import Iterable, Sequence

from cuwheel._kernels.fusion.dtypes import Number
from cuwheel._kernels.fusion.parameters import FusedParameter
from cuwheel._kernels.fusion.promotion import Argument
from cuwheel._kernels.handles import naming


def python_names(parameters: Sequence[FusedParameter], taken: Iterable[str]) -> list[str]:
    """Return a distinct identifier for each parameter. A graph's inputs may be called anything."""
    wanted = (naming.identifier(each.name) for each in parameters)
    return naming.distinct((n if n.isidentifier() else f"x{n}" for n in wanted), taken)


def declarations(
    parameters: Sequence[FusedParameter],
    names: Sequence[str],
    variants: Sequence[Sequence[Argument]],
    array_type: str,
) -> list[str]:
    """Return each parameter with its annotation and default, and a ``*`` where one is due."""
    declared: list[str] = []
    for parameter, name, *taken in zip(parameters, names, *variants, strict=True):
        if parameter.keyword_only and "*" not in declared:
            declared.append("*")
        types = dict.fromkeys(array_type if each.is_array else each.dtype for each in taken)
        default = "" if parameter.default is None else f" = {_number_literal(parameter.default)}"
        declared.append(f"{name}: {' | '.join(types)}{default}")
    return declared


def docstring(text: str | None) -> list[str]:
    """Return the docstring's line in a function's body, or no line if there is no text."""
    return [f"    {inspect.cleandoc(text)!r}"] if text else []


def _number_literal(number: Number) -> str:
    # Not float("inf"): the module may have a function called float.
    if isinstance(number, float) and not math.isfinite(number):
        return "1e999 - 1e999" if math.isnan(number) else repr(number).replace("inf", "1e999")
    return repr(number)
