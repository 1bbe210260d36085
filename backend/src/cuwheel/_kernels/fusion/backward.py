"""Derive a fused function's backward, which is the graph of one more fused function."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cuwheel._kernels.fusion import builtin_operations as ops
from cuwheel._kernels.fusion.definition import MAX_OPERANDS, tracing
from cuwheel._kernels.fusion.derivatives import operand_gradients
from cuwheel._kernels.fusion.dtypes import kind_of, promote
from cuwheel._kernels.fusion.graph import Graph, Node, Operand, used_names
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


class _Part(NamedTuple):
    """What the gradient of one output gives to one argument."""

    output: int
    arrays: frozenset[str]
    """The arrays that the output is computed from."""
    argument: int
    value: Value | None
    """None stands for zeros."""


class _Sum(NamedTuple):
    """What several outputs of one shape give to one argument. It becomes a ``Term``."""

    argument: int
    outputs: tuple[int, ...]
    value: Value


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
        self._wanted = set()
        for position, argument in enumerate(arguments):
            if position in wanted and argument.is_array and kind_of(argument.dtype) == "float":
                self._wanted.add(position)
        # The backward's inputs, by their entries in ``Backward.sources``.
        self._input_values: dict[tuple[str, int], Value] = {}
        self._input_arguments: dict[tuple[str, int], Argument] = {}
        self._obstacles: dict[int, str] = {}
        self._arrays_of_output: dict[int, frozenset[str]] = {}

    def backward(self) -> Backward:
        """Sweep from each output, and put the terms together."""
        # Outputs of the same arrays have the same shape, so the kernel can add their parts.
        alike: dict[tuple[int, frozenset[str]], list[_Part]] = defaultdict(list)
        for part in self._parts():
            alike[part.argument, part.arrays].append(part)
            self._arrays_of_output[part.output] = part.arrays
        outputs = range(len(self._graph.outputs))
        differentiable = tuple(output in self._arrays_of_output for output in outputs)

        sums = []
        for parts in sorted(alike.values(), key=lambda parts: parts[0].argument):
            if parts[0].argument not in self._obstacles:
                sums.append(self._sum(parts))
        if sums:
            backward = self._recorded(sums, differentiable)
            count = len(backward.sources) + len({term.result for term in backward.terms})
            if count <= MAX_OPERANDS:
                return backward
            for each in sums:
                self._obstacles[each.argument] = (
                    f"its backward has {count} parameters and results: "
                    f"split the function in two, since the most is {MAX_OPERANDS}"
                )
        return Backward(None, (), (), (), differentiable, self._obstacles)

    def _input(self, kind: str, index: int, argument: Argument) -> Value:
        """Return an input of the backward, which is made on first use."""
        if (kind, index) not in self._input_values:
            self._input_values[kind, index] = Value()
            self._input_arguments[kind, index] = argument
        return self._input_values[kind, index]

    def _parts(self) -> Iterator[_Part]:
        """Yield a part for each output and each wanted argument that reaches it."""
        given = dict(zip(self._graph.inputs, self._arguments, strict=True))
        for group in self._graph.groups():
            typed = TypedGraph(group, given, keeps_marks=True)
            inputs = []
            for name in group.inputs:
                inputs.append(self._input("argument", self._positions[name], given[name]))
            values = replayed_values(typed.graph, inputs)
            reach = self._reach(typed)
            typed_names = dict(zip(group.outputs, typed.graph.outputs, strict=True))
            for output, untyped_name in enumerate(self._graph.outputs):
                if untyped_name not in typed_names:  # It is another group's.
                    continue
                name = typed_names[untyped_name]
                if not reach[name]:
                    continue
                dtype = typed.concrete(typed.dtypes[name])
                gradients = {name: self._input("gradient", output, Argument(dtype))}
                self._sweep(typed, values, reach, gradients)
                for position in reach[name]:
                    value = gradients.get(self._graph.inputs[position])
                    yield _Part(output, typed.arrays[name], position, value)

    def _reach(self, typed: TypedGraph) -> dict[str, set[int]]:
        """Return the wanted arguments that reach each value through floats alone."""
        reach: dict[str, set[int]] = {}
        for name in typed.graph.inputs:
            position = self._positions[name]
            reach[name] = {position} if position in self._wanted else set()
        for node in typed.graph.nodes:
            reach[node.name] = set()
            if kind_of(typed.dtypes[node.name]) != "float" or node.op is detach:
                continue
            # A Function's own backward may give a gradient where its forward has none.
            sources = typed.arrays[node.name] if node.op is unrecorded else node.reads
            for name in sources:
                reach[node.name] |= reach[name]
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
                    if name in gradients:
                        gradients[name] = gradients[name] + part
                    else:
                        gradients[name] = part

    def _sum(self, parts: Sequence[_Part]) -> _Sum:
        """Add what several outputs give to one argument."""
        outputs = tuple(sorted(part.output for part in parts))
        addends = []
        for part in parts:
            if part.value is None:
                continue
            if len(parts) == 1:
                addends.append(part.value)
            else:  # The zeros that stand for an absent gradient could meet an infinity.
                present = self._input("present", part.output, Argument("bool", is_array=False))
                addends.append(ops.where(present, part.value, 0))
        if addends:
            total = functools.reduce(ops.add, addends)
        else:  # The zeros take their shape from a gradient.
            total = ops.where(False, self._input_values["gradient", outputs[0]], 0)
        return _Sum(parts[0].argument, outputs, total)

    def _dtype_of(self, total: _Sum) -> str:
        """Return the dtype in which the backward stores a sum."""
        dtypes = [self._arguments[total.argument].dtype]
        # If the argument was broadcast, PyTorch sums the result, and rounds only after that.
        if len(self._arrays_of_output[total.outputs[0]]) > 1:
            for output in total.outputs:
                dtypes.append(self._input_arguments["gradient", output].dtype)
        return promote(dtypes)

    def _recorded(self, sums: Sequence[_Sum], differentiable: tuple[bool, ...]) -> Backward:
        """Make the graph of these sums, each in the dtype that it needs."""
        sources, inputs, arguments = {}, {}, {}
        for kind, index in sorted(self._input_values):
            name = f"{kind}{index}"
            sources[name] = kind, index
            inputs[name] = self._input_values[kind, index]
            arguments[name] = self._input_arguments[kind, index]

        uncast = record("backward", inputs, [total.value for total in sums])
        dtypes = TypedGraph(uncast, arguments).dtypes
        results = []
        for total, name in zip(sums, uncast.outputs, strict=True):
            dtype = self._dtype_of(total)
            results.append(total.value if dtypes[name] == dtype else casts[dtype](total.value))

        # Typing resolves any cast_like, whose second operand is then not read.
        whole = TypedGraph(record("backward", inputs, results), arguments, keeps_marks=True).graph
        outputs = list(dict.fromkeys(whole.outputs))
        terms = []
        for total, name in zip(sums, whole.outputs, strict=True):
            terms.append(Term(total.argument, outputs.index(name), total.outputs))
        used = used_names(whole)
        names = [name for name in whole.inputs if name in used]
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
    if kind_of(typed.dtypes[operand]) == "float":
        return values[operand]
    return values[operand] * 1.0


def _no_derivative(node: Node, index: int) -> str:
    which = f" for its operand {{{index}}}" if node.op.derivative else ""
    return (
        f"the operation {node.op.name}() has no derivative{which}: "
        f"give it one with cuwheel.ops.register({node.op.name!r}, ..., derivative=)"
    )
