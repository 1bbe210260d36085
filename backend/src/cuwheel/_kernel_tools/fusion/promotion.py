"""Give each value of a graph its dtype, from those of a call's arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cuwheel._kernel_tools.fusion.dtypes import KINDS, Number, kind_of, promote
from cuwheel._kernel_tools.fusion.errors import FusionError
from cuwheel._kernel_tools.fusion.graph import Graph, Node, Operand
from cuwheel._kernel_tools.fusion.symbolic import Mark, Operation, casts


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
        self.dtypes = {name: arguments[name].dtype for name in group.inputs}
        self.common: dict[str, str] = {}
        """The dtype in which each node's operands meet."""
        self.arrays = {name: frozenset([name] * arguments[name].is_array) for name in group.inputs}
        """The array arguments that each value is computed from."""
        self._keeps_marks = keeps_marks
        named = {*self.dtypes.values(), *(node.op.result for node in group.nodes)}
        default_float = "float64" if "float64" in named else "float32"
        self.graph = self._resolved(group, default_float)
        if default_float == "float32" and "float64" in self.dtypes.values():  # by a conversion
            self.graph = self._resolved(group, "float64")

    def dtype_of(self, operand: Operand) -> str:
        """Return the dtype of a value or a constant, which may be a weak one."""
        return self.dtypes[operand] if isinstance(operand, str) else type(operand).__name__

    def concrete(self, dtype: str) -> str:
        """Return the dtype that a weak "int" or "float" becomes, and any other as it is."""
        return self._weak_defaults.get(dtype, dtype)

    def _resolved(self, group: Graph, default_float: str) -> Graph:
        """Type each node, and return the graph without those that change nothing."""
        self._weak_defaults = {"int": "int64", "float": default_float}
        nodes = []
        same: dict[Operand, Operand] = {}
        for node in group.nodes:
            operands = [same.get(each, each) for each in node.operands]
            found = self._plain(Node(node.name, node.op, operands))
            if node.name in group.outputs and not isinstance(found, Node | str):
                found = Node(node.name, casts[self.concrete(self.dtype_of(found))], [found])
            if isinstance(found, Node):
                nodes.append(self._typed(found))
            else:
                same[node.name], self.dtypes[node.name] = found, self.dtype_of(found)
        outputs = [str(same.get(name, name)) for name in group.outputs]
        # A value that only lent its dtype to a cast is not needed any more.
        return Graph(group.inputs, nodes, outputs).simplified()

    def _plain(self, node: Node) -> Node | Operand:
        """Return the node that has CUDA for this one, or the operand that it comes to."""
        first = node.operands[0]
        if isinstance(node.op, Conversion):
            given = [
                Argument(self.dtype_of(each), isinstance(each, str) and bool(self.arrays[each]))
                for each in node.operands
            ]
            chosen = node.op.choose(*given)
            if not isinstance(chosen, str):
                return chosen
            if chosen == given[0].dtype:
                return first
            return Node(node.name, casts[self.concrete(chosen)], [first])
        if node.op.name == "cast_like":
            return Node(node.name, casts[self.concrete(self.dtype_of(node.operands[1]))], [first])
        return first if isinstance(node.op, Mark) and not self._keeps_marks else node

    def _typed(self, node: Node) -> Node:
        """Record what is known of a node, and return it."""
        dtypes = [self.dtype_of(each) for each in node.operands]
        promoted = promote(dtypes[1:] if node.op.name == "where" else dtypes)
        self.common[node.name] = _supported_dtype(node.op, promoted)
        self.dtypes[node.name] = node.op.result or self.common[node.name]
        self.arrays[node.name] = frozenset().union(*(self.arrays[name] for name in node.reads))
        return node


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
