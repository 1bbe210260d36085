"""``cuwheel doctor``: what a build would find, why, and whether it works."""

import argparse
import os
import platform
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

from cuwheel import __version__
from cuwheel._cli.project_options import add_project_arguments, config_settings
from cuwheel._console.progress import working
from cuwheel._engine.jobs import budget_for
from cuwheel._engine.stage import Stage, open_stage
from cuwheel._planner.configured_engine import engine_for
from cuwheel._planner.nvcc import nvcc_host_compiler
from cuwheel._planner.planner import plan_targets
from cuwheel._planner.target import Kind, SourceFile, Target
from cuwheel._settings.configuration import Configuration, read_pyproject
from cuwheel._settings.model import BuildOptions, Settings
from cuwheel._settings.values import CpuBuild
from cuwheel._toolchain import discovery, driver, host
from cuwheel._toolchain.driver_limit import driver_limit
from cuwheel._toolchain.parts import PARTS
from cuwheel._toolchain.toolchain import Toolchain, builds_on_linux, find_toolchain
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._torch.chosen_releases import installed_torch
from cuwheel.errors import ToolchainError

_TRIAL = b"""
__global__ void twice(float* values) { values[threadIdx.x] *= 2; }
void trial() { twice<<<1, 1>>>(nullptr); }
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Report on this machine, and compile a trial kernel."""
    configuration = Configuration(read_pyproject(args.project), config_settings(args))
    common = configuration.settings()
    request = common.cuda
    print(f"cuwheel {__version__}, Python {platform.python_version()} at {sys.executable}")
    print(f"jobs: {budget_for(common.jobs).steps}")
    _show_driver()
    limit = None if request else driver_limit()
    if limit:
        request = limit.request
    torch = installed_torch()
    if torch:
        built_for = "no CUDA"
        if torch.cuda:
            built_for = f"CUDA {torch.cuda}, whose major its extensions take"
        print(f"{torch} at {torch.folder}: {built_for}")
    chosen = discovery.find_toolkit(request)
    print("toolkits, in the order of the search:")
    for candidate in discovery.candidates(request):
        mark = "*" if chosen and candidate.toolkit == chosen else "-"
        print(f"  {mark} {candidate}")
    print(f"C++ compiler: {_host_compiler()}")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise ToolchainError("Python's headers are missing", "install python3-dev or its like")
    choice = common.cpu_build
    if torch and torch.other_vendor == "ROCm" and choice is not CpuBuild.ALWAYS:
        print("in use: no toolkit; PyTorch builds the GPU code of its extensions for ROCm")
        return 0
    if choice is CpuBuild.ALWAYS or (choice is CpuBuild.WITH_NO_TOOLKIT and not chosen):
        print(f'in use: no toolkit; with cuda = "{choice.value}" this is a CPU build')
        return 0
    toolkit = limit.require_toolkit() if limit else discovery.require_toolkit(request)
    _show_toolkit(toolkit)
    settings = configuration.settings(toolkit.major)
    toolchain = find_toolchain(settings, toolkit, for_torch=torch is not None)
    # The project's paths mean nothing to the trial.
    options = BuildOptions(nvcc_flags=settings.options.nvcc_flags)
    if builds_on_linux():
        _compile_trial(toolchain, settings, options)
    else:
        _have_setuptools_compile_trial(toolchain, settings, options)
    print(f"a trial kernel compiled and linked for {', '.join(toolchain.archs.names)}")
    return 0


def _host_compiler() -> str:
    if os.name == "nt":
        from cuwheel._setuptools.msvc import described_msvc

        return described_msvc()
    compiler = host.cxx_compiler(os.environ)
    return f"{compiler.path}, {compiler.family} {compiler.major}"


def _show_driver() -> None:
    version = driver.driver_version()
    if version:
        major, minor = version
        gpus = ", ".join(f"sm_{each}" for each in driver.gpu_capabilities()) or "none"
        print(f"driver: serves CUDA {major}.{minor}; GPUs: {gpus}")
    else:
        print("driver: none; wheels build without one, but kernels cannot run here")


def _show_toolkit(toolkit: Toolkit) -> None:
    print(f"in use: CUDA {toolkit.release}, the first that fits, from {toolkit.origin}")
    present = []
    for part in PARTS:
        if part.libraries and toolkit.library(part.libraries[0]):
            present.append(part.name)
    print(f"its libraries: {', '.join(present)}")
    for warning in discovery.variable_warnings(toolkit):
        print(f"warning: {warning}")
    served = driver.driver_version()
    if served and served[0] < toolkit.major:
        print(f"warning: this driver cannot run CUDA {toolkit.major} code; update it")


def _compile_trial(toolchain: Toolchain, settings: Settings, options: BuildOptions) -> None:
    with open_stage() as stage:
        compiler = nvcc_host_compiler(toolchain, options)
        print(f"nvcc's host compiler: {compiler.path}, {compiler.family} {compiler.major}")
        plan = plan_targets([_trial(stage, options)], toolchain, stage)
        with working("compiling a trial kernel"):
            # A cached result would prove nothing.
            engine_for(replace(settings, cache=False)).run(plan, quiet=not settings.verbose)


def _have_setuptools_compile_trial(
    toolchain: Toolchain, settings: Settings, options: BuildOptions
) -> None:
    from cuwheel._setuptools.other_systems import unlinked_stage
    from cuwheel._setuptools.target_builder import TargetBuilder

    with unlinked_stage(Path.cwd()) as stage:
        builder = TargetBuilder(replace(toolchain, by_setuptools=True), settings, stage)
        builder.build(_trial(stage, options))


def _trial(stage: Stage, options: BuildOptions) -> Target:
    source = SourceFile(stage.write("trial.cu", _TRIAL))
    return Target("trial", Kind.SHARED_LIBRARY, f"{source.name}.so", (source,), options)
