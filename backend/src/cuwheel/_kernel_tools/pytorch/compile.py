"""Steps that compile sources against PyTorch, with debug information for their signatures."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuwheel._core.console import say
from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.engine.step import Step, Trace
from cuwheel._core.engine.store import digest_of
from cuwheel._core.planner.compile import LINK_RANK, host_step, nvcc_call, nvcc_step
from cuwheel._core.planner.diagnosis import run_or_fail
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._kernel_tools.pytorch import headers
from cuwheel._kernel_tools.pytorch.installation import HALF_DEFINES, Installation
from cuwheel.errors import CompileError

EXTENSION = "_extension"


def work_folder(*sources: str) -> str:
    return f"{WORK_DIR}/torch/{digest_of(os.fsencode(os.pathsep.join(sources)))[:16]}"


def object_step(
    workspace: Workspace, torch: Installation, source: str, given: BuildOptions
) -> Step:
    """Compile as ``load_inline`` would, but with lean headers wherever they are enough."""
    stage, work, cuda = workspace.stage, work_folder(source), source.endswith(".cu")
    common = torch.compiling.extended(
        BuildOptions(
            include_dirs=(work, *workspace.python_include_dirs),
            defines=(f"TORCH_EXTENSION_NAME={EXTENSION}", *HALF_DEFINES),
        )
    )

    def compiling(name: str, prelude: str, own: BuildOptions) -> Step:
        stage.write(f"{work.removeprefix(f'{WORK_DIR}/')}/cuwheel_{name}.h", prelude.encode())
        included = ("-include", f"cuwheel_{name}.h")
        first = BuildOptions(nvcc_flags=included) if cuda else BuildOptions(cxx_flags=included)
        options = common.extended(first).extended(own).extended(given)
        options = options.extended(_debugging(workspace, given, cuda))
        make_step = nvcc_step if cuda else host_step
        return make_step(workspace, source, f"{work}/code.o", options, subject=Path(source).name)

    folders = [Path(stage.path(folder)) for folder in given.include_dirs]
    own_folders = [folder for folder in folders if not folder.is_relative_to(torch.folder)]
    text = "\n".join(headers.texts_with_headers(Path(stage.path(source)), own_folders).values())
    full = compiling("full", headers.full_prelude(cuda=cuda), BuildOptions())
    prelude = headers.lean_prelude(text, torch.include_dir) if headers.mentions_torch(text) else ""
    if prelude is None:
        return full
    for name, content in headers.STAND_INS.items():
        stage.write(f"torch/stand-ins/{name}", content.encode())
    # The standard library's headers take a third longer as C++20.
    lean = BuildOptions(include_dirs=(f"{WORK_DIR}/torch/stand-ins",), cxx_flags=("-std=c++17",))
    return _first_that_compiles(compiling("lean", prelude, lean), full)


def _debugging(workspace: Workspace, given: BuildOptions, cuda: bool) -> BuildOptions:
    compiler = nvcc_call(workspace, given).host if cuda else workspace.cxx
    # Only the names of PyTorch's types are read. Their members would be megabytes.
    brief = ("-femit-struct-debug-baseonly", "-fno-var-tracking")
    wanted = compiler.family == "gcc" and not workspace.settings.debug
    return BuildOptions(cxx_flags=("-g", "-fno-lto", *(brief if wanted else ())))


def _first_that_compiles(lean: Step, full: Step) -> Step:
    """One step, so that the cache remembers a source for which the lean headers fail."""

    def perform(_: Step, processes: Processes) -> Trace:
        try:
            return lean.perform(lean, processes)
        except CompileError as error:
            # If the fault is the source's own, its author need not wait to hear of it.
            cause = "".join(re.findall(r".*\berror\b.*", error.message)[:1])
            say(f"cuwheel: trying {lean.subject} with all of PyTorch's headers; a few gave {cause}")
            return full.perform(full, processes)

    command, inputs = (*lean.command, "or", *full.command), (*lean.inputs, *full.inputs)
    return replace(lean, command=command, inputs=inputs, perform=perform)


def debug_link_step(workspace: Workspace, objects: Sequence[str], subject: str) -> Step:
    """Outputs what ``read_host_code`` takes. The linker relocates DWARF far faster than Python."""
    output, compiler = f"{work_folder(*objects)}/debug.so", workspace.cxx
    return Step(
        tool="link",
        subject=f"{subject} (signatures)",
        command=(compiler.path, "-shared", "-nodefaultlibs", *objects, "-o", output),
        perform=lambda step, _: Trace(run_or_fail(workspace, step, step.command)),
        inputs=tuple(objects),
        outputs=(output,),
        context=workspace.host_context(compiler, ()),
        rank=LINK_RANK,
    )
