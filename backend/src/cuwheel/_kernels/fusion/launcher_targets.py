"""The targets of fused functions: a kernel module's, with more C and Python to call them."""

from dataclasses import replace
from pathlib import Path

from cuwheel._kernels.core import BuildOptions, Stage, Target, Toolchain
from cuwheel._kernels.handles.kernel_module import kernel_module, kernel_runtime

_HERE = Path(__file__).parent
_EXTRA_C = (_HERE / "launcher" / "fused.c",)


def fused_module(
    toolchain: Toolchain,
    stage: Stage,
    folder: str,
    cuda: str,
    init: str,
    options: BuildOptions,
    after: tuple[str, ...],
) -> Target:
    """Return the module of a ``.fuse.py``, given its CUDA and its ``__init__.py``."""
    source = stage.write(f"fused/{folder}.fuse.cu", cuda.encode())
    kernels = kernel_module(
        toolchain, stage, folder, [source], options, extra_c=_EXTRA_C, after=after
    )
    files = {**kernels.files, f"{folder}/_handles.py": kernels.files[f"{folder}/__init__.py"]}
    return replace(kernels, files=files | _python_files(stage, folder, init))


def fused_runtime(toolchain: Toolchain, stage: Stage) -> Target:
    """Return a module with no kernel, which launches those that are compiled at run time."""
    runtime = kernel_runtime(toolchain, stage, "fused", _EXTRA_C)
    init = "from . import _fused as fused, _launcher as launcher, _runtime as layouts\n"
    return replace(runtime, files={**runtime.files, **_python_files(stage, "fused", init)})


def _python_files(stage: Stage, folder: str, init: str) -> dict[str, str]:
    contents = {"__init__.py": init.encode()}
    for file in sorted((_HERE / "runtime").glob("_[a-z]*.py")):
        contents[file.name] = file.read_bytes()
    files = {}
    for name, content in contents.items():
        files[f"{folder}/{name}"] = stage.write(f"fused/{folder}/{name}", content)
    return files
