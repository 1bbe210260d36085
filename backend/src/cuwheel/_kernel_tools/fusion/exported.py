"""What a fused function exports: its CUDA, and Python that gives PyTorch shapes and gradients."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from string import Template

from cuwheel._kernel_tools.fusion.backward import derive
from cuwheel._kernel_tools.fusion.graph import Graph
from cuwheel._kernel_tools.fusion.promotion import Argument
from cuwheel._kernel_tools.fusion.tables import backward_fields, first_order_only
from cuwheel._kernel_tools.fusion.torch_source import cpp_name, torch_source
from cuwheel._kernel_tools.fusion.variant import TranslationUnit
from cuwheel._kernel_tools.hub.source import Source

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
    functions = {name: (graph, variants)}
    entries, calls = [], []
    for arguments in variants:
        backward, call = derive(graph, arguments, range(len(arguments))), "None"
        if own := backward.graph:
            own_name = f"{cpp_name(name, 'fused').rstrip('_')}_backward_{len(functions)}"
            functions[own_name] = own, [backward.arguments]
            call = f"ops.{own_name}.default"
            entry = _entry(own, backward.arguments, first_order_only(own))
            calls.append(f"register(library, {call}, {{{entry}}})")
        entries.append(f"    {_entry(graph, arguments, f'{call}, {backward_fields(backward)}')},")
    calls += ["register(library, forward, {", *entries, "})"]
    rules = (Path(__file__).parent / "runtime" / "_torch_rules.py").read_text("utf-8")
    python = _PYTHON.substitute(
        rules=textwrap.indent(rules, "    "), calls=textwrap.indent("\n".join(calls), "    ")
    )
    return Source(text=torch_source(functions), python=python)


def _entry(graph: Graph, arguments: Sequence[Argument], backward: str) -> str:
    """Return one item of the table that ``register`` takes."""
    dtypes = tuple(each.dtype for each in arguments if each.is_array)
    results = list(map(tuple, TranslationUnit().add("", graph, arguments).results))
    return f"{dtypes}: ({results}, ({backward}))"
