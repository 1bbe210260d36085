"""Complete a project's modules with what only a running build knows."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cuwheel._bindings.binding import Module
from cuwheel._bindings.placeholders import (
    GENERATED_DIR,
    Placeholders,
    as_written,
    has_placeholder,
)
from cuwheel._bindings.shared_library import SharedLibrary
from cuwheel._build.generators import generated
from cuwheel._console.messages import say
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


def completed(
    project: Project,
    modules: Sequence[Module],
    settings: Settings,
    toolchain: Toolchain,
    stage: Stage,
) -> tuple[list[Module], Settings]:
    """Run the generators, and return the modules and the settings with no placeholder left."""
    if not modules:
        return [], settings
    python, major = toolchain.python, toolchain.package_major
    options = settings.options
    if settings.generate:
        running = generated(settings.generate, project.root, python, major, toolchain.environment)
        folder, output = stage.cleanup.enter_context(running)
        stage.mount(os.path.basename(GENERATED_DIR), folder)
        options = options.extended(BuildOptions(include_dirs=(GENERATED_DIR,)))
        if output:
            say(output)
    placeholders = Placeholders(python, major, stage)
    options = placeholders.fill_options(options, TOP)
    settings = replace(settings, options=options)
    completion = _Completion(settings, toolchain, stage, placeholders)
    modules = [completion.of(module) for module in modules]
    if toolchain.toolkit or settings.cpu_build is CpuBuild.NEVER:  # Or it has left sources out.
        completion.check_file_tables(options.files, modules)
        for module in modules:
            completion.check_file_tables(module.table.files, [module])
    return modules, settings


class _Completion:
    def __init__(
        self, settings: Settings, toolchain: Toolchain, stage: Stage, placeholders: Placeholders
    ) -> None:
        self._settings = settings
        self._toolkit = toolchain.toolkit
        self._stage = stage
        self._placeholders = placeholders

    def of(self, module: Module) -> Module:
        """Return a module with all its sources, and with the options of each."""
        module = replace(module, table=self._filled(module.table, module.key))
        if any(map(has_placeholder, module.files)):
            module = self._with_late_sources(module)
        by_file: dict[Path, BuildOptions] = {}
        for table in (*self._settings.options.files, *module.table.files):
            for file in self._matched_by(table, module.files):
                own = self._filled(table.options, table.key)
                by_file[file] = by_file.get(file, BuildOptions()).extended(own)
        return replace(module, file_options=by_file)

    def check_file_tables(self, tables: Sequence[FileOptions], modules: Sequence[Module]) -> None:
        """Refuse a table of files that applies to no source of these modules."""
        sources: set[Path] = set()
        for module in modules:
            sources.update(module.files)
        for table in tables:
            if not self._matched_by(table, sources):
                shown = causes.listing(sorted(map(as_written, sources)))
                raise ProjectError(
                    f"{table.key}: it matches no source",
                    f"a glob starts at the project's root, and the sources are {shown}",
                )

    def _filled(self, options: BuildOptions, key: str) -> BuildOptions:
        if options.archs and self._toolkit:
            parse_archs(options.archs, self._toolkit, f"{key}.archs")
        return self._placeholders.fill_options(options, key)

    def _matched_by(self, table: FileOptions, files: Iterable[Path]) -> list[Path]:
        pattern = self._stage.name_of(self._placeholders.fill(table.pattern, table.key))
        return [file for file in files if is_match(file, pattern)]

    def _matches(self, pattern: str, key: str) -> list[Path]:
        return matches_in(self._stage, self._placeholders.fill(pattern, key))

    def _with_late_sources(self, module: Module) -> Module:
        files, key = [], f"{module.key}.sources"
        given = exclusions(module.table.sources, self._settings)
        excluded = [self._placeholders.fill(pattern, key) for pattern in given]
        for file in module.files:
            if not has_placeholder(file):
                files.append(file)
                continue
            found = [f for f in self._matches(file.as_posix(), key) if is_source(f, file.name)]
            kept = [each for each in found if not is_excluded(each, excluded)]
            if not kept:
                raise ProjectError(f"{key}: {file} matches no source", self._held_by(file))
            files += kept
        file, *others = dict.fromkeys(files)
        module = replace(module, file=file, sources=tuple(others))
        if module.binding.is_library or module.by_rule:
            return module
        bound = with_binding(module, self._stage.path, self._settings)
        if bound is None:
            raise no_binding_error(module)
        return bound

    def _held_by(self, pattern: Path) -> str:
        """Say what the folder of a pattern's placeholder holds, such as ``{site}/numpy``."""
        depth = 2 if pattern.parts[0] == "{site}" else 1
        top = Path(*pattern.parts[:depth])
        held = [as_written(file) for file in self._matches(f"{top.as_posix()}/*", "")]
        return f"what is there is {causes.listing(held)}" if held else f"{top} is empty"
