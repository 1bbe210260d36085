"""Give each value of a graph its dtype, from those of a call's arguments."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from cuwheel._kernels.fusion.dtypes import KINDS, Number, kind_of, promote
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.graph import Graph, Node, Operand
from cuwheel._kernels.fusion.symbolic import Mark, Operation, casts


class Argument(NamedTuple):
    """What a call passes for one parameter. A number's dtype is "bool", "int" or "float"."""

    dtype: str
    is_array: bool = True


@dataclass(frozen=True, eq=False)
class Conversion(Operation):
    """An operation that its operands' dtypes decide: it is a cast of the first, or a constant."""

    choose: Callable[..., str | Number] = field(kw_only=True, repr=False)
    """It takes an ``Argument`` for each operand, and returns the dtype or the constant."""


class TypedGraph:
    """One of ``Graph.groups()`` with its dtypes, in which each conversion is a plain cast."""

    def __init__(
        self, group: Graph, arguments: Mapping[str, Argument], keeps_marks: bool = False
    ) -> None:
        self.dtypes: dict[str, str] = {}
        self.common: dict[str, str] = {}
        """The dtype in which each node's operands meet."""
        self.arrays: dict[str, frozenset[str]] = {}
        """The array arguments that each value is computed from."""
        self.integer_powers: list[Node] = []
        """Powers of Python's integers that stay integers, so their exponents cannot be negative."""
        self._keeps_marks = keeps_marks
        self._powers_are_real = False
        for name in group.inputs:
            self.dtypes[name] = arguments[name].dtype
            self.arrays[name] = frozenset([name]) if arguments[name].is_array else frozenset()

        has_double_cast = any(node.op.result == "float64" for node in group.nodes)
        has_double = has_double_cast or "float64" in self.dtypes.values()
        default_float = "float64" if has_double else "float32"
        self.graph = self._resolved(group, default_float)
        if not has_double and "float64" in self.dtypes.values():  # A conversion has chosen it.
            default_float = "float64"
            self.graph = self._resolved(group, default_float)
        if self.integer_powers:
            self._settle_powers(group, default_float)

    def dtype_of(self, operand: Operand) -> str:
        """Return the dtype of a value or a constant, which may be a weak one."""
        return self.dtypes[operand] if isinstance(operand, str) else type(operand).__name__

    def concrete(self, dtype: str) -> str:
        """Return the dtype that a weak "int" or "float" becomes, and any other as it is."""
        return self._weak_defaults.get(dtype, dtype)

    def _settle_powers(self, group: Graph, default_float: str) -> None:
        """Compute ``2 ** n`` as a float, if that changes the dtype of no array and no result.

        In Python it is an int, or a float for a negative n, and one kernel must serve both.
        """
        as_integers = self._visible_dtypes()
        self._powers_are_real = True
        with suppress(FusionError):
            self.graph = self._resolved(group, default_float)
            if self._visible_dtypes() == as_integers:
                return
        self._powers_are_real = False
        self.graph = self._resolved(group, default_float)
        for node in self.integer_powers:
            if node.operands[1] not in self.graph.inputs:
                raise FusionError(
                    "an integer to a power that may be negative is an int or a float in Python, "
                    "and here that decides an array's dtype",
                    "write 2.0 ** n for a float, and 1 << n for an integer",
                )

    def _visible_dtypes(self) -> list[str]:
        """Return the dtypes that arrays are computed in, and those of the results."""
        dtypes = []
        for node in self.graph.nodes:
            if self.arrays[node.name]:
                dtypes.append(self.common[node.name])
        for name in self.graph.outputs:
            dtypes.append(self.dtypes[name])
        return dtypes

    def _resolved(self, group: Graph, default_float: str) -> Graph:
        """Type each node, and return the graph without those that change nothing."""
        self._weak_defaults = {"int": "int64", "float": default_float}
        self.integer_powers = []
        nodes = []
        same: dict[Operand, Operand] = {}  # what stands in for each node that is left out
        for node in group.nodes:
            operands = [same.get(each, each) for each in node.operands]
            found = self._plain(Node(node.name, node.op, operands))
            if node.name in group.outputs and not isinstance(found, Node | str):
                found = Node(node.name, casts[self.concrete(self.dtype_of(found))], [found])
            if isinstance(found, Node):
                nodes.append(self._typed(found))
            else:
                same[node.name] = found
                self.dtypes[node.name] = self.dtype_of(found)
        outputs = [str(same.get(name, name)) for name in group.outputs]
        # A value that only lent its dtype to a cast is not needed any more.
        return Graph(group.inputs, nodes, outputs).simplified()

    def _plain(self, node: Node) -> Node | Operand:
        """Return the node that has CUDA for this one, or the operand that it comes to."""
        first = node.operands[0]
        if isinstance(node.op, Conversion):
            given = []
            for operand in node.operands:
                is_array = isinstance(operand, str) and bool(self.arrays[operand])
                given.append(Argument(self.dtype_of(operand), is_array))
            chosen = node.op.choose(*given)
            if not isinstance(chosen, str):
                return chosen
            if chosen == given[0].dtype:
                return first
            return Node(node.name, casts[self.concrete(chosen)], [first])
        if node.op.name == "cast_like":
            return Node(node.name, casts[self.concrete(self.dtype_of(node.operands[1]))], [first])
        if isinstance(node.op, Mark) and not self._keeps_marks:
            return first
        return node

    def _typed(self, node: Node) -> Node:
        """Record what is known of a node, and return it."""
        dtypes = [self.dtype_of(each) for each in node.operands]
        promoted = promote(dtypes[1:] if node.op.name == "where" else dtypes)
        self.arrays[node.name] = frozenset()
        for name in node.reads:
            self.arrays[node.name] |= self.arrays[name]
        if not self.arrays[node.name]:
            promoted = self._dtype_in_python(node, promoted)
        self.common[node.name] = _supported_dtype(node.op, promoted)
        self.dtypes[node.name] = node.op.result or self.common[node.name]
        return node

    def _dtype_in_python(self, node: Node, promoted: str) -> str:
        """Return the dtype of work on numbers alone, for which Python has rules of its own."""
        if node.op.name == "add" and promoted == "bool":
            return "int"
        if node.op.name == "bitwise_not" and promoted == "bool":
            raise FusionError(
                "~ of a Python bool is -1 or -2, and not its opposite", "use ops.logical_not"
            )
        if node.op.name == "pow" and promoted == "int" and self.dtype_of(node.operands[1]) == "int":
            exponent = node.operands[1]
            if isinstance(exponent, str) or exponent < 0:
                if self._powers_are_real:
                    return "float"
                self.integer_powers.append(node)
        return promoted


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
