"""Turn a project's modules into targets, each by its row of the binding table."""

import os
from dataclasses import replace

from cuwheel._core.planner.target import Kind, Target
from cuwheel._core.settings.model import BuildOptions
from cuwheel._wheels.binding import BuildContext
from cuwheel._wheels.building import run_paths
from cuwheel._wheels.project.project import Project
from cuwheel._wheels.staged_packages import PACKAGES_DIR

EDITABLE_MARK = "cuwheel-editable."
"""In each binary that an editable install puts into the tree, so that a later one may remove it."""


def project_targets(project: Project, build: BuildContext, editable: bool) -> list[Target]:
    """Return one target for each of the project's modules."""
    rows = {row: row(build) for row in {module.binding for module in project.modules}}
    # Any source may include a generated header, such as that of a `cdef api` declaration.
    offered = (rows[module.binding].source_with_headers(module) for module in project.modules)
    header_sources = tuple(filter(None, offered))
    targets = []
    for module in project.modules:
        folders = (*map(os.path.dirname, header_sources), *map(str, module.include_dirs))
        options = BuildOptions(include_dirs=folders, package_dirs=folders)
        options = options.extended(build.settings.options_for(module.name))
        options = options.extended(BuildOptions(include_dirs=(PACKAGES_DIR,)))
        target = rows[module.binding].target(module, options, header_sources)
        if target.kind is Kind.EXTENSION:
            target = _in_tree(target, project, build) if editable else _in_wheel(target, build)
        targets.append(target)
    return targets


def _in_wheel(target: Target, build: BuildContext) -> Target:
    return _with_run_paths(target, run_paths.wheel_run_paths(build.toolchain, target))


def _in_tree(target: Target, project: Project, build: BuildContext) -> Target:
    """Mark an editable install's binary, and leave out its generated headers."""
    soname = BuildOptions(link_flags=(f"-Wl,-soname,{EDITABLE_MARK}{target.name}",))
    marked = replace(
        target,
        options=target.options.extended(soname),
        files={path: name for path, name in target.files.items() if name == target.output},
    )
    folders = run_paths.editable_run_paths(build.toolchain, target, project.root)
    return _with_run_paths(marked, folders)


def _with_run_paths(target: Target, folders: tuple[str, ...]) -> Target:
    if not folders:
        return target
    options = run_paths.INHERITED_RUN_PATH.extended(target.options)
    return replace(target, options=options, run_paths=folders)
