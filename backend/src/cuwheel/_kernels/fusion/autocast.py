"""The graph that a function has under torch's autocast, where some operations give float32."""

from collections.abc import Sequence

from cuwheel._kernels.fusion import builtin_operations as ops
from cuwheel._kernels.fusion.dtypes import HALVES
from cuwheel._kernels.fusion.graph import Graph, Node
from cuwheel._kernels.fusion.promotion import Argument, Conversion
from cuwheel._kernels.fusion.torch_functions import float32_under_autocast
from cuwheel._kernels.fusion.variant import TranslationUnit


def under_autocast(graph: Graph) -> Graph | None:
    """Return the graph for calls under CUDA's autocast, or None if it would be the same.

    Halves compute in float32 anyway, so only the dtypes of these operations' results change.
    """
    taken = set(graph.inputs) | {node.name for node in graph.nodes}
    nodes = []
    for node in graph.nodes:
        if node.op not in (float32_under_autocast, ops.pow, ops.div):
            nodes.append(node)
            continue
        narrow = node.name
        while narrow in taken:
            narrow += "'"
        taken.add(narrow)
        nodes.append(Node(narrow, node.op, node.operands))
        if node.op is ops.div:
            nodes.append(Node(node.name, _quotient, [narrow, node.operands[0]]))
        else:
            nodes.append(Node(node.name, _widened, [narrow]))
    if len(nodes) == len(graph.nodes):
        return None
    return Graph(graph.inputs, nodes, graph.outputs)


def under_autocast_for(graph: Graph, variants: Sequence[Sequence[Argument]]) -> Graph | None:
    """Return the graph under autocast, or None if these variants get the same kernels from it."""
    widened = under_autocast(graph)
    if widened is None:
        return None
    unit = TranslationUnit()
    for arguments in variants:
        if unit.add("", graph, arguments) != unit.add("", widened, arguments):
            return widened
    return None


def _widened_dtype(result: Argument) -> str:
    return "float32" if result.is_array and result.dtype in HALVES else result.dtype


def _quotient_dtype(result: Argument, dividend: Argument) -> str:
    """torch divides a number by a tensor with ``reciprocal``, which is one of those operations."""
    return result.dtype if dividend.is_array else _widened_dtype(result)


_widened = Conversion("autocast", 1, {}, choose=_widened_dtype)
_quotient = Conversion("autocast_quotient", 2, {}, choose=_quotient_dtype)
