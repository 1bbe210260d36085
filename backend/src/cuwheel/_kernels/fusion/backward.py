"""Derive a fused function's backward, which is the graph of one more fused function."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cuwheel._kernels.fusion import builtin_operations as ops
from cuwheel._kernels.fusion.definition import MAX_OPERANDS, tracing
from cuwheel._kernels.fusion.derivatives import operand_gradients
from cuwheel._kernels.fusion.dtypes import kind_of, promote
from cuwheel._kernels.fusion.graph import Graph, Node, Operand
from cuwheel._kernels.fusion.promotion import Argument, TypedGraph
from cuwheel._kernels.fusion.symbolic import Value, casts, detach, unrecorded
from cuwheel._kernels.fusion.tracing import record, replayed_values

_UNRECORDED = (
    "it goes through torch.no_grad() or a torch.autograd.Function, which cannot be traced: "
    "in their place write x.detach(), or an operation with cuwheel.ops.register(derivative=)"
)


class Term(NamedTuple):
    """A part of an argument's gradient. It has the shape of the outputs that it is made from."""

    argument: int
    """The position of the forward parameter."""
    result: int
    """Its index among the backward graph's outputs."""
    outputs: tuple[int, ...]
    """The forward outputs whose gradients it is made from."""


class Backward(NamedTuple):
    """The backward of a graph, for one set of dtypes."""

    graph: Graph | None
    """None if there is no term."""
    arguments: tuple[Argument, ...]
    sources: tuple[tuple[str, int], ...]
    """Each input: a forward "argument", an output's "gradient", or whether that is "present"."""
    terms: tuple[Term, ...]
    differentiable: tuple[bool, ...]
    """Whether each forward output is a float that a wanted argument reaches."""
    obstacles: Mapping[int, str]
    """Why each of these wanted arguments has no gradient."""


def derive(graph: Graph, arguments: Sequence[Argument], wanted: Collection[int]) -> Backward:
    """Return the backward that gives the gradients of the arguments at the ``wanted`` positions."""
    with tracing():  # A registered derivative may call a fused function.
        return _Derivation(graph, arguments, wanted).backward()


