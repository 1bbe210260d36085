"""The Python files and the data that generators and CMake write for the wheel."""

import os
from collections.abc import Iterator
from pathlib import Path

from cuwheel._project import shipping
from cuwheel._project.project import Project
from cuwheel._scan import source_rule

WRITTEN_IN_TREE = "written"
"""The stage's folder for copies of what a generator has written into the tree."""

_FOR_COMPILERS = (*source_rule.HEADER_SUFFIXES, ".pxd", ".pxi", ".o", ".a")

Signatures = dict[Path, tuple[int, int, int]]


def files_in_packages(project: Project, folder: Path) -> Iterator[str]:
    """Yield the files that lie under a package's name in a folder, and are for no compiler."""
    for file in source_rule.files_below(folder):
        path = file.relative_to(folder)
        packages = {".".join(parent.parts) for parent in path.parents}
        is_input = file.suffix in _FOR_COMPILERS or not shipping.is_data(path)
        if packages & project.packages.keys() and not is_input:
            yield path.as_posix()


def signatures_in_packages(project: Project) -> Signatures:
    """Note the state of the packages' files, to tell later which of them a generator wrote."""
    signatures = {}
    for name, folder in project.packages.items():
        outer = project.packages.get(name.rpartition(".")[0])
        is_listed_with_outer = outer == folder.parent
        if is_listed_with_outer or not (project.root / folder).is_dir():
            continue
        for file in source_rule.files_below(project.root / folder):
            status = file.stat()
            path = Path(os.path.relpath(file, project.root))
            signatures[path] = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return signatures


def written_into_packages(project: Project, before: Signatures) -> dict[str, Path]:
    """Return the Python files and the data that have been written since, by their wheel's paths.

    setuptools may have passed by already, and would then ship none, or the last build's.
    """
    now = signatures_in_packages(project)
    changed = [file for file in now if now[file] != before.get(file)]
    data = project.layout.named_as_data(project.root) if changed else set()
    package_of = {folder: name for name, folder in project.packages.items()}
    files = {}
    for file in changed:
        if file.suffix == ".py" or file in data:
            innermost = next(parent for parent in file.parents if parent in package_of)
            path = Path(*package_of[innermost].split("."), file.relative_to(innermost))
            files[path.as_posix()] = project.root / file
    return files
