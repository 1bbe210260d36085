"""The targets of sources that are compiled against PyTorch, and whose signatures are read."""

import os
from collections.abc import Sequence
from pathlib import Path

from cuwheel._kernels.core import (
    WORK_DIR,
    BuildOptions,
    Fallback,
    Kind,
    SourceFile,
    Stage,
    Target,
    Toolchain,
    cpp,
    digest_of,
    header_walk,
    is_device_code,
    nvcc_host_compiler,
    python_options,
    torch_options,
)
from cuwheel._kernels.pytorch import includes

EXTENSION = "_extension"


def unique_name(*sources: str) -> str:
    """Return a name for the targets and folders that belong to just these sources."""
    return f"torch-{digest_of(os.fsencode(os.pathsep.join(sources)))[:16]}"


def torch_sources(
    toolchain: Toolchain, stage: Stage, names: Sequence[str], given: BuildOptions
) -> tuple[SourceFile, ...]:
    """Return files that belong to no project, each with PyTorch's options and the given ones."""
    options = _with_torch(toolchain, stage, given)
    sources = []
    for name in names:
        own = BuildOptions()
        is_host_code = not name.endswith(".cu")
        if is_host_code and includes.needs_builder(Path(stage.path(name)), given.include_dirs):
            header = stage.write("torch-builder/registration.h", includes.REGISTRATION.read_bytes())
            own = BuildOptions(include_dirs=(os.path.dirname(header),), defines=("CUDA_KERNEL",))
        sources.append(SourceFile(name, options=options.extended(own)))
    return tuple(sources)


def kernel_options(
    toolchain: Toolchain, stage: Stage, given: BuildOptions, code: str
) -> BuildOptions:
    """Return the options for bare kernels whose ``code`` needs PyTorch's headers."""
    options = _with_torch(toolchain, stage, given)
    prelude = includes.kernel_prelude(code)
    if prelude:
        included = ("-include", stage.write("torch-implicit/kernels.h", prelude.encode()))
        return BuildOptions(nvcc_flags=included).extended(options)
    return options


def _with_torch(toolchain: Toolchain, stage: Stage, given: BuildOptions) -> BuildOptions:
    own = torch_options(toolchain.require_torch(), stage, EXTENSION)
    own = own.extended(BuildOptions(nvcc_flags=("--extended-lambda",)))  # As on the Hub.
    return own.extended(python_options(toolchain, stage)).extended(given)


def torch_objects(
    toolchain: Toolchain, stage: Stage, name: str, sources: Sequence[SourceFile]
) -> Target:
    """Return the sources' objects, compiled as ``load_inline`` would, with debug information."""
    files = tuple(_readable(toolchain, stage, source) for source in sources)
    return Target(name, Kind.OBJECTS, sources=files)


def debug_library(objects: Target, subject: str) -> Target:
    """Return the library that ``host_reader.read_host_code`` takes."""
    return Target(
        name=f"{objects.name}-debug",
        kind=Kind.DEBUG_LIBRARY,
        output=f"{WORK_DIR}/{objects.name}/debug.so",
        links=(objects,),
        shown_as=f"{subject} (signatures)",
    )


def _readable(toolchain: Toolchain, stage: Stage, source: SourceFile) -> SourceFile:
    """Give a source debug information, and ``load_inline``'s headers if its own will not do."""
    given = source.options or BuildOptions()
    cuda = is_device_code(source.name, given)
    options = given.extended(_debug_options(toolchain, given, cuda))
    # Under this macro, most of PyTorch's headers refuse to compile.
    is_stable = any(each.startswith("TORCH_TARGET_VERSION=") for each in given.defines)
    if source.name.endswith(".c") or is_stable:
        return source._replace(options=options)
    prelude = includes.full_prelude(cuda=cuda).encode()
    included = ("-include", stage.write(f"torch-implicit/{'cuda' if cuda else 'host'}.h", prelude))
    first = BuildOptions(nvcc_flags=included) if cuda else BuildOptions(cxx_flags=included)
    implicit = first.extended(options)

    folders = [Path(stage.path(folder)) for folder in given.include_dirs]
    texts = header_walk.texts_with_headers([Path(stage.path(source.name))], folders)
    text = "\n".join(cpp.without_comments(each) for each in texts.values())
    if "Tensor" in text and includes.mentions_torch(text) and not includes.includes_tensor(text):
        return source._replace(options=implicit)
    notice = f"trying {source.subject} with load_inline's implicit headers; its own gave"
    return source._replace(options=options, fallback=Fallback(implicit, notice))


def _debug_options(toolchain: Toolchain, given: BuildOptions, cuda: bool) -> BuildOptions:
    flags = ["-g", "-fno-lto"]
    compiler = nvcc_host_compiler(toolchain, given) if cuda else toolchain.cxx
    if compiler.family == "gcc" and not toolchain.debug:
        # Only the names of PyTorch's types are read. Their members would be megabytes.
        flags += ["-femit-struct-debug-baseonly", "-fno-var-tracking"]
    return BuildOptions(cxx_flags=tuple(flags))
