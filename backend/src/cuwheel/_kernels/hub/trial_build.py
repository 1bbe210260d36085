"""Compile the sources as they are, to learn their operators and the headers that they read."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cuwheel._kernels.core import (
    BuildOptions,
    Outcomes,
    SourceFile,
    Stage,
    Target,
    Toolchain,
    build,
    header_walk,
    local_toolchain,
    nvcc_host_compiler,
    open_stage,
    warn,
)
from cuwheel._kernels.generator_code import require_pyelftools
from cuwheel._kernels.handles.kernel_module import signature_target
from cuwheel._kernels.hub.host_binding import host_binding
from cuwheel._kernels.hub.kernel_binding import kernel_binding
from cuwheel._kernels.hub.schema import STABLE_DEFINE, Registration
from cuwheel._kernels.pytorch.binding_marks import chosen_by
from cuwheel._kernels.pytorch.bound_module import host_code_in
from cuwheel._kernels.pytorch.forms import Form, own_code
from cuwheel._kernels.pytorch.functions import no_function_error
from cuwheel._kernels.pytorch.imported_torch import installation
from cuwheel._kernels.pytorch.includes import is_stable
from cuwheel._kernels.pytorch.torch_objects import (
    debug_library,
    kernel_options,
    torch_objects,
    torch_sources,
    unique_name,
)
from cuwheel._kernels.request import Request
from cuwheel.errors import CompileError

# The builder passes these to every kernel.
BUILDER_OPTIONS = BuildOptions(nvcc_flags=("--expt-relaxed-constexpr", "--extended-lambda"))


class Inspection(NamedTuple):
    """The operators of some sources, the user's own headers, and how they were compiled."""

    binding: Registration
    headers: list[Path]
    form: Form
    request: Request
    toolchain: Toolchain


def inspect_sources(form: Form, request: Request, subject: str, to_build: bool) -> Inspection:
    """Compile the sources in one form."""
    torch = installation() if to_build or form is not Form.KERNELS else None
    toolchain = local_toolchain(request.settings, torch, to_run_here=to_build)
    options, code = request.settings.options, own_code(request)
    # Sources that set TORCH_TARGET_VERSION themselves may need a later PyTorch than STABLE_ABI.
    has_target = "TORCH_TARGET_VERSION" in " ".join((code, *options.defines, *options.nvcc_flags))
    stable = form is Form.KERNELS or (is_stable(code) and not has_target)
    with open_stage() as stage:
        if form is Form.KERNELS:
            options = BUILDER_OPTIONS.extended(options)
        elif stable:
            options = options.extended(BuildOptions(defines=(STABLE_DEFINE,)))
        if form is Form.KERNELS_WITH_TORCH:
            options = kernel_options(toolchain, stage, options, code)
        read = _host_functions if form is Form.HOST_FUNCTIONS else _kernels
        binding, outcomes = read(toolchain, stage, request, options, subject)
        headers = _own_headers(toolchain, stage, request, outcomes)
    binding = binding._replace(stable_abi=stable and binding.stable_abi)
    return Inspection(binding, headers, form, request, toolchain)


def _host_functions(
    toolchain: Toolchain, stage: Stage, request: Request, options: BuildOptions, subject: str
) -> tuple[Registration, Outcomes]:
    """Compile sources whose host functions take tensors."""
    declaring = [str(file) for file in request.cpp_files]
    sources = request.sources_in(stage) + declaring
    files = torch_sources(toolchain, stage, sources, options)
    objects = torch_objects(toolchain, stage, unique_name(*sources), files)
    library = debug_library(objects, subject)
    outcomes = build([library], toolchain, stage, request.settings)
    code = host_code_in(stage, library)
    if code.module_entry:
        raise CompileError(
            f"{subject} defines a Python module, which the kernel builder does not allow",
            "remove its PYBIND11_MODULE block: the export binds the functions itself",
        )
    if declaring:
        code, warning = chosen_by("\n".join(stage.read_text(file) for file in declaring), code)
        if warning:
            warn(warning)
    if not code.functions:
        error = no_function_error(declaring[0] if declaring else subject)
        # After a NoHostFunctionError, in_its_form() would export the bare kernels. A source that
        # registers operators does not mean to offer those, so it gets a plain error.
        if code.registers_operators:
            raise CompileError(error.message, error.hint)
        raise error
    return host_binding(code.functions), outcomes


def _kernels(
    toolchain: Toolchain, stage: Stage, request: Request, options: BuildOptions, subject: str
) -> tuple[Registration, Outcomes]:
    """Compile sources of bare kernels."""
    require_pyelftools()
    from cuwheel._kernels.handles.reader import read_images  # It imports pyelftools.

    sources = request.sources_in(stage)
    debug = [signature_target(toolchain, unique_name(each), each, options) for each in sources]
    optimised = [_optimised(target, options) for target in debug]
    outcomes = build([*debug, *optimised], toolchain, stage, request.settings)
    units = []
    for source, for_types, for_writes in zip(sources, debug, optimised, strict=True):
        debug_ptx = stage.read_text(for_types.output)
        optimised_ptx = stage.read_text(for_writes.output)
        units.append((source, debug_ptx, optimised_ptx))
    return kernel_binding(read_images(units, subject)), outcomes


def _optimised(debug: Target, options: BuildOptions) -> Target:
    """Return the PTX without debug information, in which a kernel's writes can be followed."""
    return replace(
        debug,
        name=f"{debug.name}-optimised",
        output=f"{debug.output}.optimised.ptx",
        sources=(SourceFile(debug.sources[0].name),),
        options=replace(debug.options, nvcc_flags=options.nvcc_flags),
    )


def _own_headers(
    toolchain: Toolchain, stage: Stage, request: Request, outcomes: Outcomes
) -> list[Path]:
    """List the headers that the compiler read, and those that another arch or CUDA would read."""
    options = request.settings.options
    folders = [Path(folder) for folder in options.include_dirs]
    sources = {Path(stage.path(source)) for source in request.sources_in(stage)}
    sources.update(request.cpp_files)
    files = set(header_walk.texts_with_headers(sources, folders))
    for outcome in outcomes.values():
        for name in outcome.files_read:
            if os.path.isabs(name):
                files.add(Path(os.path.normpath(name)))
    system = nvcc_host_compiler(toolchain, options).include_dirs
    foreign = [Path(os.path.normpath(folder)) for folder in system]
    foreign += [toolchain.require_toolkit().root, stage.folder]
    if toolchain.torch:
        foreign.append(toolchain.torch.folder)
    own = []
    for file in sorted(files - sources):
        if not any(file.is_relative_to(folder) for folder in foreign):
            own.append(file)
    return own
