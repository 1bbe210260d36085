"""A project's packages and the files that belong to each."""

from collections.abc import Iterator
from pathlib import Path

from cuwheel._project.layout import Packages
from cuwheel._scan.source_rule import SOURCES_FOLDER, files_below


def files_by_package(root: Path, packages: Packages) -> dict[str, list[Path]]:
    """List each package's files, with those of its plain subfolders, relative to the root."""
    kept = {name: folder for name, folder in packages.items() if not _in_sources_folder(name)}
    folders = {root / folder for folder in kept.values()}
    files = {}
    for name, folder in sorted(kept.items()):
        if (root / folder).is_dir():
            files[name] = [file.relative_to(root) for file in _own_files(root / folder, folders)]
    return files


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
