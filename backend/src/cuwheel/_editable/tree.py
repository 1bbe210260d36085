"""Put built files into the project's tree, and take out those that would stand in for them."""

import filecmp
import os
import shutil
import sysconfig
from collections.abc import Collection, Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from cuwheel._console.messages import say
from cuwheel._project import placed_files
from cuwheel._project.project import Project
from cuwheel._scan.source_rule import is_editable_binary, is_generated_package
from cuwheel.errors import ProjectError


def put(built: Path, destination: Path) -> None:
    """Copy a built file to its place, unless an equal one is there."""
    if destination.is_file() and filecmp.cmp(built, destination, shallow=False):
        return
    # By renaming, since a running process may have the old binary mapped.
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.{os.getpid()}")
    shutil.copyfile(built, partial)
    partial.chmod(0o755 if destination.suffix == ".so" or os.access(built, os.X_OK) else 0o644)
    partial.replace(destination)


def put_generated(project: Project, files: Mapping[Path, Path]) -> None:
    """Put generated files at their places, and take out those that are generated no more."""
    for destination, built in files.items():
        is_the_users = destination.exists() and not placed_files.is_placed(destination)
        if is_the_users and not filecmp.cmp(built, destination, shallow=False):
            raise ProjectError(
                f"{destination} is generated, and the tree has another file in that place",
                "delete or rename one of them",
            )
    by_folder: dict[Path, list[Path]] = {}
    for package in project.packages.values():
        for listing in package.rglob(placed_files.LIST_NAME):
            by_folder[listing.parent] = []
    for destination, built in files.items():
        if not destination.exists() or placed_files.is_placed(destination):
            put(built, destination)
            by_folder.setdefault(destination.parent, []).append(destination)
    for folder, placed in by_folder.items():
        for file in placed_files.placed_in(folder):
            if file not in placed:
                file.unlink()
        placed_files.note_placed(folder, placed)


def rivals_of(output: Path) -> list[Path]:
    """List the other binaries that this Python would import under the name of a built file."""
    stem = output.name.partition(".")[0]
    if output.name == "__init__.py":
        places = [output.with_suffix(""), output.parent]
    elif output.name.removeprefix(stem) in EXTENSION_SUFFIXES:
        places = [output.with_name(stem)]
    else:
        return []
    rivals = []
    for place in places:
        for suffix in EXTENSION_SUFFIXES:
            rivals.append(place.with_name(place.name + suffix))
    return [rival for rival in rivals if rival != output]


def remove_leftovers(project: Project, outputs: Collection[Path]) -> None:
    """Delete the binaries that would hide a new one, and those whose modules are gone.

    Python would still import a deleted module's binary, even in place of a new ``.py``.
    """
    for output in outputs:
        for rival in rivals_of(output):
            if rival.is_file() and rival not in outputs:
                if not is_editable_binary(rival):
                    say(f"cuwheel: removed {rival}, which another build left under that name")
                rival.unlink()
    modules = {project.place_in_tree(module.path) for module in project.modules}
    for folder in _folders(project):
        if is_generated_package(folder) and folder / "__init__.py" not in outputs:
            shutil.rmtree(folder)
            continue
        for path in folder.glob("*.so"):
            if path in outputs or not is_editable_binary(path):
                continue
            has_source = folder in modules or folder / path.name.partition(".")[0] in modules
            if not (has_source and _is_for_another_python(path)):
                path.unlink()
    _refuse_hiding_packages(project)


def _folders(project: Project) -> list[Path]:
    """List the packages and all below them, where a package that is gone may have left binaries."""
    folders = {project.layout.top_level}
    for package in project.packages.values():
        folders.add(package)
        for parent, inner, _ in os.walk(package):
            inner[:] = [name for name in inner if name.isidentifier() and name != "__pycache__"]
            folders.update(Path(parent, name) for name in inner)
    for folder in project.layout.top_level.glob("*/"):
        if is_generated_package(folder):
            folders.add(folder)
    existing = [folder for folder in folders if folder.is_dir()]
    return sorted(existing, reverse=True)  # Inner ones first, as a folder may be deleted.


def _refuse_hiding_packages(project: Project) -> None:
    for module in project.modules:
        folder = project.place_in_tree(module.path)
        if (folder / "__init__.py").is_file() and not is_generated_package(folder):
            raise ProjectError(
                f"the package {folder}/ would hide the module {module.name}", "rename one of them"
            )


def _is_for_another_python(binary: Path) -> bool:
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    return ".cpython-" in binary.name and not binary.name.endswith(suffix)
