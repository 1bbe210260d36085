"""Give each value of a graph its dtype, from those of a call's arguments."""

from collections.abc import Mapping
from typing import NamedTuple

from cuwheel._kernel_tools.fusion.dtypes import KINDS, kind_of, promote
from cuwheel._kernel_tools.fusion.errors import FusionError
from cuwheel._kernel_tools.fusion.graph import Graph, Node, Operand
from cuwheel._kernel_tools.fusion.symbolic import Operation, casts


class Argument(NamedTuple):
    """What a call passes for one parameter. A number's dtype is "bool", "int" or "float"."""

    dtype: str
    is_array: bool = True


class TypedGraph:
    """One of ``Graph.groups()`` with its dtypes, in which each ``cast_like`` is a plain cast."""

    def __init__(self, group: Graph, arguments: Mapping[str, Argument]) -> None:
        self.dtypes = {name: arguments[name].dtype for name in group.inputs}
        self.common: dict[str, str] = {}
        """The dtype in which each node's operands meet."""
        self.arrays = {name: frozenset([name] * arguments[name].is_array) for name in group.inputs}
        """The array arguments that each value is computed from."""
        named = {*self.dtypes.values(), *(node.op.result for node in group.nodes)}
        default_float = "float64" if "float64" in named else "float32"
        self._weak_defaults = {"int": "int64", "float": default_float}
        nodes = [self._typed(node) for node in group.nodes]
        # A value that only lent its dtype to a cast is not needed any more.
        self.graph = Graph(group.inputs, nodes, group.outputs).simplified()

    def dtype_of(self, operand: Operand) -> str:
        """Return the dtype of a value or a constant, which may be a weak one."""
        return self.dtypes[operand] if isinstance(operand, str) else type(operand).__name__

    def concrete(self, dtype: str) -> str:
        """Return the dtype that a weak "int" or "float" becomes, and any other as it is."""
        return self._weak_defaults.get(dtype, dtype)

    def _typed(self, node: Node) -> Node:
        """Record what is known of a node. Return it, with ``cast_like`` resolved."""
        dtypes = [self.dtype_of(each) for each in node.operands]
        if node.op.name == "cast_like":
            return self._typed(Node(node.name, casts[self.concrete(dtypes[1])], node.operands[:1]))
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
