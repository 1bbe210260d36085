"""Refuse a build in which a file from an earlier one would stand in for a fresh one."""

import filecmp
import os
from collections.abc import Sequence
from pathlib import Path

from cuwheel._bindings.placeholders import GENERATED, GENERATED_DIR
from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._engine.step import Outcomes
from cuwheel._planner.target import Target
from cuwheel._project.project import Project
from cuwheel._scan.source_rule import CYTHON_TEMPLATES, is_cython_output
from cuwheel._settings.globs import is_excluded
from cuwheel.errors import ProjectError


def refuse_leftovers(project: Project) -> None:
    """Refuse the leftovers that show before anything is compiled."""
    excluded = project.settings.exclude_sources
    has_script = (project.root / "setup.py").exists()  # It may be filling in the templates.
    for file in sorted(project.package_files):
        result = file.with_suffix("")
        if result not in project.package_files or is_excluded(file, excluded):
            continue
        if file.suffix == ".gch":
            raise ProjectError(
                f"gcc would read {file} in place of {result.name}, whatever you edit",
                "delete it, or name it in `exclude-sources` if you keep it fresh yourself",
            )
        if file.name.endswith(CYTHON_TEMPLATES) and not has_script:
            raise ProjectError(
                f"{result} would be built in place of its template {file.name}",
                f"delete {result.name}, or name the template in `exclude-sources`",
            )


def refuse_leftovers_read(
    project: Project, targets: Sequence[Target], stage: Stage, outcomes: Outcomes
) -> None:
    """Refuse leftovers that the steps have read: a header beside its includer hides any other."""
    of_cython = set()
    for file in project.package_files:
        if file.suffix == ".h" and is_cython_output(file):
            of_cython.add(str(file))
    twins = _twins_of_generated(targets, stage)
    if not of_cython and not twins:
        return
    for outcome in outcomes.values():
        # Cython lists no files, but was seen to read them.
        seen = outcome.answers["file"] if outcome.answers else ()
        read = {os.path.normpath(name) for name in (*outcome.files_read, *seen)}
        included = of_cython.intersection(outcome.files_read)
        if included:
            raise ProjectError(
                f"{min(included)} is Cython's output from another build, and was included",
                "delete it; the build writes a fresh one",
            )
        for twin in sorted(twins.keys() & read):
            if f"{GENERATED_DIR}/{twins[twin]}" not in read:
                raise ProjectError(
                    f"{twin} differs from {GENERATED}/{twins[twin]}, and was read in its place",
                    "delete it if an earlier build left it there, or else rename one of them",
                )


def _twins_of_generated(targets: Sequence[Target], stage: Stage) -> dict[str, Path]:
    """Find the files on the include path that have a generated file's name and other content."""
    generated = Path(stage.path(GENERATED_DIR)).resolve()
    folders: set[str] = set()
    for target in targets:
        folders.update(target.options.include_dirs)
        folders.update(os.path.dirname(source.name) for source in target.sources)
    own_folders = [folder for folder in folders if not folder.startswith(WORK_DIR)]
    twins = {}
    for output in generated.rglob("*"):
        if not output.is_file():
            continue
        name = output.relative_to(generated)
        for folder in own_folders:
            twin = os.path.normpath(os.path.join(folder, name))
            path = stage.path(twin)
            if os.path.isfile(path) and not filecmp.cmp(path, output, shallow=False):
                twins[twin] = name
    return twins
