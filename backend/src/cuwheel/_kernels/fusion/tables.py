"""Write the expression that makes a built function's tables when its module is imported."""

import textwrap
from collections.abc import Sequence

from cuwheel._kernels.fusion.backward import Backward, derive
from cuwheel._kernels.fusion.graph import Graph
from cuwheel._kernels.fusion.identity import identity_of
from cuwheel._kernels.fusion.promotion import Argument
from cuwheel._kernels.fusion.variant import TranslationUnit
from cuwheel._kernels.fusion.writes import assigned_parameters


def function_table(
    name: str,
    graph: Graph,
    parameters: tuple[str, ...],
    out: str,
    result_count: int | None,
    variants: Sequence[Sequence[Argument]],
    unit: TranslationUnit,
    is_backward: bool = False,
) -> str:
    """Return the call of ``_fused.built``, and add the kernels and their backwards to ``unit``."""
    entries = []
    for arguments in variants:
        # Not the types' plain names: a function may be called int.
        kinds = (repr(a.dtype) if a.is_array else f"_fused.NUMBER[{a.dtype!r}]" for a in arguments)
        typed = unit.add(name, graph, arguments)
        results, groups = (list(map(tuple, each)) for each in typed)
        backward = (
            first_order_only(graph) if is_backward else _backward(name, graph, arguments, unit)
        )
        items = f"_fused.variant(KERNELS, {results}, {groups}),\n_fused.Backward({backward}),"
        entries.append(f"({', '.join(kinds)},): (\n{_indented(items)}\n),")
    identity = identity_of(graph, variants)
    described = name, parameters, out, result_count, identity, assigned_parameters(graph)
    table = _indented("\n".join(entries))
    return f"_fused.built({', '.join(map(repr, described))}, {{\n{table}\n}})"


def _backward(name: str, graph: Graph, arguments: Sequence[Argument], unit: TranslationUnit) -> str:
    """Return the fields of a ``_fused.Backward`` that gives every float array's gradient."""
    backward, function = derive(graph, arguments, range(len(arguments))), "None"
    if own := backward.graph:
        described = own.inputs, "out", len(own.outputs), [backward.arguments]
        function = function_table(f"{name}_backward", own, *described, unit, is_backward=True)
    return f"{function}, {backward_fields(backward)}"


def backward_fields(backward: Backward) -> str:
    """Return the fields of a ``_fused.Backward`` that follow its function."""
    terms = tuple(map(tuple, backward.terms))
    fields = backward.sources, terms, backward.differentiable, dict(backward.obstacles)
    return ", ".join(map(repr, fields))


def first_order_only(backward: Graph) -> str:
    """Return the fields of the ``_fused.Backward`` of a backward, which is not built ahead."""
    obstacles = dict.fromkeys(range(len(backward.inputs)), "no second derivative was built")
    return f"None, (), (), (), {obstacles}"


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
