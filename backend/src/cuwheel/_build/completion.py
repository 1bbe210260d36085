"""Complete a project's modules with what only a running build knows."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cuwheel._bindings.binding import Module, others_headers
from cuwheel._bindings.placeholders import (
    GENERATED,
    GENERATED_DIR,
    Placeholders,
    as_written,
    has_placeholder,
)
from cuwheel._build.generated_files import (
    WRITTEN_IN_TREE,
    files_in_packages,
    signatures_in_packages,
    written_into_packages,
)
from cuwheel._build.generators import generated
from cuwheel._build.pkg_config import HOST_PACKAGES, with_pkg_config
from cuwheel._build.tool_variables import cuda_home_for, tool_variables
from cuwheel._console.messages import say, warn
from cuwheel._engine.stage import Stage
from cuwheel._project import causes
from cuwheel._project.choose_binding import no_binding_error, with_binding
from cuwheel._project.project import Project
from cuwheel._project.source_patterns import exclusions, is_source, matches_in
from cuwheel._settings.globs import is_excluded, is_match
from cuwheel._settings.model import BuildOptions, FileOptions, Settings
from cuwheel._settings.tables import TOP
from cuwheel._settings.values import CpuBuild
from cuwheel._toolchain.archs import parse_archs
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel.errors import ProjectError


class Completed(NamedTuple):
    """A project's modules and settings with no placeholder left, and what else the build has."""

    modules: list[Module]
    settings: Settings
    generated_files: dict[str, str]
    """The Python files and data that ship: each path in the wheel, and its name in the stage."""


def completed(
    project: Project,
    modules: Sequence[Module],
    settings: Settings,
    toolchain: Toolchain,
    stage: Stage,
) -> Completed:
    """Run the generators and pkg-config, and fill in the placeholders."""
    if not (modules or settings.generate):
        return Completed([], settings, {})
    options = settings.options
    files: dict[str, str] = {}
    if settings.generate:
        files = _generate(project, settings, toolchain, stage)
        options = options.extended(BuildOptions(include_dirs=(GENERATED_DIR,)))
    completion = _Completion(settings, toolchain, stage)
    options = completion.filled(options, TOP)
    if toolchain.host_packages:
        prefix = stage.mount(HOST_PACKAGES, toolchain.host_packages)
        options = options.extended(others_headers(f"{prefix}/include"))
        options = options.extended(BuildOptions(library_dirs=(f"{prefix}/lib",)))
    settings = replace(settings, options=options)
    completion.settings = settings
    modules = [completion.of(module) for module in modules]
    # A CPU build has left sources out, so there a table may rightly match none.
    if toolchain.toolkit or settings.cpu_build is CpuBuild.NEVER:
        completion.check_file_tables(options.files, modules)
        for module in modules:
            completion.check_file_tables(module.table.files, [module])
    return Completed(modules, settings, files)


def _generate(
    project: Project, settings: Settings, toolchain: Toolchain, stage: Stage
) -> dict[str, str]:
    """Run the generators, and return what they have written for the wheel."""
    home = cuda_home_for(toolchain, settings, project.root, stage.temporary)
    variables = tool_variables(toolchain, settings, home)
    before = signatures_in_packages(project)
    running = generated(
        settings.generate, project.root, toolchain.python, toolchain.package_major, variables
    )
    folder, output = stage.cleanup.enter_context(running)
    stage.mount(os.path.basename(GENERATED_DIR), folder)
    if output:
        say(output)
    files = {}
    for path, file in written_into_packages(project, before).items():
        files[path] = stage.write(f"{WRITTEN_IN_TREE}/{path}", file.read_bytes())
    for path in files_in_packages(project, Path(folder)):
        files[path] = f"{GENERATED_DIR}/{path}"
    outside = []
    for file in Path(folder).rglob("*.py"):
        path = file.relative_to(folder).as_posix()
        if path not in files:
            outside.append(f"{GENERATED}/{path}")
    if outside:
        warn(
            f"{causes.listing(sorted(outside))} does not ship; what is for the wheel goes under a "
            f"package's name, as in {GENERATED}/{min(project.packages, default='pkg')}/"
        )
    return files


