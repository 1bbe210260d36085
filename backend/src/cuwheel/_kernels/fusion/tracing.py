"""Run a function on stand-in values, and record what it computes."""

import itertools
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.graph import Graph, Node, Operand
from cuwheel._kernels.fusion.symbolic import Value, gradients_are_off, latest
from cuwheel._kernels.fusion.writes import copy


@contextmanager
def gradients_on() -> Iterator[None]:
    """Keep the caller's ``torch.no_grad()`` out of a trace, which serves all later calls too."""
    if gradients_are_off():
        with sys.modules["torch"].enable_grad():
            yield
    else:
        yield


def record(function: str, inputs: Mapping[str, Value], results: Sequence[object]) -> Graph:
    """Return the graph of ``results``. Whatever they do not depend on is never seen."""
    outputs = []
    for result in results:
        if not isinstance(result, Value):
            raise FusionError(
                f"{function}() returns {type(result).__name__}",
                "return a value computed from the parameters, or a tuple of such values",
            )
        outputs.append(latest(result))
    names = {id(value): name for name, value in inputs.items()}
    fresh_names = _names_other_than(inputs)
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
        operands: list[Operand] = []
        unnamed = []
        for operand in value.operands:
            if not isinstance(operand, Value):
                operands.append(operand)
            elif id(operand) in names:
                operands.append(names[id(operand)])
            else:
                unnamed.append(operand)
        if unnamed:  # Come back to this value once they have their nodes.
            pending.append(value)
            pending.extend(reversed(unnamed))
        else:
            names[id(value)] = next(fresh_names)
            nodes.append(Node(names[id(value)], value.op, operands))
    return Graph(inputs, nodes, [names[id(value)] for value in outputs])


def _names_other_than(taken: Container[str]) -> Iterator[str]:
    for number in itertools.count():
        if f"v{number}" not in taken:
            yield f"v{number}"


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
