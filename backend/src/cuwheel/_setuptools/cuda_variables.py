"""Tell a project's own build script which toolkit to use, by the variables that scripts read."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuwheel._console.messages import say, warn
from cuwheel._settings.model import Settings
from cuwheel._settings.values import CudaRequest
from cuwheel._setuptools.session import Session
from cuwheel._toolchain import cuda_home, discovery
from cuwheel._toolchain.driver_limit import DriverLimit, driver_limit
from cuwheel._toolchain.toolkit import Toolkit

NVCC_WRAPPER = "cuwheel-nvcc-wrapper"
"""A release puts this program on ``PATH``. It is given nvcc's path, and then nvcc's arguments."""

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
_SCRIPTS = ("setup.py", "CMakeLists.txt", "Makefile", "meson.build")
_CUDA_WORD = re.compile(rb"(?<![a-z])cuda|nvcc", re.IGNORECASE)
_NVCC_WORD = re.compile(r"(?<!\S)(?:\S*/)?nvcc(?!\S)")


@contextmanager
def cuda_variables(session: Session, hook: str) -> Iterator[None]:
    """Set the variables for the length of one of setuptools' hooks."""
    settings, scratch = session.configuration.settings(), session.scratch
    toolkit = _toolkit(settings.cuda, builds=hook in ("build_wheel", "build_editable"))
    if toolkit is None:
        yield
        return
    home = _home(toolkit, settings, hook == "build_editable", scratch)
    wrapper = shutil.which(NVCC_WRAPPER) if session.is_for_release else None
    if wrapper:
        home = _wrapped_home(home, wrapper, scratch / "wrapped-cuda")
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
            if os.environ.get(name) != ours[name]:
                continue
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _toolkit(request: CudaRequest | None, builds: bool) -> Toolkit | None:
    """Find the toolkit. Only a build needs the one that was asked for."""
    if sys.platform != "linux":
        return None
    limit = None if request else driver_limit()
    if limit:
        toolkit = _toolkit_within(limit, builds)
    elif request and builds:
        toolkit = discovery.require_toolkit(request)
    else:
        toolkit = discovery.find_toolkit(request)
    if toolkit and builds:
        for warning in discovery.variable_warnings(toolkit):
            warn(warning)
    if request and not toolkit:
        warn(f"no CUDA {request} toolkit was found, so the build script may see another one")
    return toolkit


def _toolkit_within(limit: DriverLimit, builds: bool) -> Toolkit | None:
    """Find a toolkit that the driver runs. A script that is given none may find a newer one."""
    toolkit = discovery.find_toolkit(limit.request)
    if not (builds and _shows_cuda(Path.cwd())):
        return toolkit
    if toolkit:
        say(f"cuwheel: the build script gets CUDA {toolkit.major}, since {limit}")
        return toolkit
    return limit.require_toolkit() if discovery.find_toolkit(None) else None


def _shows_cuda(root: Path) -> bool:
    """Whether the project has a ``.cu`` file, or a build script that speaks of CUDA."""
    for folder, inner, files in os.walk(root):
        if "pyvenv.cfg" in files or "conda-meta" in inner:  # An environment, not the project.
            inner.clear()
            continue
        inner[:] = [name for name in inner if not name.startswith(".")]
        for name in files:
            path = Path(folder, name)
            if path.suffix == ".cu":
                return True
            if name in _SCRIPTS and path.is_file() and _CUDA_WORD.search(path.read_bytes()):
                return True
    return False


def _wrapped_home(home: Path, wrapper: str, twin: Path) -> Path:
    """Return a twin of the toolkit's folder, whose nvcc is started through the wrapper."""
    (twin / "bin").mkdir(parents=True)
    for entry in (*home.glob("*"), *home.glob("bin/*")):
        name = entry.relative_to(home).as_posix()
        if name not in ("bin", "bin/nvcc"):
            (twin / name).symlink_to(entry)
    command = shlex.join([wrapper, str(home / "bin/nvcc")])
    (twin / "bin/nvcc").write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    (twin / "bin/nvcc").chmod(0o755)
    return twin


def _home(toolkit: Toolkit, settings: Settings, editable: bool, scratch: Path) -> Path:
    if cuda_home.is_cuda_home(toolkit):
        return toolkit.root
    from_pypi = toolkit.pypi_parts or toolkit.root.parent.name == "nvidia"
    if editable and from_pypi:  # The build environment goes, and the install stays.
        return cuda_home.make_cuda_home(toolkit, Path.cwd() / f"build/cuwheel-cu{toolkit.major}")
    try:
        return cuda_home.shared_cuda_home(toolkit, settings, Path.cwd())
    except OSError as error:
        warn(f"CUDA_HOME is a temporary folder, so a run path into it will not last: {error}")
        return cuda_home.make_cuda_home(toolkit, scratch / "cuda")


def _variables(home: Path) -> dict[str, str]:
    variables = dict.fromkeys(_HOMES, str(home))
    nvcc = str(home / "bin/nvcc")
    for name in (*_COMPILERS, *_COMPILERS_IF_SET):
        command = os.environ.get(name, "").strip()
        if command:
            # A launcher before it and flags after it stay.
            variables[name] = _NVCC_WORD.sub(lambda _: nvcc, command)
        elif name in _COMPILERS:
            variables[name] = nvcc
    return variables
