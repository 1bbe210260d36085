"""A project's packages and the files that belong to each."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cuwheel._core.source_rule import SOURCES_FOLDER, files_below

Packages = Mapping[str, Path]
"""Each package's dotted name and its folder, relative to the project's root."""


def plain_src_packages(root: Path, pyproject: Mapping[str, Any]) -> Packages | None:
    """Find the packages of a plain src layout without starting setuptools; else return None."""
    layout = pyproject.get("tool", {}).get("setuptools", {})
    if (
        "project" not in pyproject
        or not (root / "src").is_dir()
        or any((root / name).exists() for name in ("setup.py", "setup.cfg"))
        or "py-modules" in layout
        or layout.get("package-dir", {"": "src"}) != {"": "src"}
        or layout.get("packages") not in (None, {"find": {"where": ["src"]}})
    ):
        return None
    packages = {}
    for parent, folders, _ in os.walk(root / "src", followlinks=True):
        folders[:] = [name for name in folders if "." not in name and name != "__pycache__"]
        for name in folders:
            folder = Path(parent, name).relative_to(root)
            packages[".".join(folder.parts[1:])] = folder
    return packages


def files_by_package(root: Path, packages: Packages) -> dict[str, list[Path]]:
    """List each package's files, with those of its plain subfolders, relative to the root."""
    kept = {name: folder for name, folder in packages.items() if not _in_sources_folder(name)}
    folders = {root / folder for folder in kept.values()}
    return {
        name: [file.relative_to(root) for file in _own_files(root / folder, folders)]
        for name, folder in sorted(kept.items())
        if (root / folder).is_dir()
    }


def _in_sources_folder(package: str) -> bool:
    return SOURCES_FOLDER in package.split(".")[1:]


def _own_files(folder: Path, package_folders: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__" or path in package_folders:
            continue
        if path.is_file():
            yield path
        elif path.name == SOURCES_FOLDER:
            yield from files_below(path)
        # A folder with __init__.py that is not in the list is a package that the user left out.
        elif path.is_dir() and not (path / "__init__.py").exists() and not _is_loop(path):
            yield from _own_files(path, package_folders)


def _is_loop(folder: Path) -> bool:
    return folder.is_symlink() and folder.resolve() in [up.resolve() for up in folder.parents]
