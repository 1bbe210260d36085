"""The targets of sources that are compiled against PyTorch, and whose signatures are read."""

import os
from collections.abc import Sequence
from pathlib import Path

from cuwheel._core.engine.stage import WORK_DIR, Stage
from cuwheel._core.engine.store import digest_of
from cuwheel._core.planner.nvcc import nvcc_host_compiler
from cuwheel._core.planner.target import Fallback, Kind, SourceFile, Target
from cuwheel._core.planner.tools import python_options
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.toolchain import Toolchain
from cuwheel._kernel_tools.pytorch import headers
from cuwheel._kernel_tools.pytorch.installation import HALF_DEFINES

EXTENSION = "_extension"


def unique_name(*sources: str) -> str:
    """Return a name for the targets and folders that belong to just these sources."""
    return f"torch-{digest_of(os.fsencode(os.pathsep.join(sources)))[:16]}"


def torch_objects(
    toolchain: Toolchain, stage: Stage, sources: Sequence[str], options: BuildOptions
) -> Target:
    """Return the sources' objects, compiled as ``load_inline`` would, with debug information."""
    files = tuple(_source_file(toolchain, stage, source, options) for source in sources)
    return Target(unique_name(*sources), Kind.OBJECTS, sources=files)


def debug_library(objects: Target, subject: str) -> Target:
    """Return the library that ``reader.read_host_code`` takes."""
    return Target(
        name=f"{objects.name}-debug",
        kind=Kind.DEBUG_LIBRARY,
        output=f"{WORK_DIR}/{objects.name}/debug.so",
        links=(objects,),
        shown_as=f"{subject} (signatures)",
    )


def _source_file(
    toolchain: Toolchain, stage: Stage, source: str, given: BuildOptions
) -> SourceFile:
    """Try a source with lean headers wherever they may be enough, and then with all."""
    torch, work, cuda = toolchain.require_torch(), unique_name(source), source.endswith(".cu")
    common = torch.compile_options.extended(
        BuildOptions(
            include_dirs=(f"{WORK_DIR}/{work}",),
            defines=(f"TORCH_EXTENSION_NAME={EXTENSION}", *HALF_DEFINES),
        )
    ).extended(python_options(toolchain, stage))

    def with_prelude(name: str, prelude: str, own: BuildOptions) -> BuildOptions:
        stage.write(f"{work}/cuwheel_{name}.h", prelude.encode())
        included = ("-include", f"cuwheel_{name}.h")
        first = BuildOptions(nvcc_flags=included) if cuda else BuildOptions(cxx_flags=included)
        options = common.extended(first).extended(own).extended(given)
        return options.extended(_debug_options(toolchain, given, cuda))

    folders = [Path(stage.path(folder)) for folder in given.include_dirs]
    own_folders = [folder for folder in folders if not folder.is_relative_to(torch.folder)]
    text = "\n".join(headers.texts_with_headers(Path(stage.path(source)), own_folders).values())
    full = with_prelude("full", headers.full_prelude(cuda=cuda), BuildOptions())
    prelude = headers.lean_prelude(text, torch.include_dir) if headers.mentions_torch(text) else ""
    if prelude is None:
        return SourceFile(source, options=full)
    for name, content in headers.STAND_INS.items():
        stage.write(f"torch/stand-ins/{name}", content.encode())
    # The standard library's headers take a third longer as C++20.
    lean = BuildOptions(include_dirs=(f"{WORK_DIR}/torch/stand-ins",), cxx_flags=("-std=c++17",))
    notice = f"trying {Path(source).name} with all of PyTorch's headers; a few gave"
    return SourceFile(
        source, options=with_prelude("lean", prelude, lean), fallback=Fallback(full, notice)
    )


def _debug_options(toolchain: Toolchain, given: BuildOptions, cuda: bool) -> BuildOptions:
    flags = ["-g", "-fno-lto"]
    compiler = nvcc_host_compiler(toolchain, given) if cuda else toolchain.cxx
    if compiler.family == "gcc" and not toolchain.debug:
        # Only the names of PyTorch's types are read. Their members would be megabytes.
        flags += ["-femit-struct-debug-baseonly", "-fno-var-tracking"]
    return BuildOptions(cxx_flags=tuple(flags))
