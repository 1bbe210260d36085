"""Choose the PyTorch releases that a project is built against."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from cuwheel._bindings.binding import Module
from cuwheel._console.messages import say
from cuwheel._project.project import Project
from cuwheel._settings.configuration import Configuration
from cuwheel._settings.values import CudaRequest, TorchRelease
from cuwheel._toolchain.python import running_python
from cuwheel._toolchain.toolchain import Toolchain, builds_on_linux
from cuwheel._torch.extension import Torch
from cuwheel._torch.installation import PyTorch, first_torch, kept_headers
from cuwheel._torch.matching_toolkit import request_beside, with_included_parts
from cuwheel._torch.outside_isolation import torch_outside_isolation, version_locked_by_uv
from cuwheel._torch.requirement import allowed_releases, allowed_versions, allows
from cuwheel.errors import ProjectError, ToolchainError

FOR_EVERY_MAJOR = "--cuwheel-torch"
"""In this config setting ``cuwheel build`` names its own PyTorch, which then serves each major."""


def torch_modules(project: Project) -> list[Module]:
    """List the modules and shared libraries that are compiled against PyTorch."""
    compiled = (*project.modules, *project.libraries)
    return [module for module in compiled if issubclass(module.binding, Torch)]


def installed_torch(project: Project | None = None) -> PyTorch | None:
    """Find the PyTorch of the build's environment, or else of the one that started the build."""
    return _search_once(project.configuration) if project else _search([])


# The search may start other Pythons, and a hook asks many times. Each hook has its own settings.
@functools.lru_cache(maxsize=4)
def _search_once(configuration: Configuration) -> PyTorch | None:
    named = configuration.private.get(FOR_EVERY_MAJOR)
    return _search([Path(named)] if named else [])


def _search(more_folders: Sequence[Path]) -> PyTorch | None:
    folders = [*running_python().package_folders("torch"), *more_folders]
    return first_torch(folders) or torch_outside_isolation()


def torch_to_follow(project: Project) -> PyTorch | None:
    """Return the PyTorch beside which the wheel must run, where the build is for just that one."""
    is_for_others = project.settings.torch or FOR_EVERY_MAJOR in project.configuration.private
    if not torch_modules(project) or (is_for_others and builds_on_linux()):
        return None
    return installed_torch(project)


def cuda_request(project: Project) -> CudaRequest | None:
    """Return the CUDA that the settings ask for, or else that of the PyTorch to follow."""
    asked = project.settings.cuda
    torch = torch_to_follow(project)
    if torch:
        elsewhere = f"; to build for another machine's, add -C torch={torch.release}"
        if not builds_on_linux():
            elsewhere = "; for both majors, build under a PyTorch for each and run `cuwheel merge`"
        return request_beside(torch.require_supported(), asked, elsewhere)
    return asked


def torch_build_requirements(project: Project) -> list[str]:
    """Ask the frontend for PyTorch, if the build has no other way to its headers."""
    has_headers = project.settings.torch and builds_on_linux()
    if not torch_modules(project) or has_headers or installed_torch(project):
        return []
    locked = version_locked_by_uv()
    if locked:
        return [f"torch=={locked}"]
    return [f"torch{declared_versions(project)}"]


def declared_versions(project: Project) -> SpecifierSet:
    """Return the versions of PyTorch that ``[project] dependencies`` allows."""
    lines = project.configuration.pyproject.get("project", {}).get("dependencies", ())
    return allowed_versions(map(str, lines)) or SpecifierSet()


def with_project_torch(toolchain: Toolchain, project: Project) -> Toolchain:
    """Add the installed PyTorch, or the releases that the ``torch`` setting names."""
    modules = torch_modules(project)
    if not modules:
        return toolchain
    allowed = declared_versions(project)
    installed = installed_torch(project)
    releases = project.settings.torch
    if toolchain.by_setuptools:
        torches = [_for_cpp_extension(installed, modules[0], toolchain, releases)]
    elif releases:
        torches = [_headers(each, installed, toolchain.machine, allowed) for each in releases]
    elif installed:
        torches = [installed.require_supported()]
    else:
        raise ToolchainError(
            f"{modules[0].name} is a PyTorch extension, and PyTorch is not installed",
            "install the one that it will run with, or name a release with -C torch=2.12",
        )
    settings = project.settings
    if not all(Torch.use_in(each, project.root.joinpath, settings).is_stable for each in modules):
        _compare_with_requirement(torches, allowed, toolchain)
    return with_torches(toolchain, torches, allowed)


def with_torches(toolchain: Toolchain, torches: list[PyTorch], allowed: SpecifierSet) -> Toolchain:
    """Return the toolchain for these releases, of which the oldest is the first."""
    if len({torch.pybind11_abi for torch in torches}) > 1:
        torches = [torch._replace(among_other_pybind11s=True) for torch in torches]
    first, *later = torches
    toolkit = toolchain.toolkit
    releases = [first.release, *allowed_releases(allowed)]
    return replace(
        toolchain,
        toolkit=with_included_parts(toolkit, first) if toolkit else None,
        torch=first,
        later_torches=tuple(later),
        shares_gpu_code=bool(later) or toolchain.is_release,
        allowed_torches=(min(releases), max(releases)),
    )


def _for_cpp_extension(
    installed: PyTorch | None,
    module: Module,
    toolchain: Toolchain,
    releases: Sequence[TorchRelease],
) -> PyTorch:
    """Return the installed PyTorch, for a system where its ``cpp_extension`` does the build.

    ``cpp_extension`` cannot build for another release, nor for CUDA under a CPU build of PyTorch.
    """
    if installed is None or (releases and installed.release not in releases):
        named = f" {releases[-1]}" if releases else ""
        raise ToolchainError(
            f"on this system {module.name} is built by the installed PyTorch, and PyTorch{named} "
            "is not installed",
            "install it, and build with --no-build-isolation",
        )
    if toolchain.toolkit and toolchain.archs.names and not installed.cuda:
        raise ToolchainError(
            f"this project has device code, and {installed} has no CUDA",
            "install one for CUDA from PyTorch's own index, and build with --no-build-isolation",
        )
    return installed.require_supported()


def _compare_with_requirement(
    torches: list[PyTorch], allowed: SpecifierSet, toolchain: Toolchain
) -> None:
    """Refuse a wheel that pip would install with another PyTorch, and say if it holds only some."""
    outside = [torch for torch in torches if not allows(allowed, torch.release)]
    if outside:
        raise ProjectError(
            f"the project asks for torch{allowed}, so a wheel for {outside[0]} could never load",
            "widen the requirement, install a PyTorch that it allows, or name one with -C torch=",
        )
    if len(allowed_releases(allowed)) > len(torches):
        held = ", ".join(str(torch.release) for torch in torches)
        line = f"cuwheel: this wheel is for PyTorch {held} alone, though the project allows more"
        say(line if toolchain.by_setuptools else f"{line}; `cuwheel release` makes one to publish")


def _headers(
    release: TorchRelease, installed: PyTorch | None, machine: str, allowed: SpecifierSet
) -> PyTorch:
    """Return a PyTorch with a release's headers: the installed one, or else one that is kept."""
    if installed:
        is_a_release = not installed.is_snapshot and not installed.other_vendor
        if is_a_release and installed.release == release:
            return installed
    for versions in (allowed, SpecifierSet()):
        kept = kept_headers(release, machine, versions)
        if kept:
            return kept
    raise ToolchainError(
        f"the headers of PyTorch {release} are not here",
        f"run `cuwheel toolkit install --torch {release}`",
    )
