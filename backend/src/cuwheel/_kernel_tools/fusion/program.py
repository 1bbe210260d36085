"""Give a fusion group its dtypes, and turn its nodes into CUDA statements for one element.

Every name in the statements is made here, so none of the user's can clash with C++ or each other.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from cuwheel._kernel_tools.fusion.dtypes import CUDA_TYPES, HALVES, KINDS, SIZES, kind_of, promote
from cuwheel._kernel_tools.fusion.errors import FusionError
from cuwheel._kernel_tools.fusion.graph import Graph, Node, Operand
from cuwheel._kernel_tools.fusion.literals import literal, with_single_literals
from cuwheel._kernel_tools.fusion.registration import PLACEHOLDER
from cuwheel._kernel_tools.fusion.symbolic import Operation, registry

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class Argument(NamedTuple):
    """What a call passes for one parameter. A number's dtype is "bool", "int" or "float"."""

    dtype: str
    is_array: bool = True


class Input(NamedTuple):
    """An argument that a program reads, and the C++ variable that holds it."""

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
    def lanes(self) -> int:
        """Elements for each thread: 16 bytes of every input, within 32 bytes of any array."""
        read = [each.dtype for each in self.inputs if each.is_array]
        widest = max(SIZES[dtype] for dtype in [*read, *(each.dtype for each in self.outputs)])
        narrowest = min((SIZES[dtype] for dtype in read if dtype != "bool"), default=widest)
        return min(16 // narrowest, 32 // widest)

    @property
    def is_light(self) -> bool:
        """Whether it is likely to fit 32 registers: three packs, and few values of 32 bits."""
        written = [SIZES[each.dtype] for each in self.outputs]
        read = [SIZES[each.dtype] for each in self.inputs if each.is_array]
        is_narrow = max(read + written) < 8
        return is_narrow and sum(read + written) * self.lanes <= 48 and len(self.statements) <= 10


def lower(group: Graph, arguments: Mapping[str, Argument]) -> Program:
    """Return the program that computes one of ``Graph.groups()`` for these arguments."""
    return _Lowering(group, arguments).program()


def register_dtype(dtype: str) -> str:
    """Return the dtype that holds such a value in a register: halves compute as float32."""
    return "float32" if dtype in HALVES else dtype


class _Lowering:
    """The state of ``lower``: each value's dtype, the dtypes it is used as, and its variable."""

    def __init__(self, group: Graph, arguments: Mapping[str, Argument]) -> None:
        self._arguments = arguments
        self._dtypes = {name: arguments[name].dtype for name in group.inputs}
        named = {*self._dtypes.values(), *(node.op.result for node in group.nodes)}
        default_float = "float64" if "float64" in named else "float32"
        self._weak_defaults = {"int": "int64", "float": default_float}
        self._operand_dtypes: dict[str, list[str]] = {}
        nodes = [self._infer_dtypes(node) for node in group.nodes]
        # A value that only lent its dtype to a cast is not needed any more.
        self._graph = Graph(group.inputs, nodes, group.outputs).simplified()
        self._uses: dict[Operand, set[str]] = defaultdict(set)
        for node in self._graph.nodes:
            for operand, dtype in zip(node.operands, self._operand_dtypes[node.name], strict=True):
                self._uses[operand].add(dtype)
        for name in self._graph.outputs:
            self._uses[name].add(self._register_dtype(self._dtypes[name]))
        self._variables: dict[str, tuple[str, str]] = {}

    def program(self) -> Program:
        """Write a statement for each node, and return the whole program."""
        graph = self._graph
        used = [name for name in graph.inputs if self._uses[name]]
        inputs = tuple(self._input(name, f"x{index}") for index, name in enumerate(used))
        arrays = {each.name: frozenset([each.name] if each.is_array else []) for each in inputs}
        statements = []
        for index, node in enumerate(graph.nodes):
            statements.append(self._statement(node, f"v{index}"))
            arrays[node.name] = frozenset().union(*(arrays[name] for name in node.reads))
        outputs = tuple(
            Output(name, self._variables[name][0], self._concrete(self._dtypes[name]), arrays[name])
            for name in graph.outputs
        )
        definitions = dict.fromkeys(text for node in graph.nodes for text in node.op.definitions)
        return Program(inputs, tuple(statements), outputs, tuple(definitions))

    def _infer_dtypes(self, node: Node) -> Node:
        """Record the dtypes of a node and its operands. Return it, with ``cast_like`` resolved."""
        dtypes = [self._dtype_of(each) for each in node.operands]
        if node.op.name == "cast_like":
            cast = registry[f"to_{self._concrete(dtypes[1])}"]
            return self._infer_dtypes(Node(node.name, cast, node.operands[:1]))
        conditions = 1 if node.op.name == "where" else 0
        common = _supported_dtype(node.op, promote(dtypes[conditions:]))
        self._dtypes[node.name] = node.op.result or common
        promoted = [self._register_dtype(common)] * (len(dtypes) - conditions)
        self._operand_dtypes[node.name] = ["bool"] * conditions + promoted
        return node

    def _dtype_of(self, operand: Operand) -> str:
        return self._dtypes[operand] if isinstance(operand, str) else type(operand).__name__

    def _concrete(self, dtype: str) -> str:
        """Return the dtype that a weak "int" or "float" becomes, and any other as it is."""
        return self._weak_defaults.get(dtype, dtype)

    def _register_dtype(self, dtype: str) -> str:
        return register_dtype(self._concrete(dtype))

    def _input(self, name: str, variable: str) -> Input:
        """Choose the dtype in which an argument is passed, and give it its variable."""
        dtype, is_array = self._arguments[name]
        if dtype == "int" and all(kind_of(use) == "float" for use in self._uses[name]):
            dtype = "float"  # Then 2 and 0.5 take the same kernel.
        elif dtype == "int" and "int32" in self._uses[name]:
            dtype = "int32"  # Then the call checks its range.
        self._variables[name] = variable, self._register_dtype(dtype)
        return Input(name, variable, self._concrete(dtype), is_array)

    def _statement(self, node: Node, variable: str) -> str:
        """Return the C++ declaration that computes a node into ``variable``."""
        dtypes = self._operand_dtypes[node.name]
        words = {}  # for the placeholders
        for index, operand in enumerate(node.operands):
            words[str(index)] = self._operand_text(operand, dtypes[index])
        if half := self._comparison_half(node):
            rounding = registry[f"to_{half}"].expressions["float"]
            words = {key: rounding.format(word, T="float") for key, word in words.items()}
        words["T"] = CUDA_TYPES[dtypes[-1]]
        template = node.op.expressions[kind_of(dtypes[-1])]
        if dtypes[-1] == "float32":
            template = with_single_literals(template)
        expression = PLACEHOLDER.sub(lambda found: words[found[1]], template)
        held_as = self._register_dtype(self._dtypes[node.name])
        self._variables[node.name] = variable, held_as
        return f"const {CUDA_TYPES[held_as]} {variable} = {expression};"

    def _comparison_half(self, node: Node) -> str | None:
        """Return the half dtype to round a comparison's sides to, if any.

        That makes a float16 0.1 equal the number 0.1.
        """
        dtypes = [self._dtype_of(each) for each in node.operands]
        if node.op.name in _COMPARISONS and any(each in self._weak_defaults for each in dtypes):
            return next((each for each in dtypes if each in HALVES), None)
        return None

    def _operand_text(self, operand: Operand, dtype: str) -> str:
        """Return the C++ for an operand as ``dtype``: a literal, a variable or a cast."""
        if not isinstance(operand, str):
            return literal(operand, dtype)
        variable, held_as = self._variables[operand]
        return variable if held_as == dtype else f"static_cast<{CUDA_TYPES[dtype]}>({variable})"


def _supported_dtype(op: Operation, dtype: str) -> str:
    """Return ``dtype``, or else the weak dtype of the next kind up that ``op`` has CUDA for."""
    own = kind_of(dtype)
    for kind in KINDS[KINDS.index(own) :]:
        if kind in op.expressions:
            return dtype if kind == own else kind
    raise FusionError(
        f"{op.name}() takes {' or '.join(op.expressions)} operands, not {dtype}",
        "comparisons need brackets, as in (x > 0) & (y > 0); or cast the operands",
    )
