"""Compile a fused function's kernels when a call first brings their dtypes."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from cuwheel._engine.stage import open_stage
from cuwheel._kernels.fusion.autocast import under_autocast
from cuwheel._kernels.fusion.backward import derive
from cuwheel._kernels.fusion.definition import Definition, Trace
from cuwheel._kernels.fusion.graph import Graph
from cuwheel._kernels.fusion.identity import identity_of
from cuwheel._kernels.fusion.parameters import FusedParameter
from cuwheel._kernels.fusion.promotion import Argument
from cuwheel._kernels.fusion.targets import fused_runtime
from cuwheel._kernels.fusion.variant import TranslationUnit, TypedVariant
from cuwheel._kernels.fusion.writes import assigned_parameters
from cuwheel._kernels.importing import build, import_built
from cuwheel._kernels.request import make_request
from cuwheel._planner.target import Kind, SourceFile, Target
from cuwheel._settings.configuration import Configuration
from cuwheel._toolchain.discovery import require_toolkit
from cuwheel._toolchain.toolchain import find_toolchain


@functools.cache
def runtime() -> ModuleType:
    """Return the module with the launcher and no kernel. It is what tells a call's dtypes."""
    settings = Configuration().settings()
    toolchain = find_toolchain(settings, require_toolkit(settings.cuda), device_code=False)
    with open_stage() as stage:
        target = fused_runtime(toolchain, stage)
        build([target], toolchain, stage, settings)
        return import_built(target, stage)


def function(definition: Definition, trace: Trace) -> Any:
    """Return the run time's ``Function``, which compiles for new dtypes."""
    described = definition.parameters, definition.out_keyword, trace.result_count
    made = _function(definition.name, trace.graph, *described)
    if widened := under_autocast(trace.graph):
        made.under_autocast = _function(definition.name, widened, *described)
    return made


def _function(
    name: str,
    graph: Graph,
    parameters: Sequence[FusedParameter],
    out: str,
    result_count: int | None,
) -> Any:
    def arguments(dtypes: Sequence[object]) -> list[Argument]:
        return list(map(FusedParameter.argument, parameters, dtypes))

    def choose(dtypes: Sequence[object]) -> Any:
        unit = TranslationUnit()
        variant = unit.add(name, graph, arguments(dtypes))
        return compiled(name, unit, variant)

    def backward(dtypes: Sequence[object], wanted: Sequence[int]) -> Any:
        derived, made = derive(graph, arguments(dtypes), wanted), None
        if derived.graph:
            # A number keeps the type that the forward's annotation gave it.
            kinds = (None if each.is_array else each.dtype for each in derived.arguments)
            own = list(map(FusedParameter, derived.graph.inputs, kinds))
            count = len(derived.graph.outputs)
            made = _function(f"{name}_backward", derived.graph, own, "out", count)
        return runtime().fused.Backward(made, *derived[2:])

    identity = identity_of(graph, [each.annotated_kind for each in parameters])
    described = name, graph.inputs, out, result_count, identity, assigned_parameters(graph)
    return runtime().fused.Function(*described, choose, backward)


def compiled(name: str, unit: TranslationUnit, variant: TypedVariant) -> Any:
    """Compile a variant's kernels, and return it in the form that the run time takes."""
    return runtime().fused.variant(_kernels(name, unit.source, tuple(unit.kernels)), *variant)


@functools.cache
def _kernels(name: str, source: str, symbols: Sequence[str]) -> dict[str, object]:
    # The parameters are known, so this takes one of the two compilations that ``load`` needs.
    request = make_request(source=source)
    toolchain, options = request.find_toolchain(), replace(request.settings.options, rdc=False)
    with open_stage() as stage:
        file = SourceFile(request.sources_in(stage)[0], f"{name}()")
        target = Target("fused", Kind.FATBIN, f"{file.name}.fatbin", (file,), options)
        build([target], toolchain, stage, request.settings)
        code = Path(stage.path(target.output)).read_bytes()
    launcher, unchecked = runtime().launcher, runtime().layouts.struct(0)
    image = launcher.Image(code, ", ".join(toolchain.archs.names))
    return {each: launcher.Kernel(image, each.encode(), name, unchecked) for each in symbols}
