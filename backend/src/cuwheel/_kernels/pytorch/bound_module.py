"""The steps that give a module of host functions its binding, for ``load`` and for wheels."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuwheel._kernels.core import (
    BuildOptions,
    Kind,
    Rank,
    Report,
    Runner,
    SourceFile,
    Stage,
    Step,
    Target,
    Toolchain,
    python_options,
    torch_options,
)
from cuwheel._kernels.generator_code import generator_code, require_pyelftools
from cuwheel._kernels.pytorch.binding_code import absent_functions, python_binding
from cuwheel._kernels.pytorch.binding_marks import chosen_by
from cuwheel._kernels.pytorch.functions import HostCode
from cuwheel._kernels.pytorch.torch_objects import EXTENSION, debug_library, torch_objects

_NATIVE = Path(__file__).with_name("native")


def with_generated_binding(
    module: Target,
    toolchain: Toolchain,
    stage: Stage,
    *,
    declaring: Sequence[str] = (),
    without_cuda: bool = False,
) -> Target:
    """Return an extension of the same sources, whose functions on tensors Python can call.

    Any ``declaring`` files choose the functions. ``without_cuda`` is for a module that will only
    ever meet a CPU build of PyTorch: it imports, and its calls of ``at::cuda`` raise.
    """
    objects = torch_objects(toolchain, stage, f"{module.name}+sources", module.sources)
    objects = replace(objects, after=module.after)
    debug = debug_library(objects, module.subject)
    bind = _bind_step(module, debug, declaring)
    binding, linker_script = bind.outputs

    native = stage.mount("torch-native", _NATIVE)
    own = torch_options(toolchain.require_torch(), stage, EXTENSION)
    own = own.extended(BuildOptions(include_dirs=(native,), cxx_flags=("-Og",)))
    own = own.extended(python_options(toolchain, stage))
    # It is the same for every module, and need not wait for the signatures.
    conversions = SourceFile(f"{native}/conversions.cpp", options=own, rank=Rank.LONG_COMPILE)
    options = module.options
    if without_cuda:
        options = options.extended(BuildOptions(link_flags=(linker_script,)))
    return replace(
        module,
        sources=(SourceFile(binding, f"{module.subject} (binding)", own),),
        options=options,
        links=(
            objects,
            Target("torch-conversions", Kind.OBJECTS, sources=(conversions,)),
            *module.links,
        ),
        needs=(debug,),
        generators=(bind,),
    )


def host_code_in(stage: Stage, library: Target) -> HostCode:
    """Read the host functions of a debug library that has been built."""
    require_pyelftools()
    # Not at the top, so that a cached build does not pay for this import.
    from cuwheel._kernels.pytorch.host_reader import read_host_code

    return read_host_code(stage.path(library.output), stage.path(library.symbols))


def _bind_step(module: Target, library: Target, declaring: Sequence[str]) -> Step:
    """Return the step that writes the binding, and the linker script for a CPU build."""
    name = module.name.rpartition(".")[2]

    def perform(step: Step, runner: Runner) -> Report:
        stage = runner.stage
        code = host_code_in(stage, library)
        subject = module.subject
        warning = ""
        if declaring:
            declared = "\n".join(stage.read_text(file) for file in declaring)
            code, warning = chosen_by(declared, code)
            subject = Path(declaring[0]).name
        binding, linker_script = step.outputs
        Path(stage.path(binding)).write_text(python_binding(code, name, subject), "utf-8")
        Path(stage.path(linker_script)).write_text(absent_functions(code), "utf-8")
        return Report(f"warning: {warning}\n" if warning else "")

    work = os.path.dirname(library.output)
    return Step(
        tool="bind",
        subject=module.subject,
        command=("bind", name),
        perform=perform,
        inputs=(library.output, library.symbols, *declaring),
        outputs=(f"{work}/binding.cpp", f"{work}/absent.ld"),
        code=generator_code(),
    )
