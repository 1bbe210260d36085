"""``cuwheel.fuse``: run a Python function of arrays as one GPU kernel."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, overload

from cuwheel._core.console import warn
from cuwheel._kernel_tools.fusion import builtin_operations  # noqa: F401 (fills the registry)
from cuwheel._kernel_tools.fusion.errors import FusionError
from cuwheel._kernel_tools.fusion.graph import Graph
from cuwheel._kernel_tools.fusion.parameters import Parameter, arguments_for, bind, parameters_of
from cuwheel._kernel_tools.fusion.program import Argument
from cuwheel._kernel_tools.fusion.symbolic import Operation, Value
from cuwheel._kernel_tools.fusion.tracing import record, replay
from cuwheel._kernel_tools.fusion.variant import Unit

# CW_MAX_OPERANDS in sweep.h. With more, a layout outgrows the 4 KiB of a kernel's parameters.
_MOST_OPERANDS = 48

_Definition = Callable[..., object] | Graph

# While it is empty, which is nearly always, a call need not look for traced values.
_being_traced: set[int] = set()


class Fused:
    """Call it as the function it was made from. ``out=`` takes the arrays to write results to."""

    def __init__(self, definition: _Definition, dtypes: object = None) -> None:
        self.__name__ = "graph"
        if isinstance(definition, Graph):
            self._parameters = tuple(map(Parameter, definition.inputs))
        elif isinstance(definition, Operation):
            self.__name__ = definition.name
            self._parameters = tuple(Parameter(f"x{index}") for index in range(definition.arity))
        elif callable(definition):
            self.__name__ = "function"
            functools.update_wrapper(self, definition, updated=())
            self._parameters = parameters_of(self.__name__, definition)
        else:
            raise FusionError(
                f"fuse() takes a function or a Graph, not {definition!r}",
                'dtypes go by keyword: @cuwheel.fuse(dtypes=["float32"])',
            )
        self._definition = definition
        self._declared = self._arguments_of(dtypes)
        by_position = not any(each.keyword_only for each in self._parameters)
        self._plain_count = len(self._parameters) if by_position else -1
        self._out = "out"
        while any(each.name == self._out for each in self._parameters):
            self._out += "_"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        out = keywords.pop(self._out, None) if keywords else None
        if keywords or len(arguments) != self._plain_count:
            arguments = bind(self.__name__, self._parameters, arguments, keywords)
        if not _being_traced or Value not in map(type, arguments):
            return self._launch(arguments, out)
        if out is not None:
            raise FusionError("out= cannot be used inside a fused function", "return the value")
        results = replay(self.graph, arguments)
        return results[0] if self._result_count is None else results

    @property
    def graph(self) -> Graph:
        """What the function computes, without dead or repeated work."""
        return self._traced[0]

    def source(self, *dtypes: object) -> str:
        """The CUDA for arrays of one dtype, or for one dtype for each parameter. It needs no GPU.

        The types ``float``, ``int`` and ``bool`` stand for numbers given at call time.
        """
        given = dtypes[0] if len(dtypes) == 1 else dtypes
        unit = Unit()
        unit.add(self.__name__, self.graph, arguments_for(self.__name__, self._parameters, given))
        return unit.source

    def export(
        self,
        directory: str | os.PathLike[str],
        *,
        name: str,
        repo_id: str,
        dtypes: Sequence[object] | None = None,
        license: str = "unknown",
        archs: str | None = None,
        build: bool = False,
        force: bool = False,
    ) -> Path:
        """Write a Hugging Face Kernels project to ``directory/name``, as ``cuwheel export`` does.

        ``dtypes`` defaults to the decorator's, or else to float32, float16 and bfloat16.
        """
        from cuwheel._kernel_tools.fusion.torch_source import torch_source
        from cuwheel._kernel_tools.hub.export import export_project
        from cuwheel._kernel_tools.hub.source import Source

        usual = ("float32", "float16", "bfloat16")
        variants = self._arguments_of(dtypes) or self._declared or self._arguments_of(usual)
        return export_project(
            Source(text=torch_source(self.__name__, self.graph, variants)),
            directory,
            name=name,
            repo_id=repo_id,
            license=license,
            archs=archs,
            build=build,
            force=force,
        )

    def __reduce__(self) -> str:
        """It is copied and pickled by name, as a function is."""
        return getattr(self, "__qualname__", self.__name__)

    def __repr__(self) -> str:
        return f"<fused {self.__name__}({', '.join(each.name for each in self._parameters)})>"

    def _arguments_of(self, dtypes: object) -> list[tuple[Argument, ...]]:
        if dtypes is None:
            return []
        listed = dtypes.split(",") if isinstance(dtypes, str) else dtypes
        entries = listed if isinstance(listed, list | tuple) else [listed]
        return [*dict.fromkeys(arguments_for(self.__name__, self._parameters, e) for e in entries)]

    @property
    def _result_count(self) -> int | None:
        """None where the function returns one bare value."""
        return len(self.graph.outputs) if self._traced[1] else None

    @functools.cached_property
    def _traced(self) -> tuple[Graph, bool]:
        # On first use, so that the function may name what is defined after it.
        if isinstance(self._definition, Graph):
            graph, returns_tuple = self._definition, len(self._definition.outputs) > 1
        else:
            values = {each.name: Value() for each in self._parameters}
            named = {each.name: values[each.name] for each in self._parameters if each.keyword_only}
            _being_traced.add(id(self))
            try:
                returned = self._definition(*(values[n] for n in values if n not in named), **named)
            finally:
                _being_traced.discard(id(self))
            returns_tuple = isinstance(returned, tuple | list)
            results = returned if isinstance(returned, tuple | list) else [returned]
            graph = record(self.__name__, values, results)
            _warn_of_unused(self.__name__, graph)
        if (count := len(graph.inputs) + len(graph.outputs)) > _MOST_OPERANDS:
            raise FusionError(
                f"{self.__name__}() has {count} parameters and results",
                f"split it in two: the most is {_MOST_OPERANDS}",
            )
        return graph.simplified(), returns_tuple

    @functools.cached_property
    def _launch(self) -> Callable[[tuple[Any, ...], Any], Any]:
        from cuwheel._kernel_tools.fusion import jit

        name, graph, parameters = self.__name__, self.graph, self._parameters

        def choose(given: Sequence[object]) -> Any:
            unit = Unit()
            variant = unit.add(name, graph, list(map(Parameter.argument, parameters, given)))
            return jit.compiled(name, unit, variant)

        make: Callable[..., Callable[..., Any]] = jit.runtime()._fused.function
        return make(name, graph.inputs, self._out, self._result_count, choose)


def _warn_of_unused(function: str, graph: Graph) -> None:
    """It is the only trace that ``is`` and ``isinstance`` leave, since no value can refuse them."""
    used = {*graph.outputs, *(name for node in graph.nodes for name in node.reads)}
    for name in graph.inputs:
        if name not in used and not name.startswith("_"):
            warn(
                f"no result of {function}() depends on {name!r}. `is` and isinstance() cannot test "
                f"a parameter: use ops.where, or call it _{name} if it is not needed"
            )


@overload
def fuse(function: _Definition, /, *, dtypes: Sequence[object] | None = None) -> Fused: ...
@overload
def fuse(*, dtypes: Sequence[object] | None = None) -> Callable[[_Definition], Fused]: ...
def fuse(
    function: _Definition | None = None, /, *, dtypes: Sequence[object] | None = None
) -> Fused | Callable[[_Definition], Fused]:
    """Turn an elementwise function, or a ``cuwheel.ops.Graph``, into GPU kernels.

    They are compiled when a call first brings their dtypes. ``dtypes`` lists those to compile
    ahead, in a ``_<stem>.fuse.py`` or an export: each entry is one dtype for all arrays, or a tuple
    of one for each parameter.
    """
    return functools.partial(Fused, dtypes=dtypes) if function is None else Fused(function, dtypes)
