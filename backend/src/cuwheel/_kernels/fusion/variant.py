"""A graph with dtypes: its kernels, and which arguments and results each one takes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cuwheel._kernels.fusion.codegen import cuda_source
from cuwheel._kernels.fusion.graph import Graph
from cuwheel._kernels.fusion.host_steps import encoded, host_part
from cuwheel._kernels.fusion.program import Program, lower
from cuwheel._kernels.fusion.promotion import Argument, TypedGraph


class ResultArray(NamedTuple):
    """An array that a variant returns."""

    dtype: str
    arrays: tuple[int, ...]
    """The positions of the arguments whose shapes broadcast to its own."""


class KernelCall(NamedTuple):
    """A kernel, and the positions of the arguments and results that it takes."""

    symbol: str
    lanes: int
    arrays: tuple[int, ...]
    results: tuple[int, ...]
    numbers: tuple[tuple[int, str], ...]
    """Each with its dtype. A position ``~n`` stands for the value at place n of the steps."""
    host_steps: tuple[int, ...]


class TypedVariant(NamedTuple):
    """A fused function for one set of dtypes, as the run time's ``_fused.variant`` takes it."""

    results: tuple[ResultArray, ...]
    groups: tuple[KernelCall, ...]


class TranslationUnit:
    """One CUDA file. Variants that come to the same program share its kernel."""

    def __init__(self) -> None:
        self.kernels: dict[str, Program] = {}

    @property
    def source(self) -> str:
        """The file's text."""
        return cuda_source(self.kernels)

    def add(self, name: str, graph: Graph, arguments: Sequence[Argument]) -> TypedVariant:
        """Add the kernels that compute a graph for these arguments, and return how to call them."""
        given = dict(zip(graph.inputs, arguments, strict=True))
        positions = {parameter: index for index, parameter in enumerate(graph.inputs)}
        result_indexes = defaultdict(list)  # A value may be returned more than once.
        for index, output in enumerate(graph.simplified().outputs):
            result_indexes[output].append(index)

        results, calls = {}, []
        for group in graph.groups():
            typed = TypedGraph(group, given)
            on_host = host_part(typed)
            program = lower(typed, on_host.outputs if on_host else ())
            steps, places = encoded(on_host.nodes if on_host else (), positions)
            written = []
            for output, stored in zip(group.outputs, program.outputs, strict=True):
                index = result_indexes[output].pop(0)
                written.append(index)
                sources = sorted(positions[array] for array in stored.arrays)
                results[index] = ResultArray(stored.dtype, tuple(sources))
            numbers = []
            for number in program.numbers:
                if number.name in positions:
                    numbers.append((positions[number.name], number.dtype))
                else:
                    numbers.append((~places[number.name], number.dtype))
            call = KernelCall(
                symbol=self._symbol(name, program),
                lanes=program.lanes,
                arrays=tuple(positions[array.name] for array in program.arrays),
                results=tuple(written),
                numbers=tuple(numbers),
                host_steps=tuple(steps),
            )
            calls.append(call)
        return TypedVariant(tuple(results[index] for index in sorted(results)), tuple(calls))

    def _symbol(self, name: str, program: Program) -> str:
        """Store a program, unless it is there already, and return its kernel's symbol.

        The symbol shows in profilers, so it tells the function and its dtypes.
        """
        dtypes = dict.fromkeys(array.dtype for array in program.arrays)
        stem = "_".join(["fused", *re.findall("[A-Za-z0-9]+", name), *dtypes])
        symbol, number = stem, 1
        while symbol in self.kernels and self.kernels[symbol] != program:
            number += 1
            symbol = f"{stem}_{number}"
        self.kernels.setdefault(symbol, program)
        return symbol
