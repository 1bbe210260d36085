"""A digest of all that a graph computes, its gradients included. It names the graph's operators."""

import hashlib
import os

from cuwheel._kernels.fusion.definition import tracing
from cuwheel._kernels.fusion.derivatives import registered_partials
from cuwheel._kernels.fusion.graph import Graph
from cuwheel._kernels.fusion.symbolic import Operation, Value, registry
from cuwheel._kernels.fusion.tracing import record
from cuwheel._kernels.fusion.writes import copy

# A derivative that registers an operation each time would lead on for ever.
_MAX_DERIVATIVES = 256


def identity_of(graph: Graph, *more: object) -> str:
    """Return a digest that is the same in every process for the same code, and for no other."""
    derived: list[Operation] = []
    described = [_description(graph, derived), more]
    for operation in derived:  # It grows, since a derivative's operations have theirs in turn.
        if len(derived) > _MAX_DERIVATIVES:
            described.append(os.urandom(16))
            break
        described.append(_derivative_description(operation, derived))
    return hashlib.sha256(repr(described).encode()).hexdigest()[:20]


def _description(graph: Graph, derived: list[Operation]) -> object:
    """Describe a graph, and add its operations that have a ``derivative=`` to ``derived``."""
    nodes = []
    for node in graph.nodes:
        op = node.op
        if op.derivative is None:
            # An unlisted copy of a built-in operation has another derivative.
            rule: int | bool = op is registry.get(op.name)
        else:
            if op not in derived:
                derived.append(op)
            rule = derived.index(op)
        # A huge integer has no repr.
        operands = [hex(each) if type(each) is int else each for each in node.operands]
        nodes.append(
            (node.name, op.name, op.expressions, op.result, op.definitions, rule, operands)
        )
    return graph.inputs, nodes, graph.outputs


def _derivative_description(operation: Operation, derived: list[Operation]) -> object:
    inputs = {f"x{index}": Value() for index in range(operation.arity)}
    operands = [copy(value) for value in inputs.values()]
    partials = []
    try:
        with tracing():
            for partial in registered_partials(operation, operands):
                if isinstance(partial, Value):
                    partial = _description(record(operation.name, inputs, [partial]), derived)
                partials.append(partial)
    except Exception:
        # Only a call that wants the gradient reports this. A random identity matches no other.
        return os.urandom(16)
    return partials
