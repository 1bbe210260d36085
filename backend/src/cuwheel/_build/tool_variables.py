"""The variables under which a build runs the project's own tools: its generators and CMake."""

import contextlib
import os
import shutil
import sysconfig
from pathlib import Path

from cuwheel._settings.model import Settings
from cuwheel._toolchain import script_variables as scripts
from cuwheel._toolchain.archs import Archs
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel.errors import ProjectError, ToolchainError


def cuda_home_for(
    toolchain: Toolchain, settings: Settings, root: Path, scratch: Path
) -> Path | None:
    """Return the toolkit's folder as such tools expect it, if the build has a toolkit."""
    if toolchain.toolkit is None or not toolchain.toolkit.nvcc.exists():  # Headers may do.
        return None
    return scripts.home_for_scripts(toolchain.toolkit, settings, root, scratch)


def required_program(toolchain: Toolchain, name: str, user: str) -> str:
    """Find a build requirement's program, even in an environment that is not activated."""
    # First the program in the package, since its script would start a Python.
    folders = [str(package / "data/bin") for package in toolchain.python.package_folders(name)]
    folders += [toolchain.environment.get("PATH", os.defpath), sysconfig.get_path("scripts")]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        raise ToolchainError(
            f"{user} needs {name}, which is not installed",
            f"run `pip install {name}`, or build with isolation",
        )
    return path


def archs_for_tools(toolchain: Toolchain, settings: Settings) -> Archs:
    """Return the build's archs. One that compiles no GPU code by itself has not chosen any."""
    if toolchain.toolkit and not toolchain.archs.names:
        # A setting for the whole machine must not stop a project that has no use for it.
        with contextlib.suppress(ProjectError):
            return scripts.archs_by_settings(settings, toolchain.toolkit, toolchain.environment)
    return toolchain.archs


def tool_variables(toolchain: Toolchain, settings: Settings, home: Path | None) -> dict[str, str]:
    """Return the build's variables, with those that name the toolkit in ``home`` and the archs."""
    variables = dict(toolchain.environment)
    if home is None:
        return variables
    variables |= scripts.toolkit_variables(home, variables)
    variables["PATH"] = f"{home / 'bin'}{os.pathsep}{variables.get('PATH', os.defpath)}"
    archs = archs_for_tools(toolchain, settings)
    if archs.names:
        variables["CUDAARCHS"] = scripts.as_cmake_list(archs)
        variables["TORCH_CUDA_ARCH_LIST"] = scripts.as_torch_list(archs)
    return variables
