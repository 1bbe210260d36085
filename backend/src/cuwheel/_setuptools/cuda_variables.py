"""Tell a project's own build script which toolkit and archs to use."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cuwheel._console.messages import say, warn
from cuwheel._settings.values import CudaRequest
from cuwheel._setuptools.session import Session
from cuwheel._toolchain import discovery
from cuwheel._toolchain import script_variables as scripts
from cuwheel._toolchain.driver_limit import DriverLimit, driver_limit
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel.errors import ProjectError

_SCRIPTS = ("setup.py", "CMakeLists.txt", "Makefile", "meson.build")
_CUDA_WORD = re.compile(rb"(?<![a-z])cuda|nvcc", re.IGNORECASE)


@contextmanager
def cuda_variables(session: Session, hook: str) -> Iterator[None]:
    """Set the variables for the length of one of setuptools' hooks."""
    settings = session.configuration.settings()
    scratch = session.scratch
    builds = hook in ("build_wheel", "build_editable")
    editable = hook == "build_editable"
    toolkit = _toolkit(settings.cuda, builds)
    if toolkit is None:
        yield
        return
    home = scripts.home_for_scripts(toolkit, settings, session.root, scratch, editable)
    wrapper = shutil.which(scripts.NVCC_WRAPPER) if session.is_for_release else None
    if wrapper:
        home = scripts.wrapped_home(home, wrapper, scratch / "wrapped-cuda")
    archs = _arch_variables(session, toolkit) if builds else {}
    session.arch_variables = {name: (os.environ.get(name), archs[name]) for name in archs}
    ours = scripts.toolkit_variables(home, os.environ) | archs
    changes = {name: (os.environ.get(name), ours[name]) for name in ours}
    entry = f"{home / 'bin'}{os.pathsep}"
    os.environ.update(ours, PATH=entry + os.environ.get("PATH", os.defpath))
    try:
        yield
    finally:
        os.environ["PATH"] = os.environ.get("PATH", os.defpath).replace(entry, "", 1)
        _take_back(changes)


@contextmanager
def arch_variables_hidden(session: Session) -> Iterator[None]:
    """Take back the archs that were set for the script, or cuwheel takes them for the user's."""
    during = {name: os.environ[name] for name in session.arch_variables if name in os.environ}
    _take_back(session.arch_variables)
    try:
        yield
    finally:
        os.environ.update(during)


def _take_back(changes: Mapping[str, tuple[str | None, str]]) -> None:
    """Give variables their earlier values. What the script itself has set stays."""
    for name, (earlier, ours) in changes.items():
        if os.environ.get(name) != ours:
            continue
        if earlier is None:
            del os.environ[name]
        else:
            os.environ[name] = earlier


def _arch_variables(session: Session, toolkit: Toolkit) -> dict[str, str]:
    """Return the variables from which CMake and PyTorch's ``CUDAExtension`` take their archs."""
    configuration = session.configuration
    settings = configuration.settings(toolkit.major)
    try:
        archs = scripts.archs_by_settings(settings, toolkit, os.environ)
    except ProjectError:
        if _shows_cuda(session.root):
            raise
        return {}  # A setting for the whole machine must not stop a project with no use for it.
    variables = {"CUDAARCHS": scripts.as_cmake_list(archs)}
    # By itself PyTorch builds for this machine's GPUs, and a user's own list may narrow `archs`.
    is_asked_for = settings.gpus or configuration.overrides("archs") or session.is_for_release
    if is_asked_for or (settings.archs and not os.environ.get("TORCH_CUDA_ARCH_LIST")):
        variables["TORCH_CUDA_ARCH_LIST"] = scripts.as_torch_list(archs)
    return variables


def _toolkit(request: CudaRequest | None, builds: bool) -> Toolkit | None:
    """Find the toolkit. Only a hook that builds fails if the requested one is missing."""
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
        discovery.warn_of_variables(toolkit)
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
    if discovery.find_toolkit(None):  # There is only one that is too new, so this raises.
        return limit.require_toolkit()
    return None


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
