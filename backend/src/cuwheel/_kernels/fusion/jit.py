"""Compile a fused function's kernels when a call first brings their dtypes."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from cuwheel._kernels.core import (
    Kind,
    SourceFile,
    Target,
    build,
    current_settings,
    launcher_toolchain,
    local_toolchain,
    open_stage,
)
from cuwheel._kernels.fusion.autocast import under_autocast
from cuwheel._kernels.fusion.backward import Backward, derive
from cuwheel._kernels.fusion.definition import Definition, Trace
from cuwheel._kernels.fusion.graph import Graph
from cuwheel._kernels.fusion.identity import identity_of
from cuwheel._kernels.fusion.launcher_targets import fused_runtime
from cuwheel._kernels.fusion.parameters import FusedParameter, arguments_of_call
from cuwheel._kernels.fusion.variant import TranslationUnit, TypedVariant
from cuwheel._kernels.fusion.writes import assigned_parameters
from cuwheel._kernels.importing import import_built
from cuwheel._kernels.request import make_request


@functools.cache
def runtime() -> ModuleType:
    """Return the module with the launcher and no kernel. It is what tells a call's dtypes."""
    settings = current_settings()
    toolchain = launcher_toolchain(settings)
    with open_stage() as stage:
        target = fused_runtime(toolchain, stage)
        build([target], toolchain, stage, settings)
        return import_built(target, stage)


def function(definition: Definition, trace: Trace) -> Any:
    """Return the run time's ``Function``, which compiles for new dtypes."""
    name = definition.name
    parameters = definition.parameters
    out = definition.out_keyword
    made = _function(name, trace.graph, parameters, out, trace.result_count)
    widened = under_autocast(trace.graph)
    if widened is not None:
        made.under_autocast = _function(name, widened, parameters, out, trace.result_count)
    return made


def _function(
    name: str,
    graph: Graph,
    parameters: Sequence[FusedParameter],
    out: str,
    result_count: int | None,
) -> Any:
    def choose(dtypes: Sequence[object]) -> Any:
        unit = TranslationUnit()
        variant = unit.add(name, graph, arguments_of_call(parameters, dtypes))
        return compiled(name, unit, variant)

    def backward(dtypes: Sequence[object], wanted: Sequence[int]) -> Any:
        return _backward(name, derive(graph, arguments_of_call(parameters, dtypes), wanted))

    identity = identity_of(graph, [each.annotated_kind for each in parameters])
    assigned = assigned_parameters(graph)
    return runtime().fused.Function(
        name, graph.inputs, out, result_count, identity, assigned, choose, backward
    )


def _backward(name: str, derived: Backward) -> Any:
    """Return the run time's ``Backward``, whose function compiles for new dtypes too."""
    made = None
    graph = derived.graph
    if graph is not None:
        parameters = []
        for parameter, argument in zip(graph.inputs, derived.arguments, strict=True):
            # A number keeps the type that the forward's annotation gave it.
            kind = None if argument.is_array else argument.dtype
            parameters.append(FusedParameter(parameter, kind))
        made = _function(f"{name}_backward", graph, parameters, "out", len(graph.outputs))
    return runtime().fused.Backward(
        made, derived.sources, derived.terms, derived.differentiable, derived.obstacles
    )


def compiled(name: str, unit: TranslationUnit, variant: TypedVariant) -> Any:
    """Compile a variant's kernels, and return it in the form that the run time takes."""
    kernels = _kernels(name, unit.source, tuple(unit.kernels))
    return runtime().fused.variant(kernels, variant.results, variant.groups)


@functools.cache
def _kernels(name: str, source: str, symbols: Sequence[str]) -> dict[str, object]:
    # The parameters are known, so this takes one of the two compilations that ``load`` needs.
    request = make_request(current_settings(), source=source)
    toolchain = local_toolchain(request.settings)
    options = replace(request.settings.options, rdc=False)
    with open_stage() as stage:
        file = SourceFile(request.sources_in(stage)[0], f"{name}()")
        target = Target("fused", Kind.FATBIN, f"{file.name}.fatbin", (file,), options)
        build([target], toolchain, stage, request.settings)
        code = Path(stage.path(target.output)).read_bytes()
    launcher = runtime().launcher
    unchecked = runtime().layouts.struct(0)  # No layout: call_fused packs the arguments itself.
    image = launcher.Image(code, ", ".join(toolchain.archs.names))
    return {each: launcher.Kernel(image, each.encode(), name, unchecked) for each in symbols}
