"""Tell a project's own build script which toolkit to use, by the variables that scripts read."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuwheel._core.console import warn
from cuwheel._core.settings.values import CudaRequest
from cuwheel._core.toolchain import cuda_home, discovery
from cuwheel._core.toolchain.toolkit import Toolkit

_HOMES = (
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_ROOT",
    "CUDAHOME",
    "CUDAToolkit_ROOT",
    "CUDA_TOOLKIT_ROOT_DIR",
)
_COMPILERS = ("CUDACXX", "NVCC")
_COMPILERS_IF_SET = ("CUDA_NVCC_EXECUTABLE", "PYTORCH_NVCC")
_NVCC_WORD = re.compile(r"(?<!\S)(?:\S*/)?nvcc(?!\S)")


@contextmanager
def cuda_variables(request: CudaRequest | None, hook: str, scratch: Path) -> Iterator[None]:
    """Set the variables for the length of one of setuptools' hooks."""
    toolkit = _toolkit(request, builds=hook in ("build_wheel", "build_editable"))
    if toolkit is None:
        yield
        return
    home = _home(toolkit, hook == "build_editable", scratch)
    ours = _variables(home)
    earlier = {name: os.environ.get(name) for name in ours}
    entry = f"{home / 'bin'}{os.pathsep}"
    os.environ.update(ours, PATH=entry + os.environ.get("PATH", os.defpath))
    try:
        yield
    finally:
        # What the script itself has set stays, and holds for the rule's modules too.
        os.environ["PATH"] = os.environ.get("PATH", os.defpath).replace(entry, "", 1)
        for name, value in earlier.items():
            if os.environ.get(name) == ours[name]:
                del os.environ[name]
                os.environ.update({} if value is None else {name: value})


def _toolkit(request: CudaRequest | None, builds: bool) -> Toolkit | None:
    """Find the toolkit. Only a build needs the one that was asked for."""
    if sys.platform != "linux":
        return None
    if request and builds:
        toolkit: Toolkit | None = discovery.require_toolkit(request)
    else:
        toolkit = discovery.find_toolkit(request)
    if toolkit and builds:
        for warning in discovery.variable_warnings(toolkit):
            warn(warning)
    if request and not toolkit:
        warn(f"no CUDA {request} toolkit was found, so the build script may see another one")
    return toolkit


def _home(toolkit: Toolkit, editable: bool, scratch: Path) -> Path:
    if cuda_home.is_cuda_home(toolkit):
        return toolkit.root
    from_pypi = toolkit.pypi_parts or toolkit.root.parent.name == "nvidia"
    if editable and from_pypi:  # The build environment goes, and the install stays.
        return cuda_home.make_cuda_home(toolkit, Path.cwd() / f"build/cuwheel-cu{toolkit.major}")
    try:
        return cuda_home.shared_cuda_home(toolkit)
    except OSError as error:
        warn(f"CUDA_HOME is a temporary folder, so a run path into it will not last: {error}")
        return cuda_home.make_cuda_home(toolkit, scratch / "cuda")


def _variables(home: Path) -> dict[str, str]:
    variables = dict.fromkeys(_HOMES, str(home))
    nvcc = str(home / "bin/nvcc")
    for name in (*_COMPILERS, *_COMPILERS_IF_SET):
        if command := os.environ.get(name, "").strip():
            # A launcher before it and flags after it stay.
            variables[name] = _NVCC_WORD.sub(lambda _: nvcc, command)
        elif name in _COMPILERS:
            variables[name] = nvcc
    return variables
