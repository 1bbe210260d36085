"""The public graph of a fused function. It has no dtypes and no shapes: a call supplies them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from cuwheel._kernels.fusion.dtypes import Number, as_number
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.symbolic import Operation, find_operation

Operand: TypeAlias = str | Number


@dataclass(frozen=True, init=False)
class Node:
    """One step of a graph: ``name = op(*operands)``.

    An operand is the name of an earlier value, or a number.
    """

    name: str
    op: Operation
    operands: tuple[Operand, ...]

    def __init__(self, name: str, op: Operation | str, operands: Iterable[Operand]) -> None:
        found = op if isinstance(op, Operation) else find_operation(op)
        given = tuple(_operand(name, each) for each in _as_tuple(operands))
        found.check_count(len(given))
        vars(self).update(name=name, op=found, operands=given)  # A frozen class refuses `=`.

    @property
    def reads(self) -> list[str]:
        """The operands that are names."""
        return [each for each in self.operands if isinstance(each, str)]

    def __str__(self) -> str:
        operands = ", ".join(str(each) for each in self.operands)
        return f"{self.name} = {self.op.name}({operands})"


@dataclass(frozen=True, init=False)
class Graph:
    """Named inputs, nodes in the order they run, and the names of the outputs."""

    inputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    def __init__(
        self, inputs: Iterable[str], nodes: Iterable[Node], outputs: Iterable[str]
    ) -> None:
        vars(self).update(inputs=_as_tuple(inputs), nodes=tuple(nodes), outputs=_as_tuple(outputs))
        known: set[str] = set()
        for name in self.inputs:
            _define(name, known)
        for node in self.nodes:
            _check_defined(node.reads, known, f"the node {node.name!r}")
            _define(node.name, known)
        _check_defined(self.outputs, known, "an output")
        if not self.outputs:
            raise FusionError("the graph has no output", "return at least one value")

    def simplified(self) -> "Graph":
        """Return a graph of the same inputs and results, without repeated or unused work."""
        name_of_computation: dict[object, str] = {}
        first_equal: dict[str, str] = {name: name for name in self.inputs}
        nodes = []
        for node in self.nodes:
            operands, spelled = [], []
            for operand in node.operands:
                if isinstance(operand, str):
                    operand = first_equal[operand]
                operands.append(operand)
                # By their spelling, since 0.0 == -0.0 and 1 == 1.0 == True.
                spelled.append(hex(operand) if type(operand) is int else repr(operand))
            if node.op.commutative:
                spelled.sort()
            computation = (node.op, *spelled)
            if computation not in name_of_computation:
                name_of_computation[computation] = node.name
                nodes.append(Node(node.name, node.op, operands))
            first_equal[node.name] = name_of_computation[computation]
        outputs = [first_equal[name] for name in self.outputs]
        live = _live_names(nodes, outputs)
        return Graph(self.inputs, [node for node in nodes if node.name in live], outputs)

    def groups(self) -> list["Graph"]:
        """Split it into one graph for each kernel. Outputs that share a value stay together."""
        graph = self.simplified()
        parts: list[set[str]] = []
        for output in graph.outputs:
            parts = _with_part(parts, _live_names(graph.nodes, [output]))
        groups = []
        for part in parts:
            inputs = [name for name in graph.inputs if name in part]
            nodes = [node for node in graph.nodes if node.name in part]
            outputs = [name for name in graph.outputs if name in part]
            groups.append(Graph(inputs, nodes, outputs))
        return groups

    def __str__(self) -> str:
        lines = [f"graph({', '.join(self.inputs)}):"]
        for node in self.nodes:
            lines.append(f"    {node}")
        lines.append(f"    return {', '.join(self.outputs)}")
        return "\n".join(lines)


def used_names(graph: Graph) -> set[str]:
    """Return the names that are an output, or an operand of some node."""
    names = set(graph.outputs)
    for node in graph.nodes:
        names.update(node.reads)
    return names


def _with_part(parts: list[set[str]], new: set[str]) -> list[set[str]]:
    """Add a set of names to disjoint sets, merging it with each that it overlaps.

    The merged set takes the place of the first of those, or else comes last.
    """
    joined = set(new)
    is_placed = False
    result: list[set[str]] = []
    for part in parts:
        if part.isdisjoint(new):
            result.append(part)
            continue
        joined |= part
        if not is_placed:
            result.append(joined)
            is_placed = True
    if not is_placed:
        result.append(joined)
    return result


def _live_names(nodes: "tuple[Node, ...] | list[Node]", outputs: Iterable[str]) -> set[str]:
    """Return the outputs and every name that they are computed from."""
    names = set(outputs)
    for node in reversed(nodes):
        if node.name in names:
            names.update(node.reads)
    return names


def _as_tuple(items: "Iterable[Operand]") -> tuple[Operand, ...]:
    """Return the items as a tuple. A lone name is a tuple of one, not of its letters."""
    return (items,) if isinstance(items, str) else tuple(items)


def _operand(node: str, given: object) -> Operand:
    """Return ``given`` as a name or a Python number, or raise."""
    operand = given if isinstance(given, str) else as_number(given)
    if operand is None:
        raise FusionError(f"the node {node!r} has {given!r} as an operand", "give a name or number")
    return operand


def _define(name: object, known: set[str]) -> None:
    """Add a name to ``known``, and raise if it is there already."""
    if not isinstance(name, str) or name in known:
        raise FusionError(f"{name!r} cannot name a value", "give each value a text of its own")
    known.add(name)


def _check_defined(names: Iterable[str], known: set[str], user: str) -> None:
    for name in names:
        if name not in known:
            raise FusionError(f"{user} names {name!r}, which is no input and no earlier node")
