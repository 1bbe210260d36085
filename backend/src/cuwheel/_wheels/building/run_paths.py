"""Where an extension looks for NVIDIA's shared libraries when it is imported."""

import os
import shutil
import sys
from pathlib import Path

from cuwheel._core.planner.link import shares_runtime, toolkit_libraries
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.parts import part_with_library

# A merge moves a build one folder down, or two where it has vendored libraries.
_MERGE_DEPTHS = (0, 1, 2)


def shared_libraries(workspace: Workspace, options: BuildOptions) -> dict[str, Path]:
    libraries = toolkit_libraries(workspace, options)
    toolkit = workspace.optional_toolkit
    if toolkit and shares_runtime(workspace, options) and (runtime := toolkit.library("cudart")):
        libraries["cudart"] = runtime
    libraries.pop("cuda", None)  # The driver supplies it.
    return {name: path for name, path in libraries.items() if path.suffix != ".a"}


def wheel_run_paths(libraries: dict[str, Path], module_name: str, major: int) -> list[str]:
    """NVIDIA's PyPI packages, relative to the extension."""
    folders: dict[str, None] = {}
    for name, path in libraries.items():
        if part := part_with_library(name):
            folders[part.pypi_folder(major)] = None
        elif path.parents[2].name == "nvidia":
            folders[f"nvidia/{path.parents[1].name}"] = None
    depth = module_name.count(".")
    return [
        f"$ORIGIN/{'../' * (depth + deeper)}{folder}/lib"
        for deeper in _MERGE_DEPTHS
        for folder in folders
    ]


def editable_run_paths(libraries: dict[str, Path], root: Path, major: int) -> list[str]:
    """The toolkit's own folders. Those in the build environment go with it, so they are kept."""
    folders = []
    for folder in dict.fromkeys(path.parent for path in libraries.values()):
        if any(folder.is_relative_to(Path(entry, "nvidia").resolve()) for entry in sys.path):
            kept = root / "build" / f"cuwheel-cu{major}-libraries"
            kept.mkdir(parents=True, exist_ok=True)
            for library in folder.glob("*.so*"):
                _keep(library, kept / library.name)
            folder = kept
        folders.append(str(folder))
    return folders


def _keep(library: Path, copy: Path) -> None:
    copy.unlink(missing_ok=True)
    try:
        os.link(library, copy)
    except OSError:
        shutil.copy(library, copy)
