"""Compile the sources as they are, to learn their operators and the headers that they read."""

import os
from pathlib import Path
from typing import NamedTuple

from cuwheel._core.engine.stage import Stage
from cuwheel._core.engine.step import Outcomes
from cuwheel._core.planner.nvcc import nvcc_host_compiler
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.toolchain import Toolchain
from cuwheel._kernel_tools.generator_code import require_pyelftools
from cuwheel._kernel_tools.handles.targets import signature_target
from cuwheel._kernel_tools.hub.host_binding import host_binding
from cuwheel._kernel_tools.hub.kernel_binding import kernel_binding
from cuwheel._kernel_tools.hub.schema import Registration
from cuwheel._kernel_tools.importing import build
from cuwheel._kernel_tools.pytorch.bound_module import host_code_in
from cuwheel._kernel_tools.pytorch.functions import no_function_error
from cuwheel._kernel_tools.pytorch.headers import texts_with_headers
from cuwheel._kernel_tools.pytorch.targets import (
    debug_library,
    torch_objects,
    torch_sources,
    unique_name,
)
from cuwheel._kernel_tools.request import Request
from cuwheel.errors import CompileError

# The builder passes this to every kernel.
BUILDER_OPTIONS = BuildOptions(nvcc_flags=("--expt-relaxed-constexpr",))


class Inspection(NamedTuple):
    """The operators of some sources, and the user's own headers that they include."""

    binding: Registration
    headers: list[Path]


def inspect_host_functions(
    toolchain: Toolchain, stage: Stage, request: Request, subject: str
) -> Inspection:
    """Compile sources whose host functions take tensors."""
    sources = request.sources_in(stage)
    files = torch_sources(toolchain, stage, sources, request.settings.options)
    objects = torch_objects(toolchain, stage, unique_name(*sources), files)
    library = debug_library(objects, subject)
    outcomes = build([library], toolchain, stage, request.settings)
    code = host_code_in(stage.path(library.output))
    if code.module_entry:
        raise CompileError(
            f"{subject} defines a Python module, which the kernel builder does not allow",
            "remove its PYBIND11_MODULE block: the export binds the functions itself",
        )
    if not code.functions:
        raise no_function_error(subject)
    return Inspection(
        host_binding(code.functions), _own_headers(toolchain, stage, request, outcomes)
    )


def inspect_kernels(
    toolchain: Toolchain, stage: Stage, request: Request, subject: str
) -> Inspection:
    """Compile sources of bare kernels."""
    require_pyelftools()
    from cuwheel._kernel_tools.handles.reader import read_images  # It imports pyelftools.

    sources = request.sources_in(stage)
    options = BUILDER_OPTIONS.extended(request.settings.options)
    targets = [signature_target(toolchain, unique_name(each), each, options) for each in sources]
    outcomes = build(targets, toolchain, stage, request.settings)
    texts = [stage.read_text(target.output) for target in targets]
    kernels = read_images(zip(sources, texts, texts, strict=True), subject)
    return Inspection(kernel_binding(kernels), _own_headers(toolchain, stage, request, outcomes))


def _own_headers(
    toolchain: Toolchain, stage: Stage, request: Request, outcomes: Outcomes
) -> list[Path]:
    """List the headers that the compiler read, and those that another arch or CUDA would read."""
    options = request.settings.options
    folders = [Path(folder) for folder in options.include_dirs]
    sources = {Path(stage.path(source)) for source in request.sources_in(stage)}
    read = (name for outcome in outcomes.values() for name in outcome.files_read)
    files = {Path(os.path.normpath(name)) for name in read if os.path.isabs(name)} - sources
    for source in sources:
        files |= texts_with_headers(source, folders).keys() - {source}
    system = nvcc_host_compiler(toolchain, options).include_dirs
    foreign = [Path(os.path.normpath(folder)) for folder in system]
    foreign += [toolchain.require_toolkit().root, stage.folder]
    if toolchain.torch:
        foreign.append(toolchain.torch.folder)
    return sorted(file for file in files if not any(map(file.is_relative_to, foreign)))
