"""Tell other build tools the toolkit and the archs, by the variables that they read.

Those tools are a kept ``setup.py``, the ``generate`` commands and CMake.
"""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from cuwheel._console.messages import warn
from cuwheel._settings.model import Settings
from cuwheel._toolchain import cuda_home
from cuwheel._toolchain.archs import Archs, parse_archs
from cuwheel._toolchain.own_gpus import parse_gpus
from cuwheel._toolchain.toolkit import NVCC, Toolkit

NVCC_WRAPPER = "cuwheel-nvcc-wrapper"
"""A release has a program of this name. It is given nvcc's path, and then nvcc's arguments."""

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


def home_for_scripts(
    toolkit: Toolkit, settings: Settings, root: Path, scratch: Path, editable: bool = False
) -> Path:
    """Return a folder that shows the toolkit as ``/usr/local/cuda`` would."""
    if os.name == "nt" or cuda_home.is_cuda_home(toolkit):  # Few may make links on Windows.
        return toolkit.root
    from_pypi = toolkit.pypi_parts or toolkit.root.parent.name == "nvidia"
    if editable and from_pypi:  # The build environment goes, and the install stays.
        return cuda_home.make_cuda_home(toolkit, root / f"build/cuwheel-cu{toolkit.major}")
    try:
        return cuda_home.shared_cuda_home(toolkit, settings, root)
    except OSError as error:
        warn(f"CUDA_HOME is a temporary folder, so a run path into it will not last: {error}")
        return cuda_home.make_cuda_home(toolkit, scratch / "cuda")


def wrapped_home(home: Path, wrapper: str, twin: Path) -> Path:
    """Return a twin of the toolkit's folder, whose nvcc is started through a wrapper."""
    (twin / "bin").mkdir(parents=True)
    for entry in (*home.glob("*"), *home.glob("bin/*")):
        name = entry.relative_to(home).as_posix()
        if name not in ("bin", "bin/nvcc"):
            (twin / name).symlink_to(entry)
    command = shlex.join([wrapper, str(home / "bin/nvcc")])
    (twin / "bin/nvcc").write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    (twin / "bin/nvcc").chmod(0o755)
    return twin


def toolkit_variables(home: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that lead to a toolkit's folder, apart from ``PATH``."""
    variables = dict.fromkeys(_HOMES, str(home))
    nvcc = str(home / "bin" / NVCC)
    for name in (*_COMPILERS, *_COMPILERS_IF_SET):
        command = environment.get(name, "").strip()
        if command:
            # A launcher before it and flags after it stay.
            variables[name] = _NVCC_WORD.sub(lambda _: nvcc, command)
        elif name in _COMPILERS:
            variables[name] = nvcc
    return variables


def archs_by_settings(
    settings: Settings, toolkit: Toolkit, environment: Mapping[str, str]
) -> Archs:
    """Return the archs for a script, where no toolchain has chosen any yet."""
    gpus = parse_gpus(settings.gpus, "gpus") if settings.gpus else None
    if gpus:
        return gpus.narrowed(parse_archs(settings.archs or "all", toolkit, "archs"))
    for_cmake = environment.get("CUDAARCHS", "").strip()
    if for_cmake and not settings.archs:
        return parse_archs(for_cmake, toolkit, "CUDAARCHS")
    return parse_archs(settings.archs or "all-major", toolkit, "archs")


def as_cmake_list(archs: Archs) -> str:
    """Spell archs as ``CUDAARCHS`` takes them, such as ``80-real;90-real;90-virtual``."""
    machine = [f"{code}-real" for code in archs.machine]
    ptx = [f"{code}-virtual" for code in archs.ptx]
    return ";".join([*machine, *ptx])


def as_torch_list(archs: Archs) -> str:
    """Spell archs as ``TORCH_CUDA_ARCH_LIST`` takes them, such as ``8.0;9.0+PTX``."""
    words = []
    for code in dict.fromkeys((*archs.machine, *archs.ptx)):
        word = re.sub(r"(\d[af]?)$", r".\1", code)
        words.append(f"{word}+PTX" if code in archs.ptx else word)
    return ";".join(words)
