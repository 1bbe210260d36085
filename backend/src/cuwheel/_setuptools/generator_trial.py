"""Run the ``generate`` commands in a new sdist, to learn what else it must hold."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cuwheel._build.generators import generated
from cuwheel._build.own_reads import OwnReads, is_project_file
from cuwheel._project.project import Project
from cuwheel._project.sdist_files import paths_in_command
from cuwheel._scan import named_files, source_rule
from cuwheel._toolchain.discovery import DEFAULT_CUDA
from cuwheel._toolchain.python import running_python
from cuwheel.errors import ProjectError

_CODE_ENDINGS = (*source_rule.SOURCE_SUFFIXES, *source_rule.HEADER_SUFFIXES, ".pyx", ".pxd", ".pxi")

Commands = Sequence[Sequence[str]]


@dataclass
class TrialOutcome:
    """What the generators have shown."""

    includes: set[str] = field(default_factory=set)
    """The names that their sources include."""
    lacking: set[Path] = field(default_factory=set)
    """The files that a failed one reads in the project, and that the sdist lacks."""
    warnings: list[str] = field(default_factory=list)


def try_generators(project: Project, tree: Path) -> TrialOutcome:
    """Run every major's commands in the sdist's ``tree``, and find out why if they fail there."""
    configuration = project.configuration
    majors = {}
    for major in (DEFAULT_CUDA.major, *configuration.majors):
        majors[configuration.settings(major).generate] = major
    majors.pop((), None)  # A major with no command has nothing to try.
    outcome = TrialOutcome()
    for commands, major in majors.items():
        failure = _failure_of(commands, tree, major, outcome)
        if not failure:
            continue
        own = OwnReads()
        with own.watching(project.settings):
            works_in_project = not _failure_of(commands, project.root, major, outcome)
        names = list(own.files - own.written)
        for command in commands:
            names += paths_in_command(command)
        for name in names:
            file = Path(os.path.relpath(name))
            if is_project_file(file) and file.is_file() and not (tree / file).exists():
                outcome.lacking.add(file)
        if works_in_project:
            outcome.warnings.append(
                "the sdist may not build, since a generator fails there; list in MANIFEST.in "
                f"what it reads\n{failure}"
            )
    return outcome


def _failure_of(commands: Commands, root: Path, major: int, outcome: TrialOutcome) -> str:
    """Run the commands, and note what their sources include. Return the error, if they fail."""
    try:
        with generated(commands, root, running_python(), major, os.environ) as (folder, _):
            for file in source_rule.files_below(Path(folder)):
                if file.suffix not in _CODE_ENDINGS:
                    continue
                for named in named_files.named_in_file(file):
                    for name in named.included:
                        # A generator may name the project's files by their full paths.
                        outcome.includes.add(name.removeprefix(f"{root}/"))
    except ProjectError as error:
        return error.message
    return ""
