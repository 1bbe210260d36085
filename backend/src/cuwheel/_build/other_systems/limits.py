"""Refuse what only the engine can build, before anything is compiled."""

import os
import sys

from cuwheel._bindings.binding import Module, libraries_linked
from cuwheel._build.other_systems.toolkit_headers import no_headers_error
from cuwheel._project.project import Project
from cuwheel._settings.model import CPU
from cuwheel._settings.values import CpuBuild
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._torch.extension import Torch
from cuwheel.errors import ProjectError, ToolchainError


def refuse_impossible(project: Project, toolchain: Toolchain) -> None:
    """Raise for the first part of a project that this toolchain cannot build."""
    major = toolchain.settings_major
    project = project.for_major(major)
    settings = project.configuration.settings(major)
    is_cpu_build = major == CPU and settings.cpu_build is not CpuBuild.NEVER
    for module in project.compiled:
        if module.needs_nvcc(settings) and not is_cpu_build:
            _refuse_device_code(module, toolchain)
        linked = libraries_linked(module, project.libraries, settings)
        if linked and sys.platform == "darwin":
            raise ProjectError(
                f"{module.key}: it links {linked[0].name}, and on macOS cuwheel does not link a "
                "project's own libraries",
                "list that library's sources in this table",
            )
    for core in project.cmake_cores:
        if os.name != "nt" and not (is_cpu_build and core.table.without_cuda == "skip"):
            if toolchain.for_rocm:
                where = "for ROCm"
                remedy = "list its sources under `shared-libraries`"
            else:
                where = "on this system"
                remedy = f"move the table to [tool.cuwheel.linux.cmake.{core.name}]"
            raise ProjectError(f"{core.key}: cuwheel does not run CMake {where}", remedy)
    if major == CPU and settings.cuda and project.builds_binaries:
        raise no_headers_error(settings.cuda)


def _refuse_device_code(module: Module, toolchain: Toolchain) -> None:
    for_the_cpu = '`cuda = "none"` builds the rest for the CPU'
    if module.binding.always_cuda:
        raise ProjectError(
            f"{module.name} is a kernel module, which cuwheel builds for CUDA on Linux only",
            f"bind its kernels with pybind11, nanobind or Cython; {for_the_cpu}",
        )
    if toolchain.for_rocm:
        if not (module.binding.is_library or module.binding is Torch):
            raise ProjectError(
                f"{module.name} has device code, and only PyTorch modules are built for ROCm",
                f'set binding = "torch" under [{module.key}]; {for_the_cpu}',
            )
    elif toolchain.toolkit is None:
        raise ToolchainError(
            f"{module.name} has device code, and macOS has no nvcc",
            'with cuda = "optional", it is left out here',
        )
