"""Turn a project's modules and shared libraries into targets, each by its binding."""

import os
from collections.abc import Sequence
from dataclasses import replace

from cuwheel._engine.stage import Stage
from cuwheel._planner.target import Target
from cuwheel._settings.model import CPU, BuildOptions
from cuwheel._settings.values import CpuBuild
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._bindings.binding import BuildContext, Module
from cuwheel._build.completion import completed
from cuwheel._build.cpu_build import select_for_cpu
from cuwheel._project.project import Project
from cuwheel._bindings.shared_library import SharedLibrary
from cuwheel._bindings.staged_packages import PACKAGES_DIR, StagedPackages


class ProjectTargets:
    """What a toolchain can make of a project. Making one runs the project's generators."""

    def __init__(
        self, project: Project, toolchain: Toolchain, stage: Stage, editable: bool = False
    ) -> None:
        modules = project.compiled
        toolkit = toolchain.toolkit
        settings = project.settings_for(toolkit)
        self.is_cpu_build = toolkit is None and settings.cpu_build is not CpuBuild.NEVER
        self.left_out: list[str] = []
        """What it does without, for want of a toolkit."""
        if self.is_cpu_build:
            modules, settings, self.left_out = select_for_cpu(project, settings)
        self.modules, self.settings = completed(project, modules, settings, toolchain, stage)
        packages = StagedPackages(project.root, project.packages, toolchain, stage)
        self.context = BuildContext(
            toolchain, stage, self.settings, packages, editable, self.modules
        )
        self.targets = _targets(self.modules, self.context)
        """One for each of ``modules``. They still name the project's libraries as any other."""


def _targets(modules: Sequence[Module], build: BuildContext) -> list[Target]:
    rows = {row: row(build) for row in {module.binding for module in modules}}
    # Any source may include a generated header, such as that of a `cdef api` declaration.
    offered = (rows[module.binding].source_with_headers(module) for module in modules)
    header_sources = tuple(filter(None, offered))
    macros = ("CUWHEEL_WITH_CUDA",) if build.toolchain.toolkit else ()
    targets = []
    for module in modules:
        folders = (*map(os.path.dirname, header_sources), *map(str, module.include_dirs))
        options = BuildOptions(include_dirs=folders, package_dirs=folders, defines=macros)
        options = options.extended(_common_options(module, build)).extended(module.table)
        options = options.extended(BuildOptions(include_dirs=(PACKAGES_DIR,)))
        targets.append(rows[module.binding].target(module, options, header_sources))
    return targets


def _common_options(module: Module, build: BuildContext) -> BuildOptions:
    """Return the project's options. Its own libraries do not get one another through these."""
    common, own = build.settings.options, build.settings.shared_libraries
    if module.binding is not SharedLibrary:
        return common
    return replace(common, libraries=tuple(name for name in common.libraries if name not in own))