class _Derivation:
    """The state of ``derive``: the backward's inputs, and what stands in a gradient's way."""

    def __init__(self, graph: Graph, arguments: Sequence[Argument], wanted: Collection[int]):
        self._graph = graph.simplified()
        self._arguments = arguments
        self._positions = {name: index for index, name in enumerate(graph.inputs)}
        self._wanted = [
            index
            for index, each in enumerate(arguments)
            if index in wanted and each.is_array and kind_of(each.dtype) == "float"
        ]
        self._inputs: dict[tuple[str, int], tuple[Value, Argument]] = {}
        self._obstacles: dict[int, str] = {}
        self._arrays: dict[int, frozenset[str]] = {}  # of each output

    def backward(self) -> Backward:
        """Sweep from each output, and put the terms together."""
        # Outputs of the same arrays have the same shape, so the kernel can add their parts.
        parts: dict[tuple[int, frozenset[str]], dict[int, Value | None]] = defaultdict(dict)
        for output, arrays, position, part in self._parts():
            parts[position, arrays][output], self._arrays[output] = part, arrays
        reached = {output for each in parts.values() for output in each}
        differentiable = tuple(index in reached for index in range(len(self._graph.outputs)))
        sums = [
            (position, tuple(sorted(each)), self._sum(each))
            for (position, _), each in sorted(parts.items(), key=lambda item: item[0][0])
            if position not in self._obstacles
        ]
        if sums:
            backward = self._recorded(sums, differentiable)
            count = len(backward.sources) + len({term.result for term in backward.terms})
            if count <= MAX_OPERANDS:
                return backward
            reason = (
                f"its backward has {count} parameters and results: "
                f"split the function in two, since the most is {MAX_OPERANDS}"
            )
            self._obstacles.update((position, reason) for position, _, _ in sums)
        return Backward(None, (), (), (), differentiable, self._obstacles)

    def _input(self, kind: str, index: int, argument: Argument) -> Value:
        return self._inputs.setdefault((kind, index), (Value(), argument))[0]

    def _parts(self) -> Iterator[tuple[int, frozenset[str], int, Value | None]]:
        """Yield each output, its arrays, an argument that reaches it, and what it gives that one.

        None stands for zeros.
        """
        given = dict(zip(self._graph.inputs, self._arguments, strict=True))
        for group in self._graph.groups():
            typed = TypedGraph(group, given, keeps_marks=True)
            inputs = [self._input("argument", self._positions[n], given[n]) for n in group.inputs]
            values = replayed_values(typed.graph, inputs)
            reach = self._reach(typed)
            renamed = dict(zip(group.outputs, typed.graph.outputs, strict=True))
            for index, name in enumerate(map(renamed.get, self._graph.outputs)):
                if name is not None and reach[name]:
                    dtype = typed.concrete(typed.dtypes[name])
                    gradients = {name: self._input("gradient", index, Argument(dtype))}
                    self._sweep(typed, values, reach, gradients)
                    for position in reach[name]:
                        part = gradients.get(self._graph.inputs[position])
                        yield index, typed.arrays[name], position, part

    def _reach(self, typed: TypedGraph) -> dict[str, set[int]]:
        """Return the wanted arguments that reach each value through floats alone."""
        reach = {n: {self._positions[n]}.intersection(self._wanted) for n in typed.graph.inputs}
        for node in typed.graph.nodes:
            passes = kind_of(typed.dtypes[node.name]) == "float" and node.op is not detach
            # A Function's own backward may give a gradient where its forward has none.
            sources = typed.arrays[node.name] if node.op is unrecorded else node.reads
            reach[node.name] = {each for name in sources if passes for each in reach[name]}
        return reach

    def _sweep(
        self,
        typed: TypedGraph,
        values: Mapping[str, Value],
        reach: Mapping[str, set[int]],
        gradients: dict[str, Value],
    ) -> None:
        """Carry an output's gradient back to the inputs, and keep each value's in ``gradients``."""
        for node in reversed(typed.graph.nodes):
            if node.name not in gradients:
                continue
            if node.op is unrecorded:
                self._obstacles.update(dict.fromkeys(reach[node.name], _UNRECORDED))
                continue
            operands = [_as_float(typed, values, each) for each in node.operands]
            if node.op.name == "where" and isinstance(node.operands[0], str):
                operands[0] = values[node.operands[0]]
            found = operand_gradients(node.op, gradients[node.name], values[node.name], operands)
            for index, (name, part) in enumerate(zip(node.operands, found, strict=True)):
                if not isinstance(name, str) or not reach[name]:
                    continue
                if part is None:
                    self._obstacles.update(dict.fromkeys(reach[name], _no_derivative(node, index)))
                elif isinstance(part, Value):
                    # A gradient has its value's precision, and halves compute in float32.
                    is_double = typed.dtypes[name] == "float64"
                    if is_double != (typed.dtypes[node.name] == "float64"):
                        part = ops.to_float64(part) if is_double else ops.to_float32(part)
                    gradients[name] = gradients[name] + part if name in gradients else part

    def _sum(self, parts: Mapping[int, Value | None]) -> Value:
        """Add what several outputs give to one argument."""
        nonzero = {output: part for output, part in parts.items() if part is not None}
        if not nonzero:  # The zeros take their shape from a gradient.
            return ops.where(False, self._inputs["gradient", min(parts)][0], 0)
        if len(parts) > 1:  # The zeros that stand for an absent gradient could meet an infinity.
            for output, part in nonzero.items():
                present = self._input("present", output, Argument("bool", is_array=False))
                nonzero[output] = ops.where(present, part, 0)
        return functools.reduce(ops.add, nonzero.values())

    def _recorded(
        self, sums: Sequence[tuple[int, tuple[int, ...], Value]], differentiable: tuple[bool, ...]
    ) -> Backward:
        """Make the graph of these (argument, outputs, value), each in the dtype that it needs."""
        sources = {f"{kind}{index}": (kind, index) for kind, index in sorted(self._inputs)}
        inputs = {name: self._inputs[source][0] for name, source in sources.items()}
        arguments = {name: self._inputs[source][1] for name, source in sources.items()}
        uncast = record("backward", inputs, [value for _, _, value in sums])
        dtypes = TypedGraph(uncast, arguments).dtypes
        results = []
        for (position, made_from, value), name in zip(sums, uncast.outputs, strict=True):
            dtype = self._arguments[position].dtype
            if len(self._arrays[made_from[0]]) > 1:  # It may be summed, and is rounded after that.
                dtype = promote([dtype, *(self._inputs["gradient", i][1].dtype for i in made_from)])
            results.append(value if dtypes[name] == dtype else casts[dtype](value))
        # Typing resolves any cast_like, whose second operand is then not read.
        whole = TypedGraph(record("backward", inputs, results), arguments, keeps_marks=True).graph
        outputs = list(dict.fromkeys(whole.outputs))
        read = {*outputs, *(name for node in whole.nodes for name in node.reads)}
        names = [name for name in whole.inputs if name in read]
        terms = [
            Term(position, outputs.index(name), made_from)
            for (position, made_from, _), name in zip(sums, whole.outputs, strict=True)
        ]
        return Backward(
            Graph(names, whole.nodes, outputs),
            tuple(arguments[name] for name in names),
            tuple(sources[name] for name in names),
            tuple(terms),
            differentiable,
            self._obstacles,
        )


def _as_float(typed: TypedGraph, values: Mapping[str, Value], operand: Operand) -> Any:
    """Return an operand as a float, so that a rule's arithmetic on it cannot wrap around."""
    if not isinstance(operand, str):
        return float(operand)
    return values[operand] if kind_of(typed.dtypes[operand]) == "float" else values[operand] * 1.0


def _no_derivative(node: Node, index: int) -> str:
    which = f" for its operand {{{index}}}" if node.op.derivative else ""
    return (
        f"the operation {node.op.name}() has no derivative{which}: "
        f"give it one with cuwheel.ops.register({node.op.name!r}, ..., derivative=)"
    )
