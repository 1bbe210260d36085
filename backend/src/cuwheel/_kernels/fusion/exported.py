"""What a fused function exports: its CUDA, and Python that gives PyTorch shapes and gradients."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from string import Template

from cuwheel._kernels.fusion.autocast import under_autocast_for
from cuwheel._kernels.fusion.backward import derive
from cuwheel._kernels.fusion.graph import Graph
from cuwheel._kernels.fusion.promotion import Argument
from cuwheel._kernels.fusion.table_code import backward_fields, first_order_only
from cuwheel._kernels.fusion.torch_source import cpp_name, torch_source
from cuwheel._kernels.fusion.variant import TranslationUnit
from cuwheel._kernels.hub.given_source import Source

_Functions = dict[str, tuple[Graph, Sequence[Sequence[Argument]]]]

# Inside a function, so that none of its names meets the operator's.
_PYTHON = Template("""\
def _register():
$rules
    forward = getattr(ops, __all__[0]).default
    library = torch.library.Library(forward.namespace, "FRAGMENT")
$calls
    return library


_library = _register()
""")


def exported_source(name: str, graph: Graph, variants: Sequence[Sequence[Argument]]) -> Source:
    """Return the source of an operator for the function, and of one for each variant's backward."""
    functions: _Functions = {}
    own_name = cpp_name(name, "fused")
    calls = _registrations(own_name, graph, variants, functions)
    widened = under_autocast_for(graph, variants)
    if widened:
        other_name = f"{own_name.rstrip('_')}_autocast"
        calls += _registrations(other_name, widened, variants, functions)
        calls.append(f"redirect_autocast(library, forward, ops.{other_name}.default)")
    rules = (Path(__file__).parent / "runtime" / "_torch_rules.py").read_text("utf-8")
    python = _PYTHON.substitute(
        rules=textwrap.indent(rules, "    "), calls=textwrap.indent("\n".join(calls), "    ")
    )
    return Source(text=torch_source(functions), python=python, has_all_includes=True)


def _registrations(
    name: str, graph: Graph, variants: Sequence[Sequence[Argument]], functions: _Functions
) -> list[str]:
    """Add a graph and its backwards to ``functions``, and return the Python that completes them."""
    # The export may rename the first operator, so _PYTHON looks that one up as `forward`.
    operator = f"ops.{name}.default" if functions else "forward"
    functions[name] = graph, variants
    entries: list[str] = []
    calls: list[str] = []
    for arguments in variants:
        backward = derive(graph, arguments, range(len(arguments)))
        backward_operator = "None"
        if backward.graph:
            backward_name = f"{name.rstrip('_')}_backward_{len(calls) + 1}"
            functions[backward_name] = backward.graph, [backward.arguments]
            backward_operator = f"ops.{backward_name}.default"
            entry = _entry(backward.graph, backward.arguments, first_order_only(backward.graph))
            calls.append(f"register(library, {backward_operator}, {{{entry}}})")
        fields = f"{backward_operator}, {backward_fields(backward)}"
        entries.append(f"    {_entry(graph, arguments, fields)},")
    return [*calls, f"register(library, {operator}, {{", *entries, "})"]


def _entry(graph: Graph, arguments: Sequence[Argument], backward: str) -> str:
    """Return one item of the table that ``register`` takes."""
    dtypes = tuple(each.dtype for each in arguments if each.is_array)
    results = [tuple(result) for result in TranslationUnit().add("", graph, arguments).results]
    return f"{dtypes}: ({results}, ({backward}))"
