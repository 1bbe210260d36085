"""Find the work on numbers alone, which the host does in double, once for each call."""

import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from cuwheel._kernels.fusion.graph import Graph, Node
from cuwheel._kernels.fusion.literals import literal
from cuwheel._kernels.fusion.promotion import TypedGraph

HEADER = (Path(__file__).parent / "launcher" / "host_steps.h").read_text("utf-8")
_CODES = ["argument", "constant", *re.findall(r"\bX\((\w+),", HEADER)]

_FOR_BOOLS = {"eq", "ne", "logical_and", "logical_or", "logical_not", "where"}
# A double gives the same as an integer here, up to 2^53.
_FOR_INTEGERS = {*_FOR_BOOLS, "lt", "le", "gt", "ge", "minimum", "maximum", "clip"}
_FOR_INTEGERS |= {"add", "sub", "mul", "neg", "abs", "square"}
_OPERATIONS = {"bool": _FOR_BOOLS, "int": _FOR_INTEGERS, "float": set(_CODES[2:])}
# Past these, the kernel does the work itself. The first is CW_MAX_OPERANDS in sweep.h.
_MAX_VALUES, _MAX_NODES = 48, 1024


def host_part(typed: TypedGraph) -> Graph | None:
    """Return the graph that the host computes, whose outputs the kernel takes as numbers."""
    graph = typed.graph
    known = {name for name in graph.inputs if not typed.arrays[name]}
    nodes = []
    for node in graph.nodes:
        is_possible = node.op.name in _OPERATIONS.get(typed.common[node.name], ())
        if is_possible and known.issuperset(node.reads):
            known.add(node.name)
            nodes.append(node)
    # Integers that meet an array are exact in the kernel, so it computes them again.
    real = {node.name for node in nodes if typed.common[node.name] == "float"}
    rest = Graph(
        [*graph.inputs, *real], [n for n in graph.nodes if n.name not in real], graph.outputs
    )
    rest = rest.simplified()
    wanted = {*rest.outputs, *(name for node in rest.nodes for name in node.reads)} & real
    if not wanted:
        return None
    part = Graph(graph.inputs, nodes, [n.name for n in nodes if n.name in wanted]).simplified()
    return part if len(wanted) <= _MAX_VALUES and len(part.nodes) <= _MAX_NODES else None


def encoded(
    nodes: Sequence[Node], positions: Mapping[str, int]
) -> tuple[list[int], dict[str, int]]:
    """Return the words that ``cw_run_host_steps`` takes, and each value's place among them.

    ``positions`` are those of the function's parameters.
    """
    words: list[int] = []
    places: dict[str, int] = {}

    def add_step(name: str, *operands: int) -> int:
        # All three operands are read, so those that a step lacks name the first place.
        fields = [_CODES.index(name), *operands]
        words.append(sum(field << 16 * index for index, field in enumerate(fields)))
        return len(words) - 1

    for node in nodes:
        operands = []
        for operand in node.operands:
            if isinstance(operand, str):
                if operand not in places:
                    places[operand] = add_step("argument", positions[operand])
                operands.append(places[operand])
            else:
                literal(operand, "float64")  # It refuses what is out of range.
                operands.append(add_step("constant"))
                words += struct.unpack("Q", struct.pack("d", operand))
        places[node.name] = add_step(node.op.name, *operands)
    return words, places
