"""Where a binary looks for shared libraries when it is loaded."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from cuwheel._bindings.binding import BINARIES_DIR, BuildContext
from cuwheel._bindings.placeholders import SITE_DIR
from cuwheel._planner.link import shares_runtime, toolkit_libraries
from cuwheel._planner.target import Kind, Target
from cuwheel._project.project import Project
from cuwheel._settings.flag_paths import libraries_in
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.parts import pypi_library_dir
from cuwheel._toolchain.toolchain import Toolchain

# A merge moves a build one folder down, or two where it has vendored libraries.
_MERGE_DEPTHS = (0, 1, 2)

_INHERITED_RUN_PATH = BuildOptions(link_flags=("-Wl,--disable-new-dtags",))
"""Makes the run path a DT_RPATH, which unlike a DT_RUNPATH also serves the libraries' own needs.

Some of PyPI's have no run path, so NVRTC 13 would not find its builtins, nor cuSOLVERMg cuBLAS.
"""


def with_run_paths(target: Target, project: Project, build: BuildContext) -> Target:
    """Return the target, led to the project's own libraries, NVIDIA's and other packages'."""
    folders = [*target.run_paths, *_to_own_libraries(target, project, build.editable)]
    in_packages = list(_package_folders(target, build))
    if build.editable:
        folders += _beside_torch(build.toolchain, target)
        folders += _editable_run_paths(build.toolchain, target, project.root)
        folders += (str(real) for real, _ in in_packages)
    else:
        in_site = _pypi_folders(build.toolchain, target) + [name for _, name in in_packages]
        depth = _wheel_path(target).count("/")
        for deeper in _MERGE_DEPTHS:
            up = "../" * (depth + deeper)
            for folder in in_site:
                folders.append(f"$ORIGIN/{up}{folder}")
    if not folders:
        return target
    options = _INHERITED_RUN_PATH.extended(target.options)
    return replace(target, options=options, run_paths=tuple(dict.fromkeys(folders)))


def shared_libraries(toolchain: Toolchain, target: Target) -> dict[str, Path]:
    """Find NVIDIA's libraries that a target loads at import, by their names."""
    loaded = {}
    for name, path in _in_toolkit(toolchain, target).items():
        # The driver supplies libcuda, and whatever else the toolkit has only a stub of.
        if name != "cuda" and path.parent.name != "stubs" and path.suffix != ".a":
            loaded[name] = path
    return loaded


def _wheel_path(target: Target) -> str:
    return target.output.removeprefix(f"{BINARIES_DIR}/")


def _to_own_libraries(target: Target, project: Project, editable: bool) -> Iterator[str]:
    # An editable install may load from the tree, or from links that lie as in a wheel.
    places: list[Callable[[str], Path]] = [project.place_in_tree, Path] if editable else [Path]
    for place in places:
        start = place(_wheel_path(target)).parent
        for library in target.links:
            if library.kind is Kind.SHARED_LIBRARY and library.files:
                way = os.path.relpath(place(_wheel_path(library)).parent, start)
                yield "$ORIGIN" if way == "." else f"$ORIGIN/{way}"


def _package_folders(target: Target, build: BuildContext) -> Iterator[tuple[Path, str]]:
    """Yield each ``{site}`` folder of ``library-dirs``: where it is, and its name in any site."""
    sites = [Path(entry).resolve() for entry in build.toolchain.python.import_path]
    for name in target.options.library_dirs:
        if name.startswith(SITE_DIR):
            real = Path(build.stage.path(name)).resolve()
            inside = [real.relative_to(site) for site in sites if real.is_relative_to(site)]
            if inside:  # Where one site lies in another, the inner one counts.
                yield real, str(min(inside, key=lambda path: len(path.parts)))
            else:
                _, _, below_site = name.split("/", 2)  # The name is .cuwheel/site/...
                yield real, below_site


def _pypi_folders(toolchain: Toolchain, target: Target) -> list[str]:
    """List the folders in which NVIDIA's PyPI packages keep the target's libraries."""
    if toolchain.toolkit is None:
        return []
    in_toolkit = _in_toolkit(toolchain, target)
    folders: dict[str, None] = {}
    # By name, since PyPI's package serves at import wherever the linker found the library.
    for name in _linked_names(toolchain, target):
        path = in_toolkit.get(name)
        if path and path.suffix == ".a":
            continue
        folder = pypi_library_dir(name, toolchain.toolkit.major)
        if folder:
            folders[folder] = None
        elif path and path.match("nvidia/*/lib/*"):
            folders[f"nvidia/{path.parents[1].name}/lib"] = None
    return list(folders)


def _beside_torch(toolchain: Toolchain, target: Target) -> list[str]:
    """List the folders from which PyTorch takes the same libraries.

    A process loads only one of each name, and PyTorch may not run with the toolkit's.
    """
    if toolchain.torch is None:
        return []
    site = toolchain.torch.folder.parent
    return [str(site / name) for name in _pypi_folders(toolchain, target) if (site / name).is_dir()]


def _editable_run_paths(toolchain: Toolchain, target: Target, root: Path) -> tuple[str, ...]:
    """Return the toolkit's own folders.

    The frontend deletes the build environment, so libraries from there are kept under build/.
    """
    from_pypi = [Path(entry, "nvidia").resolve() for entry in toolchain.python.import_path]
    libraries = shared_libraries(toolchain, target).values()
    folders = []
    for folder in dict.fromkeys(path.parent for path in libraries):
        if any(folder.is_relative_to(nvidia) for nvidia in from_pypi):
            kept = root / "build" / f"cuwheel-cu{toolchain.require_toolkit().major}-libraries"
            kept.mkdir(parents=True, exist_ok=True)
            for library in folder.glob("*.so*"):
                _link_or_copy(library, kept / library.name)
            folder = kept
        folders.append(str(folder))
    return tuple(folders)


def _linked_names(toolchain: Toolchain, target: Target) -> tuple[str, ...]:
    """List the libraries in ``libraries``, those that flags name, and a shared runtime."""
    options = target.options
    flags = (*toolchain.flags_in("LDFLAGS"), *options.link_flags)
    names = [*options.libraries, *libraries_in(flags)]
    if shares_runtime(toolchain, options):
        names.append("cudart")
    return tuple(names)


def _in_toolkit(toolchain: Toolchain, target: Target) -> dict[str, Path]:
    return toolkit_libraries(toolchain, BuildOptions(libraries=_linked_names(toolchain, target)))


def _link_or_copy(library: Path, copy: Path) -> None:
    copy.unlink(missing_ok=True)
    try:
        os.link(library, copy)
    except OSError:
        shutil.copy(library, copy)
