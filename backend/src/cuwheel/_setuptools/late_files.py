"""Notice what a project's commands wrote into the tree after setuptools had looked there."""

import os
from pathlib import Path
from typing import Any

from cuwheel._project.project import Project
from cuwheel._scan.source_rule import SOURCES_FOLDER, is_generated_package


def possible_packages(project: Project) -> set[Path]:
    """List the folders in and beside the packages that setuptools could take for one."""
    folders = {path for folder in project.packages.values() for path in folder.glob("*/")}
    beside = {Path(), Path("src"), *(folder.parent for folder in project.packages.values())}
    folders |= {path.parent for folder in beside for path in folder.glob("*/__init__.py")}
    return {
        folder
        for folder in folders
        if folder.name not in ("__pycache__", SOURCES_FOLDER) and not is_generated_package(folder)
    }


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
    return any(
        Path(source) in new and not os.path.exists(copy)
        for copy, source in build_py.get_output_mapping().items()
    )


def changes_the_build(seen: Project, again: Project) -> bool:
    """Whether a second reading of the configuration finds new packages that hold code."""
    new = again.files.keys() - seen.files.keys()
    return any(module.package in new for module in again.compiled) or any(
        file.suffix == ".py" for package in new for file in again.files[package]
    )