class _Completion:
    def __init__(self, settings: Settings, toolchain: Toolchain, stage: Stage) -> None:
        self.settings = settings
        self._toolchain = toolchain
        self._stage = stage
        self._placeholders = Placeholders(toolchain.python, toolchain.package_major, stage)

    def of(self, module: Module) -> Module:
        """Return a module with all its sources, and with the options of each."""
        module = replace(module, table=self.filled(module.table, module.key))
        if any(has_placeholder(file) for file in module.files):
            module = self._with_late_sources(module)
        by_file: dict[Path, BuildOptions] = {}
        for table in (*self.settings.options.files, *module.table.files):
            for file in self._matched_by(table, module.files):
                own = self.filled(table.options, table.key)
                by_file[file] = by_file.get(file, BuildOptions()).extended(own)
        return replace(module, file_options=by_file)

    def check_file_tables(self, tables: Sequence[FileOptions], modules: Sequence[Module]) -> None:
        """Refuse a table of files that applies to no source of these modules."""
        sources: set[Path] = set()
        for module in modules:
            sources.update(module.files)
        for table in tables:
            # Its files may be those that another major or machine builds.
            is_for_others = self.settings.sources_vary and self._matches(table.pattern, table.key)
            if not is_for_others and not self._matched_by(table, sources):
                shown = causes.listing(sorted(map(as_written, sources)))
                raise ProjectError(
                    f"{table.key}: it matches no source",
                    f"a glob starts at the project's root, and the sources are {shown}",
                )

    def filled(self, options: BuildOptions, key: str) -> BuildOptions:
        """Return the options of the table ``key`` as compilers can take them."""
        toolchain = self._toolchain
        if options.archs and toolchain.toolkit:
            parse_archs(options.archs, toolchain.toolkit, f"{key}.archs")
        options = self._placeholders.fill_options(options, key)
        return with_pkg_config(options, key, toolchain, self._stage)

    def _matched_by(self, table: FileOptions, files: Iterable[Path]) -> list[Path]:
        pattern = self._stage.name_of(self._placeholders.fill(table.pattern, table.key))
        return [file for file in files if is_match(file, pattern)]

    def _matches(self, pattern: str, key: str) -> list[Path]:
        return matches_in(self._stage, self._placeholders.fill(pattern, key))

    def _with_late_sources(self, module: Module) -> Module:
        """Replace each pattern that starts with a placeholder by the sources that it matches."""
        files = []
        key = f"{module.key}.sources"
        given = exclusions(module.table.sources, self.settings)
        excluded = [self._placeholders.fill(pattern, key) for pattern in given]
        for file in module.files:
            if not has_placeholder(file):
                files.append(file)
                continue
            matches = self._matches(file.as_posix(), key)
            found = [each for each in matches if is_source(each, file.name)]
            kept = [each for each in found if not is_excluded(each, excluded)]
            if not kept:
                raise ProjectError(f"{key}: {file} matches no source", self._held_by(file))
            files += kept
        file, *others = dict.fromkeys(files)
        module = replace(module, file=file, sources=tuple(others))
        if module.binding.is_library or module.by_rule:
            return module
        bound = with_binding(module, self._stage.path, self.settings)
        if bound is None:
            raise no_binding_error(module)
        return bound

    def _held_by(self, pattern: Path) -> str:
        """Say what the folder of a pattern's placeholder holds, such as ``{site}/numpy``."""
        depth = 2 if pattern.parts[0] == "{site}" else 1
        top = Path(*pattern.parts[:depth])
        held = [as_written(file) for file in self._matches(f"{top.as_posix()}/*", "")]
        return f"what is there is {causes.listing(held)}" if held else f"{top} is empty"
