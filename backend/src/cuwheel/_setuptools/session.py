"""What one hook call shares with the setuptools commands that it runs.

A project's commands may write into the tree after setuptools has looked there, so a session can
look again, and tell what setuptools has missed.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheel._project.project import Project
from cuwheel._scan.source_rule import SOURCES_FOLDER, is_generated_package
from cuwheel._settings.configuration import Configuration

if TYPE_CHECKING:
    from cuwheel._build.own_reads import OwnReads
    from cuwheel._editable.inputs import Inputs


class ConfigurationRead(Exception):
    """Ends a hook that was called only to have setuptools read the configuration."""

    def __init__(self, project: Project) -> None:
        self.project = project


@dataclass
class Session:
    """The state of one call of a setuptools hook."""

    hook: str
    root: Path
    configuration: Configuration
    pyproject: Mapping[str, Any]
    scratch: Path
    read_only: bool
    may_write_sources: bool
    script_reads: "OwnReads | None" = None
    """Watches a build script until setuptools has the configuration, for an sdist."""
    is_for_release: bool = False
    arch_variables: dict[str, tuple[str | None, str]] = field(default_factory=dict)
    """The variables that tell a build script the archs, each with its earlier value and ours."""
    inputs: "Inputs | None" = None
    """Gathers what the build depends on, for an editable install that rebuilds."""
    placed: list[Path] = field(default_factory=list)
    """The files that an editable install has built into the tree."""
    project: Project = field(init=False)
    """Known once setuptools has read the configuration, as are the fields below."""
    distribution: Any = field(init=False)
    first_project: Project = field(init=False)
    """As it was before any command ran."""
    first_folders: set[Path] = field(default_factory=set)
    """The folders that could be packages, at that time."""

    def look_again(self) -> Project:
        """Return the project with whatever the commands have written so far."""
        if self.may_write_sources:
            self.project = Project(self.root, self.configuration, self.project.layout)
        return self.project


def possible_packages(project: Project) -> set[Path]:
    """List the folders in and beside the packages that setuptools could take for one."""
    folders: set[Path] = set()
    beside = {Path(), Path("src")}
    for package in project.packages.values():
        folders.update(package.glob("*/"))
        beside.add(package.parent)
    for parent in beside:
        folders.update(file.parent for file in parent.glob("*/__init__.py"))
    possible = set()
    for folder in folders:
        if folder.name not in ("__pycache__", SOURCES_FOLDER) and not is_generated_package(folder):
            possible.add(folder)
    return possible


def wheel_lacks_files(distribution: Any, before: Project, now: Project) -> bool:
    """Whether a file that ships was written too late for ``build_py`` to copy it."""
    new = now.package_files - before.package_files
    build_py = distribution.get_command_obj("build_py")
    if not new or not build_py.finalized or not hasattr(build_py, "get_output_mapping"):
        return False
    egg_info = distribution.get_command_obj("egg_info")
    if egg_info.finalized and os.path.isdir(egg_info.egg_info):
        egg_info.find_sources()
    vars(build_py).pop("data_files", None)  # It is worked out again when next asked for.
    for copy, source in build_py.get_output_mapping().items():
        if Path(source) in new and not os.path.exists(copy):
            return True
    return False


def changes_the_build(seen: Project, again: Project) -> bool:
    """Whether a second reading of the configuration finds new packages that hold code."""
    new = again.files.keys() - seen.files.keys()
    for package in new:
        if any(file.suffix == ".py" for file in again.files[package]):
            return True
    return any(module.package in new for module in again.compiled)
