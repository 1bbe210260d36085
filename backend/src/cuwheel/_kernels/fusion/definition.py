"""What is known of a fused function before it is compiled: its parameters, dtypes and graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cuwheel._kernels.fusion import methods  # noqa: F401 (gives values their methods)
from cuwheel._kernels.fusion.attributes import AttributeReads, Snapshot
from cuwheel._kernels.fusion.fusion_error import FusionError
from cuwheel._kernels.fusion.graph import Graph, used_names
from cuwheel._kernels.fusion.parameters import FusedParameter, arguments_for
from cuwheel._kernels.fusion.promotion import Argument
from cuwheel._kernels.fusion.signatures import parameters_of, plain_function
from cuwheel._kernels.fusion.symbolic import Operation, Value
from cuwheel._kernels.fusion.tracing import gradients_on, record
from cuwheel._kernels.fusion.watching import watched
from cuwheel._kernels.fusion.writes import with_parameters_checked

# CW_MAX_OPERANDS in sweep.h, where a layout has room for that many arrays.
MAX_OPERANDS = 48

Fusable = Callable[..., object] | Graph

being_traced: set[int] = set()
"""A number for each trace that is under way, in any thread."""


@contextmanager
def tracing() -> Iterator[None]:
    """Within the block, a fused function that is called on stand-ins adds its graph to theirs."""
    token = object()
    being_traced.add(id(token))
    try:
        with gradients_on():
            yield
    finally:
        being_traced.discard(id(token))


class Trace(NamedTuple):
    """What one run on stand-ins has shown."""

    graph: Graph
    result_count: int | None
    """The length of the tuple that the function returns, or None for one bare value."""
    snapshot: Snapshot


class Definition:
    """The function, operation or graph behind a ``Fused``, which is traced on first use."""

    def __init__(self, body: Fusable, dtypes: object) -> None:
        self._given = body
        self._trace: Trace | None = None
        if isinstance(body, Graph):
            self.name = "graph"
            self.parameters = tuple(FusedParameter(name) for name in body.inputs)
        elif isinstance(body, Operation):
            self.name = body.name
            self.parameters = tuple(FusedParameter(f"x{index}") for index in range(body.arity))
        elif callable(body):
            self.name = getattr(body, "__name__", "function")
            self.name, body = plain_function(self.name, body)
            self.parameters = parameters_of(self.name, body)
        else:
            raise FusionError(
                f"fuse() takes a function or a Graph, not {body!r}",
                'dtypes go by keyword: @cuwheel.fuse(dtypes=["float32"])',
            )
        self._body = body
        self.declared_variants = self.variants_for(dtypes)
        self.out_keyword = "out"
        while any(each.name == self.out_keyword for each in self.parameters):
            self.out_keyword += "_"

    def variants_for(self, dtypes: object) -> list[tuple[Argument, ...]]:
        """Return the arguments that each entry of a ``dtypes=`` stands for, without repeats."""
        if dtypes is None:
            return []
        if isinstance(dtypes, str):
            dtypes = dtypes.split(",")
        entries = dtypes if isinstance(dtypes, list | tuple) else [dtypes]
        variants = []
        for entry in entries:
            arguments = arguments_for(self.name, self.parameters, entry)
            if arguments not in variants:
                variants.append(arguments)
        return variants

    @property
    def graph(self) -> Graph:
        """The simplified graph."""
        return self.trace.graph

    @property
    def trace(self) -> Trace:
        """The trace, which is made again once an attribute that it read has changed."""
        # On first use, so that the function may name what is defined after it.
        if self._trace is None or not self._trace.snapshot.holds():
            self._trace = self._new_trace()
        return self._trace

    def _new_trace(self) -> Trace:
        if isinstance(self._body, Graph):
            count = len(self._body.outputs)
            trace = Trace(self._body, count if count > 1 else None, Snapshot())
        else:
            trace = self._run(self._body)
            if self._trace is None:
                _warn_of_unused(self.name, trace.graph)
        count = len(trace.graph.inputs) + len(trace.graph.outputs)
        if count > MAX_OPERANDS:
            raise FusionError(
                f"{self.name}() has {count} parameters and results",
                f"split it in two: the most is {MAX_OPERANDS}",
            )
        return trace._replace(graph=trace.graph.simplified())

    def _run(self, function: Callable[..., object]) -> Trace:
        """Call the function on symbolic values."""
        values, positional, keywords = {}, [], {}
        for parameter in self.parameters:
            value = Value()
            values[parameter.name] = value
            if parameter.keyword_only:
                keywords[parameter.name] = value
            else:
                positional.append(value)
        reads = AttributeReads(self._given)
        with tracing(), watched(reads):
            returned = function(*positional, **keywords)
        if isinstance(returned, tuple | list):
            results, result_count = list(returned), len(returned)
        else:
            results, result_count = [returned], None
        graph = record(self.name, values, with_parameters_checked(values, results))
        return Trace(graph, result_count, reads.snapshot())


def _warn_of_unused(function: str, graph: Graph) -> None:
    """Warn of each parameter that no result depends on."""
    from cuwheel._kernels.core import warn  # Here, so that defining a function stays quick.

    used = used_names(graph)
    for name in graph.inputs:
        if name not in used and not name.startswith("_") and name != "inplace":
            warn(f"no result of {function}() depends on {name!r}; call it _{name} if that is meant")
