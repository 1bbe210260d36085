"""Find the work on numbers alone, which the host does in double, once for each call."""

import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from cuwheel._kernels.fusion.graph import Graph, Node, used_names
from cuwheel._kernels.fusion.literals import literal
from cuwheel._kernels.fusion.promotion import TypedGraph

HEADER = (Path(__file__).parent / "launcher" / "host_steps.h").read_text("utf-8")
_CODES = ["argument", "constant", *re.findall(r"\bX\((\w+),", HEADER)]

_FOR_BOOLS = {"eq", "ne", "logical_and", "logical_or", "logical_not", "where"}
# A double gives the same as an integer here, up to 2^53.
_FOR_INTEGERS = {*_FOR_BOOLS, "lt", "le", "gt", "ge", "minimum", "maximum", "clip"}
_FOR_INTEGERS |= {"add", "sub", "mul", "neg", "abs", "square"}
_OPERATIONS = {"bool": _FOR_BOOLS, "int": _FOR_INTEGERS, "float": set(_CODES[2:])}
# Past these limits, the kernel does the work itself.
_MAX_VALUES = 48  # CW_MAX_OPERANDS in sweep.h
_MAX_NODES = 1024


def host_part(typed: TypedGraph) -> Graph | None:
    """Return the graph that the host computes, whose outputs the kernel takes as numbers."""
    graph = typed.graph
    known = {name for name in graph.inputs if not typed.arrays[name]}
    host_nodes, kernel_nodes, reals = [], [], []
    for node in graph.nodes:
        dtype = typed.common[node.name]
        is_on_host = node.op.name in _OPERATIONS.get(dtype, ()) and known.issuperset(node.reads)
        if is_on_host:
            known.add(node.name)
            host_nodes.append(node)
        if is_on_host and dtype == "float":
            reals.append(node.name)
        else:  # Integers that meet an array are exact in the kernel, so it computes them again.
            kernel_nodes.append(node)
    kernel = Graph([*graph.inputs, *reals], kernel_nodes, graph.outputs).simplified()
    used = used_names(kernel)
    wanted = [name for name in reals if name in used]
    if not wanted or len(wanted) > _MAX_VALUES:
        return None
    part = Graph(graph.inputs, host_nodes, wanted).simplified()
    return part if len(part.nodes) <= _MAX_NODES else None


def encoded(
    nodes: Sequence[Node], positions: Mapping[str, int]
) -> tuple[list[int], dict[str, int]]:
    """Return the words that ``cw_run_host_steps`` takes, and each value's place among them.

    ``positions`` are those of the function's parameters.
    """
    words: list[int] = []
    places: dict[str, int] = {}

    def add_step(name: str, *operands: int) -> int:
        # A word has 16 bits for the operation and for each of three operands' places.
        # The C code reads all three, so a step with fewer leaves a 0, which is a valid place.
        word = _CODES.index(name)
        for index, operand in enumerate(operands, start=1):
            word |= operand << (16 * index)
        words.append(word)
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
