"""All that a build reads from the project, which the sdist must therefore hold."""

import os
import re
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

from cuwheel._core import source_rule
from cuwheel._core.flag_paths import PathRole, paths_in, paths_with_role
from cuwheel._core.settings.model import BuildOptions
from cuwheel._wheels.bindings.cython.source import read_cython_source
from cuwheel._wheels.project.project import Project
from cuwheel._wheels.project.shipping import INTERFACE_SUFFIXES, interface_files, is_source

# In C and in Cython. A match under `#if 0` only costs a needless file.
_INCLUDE = re.compile(rb"""(?:\binclude|\bextern[ \t]+from)[ \t]*["'<]+([^"'>\n\0]+)""")


def sdist_files(project: Project, pyproject: Mapping[str, Any]) -> set[Path]:
    """Return the files that the sdist needs, relative to the project's root."""
    root = project.root
    files = set(project.module_files)
    for package, own in project.files.items():
        files.update(interface_files(project, package))
        files.update(
            file for file in own if is_source(file) or source_rule.SOURCES_FOLDER in file.parts
        )
    # A listed source outside the packages usually includes the headers that lie beside it.
    owned = {file for own in project.files.values() for file in own}
    for folder in {file.parent for file in files - owned}:
        files.update(_headers_below(root, folder, whole=False))
    search_path = {folder for module in project.modules for folder in module.include_dirs}
    for options in _all_options(project):
        flags = (*options.cxx_flags, *options.nvcc_flags)
        search_path.update(map(Path, paths_with_role(flags, PathRole.HEADER_FOLDER)))
        search_path.update(map(Path, options.include_dirs))
        for folder_name in options.include_dirs:
            files.update(_headers_below(root, Path(folder_name), whole=True))
        files.update(_files_named_by(root, options))
    files = _with_included(root, files, {f for f in search_path if os.path.isdir(root / f)})
    files.update(_backend_files(root, pyproject.get("build-system", {})))
    inside = (Path(os.path.relpath(root / file, root)) for file in files)
    return {file for file in inside if file.parts[0] != ".."}


def _with_included(root: Path, files: Set[Path], search_path: Set[Path]) -> set[Path]:
    """Follow includes, which may have any ending and lead to any folder of the project."""
    found = {Path(os.path.normpath(root / file)) for file in files}
    pending = list(found)
    for file in pending:
        for name in map(os.fsdecode, _INCLUDE.findall(file.read_bytes())):
            for folder in (file.parent, *search_path):
                path = Path(os.path.normpath(root / folder / name))
                if path not in found and path.is_relative_to(root) and os.path.isfile(path):
                    found.add(path)
                    pending.append(path)
    return found


def _all_options(project: Project) -> Iterator[BuildOptions]:
    for major in (None, *project.configuration.majors):
        settings = project.configuration.settings(major)
        yield from (settings.options, *settings.modules.values())
    for own in project.files.values():
        for file in own:
            if file.suffix in (".pyx", ".pxd"):
                yield read_cython_source(project.root / file).options


def _headers_below(root: Path, folder: Path, whole: bool) -> Iterator[Path]:
    path = (root / folder).resolve()
    if not path.is_dir() or not path.is_relative_to(root.resolve()):
        return
    if path == root.resolve():
        # Below the root lie virtual environments and build folders.
        found: Iterator[Path] = (file for file in root.iterdir() if file.is_file())
        whole = False
    else:
        found = source_rule.files_below(root / folder)
    # Eigen and others have headers with no ending, so an include folder is taken whole.
    yield from (file for file in found if whole or file.suffix in INTERFACE_SUFFIXES)


def _files_named_by(root: Path, options: BuildOptions) -> Iterator[Path]:
    for found in paths_in((*options.cxx_flags, *options.nvcc_flags, *options.link_flags)):
        if os.path.isfile(root / found.path):
            yield Path(found.path)
    for folder in options.library_dirs:
        for name in options.libraries:
            yield from (root / folder).glob(f"lib{name}.*")


def _backend_files(root: Path, build_system: Mapping[str, Any]) -> Iterator[Path]:
    top = build_system.get("build-backend", "").partition(":")[0].partition(".")[0]
    for entry in build_system.get("backend-path", ()):
        folder = root / entry
        if folder.resolve() == root.resolve():
            yield from folder.glob(f"{top}.py")
            folder /= top
        if folder.is_dir():
            for file in source_rule.files_below(folder):
                if not file.parent.name.endswith(".egg-info"):
                    yield file
