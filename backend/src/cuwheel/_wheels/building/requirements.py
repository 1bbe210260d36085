"""What a project needs in order to build: a toolkit or none, and which Python packages."""

import re
from collections.abc import Iterable

from cuwheel._core.console import say, warn
from cuwheel._core.settings.model import Settings
from cuwheel._core.toolchain import discovery
from cuwheel._core.toolchain.parts import Part, part_with_library, pypi_requirements
from cuwheel._core.toolchain.toolkit import Toolkit
from cuwheel._wheels.project.project import Project

_PYPI_COMPILER = ["nvcc", "nvvm", "crt", "cudart", "cccl"]
_FIRST_MAJOR_WITH_PYPI_NVCC = 13


def needs_toolkit(project: Project) -> bool:
    """Whether the project cannot be built without a CUDA toolkit."""
    return (
        project.configuration.mentions_cuda
        or any(module.needs_nvcc for module in project.modules)
        or bool(_linked_parts(project.configuration.settings()))
    )


def choose_toolkit(project: Project) -> Toolkit | None:
    """Find the project's toolkit. One that needs none still gets one where found."""
    if not project.modules:
        return None
    request = project.configuration.settings().cuda
    if not needs_toolkit(project):
        return discovery.find_toolkit(request)
    toolkit = discovery.require_toolkit(request)
    for warning in discovery.variable_warnings(toolkit):
        warn(warning)
    return toolkit


def build_requirements(project: Project, declared: Iterable[str]) -> list[str]:
    """List what ``[build-system] requires`` leaves out, without failing for want of a toolkit."""
    names = {_project_name(requirement) for requirement in declared}
    tools = {tool for module in project.modules for tool in module.binding.requires}
    missing = sorted(tool for tool in tools if _project_name(tool) not in names)
    return missing + _cuda_requirements(project) if needs_toolkit(project) else missing


def _cuda_requirements(project: Project) -> list[str]:
    """List the major's own requirements, and the parts of CUDA to take from PyPI."""
    request = project.configuration.settings().cuda
    toolkit = discovery.find_toolkit(request)
    request = request or discovery.DEFAULT_CUDA
    settings = project.configuration.settings(toolkit.major if toolkit else request.major)
    linked = _linked_parts(settings)
    lacking = {part for name, part in linked.items() if not (toolkit and toolkit.library(name))}
    extras = sorted(part.name for part in lacking if part.on_pypi)
    if toolkit is None:
        if request.major < _FIRST_MAJOR_WITH_PYPI_NVCC:
            return list(settings.build_requires)
        say(
            f"cuwheel: no CUDA {request} toolkit was found, so the build asks for NVIDIA's "
            f"compiler from PyPI; `cuwheel toolkit install {request}` would keep one"
        )
        extras = list(dict.fromkeys(_PYPI_COMPILER + extras))
    version = toolkit.release if toolkit else str(request)
    return [*settings.build_requires, *pypi_requirements(extras, version)]


def _linked_parts(settings: Settings) -> dict[str, Part]:
    """Return the part of each of NVIDIA's libraries that the project links."""
    libraries = {n for o in (settings.options, *settings.modules.values()) for n in o.libraries}
    return {name: part for name in libraries if (part := part_with_library(name))}


def _project_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0].lower()
