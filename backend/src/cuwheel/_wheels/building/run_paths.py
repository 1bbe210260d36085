"""Where an extension looks for NVIDIA's shared libraries when it is imported."""

import os
import shutil
from pathlib import Path

from cuwheel._core.planner.link import shares_runtime, toolkit_libraries
from cuwheel._core.planner.target import Target
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.parts import pypi_folder_of
from cuwheel._core.toolchain.toolchain import Toolchain

# A merge moves a build one folder down, or two where it has vendored libraries.
_MERGE_DEPTHS = (0, 1, 2)

INHERITED_RUN_PATH = BuildOptions(link_flags=("-Wl,--disable-new-dtags",))
"""Makes the run path a DT_RPATH, which unlike a DT_RUNPATH also serves the libraries' own needs.

Some of PyPI's have no run path, so NVRTC 13 would not find its builtins, nor cuSOLVERMg cuBLAS.
"""


def shared_libraries(toolchain: Toolchain, target: Target) -> dict[str, Path]:
    """Find NVIDIA's libraries that a target loads at import, by their names."""
    libraries = _in_toolkit(toolchain, target).items()
    return {name: path for name, path in libraries if _is_loaded_from_there(name, path)}


def wheel_run_paths(toolchain: Toolchain, target: Target) -> tuple[str, ...]:
    """Return the folders of NVIDIA's PyPI packages, relative to the installed extension."""
    if toolchain.toolkit is None:
        return ()
    in_toolkit = _in_toolkit(toolchain, target)
    folders: dict[str, None] = {}
    # By name, since PyPI's package serves at import wherever the linker found the library.
    for name in _linked_names(toolchain, target):
        path = in_toolkit.get(name)
        if path and path.suffix == ".a":
            continue
        if folder := pypi_folder_of(name, toolchain.toolkit.major):
            folders[folder] = None
        elif path and path.match("nvidia/*/lib/*"):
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


def _linked_names(toolchain: Toolchain, target: Target) -> tuple[str, ...]:
    """List the libraries in ``libraries``, those that flags name, and a shared runtime."""
    options = target.options
    flags = (*toolchain.flags_in("LDFLAGS"), *options.link_flags)
    names = [*options.libraries, *(flag[2:] for flag in flags if flag.startswith("-l"))]
    return (*names, "cudart") if shares_runtime(toolchain, options) else tuple(names)


def _in_toolkit(toolchain: Toolchain, target: Target) -> dict[str, Path]:
    return toolkit_libraries(toolchain, BuildOptions(libraries=_linked_names(toolchain, target)))


def _is_loaded_from_there(name: str, path: Path) -> bool:
    # The driver supplies libcuda, and whatever else the toolkit has only a stub of.
    return name != "cuda" and path.parent.name != "stubs" and path.suffix != ".a"


def _keep(library: Path, copy: Path) -> None:
    copy.unlink(missing_ok=True)
    try:
        os.link(library, copy)
    except OSError:
        shutil.copy(library, copy)
