"""Compile the sources as they are, to learn their operators and the headers that they read."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._core.engine.step import Outcomes, Step
from cuwheel._core.planner.compile import nvcc_call
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._kernel_tools.handles.build import require_pyelftools, signature_step
from cuwheel._kernel_tools.hub.host_binding import host_binding
from cuwheel._kernel_tools.hub.kernel_binding import kernel_binding
from cuwheel._kernel_tools.hub.schema import Registration
from cuwheel._kernel_tools.pytorch.compile import debug_link_step, object_step, work_folder
from cuwheel._kernel_tools.pytorch.extension import host_code_in
from cuwheel._kernel_tools.pytorch.functions import no_function_error
from cuwheel._kernel_tools.pytorch.headers import texts_with_headers
from cuwheel._kernel_tools.pytorch.installation import installation
from cuwheel.errors import CompileError

# The builder passes this to every kernel.
BUILDER_OPTIONS = BuildOptions(nvcc_flags=("--expt-relaxed-constexpr",))


class Inspection(NamedTuple):
    binding: Registration
    headers: list[Path]


def inspect_host_functions(
    workspace: Workspace, sources: Sequence[str], options: BuildOptions, subject: str
) -> Inspection:
    torch = installation()
    compiles = [object_step(workspace, torch, source, options) for source in sources]
    link = debug_link_step(workspace, [step.name for step in compiles], subject)
    outcomes = workspace.engine.run([*compiles, link], quiet=True)
    host_code = host_code_in(workspace, link.name)
    if host_code.module_entry:
        raise CompileError(
            f"{subject} defines a Python module, which the kernel builder does not allow",
            "remove its PYBIND11_MODULE block: the export binds the functions itself",
        )
    if not host_code.functions:
        raise no_function_error(subject)
    read = _files_read(compiles, outcomes)
    headers = _own_headers(workspace, sources, options, read, torch.folder)
    return Inspection(host_binding(host_code.functions), headers)


def inspect_kernels(
    workspace: Workspace, sources: Sequence[str], options: BuildOptions, subject: str
) -> Inspection:
    require_pyelftools()
    from cuwheel._kernel_tools.handles.reader import read_images

    options = BUILDER_OPTIONS.extended(options)
    compiles = [
        signature_step(workspace, source, f"{work_folder(source)}/debug.ptx", options)
        for source in sources
    ]
    outcomes = workspace.engine.run(compiles, quiet=True)
    texts = [
        Path(workspace.stage.path(step.name)).read_text("utf-8", "replace") for step in compiles
    ]
    kernels = read_images(zip(sources, texts, texts, strict=True), subject)
    headers = _own_headers(workspace, sources, options, _files_read(compiles, outcomes))
    return Inspection(kernel_binding(kernels), headers)


def _files_read(steps: Sequence[Step], outcomes: Outcomes) -> set[str]:
    return {name for step in steps for name in outcomes[step.name].files_read}


def _own_headers(
    workspace: Workspace,
    sources: Sequence[str],
    options: BuildOptions,
    read: Iterable[str],
    *installed: Path,
) -> list[Path]:
    """Those that the compiler read, and those that only another arch or CUDA would read."""
    folders = [Path(folder) for folder in options.include_dirs]
    paths = [Path(workspace.stage.path(source)) for source in sources]
    files = {Path(os.path.normpath(name)) for name in read if os.path.isabs(name)} - set(paths)
    for path in paths:
        files |= texts_with_headers(path, folders).keys() - {path}
    system = map(os.path.normpath, nvcc_call(workspace, options).host.include_dirs)
    foreign: list[str | Path] = [
        *system,
        *installed,
        workspace.toolkit.root,
        workspace.stage.folder,
    ]
    return sorted(file for file in files if not any(map(file.is_relative_to, foreign)))
