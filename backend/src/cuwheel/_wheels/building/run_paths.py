"""Where an extension looks for NVIDIA's shared libraries when it is imported."""

import os
import shutil
from pathlib import Path

from cuwheel._core.planner.link import shares_runtime, toolkit_libraries
from cuwheel._core.planner.target import Target
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.parts import part_with_library
from cuwheel._core.toolchain.toolchain import Toolchain

# A merge moves a build one folder down, or two where it has vendored libraries.
_MERGE_DEPTHS = (0, 1, 2)


def shared_libraries(toolchain: Toolchain, target: Target) -> dict[str, Path]:
    """Find NVIDIA's libraries that a target loads at import, by their names."""
    libraries = toolkit_libraries(toolchain, target.options)
    if toolchain.toolkit and shares_runtime(toolchain, target.options):
        libraries |= toolkit_libraries(toolchain, BuildOptions(libraries=("cudart",)))
    libraries.pop("cuda", None)  # The driver supplies it.
    return {name: path for name, path in libraries.items() if path.suffix != ".a"}


def wheel_run_paths(toolchain: Toolchain, target: Target) -> tuple[str, ...]:
    """Return the folders of NVIDIA's PyPI packages, relative to the installed extension."""
    folders: dict[str, None] = {}
    for name, path in shared_libraries(toolchain, target).items():
        if part := part_with_library(name):
            folders[part.pypi_folder(toolchain.require_toolkit().major)] = None
        elif path.parents[2].name == "nvidia":
            folders[f"nvidia/{path.parents[1].name}"] = None
    depth = target.name.count(".")
    return tuple(
        f"$ORIGIN/{'../' * (depth + deeper)}{folder}/lib"
        for deeper in _MERGE_DEPTHS
        for folder in folders
    )


def editable_run_paths(toolchain: Toolchain, target: Target, root: Path) -> tuple[str, ...]:
    """Return the toolkit's own folders.

    Those in the build environment go with it, so their libraries are kept in the project's build/.
    """
    from_pypi = [Path(entry, "nvidia").resolve() for entry in toolchain.python.import_path]
    libraries = shared_libraries(toolchain, target).values()
    folders = []
    for folder in dict.fromkeys(path.parent for path in libraries):
        if any(map(folder.is_relative_to, from_pypi)):
            kept = root / "build" / f"cuwheel-cu{toolchain.require_toolkit().major}-libraries"
            kept.mkdir(parents=True, exist_ok=True)
            for library in folder.glob("*.so*"):
                _keep(library, kept / library.name)
            folder = kept
        folders.append(str(folder))
    return tuple(folders)


def _keep(library: Path, copy: Path) -> None:
    copy.unlink(missing_ok=True)
    try:
        os.link(library, copy)
    except OSError:
        shutil.copy(library, copy)
