"""Run a function on stand-in values, and record what it computes."""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from cuwheel._kernels.fusion.errors import FusionError
from cuwheel._kernels.fusion.graph import Graph, Node
from cuwheel._kernels.fusion.symbolic import Value, gradients_are_off, latest
from cuwheel._kernels.fusion.writes import copy


@contextmanager
def gradients_on() -> Iterator[None]:
    """Keep the caller's ``torch.no_grad()`` out of a trace, which serves all later calls too."""
    with sys.modules["torch"].enable_grad() if gradients_are_off() else nullcontext():
        yield


def record(function: str, inputs: Mapping[str, Value], results: Sequence[object]) -> Graph:
    """Return the graph of ``results``. Whatever they do not depend on is never seen."""
    outputs = [latest(each) for each in results if isinstance(each, Value)]
    if len(outputs) != len(results):
        stray = next(each for each in results if not isinstance(each, Value))
        raise FusionError(
            f"{function}() returns {type(stray).__name__}",
            "return a value computed from the parameters, or a tuple of such values",
        )
    names = {id(value): name for name, value in inputs.items()}
    numbered = (f"v{number}" for number in itertools.count())
    fresh = (name for name in numbered if name not in inputs)
    nodes = []
    pending = outputs[::-1]  # No recursion: an unrolled loop makes a very long chain.
    while pending:
        value = pending.pop()
        if id(value) in names:
            continue
        if value.op is None:
            raise FusionError(
                f"{function}() uses a parameter of another fused function", "pass it in instead"
            )
        unnamed = [v for v in value.operands if isinstance(v, Value) and id(v) not in names]
        if unnamed:
            pending += [value, *reversed(unnamed)]
            continue
        names[id(value)] = next(fresh)
        operands = [names[id(v)] if isinstance(v, Value) else v for v in value.operands]
        nodes.append(Node(names[id(value)], value.op, operands))
    return Graph(inputs, nodes, [names[id(value)] for value in outputs])


def replay(graph: Graph, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Apply a graph to traced values, which inlines one fused function in another."""
    values = replayed_values(graph, arguments)
    return tuple(copy(values[name]) for name in graph.outputs)  # Each result is a new array.


def replayed_values(graph: Graph, arguments: Sequence[Any]) -> dict[str, Any]:
    """Apply a graph to traced values, and return each of its values by name."""
    values = dict(zip(graph.inputs, arguments, strict=True))
    for node in graph.nodes:
        operands = [values[each] if isinstance(each, str) else each for each in node.operands]
        values[node.name] = node.op(*operands)
    return values
