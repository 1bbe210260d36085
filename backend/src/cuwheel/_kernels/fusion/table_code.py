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
        typed = unit.add(name, graph, arguments)
        # Plain tuples, since the built module does not have these classes.
        results = [tuple(result) for result in typed.results]
        groups = [tuple(group) for group in typed.groups]
        if is_backward:
            backward = first_order_only(graph)
        else:
            backward = _backward(name, graph, arguments, unit)
        items = f"_fused.variant(KERNELS, {results}, {groups}),\n_fused.Backward({backward}),"
        entries.append(f"{_key(arguments)}: (\n{_indented(items)}\n),")
    identity = identity_of(graph, variants)
    assigned = assigned_parameters(graph)
    table = _indented("\n".join(entries))
    return (
        f"_fused.built({name!r}, {parameters}, {out!r}, {result_count}, {identity!r}, {assigned}, "
        f"{{\n{table}\n}})"
    )


def _key(arguments: Sequence[Argument]) -> str:
    """Return a variant's key in the table, such as ``('float32', _fused.NUMBER['int'],)``."""
    kinds = []
    for argument in arguments:
        if argument.is_array:
            kinds.append(repr(argument.dtype))
        else:  # Not the type's plain name: a function may be called int.
            kinds.append(f"_fused.NUMBER[{argument.dtype!r}]")
    return f"({', '.join(kinds)},)"


def _backward(name: str, graph: Graph, arguments: Sequence[Argument], unit: TranslationUnit) -> str:
    """Return the fields of a ``_fused.Backward`` that gives every float array's gradient."""
    backward = derive(graph, arguments, range(len(arguments)))
    function = "None"
    if backward.graph is not None:
        function = function_table(
            f"{name}_backward",
            backward.graph,
            backward.graph.inputs,
            "out",
            len(backward.graph.outputs),
            [backward.arguments],
            unit,
            is_backward=True,
        )
    return f"{function}, {backward_fields(backward)}"


def backward_fields(backward: Backward) -> str:
    """Return the fields of a ``_fused.Backward`` that follow its function."""
    terms = tuple(tuple(term) for term in backward.terms)
    return f"{backward.sources}, {terms}, {backward.differentiable}, {dict(backward.obstacles)}"


def first_order_only(backward: Graph) -> str:
    """Return the fields of the ``_fused.Backward`` of a backward, which is not built ahead."""
    obstacles = dict.fromkeys(range(len(backward.inputs)), "no second derivative was built")
    return f"None, (), (), (), {obstacles}"


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
