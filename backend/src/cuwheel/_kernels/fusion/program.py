"""Turn the nodes of a typed fusion group into CUDA statements for one element.

Every name in the statements is made here, so none of the user's can clash with C++ or each other.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cuwheel._kernels.fusion.dtypes import CUDA_TYPES, HALVES, SIZES, SMALL_INTEGERS, kind_of
from cuwheel._kernels.fusion.graph import Graph, Node, Operand
from cuwheel._kernels.fusion.literals import literal, with_single_literals
from cuwheel._kernels.fusion.promotion import TypedGraph
from cuwheel._kernels.fusion.registration import PLACEHOLDER
from cuwheel._kernels.fusion.symbolic import casts, registry

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# As in NumPy and PyTorch. pow() takes several times as long.
_ROOTS = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


class Input(NamedTuple):
    """An argument or a host's number that a program reads, and the C++ variable that holds it."""

    name: str
    variable: str
    dtype: str
    is_array: bool


class Output(NamedTuple):
    """A result that a program writes, and the C++ variable that holds it."""

    name: str
    variable: str
    dtype: str
    arrays: frozenset[str]
    """The inputs that it is computed from, and whose shapes broadcast to its own."""


class Program(NamedTuple):
    """The typed CUDA statements that compute one element in one kernel."""

    inputs: tuple[Input, ...]
    statements: tuple[str, ...]
    outputs: tuple[Output, ...]
    definitions: tuple[str, ...]

    @property
    def arrays(self) -> list[Input]:
        """The inputs that are arrays."""
        return [each for each in self.inputs if each.is_array]

    @property
    def numbers(self) -> list[Input]:
        """The other inputs."""
        return [each for each in self.inputs if not each.is_array]

    @property
    def lanes(self) -> int:
        """Elements per thread: 16 bytes of the narrowest non-bool input, 32 at most of an array."""
        widest = max(self._element_sizes())
        read = [SIZES[each.dtype] for each in self.arrays if each.dtype != "bool"]
        return min(16 // min(read, default=widest), 32 // widest)

    @property
    def is_light(self) -> bool:
        """Whether it is likely to fit 32 registers: three packs, and few values of 32 bits."""
        sizes = self._element_sizes()
        return max(sizes) < 8 and sum(sizes) * self.lanes <= 48 and len(self.statements) <= 10

    def _element_sizes(self) -> list[int]:
        """Return the bytes of one element of each array that it reads or writes."""
        arrays: list[Input | Output] = [*self.arrays, *self.outputs]
        return [SIZES[each.dtype] for each in arrays]


def lower(typed: TypedGraph, from_host: Sequence[str]) -> Program:
    """Return the program that computes a group, given the values that the host computes for it."""
    return _Lowering(typed, from_host).program()


def register_dtype(dtype: str) -> str:
    """Return the dtype that holds such a value in a register: halves compute as float32."""
    return "float32" if dtype in HALVES else dtype


class _Lowering:
    """The state of ``lower``: the dtypes that each value is used as, and its variable."""

    def __init__(self, typed: TypedGraph, from_host: Sequence[str]) -> None:
        self._typed = typed
        whole = typed.graph
        nodes = [node for node in whole.nodes if node.name not in from_host]
        self._graph = Graph([*whole.inputs, *from_host], nodes, whole.outputs).simplified()
        self._uses: dict[Operand, set[str]] = defaultdict(set)
        for node in self._graph.nodes:
            for operand, dtype in zip(node.operands, self._operand_dtypes(node), strict=True):
                self._uses[operand].add(dtype)
        for name in self._graph.outputs:
            self._uses[name].add(register_dtype(typed.concrete(typed.dtypes[name])))
        for node in typed.integer_powers:  # Then the call refuses a negative exponent.
            self._uses[node.operands[1]].add("uint8")
        self._variables: dict[str, tuple[str, str]] = {}

    def program(self) -> Program:
        """Write a statement for each node, and return the whole program."""
        graph, typed = self._graph, self._typed
        inputs: list[Input] = []
        for name in graph.inputs:
            if self._uses[name]:
                inputs.append(self._input(name, f"x{len(inputs)}"))
        statements, definitions = [], []
        for index, node in enumerate(graph.nodes):
            statements.append(self._statement(node, f"v{index}"))
            for definition in node.op.definitions:
                if definition not in definitions:
                    definitions.append(definition)
        outputs = []
        for name in graph.outputs:
            variable, _ = self._variables[name]
            dtype = typed.concrete(typed.dtypes[name])
            outputs.append(Output(name, variable, dtype, typed.arrays[name]))
        return Program(tuple(inputs), tuple(statements), tuple(outputs), tuple(definitions))

    def _computed_as(self, node: Node) -> str:
        """Return the dtype that a node's operands are converted to."""
        common = self._typed.common[node.name]
        is_cast = node.op in casts.values()
        if common == "float" and not self._typed.arrays[node.name] and not is_cast:
            return "float64"  # Numbers combine in double, also where the host cannot do it.
        if common in SMALL_INTEGERS and node.op.name in _COMPARISONS:
            return "int32"  # So that a uint8 can be compared with 256 or -1.
        return register_dtype(self._typed.concrete(common))

    def _operand_dtypes(self, node: Node) -> list[str]:
        dtypes = [self._computed_as(node)] * len(node.operands)
        if node.op.name == "where":
            dtypes[0] = "bool"
        return dtypes

    def _input(self, name: str, variable: str) -> Input:
        """Choose the dtype in which a value is passed, and give it its variable."""
        dtype = self._typed.dtypes[name]
        uses = self._uses[name]
        integers = sorted(use for use in uses if kind_of(use) == "int")
        if dtype == "int" and integers:
            dtype = min(integers, key=lambda each: SIZES[each])  # Then the call checks its range.
        elif dtype == "int" and "bool" not in uses:
            dtype = "float"  # Then 2 and 0.5 take the same kernel.
        if dtype == "float" and "float64" in uses:
            dtype = "float64"
        dtype = self._typed.concrete(dtype)
        self._variables[name] = variable, register_dtype(dtype)
        return Input(name, variable, dtype, bool(self._typed.arrays[name]))

    def _statement(self, node: Node, variable: str) -> str:
        """Return the C++ declaration that computes a node into ``variable``."""
        op = node.op
        dtypes = self._operand_dtypes(node)
        computed_as = dtypes[-1]
        half = self._comparison_half(node)
        words = {}  # for the placeholders
        for index, operand in enumerate(node.operands):
            word = self._operand_text(operand, dtypes[index])
            if half is not None:
                word = casts[half].expressions["float"].format(word, T="float")
            words[str(index)] = word
        words["T"] = CUDA_TYPES[_widened(computed_as)]
        if op.name == "pow" and kind_of(computed_as) == "float" and node.operands[1] in _ROOTS:
            op = registry[_ROOTS[float(node.operands[1])]]
        template = op.expressions[kind_of(computed_as)]
        if computed_as == "float32":
            template = with_single_literals(template)
            if op.name == "where" and "(-0.0f)" in words.values():
                template = "cw::choose_bits({0}, {1}, {2})"
        expression = PLACEHOLDER.sub(lambda found: words[found[1]], template)
        held_as = register_dtype(op.result or computed_as)
        self._variables[node.name] = variable, held_as
        return f"const {CUDA_TYPES[held_as]} {variable} = {expression};"

    def _comparison_half(self, node: Node) -> str | None:
        """Return the half dtype to round a comparison's sides to, if any.

        That makes a float16 0.1 equal the number 0.1.
        """
        if node.op.name not in _COMPARISONS:
            return None
        dtypes = [self._typed.dtype_of(each) for each in node.operands]
        if "int" in dtypes or "float" in dtypes:
            for dtype in dtypes:
                if dtype in HALVES:
                    return dtype
        return None

    def _operand_text(self, operand: Operand, dtype: str) -> str:
        """Return the C++ for an operand as ``dtype``: a literal, a variable or a cast."""
        if not isinstance(operand, str):
            return literal(operand, dtype)
        variable, held_as = self._variables[operand]
        dtype = _widened(dtype)
        return variable if held_as == dtype else f"static_cast<{CUDA_TYPES[dtype]}>({variable})"


def _widened(dtype: str) -> str:
    """Return the type of an expression's operands. Small integers wrap when they are assigned."""
    return "int32" if dtype in SMALL_INTEGERS else dtype
