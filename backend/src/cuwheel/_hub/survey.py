"""Compile the sources as they are, to learn their operators and the headers that they read."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._engine.step import Outcomes, Step
from cuwheel._hub.binding import Binding
from cuwheel._hub.host_binding import host_binding
from cuwheel._hub.kernel_binding import kernel_binding
from cuwheel._kernels.build import require_pyelftools, signature_step
from cuwheel._project.settings import BuildOptions
from cuwheel._steps.compile import nvcc_call
from cuwheel._steps.workspace import Workspace
from cuwheel.errors import CompileError
from cuwheel.torch._compile import debug_link_step, object_step, work_folder
from cuwheel.torch._extension import survey_of
from cuwheel.torch._functions import no_function_error
from cuwheel.torch._headers import texts_with_headers
from cuwheel.torch._installation import installation

# The builder passes this to every kernel.
BUILDER_OPTIONS = BuildOptions(nvcc_flags=("--expt-relaxed-constexpr",))


class Found(NamedTuple):
    binding: Binding
    headers: list[Path]


def survey_host_functions(
    workspace: Workspace, sources: Sequence[str], options: BuildOptions, subject: str
) -> Found:
    torch = installation()
    compiles = [object_step(workspace, torch, source, options) for source in sources]
    link = debug_link_step(workspace, [step.name for step in compiles], subject)
    outcomes = workspace.engine.run([*compiles, link], quiet=True)
    survey = survey_of(workspace, link.name)
    if survey.module_entry:
        raise CompileError(
            f"{subject} defines a Python module, which the kernel builder does not allow",
            "remove its PYBIND11_MODULE block: the export binds the functions itself",
        )
    if not survey.functions:
        raise no_function_error(subject)
    read = _files_read(compiles, outcomes)
    headers = _own_headers(workspace, sources, options, read, torch.folder)
    return Found(host_binding(survey.functions), headers)


def survey_kernels(
    workspace: Workspace, sources: Sequence[str], options: BuildOptions, subject: str
) -> Found:
    require_pyelftools()
    from cuwheel._kernels.reader import read_images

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
    return Found(kernel_binding(kernels), headers)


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
