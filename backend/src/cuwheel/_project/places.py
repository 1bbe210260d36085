"""What follows from the package that a module or a library is put into."""

import re
from pathlib import Path

from cuwheel._bindings.binding import Module
from cuwheel._bindings.shared_library import SharedLibrary
from cuwheel._project import causes
from cuwheel._project.layout import Packages, ProjectLayout
from cuwheel._scan import source_rule
from cuwheel.errors import ProjectError


def include_dirs_of(package: str, packages: Packages, rule_file: Path | None) -> tuple[Path, ...]:
    """List the folders that the source rule puts on the include path of a package's target."""
    folders: list[Path] = []
    while package:
        if folder := packages.get(package):
            own = [source_rule.sources_folder_of(rule_file)] if rule_file and not folders else []
            folders += [folder, folder / source_rule.SOURCES_FOLDER, *own, folder / "_include"]
        package = package.rpartition(".")[0]
    return tuple(folders)


def missing_package(root: Path, layout: ProjectLayout, target: Module) -> ProjectError | None:
    """Return the error for a target whose name leads into none of the project's packages."""
    # A library is not imported, so it may be libmy-core.so.
    name = re.sub(r"[\w+-]+$", "x", target.name) if target.binding is SharedLibrary else target.name
    if not all(part.isidentifier() for part in name.split(".")):
        raise ProjectError(
            f"{target.key}: Python cannot import this name", "use letters, digits and _, and dots"
        )
    if not target.package or target.package in layout.packages:
        return None
    cause = causes.why_no_package(root, layout, target.package)
    return ProjectError(f"{target.key}: there is no package {target.package}", cause)
