"""What is known of a fused function before it is compiled: its parameters, dtypes and graph."""

import functools
from collections.abc import Callable

from cuwheel._core.console import warn
from cuwheel._kernel_tools.fusion import methods  # noqa: F401 (gives values their methods)
from cuwheel._kernel_tools.fusion.callables import plain_function
from cuwheel._kernel_tools.fusion.errors import FusionError
from cuwheel._kernel_tools.fusion.graph import Graph
from cuwheel._kernel_tools.fusion.parameters import FusedParameter, arguments_for, parameters_of
from cuwheel._kernel_tools.fusion.promotion import Argument
from cuwheel._kernel_tools.fusion.symbolic import Operation, Value
from cuwheel._kernel_tools.fusion.tracing import gradients_on, record

# CW_MAX_OPERANDS in sweep.h, where a layout has room for that many arrays.
MAX_OPERANDS = 48

Fusable = Callable[..., object] | Graph

being_traced: set[int] = set()
"""The ids of the definitions that are being traced now."""


class Definition:
    """The function, operation or graph behind a ``Fused``, which is traced on first use."""

    def __init__(self, body: Fusable, dtypes: object) -> None:
        if isinstance(body, Graph):
            self.name = "graph"
            self.parameters = tuple(map(FusedParameter, body.inputs))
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
        listed = dtypes.split(",") if isinstance(dtypes, str) else dtypes
        entries = listed if isinstance(listed, list | tuple) else [listed]
        variants = [arguments_for(self.name, self.parameters, entry) for entry in entries]
        return list(dict.fromkeys(variants))

    @property
    def graph(self) -> Graph:
        """The simplified graph."""
        return self._traced[0]

    @property
    def result_count(self) -> int | None:
        """The length of the tuple that it returns, or None if it returns one bare value."""
        graph, returns_tuple = self._traced
        return len(graph.outputs) if returns_tuple else None

    @functools.cached_property
    def _traced(self) -> tuple[Graph, bool]:
        """The simplified graph, and whether the results come as a tuple."""
        # On first use, so that the function may name what is defined after it.
        if isinstance(self._body, Graph):
            graph = self._body
            returns_tuple = len(graph.outputs) > 1
        else:
            graph, returns_tuple = self._trace(self._body)
            _warn_of_unused(self.name, graph)
        count = len(graph.inputs) + len(graph.outputs)
        if count > MAX_OPERANDS:
            raise FusionError(
                f"{self.name}() has {count} parameters and results",
                f"split it in two: the most is {MAX_OPERANDS}",
            )
        return graph.simplified(), returns_tuple

    def _trace(self, function: Callable[..., object]) -> tuple[Graph, bool]:
        """Call the function on symbolic values. Return its graph, and whether it gave a tuple."""
        values = {each.name: Value() for each in self.parameters}
        positional = [values[each.name] for each in self.parameters if not each.keyword_only]
        keywords = {each.name: values[each.name] for each in self.parameters if each.keyword_only}
        being_traced.add(id(self))
        try:
            with gradients_on():
                returned = function(*positional, **keywords)
        finally:
            being_traced.discard(id(self))
        if isinstance(returned, tuple | list):
            return record(self.name, values, returned), True
        return record(self.name, values, [returned]), False


def _warn_of_unused(function: str, graph: Graph) -> None:
    """Warn of each parameter that no result depends on.

    It is the only trace that ``is`` and ``isinstance`` leave, since no value can refuse them.
    """
    used = {*graph.outputs, *(name for node in graph.nodes for name in node.reads)}
    for name in graph.inputs:
        if name not in used and not name.startswith("_") and name != "inplace":
            warn(
                f"no result of {function}() depends on {name!r}. `is` and isinstance() cannot test "
                f"a parameter: use ops.where, or call it _{name} if it is not needed"
            )
