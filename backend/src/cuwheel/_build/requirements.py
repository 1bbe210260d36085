"""What a project needs in order to build: a toolkit or none, and which Python packages."""

import os
import re
import sys
from collections.abc import Iterable

from cuwheel._build.cpu_build import select_for_cpu
from cuwheel._build.other_systems.toolkit_headers import find_headers
from cuwheel._console.messages import say, warn
from cuwheel._project.project import Project
from cuwheel._settings.model import CPU, BuildOptions, Settings
from cuwheel._settings.values import CpuBuild, CudaRequest
from cuwheel._toolchain import discovery
from cuwheel._toolchain.driver_limit import DriverLimit, driver_limit
from cuwheel._toolchain.parts import (
    part_with_library,
    parts_with_libraries,
    pypi_requirements,
    static_part_with_library,
)
from cuwheel._toolchain.static_libraries import with_static_libraries
from cuwheel._toolchain.toolchain import builds_on_linux
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._torch.chosen_releases import (
    cuda_request,
    torch_build_requirements,
    torch_modules,
    torch_to_follow,
)
from cuwheel._torch.matching_toolkit import require_toolkit_because
from cuwheel._torch.requirement import requires_torch

_PYPI_COMPILER = ["nvcc", "nvvm", "crt", "cudart", "cccl"]
_FIRST_MAJOR_WITH_PYPI_NVCC = 13
_CMAKE, _NINJA, _PATCHELF = "cmake>=3.26", "ninja>=1.11", "patchelf>=0.14.5"


def asks_for_cuda(project: Project) -> bool:
    """Whether the project's settings or sources call for a CUDA toolkit."""
    settings = project.settings
    if project.configuration.mentions_cuda or project.has_device_code(settings):
        return True
    for name in foreign_libraries(settings):
        if part_with_library(name) or static_part_with_library(name):
            return True
    return False


def uses_torch(project: Project) -> bool:
    """Whether the project has a PyTorch module, or requires PyTorch to build or to run."""
    return bool(torch_modules(project)) or requires_torch(project.configuration.pyproject)


def needs_toolkit(project: Project) -> bool:
    """Whether the project cannot be built without one."""
    return project.settings.cpu_build is CpuBuild.NEVER and asks_for_cuda(project)


def is_for_rocm(project: Project) -> bool:
    """Whether its GPU code is built for AMD's GPUs, since the installed PyTorch is."""
    torch = torch_to_follow(project)
    if not torch or torch.other_vendor != "ROCm" or project.settings.cpu_build is CpuBuild.ALWAYS:
        return False
    return asks_for_cuda(project)


def is_built_by_setuptools(project: Project) -> bool:
    """Whether setuptools and PyTorch run its compilers, in place of the engine."""
    return not builds_on_linux() or is_for_rocm(project)


def _headers_will_do(project: Project) -> bool:
    """Whether a toolkit's headers are enough. On Windows and macOS, nvcc is often missing."""
    if builds_on_linux():
        return False
    needs_nvcc = project.has_device_code(project.settings) or torch_modules(project)
    return sys.platform == "darwin" or not needs_nvcc


def why_no_toolkit_is_wanted(project: Project) -> str:
    """Say why the build is for the CPU whatever toolkits there are, if it is."""
    choice = project.settings.cpu_build
    if choice is CpuBuild.ALWAYS:
        return 'cuda = "none"'
    if choice is CpuBuild.NEVER:
        return ""
    torch = torch_to_follow(project)
    return f"{torch} has no CUDA" if torch and not torch.cuda else ""


def choose_toolkit(project: Project) -> Toolkit | None:
    """Find the project's toolkit. One that needs none still gets one where found."""
    settings = project.settings
    if not project.builds_binaries or why_no_toolkit_is_wanted(project) or is_for_rocm(project):
        return None
    if _headers_will_do(project):
        return find_headers(project)
    request, limit = _request(project)
    torch = torch_to_follow(project)
    if not needs_toolkit(project):
        toolkit = discovery.find_toolkit(request)
    elif limit:
        toolkit = limit.require_toolkit()
    elif torch and torch.cuda:
        toolkit = require_toolkit_because(f"{torch} is built for CUDA {torch.cuda}", request)
    else:
        toolkit = discovery.require_toolkit(request)
    if toolkit and asks_for_cuda(project):
        if limit:
            say(f"cuwheel: the build is for CUDA {toolkit.major}, since {limit}")
        discovery.warn_of_variables(toolkit)
    elif settings.cpu_build is not CpuBuild.NEVER:
        for candidate in discovery.candidates(limit.request if limit else None):
            warn(f"passed over {candidate}")
        if limit and not toolkit:
            warn(f"{limit}: {limit.remedy}")
    if toolkit is None:
        return None
    libraries = linked_libraries(project.settings_for(toolkit).all_options())
    return with_static_libraries(toolkit, libraries, install=False)


def linked_libraries(tables: Iterable[BuildOptions]) -> set[str]:
    """List what some tables link, by ``libraries`` or by flags."""
    names: set[str] = set()
    for options in tables:
        names.update(options.linked)
    return names


def foreign_libraries(settings: Settings) -> set[str]:
    """List what the settings link, apart from the project's own shared libraries."""
    return linked_libraries(settings.all_options()) - settings.shared_libraries.keys()


def _request(project: Project) -> tuple[CudaRequest | None, DriverLimit | None]:
    """Return the CUDA to look for, and the driver's limit if that is what chose it."""
    request = cuda_request(project)
    if request:
        return request, None
    limit = driver_limit()
    if limit:
        return limit.request, limit
    return None, None


def build_requirements(project: Project, declared: Iterable[str]) -> list[str]:
    """List what ``[build-system] requires`` leaves out, without failing for want of a toolkit."""
    names = {_project_name(requirement) for requirement in declared}
    modules = project.compiled
    of_major: list[str] = []
    choice = project.settings.cpu_build
    if is_for_rocm(project):
        of_major = list(project.settings.build_requires)
    elif _headers_will_do(project):
        # The requirements of the major that is asked for may bring its headers.
        chosen = find_headers(project) or project.settings.cuda
        major = chosen.major if chosen else CPU
        of_major = list(project.configuration.settings(major).build_requires)
    elif _has_no_toolkit(project):
        settings = project.configuration.settings(CPU)
        of_major = list(settings.build_requires)
        if choice is not CpuBuild.NEVER:
            modules = select_for_cpu(project.for_major(CPU), settings).modules
    elif asks_for_cuda(project):
        of_major = _cuda_requirements(project)
    tools = {*torch_build_requirements(project), *_programs(project)}
    settings = project.settings
    for module in modules:
        tools.update(module.binding.requirements(module, project.root.joinpath, settings))
    return sorted(tool for tool in tools if _project_name(tool) not in names) + of_major


def _programs(project: Project) -> list[str]:
    """List the requirements that bring the programs which its build runs."""
    programs = []
    if project.cmake_cores:
        programs += [_CMAKE, _NINJA]
        if builds_on_linux():
            programs.append(_PATCHELF)
    if project.libraries and os.name == "nt":
        programs.append(_CMAKE)  # It lists the symbols that a DLL exports.
    if torch_modules(project) and is_built_by_setuptools(project):
        programs.append(_NINJA)
    return programs


def _has_no_toolkit(project: Project) -> bool:
    """Whether it is built with none. The search is spared where the answer changes nothing."""
    choice = project.settings.cpu_build
    if why_no_toolkit_is_wanted(project):
        return True
    may_matter = choice is not CpuBuild.NEVER or CPU in project.configuration.majors
    if not may_matter or needs_toolkit(project):
        return False
    request, _ = _request(project)
    return not discovery.find_toolkit(request)


def _cuda_requirements(project: Project) -> list[str]:
    """List the major's own requirements, and the parts of CUDA to take from PyPI."""
    request, _ = _request(project)
    toolkit = discovery.find_toolkit(request)
    request = request or discovery.DEFAULT_CUDA
    settings = project.configuration.settings(toolkit.major if toolkit else request.major)
    lacking = []
    for options in settings.all_options():
        # A -l flag does not count: only a name in `libraries` is looked up in PyPI's folders.
        for name in options.libraries:
            if name not in settings.shared_libraries and not (toolkit and toolkit.library(name)):
                lacking.append(name)
    extras = sorted(part.name for part in parts_with_libraries(lacking) if part.on_pypi)
    if toolkit is None:
        if request.major < _FIRST_MAJOR_WITH_PYPI_NVCC:
            return list(settings.build_requires)
        say(
            f"cuwheel: no CUDA {request} toolkit was found, so the build asks for NVIDIA's "
            f"compiler from PyPI; to keep one, {discovery.how_to_install(request)}"
        )
        extras = list(dict.fromkeys(_PYPI_COMPILER + extras))
    version = toolkit.release if toolkit else str(request)
    return [*settings.build_requires, *pypi_requirements(extras, version)]


def _project_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0].lower()
