"""Find the files that the patterns of ``sources`` and ``files`` name."""

import glob
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from cuwheel._core.engine.stage import WORK_DIR, Stage
from cuwheel._core.source_rule import SOURCE_SUFFIXES
from cuwheel._wheels.bindings import translator_of
from cuwheel._wheels.placeholders import GENERATED, has_placeholder
from cuwheel._wheels.project import causes
from cuwheel.errors import ProjectError


def matches_of(root: Path, pattern: str) -> list[Path]:
    """List what a glob matches, sorted, by paths from the root."""
    if os.path.isfile(root / pattern):  # Its name may hold a glob's characters.
        names = [pattern]
    else:
        names = sorted(glob.glob(pattern, root_dir=root, recursive=True))
    return [Path(os.path.relpath(root / name, root)) for name in names]


def matches_in(stage: Stage, pattern: str) -> list[Path]:
    """List what a glob matches, by names in the stage. It may start in a mounted folder."""
    if not pattern.startswith(WORK_DIR):
        return matches_of(stage.root or Path(stage.path(".")), pattern)
    fixed = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), Path(pattern).parts))
    start = fixed.parent if fixed == Path(pattern) else fixed
    rest = str(Path(pattern).relative_to(start))
    return [start / name for name in matches_of(Path(stage.path(start.as_posix())), rest)]


def is_source(file: Path, pattern: str) -> bool:
    """Whether a match is compiled. Cython's and Python's files are, if the pattern ends so."""
    is_asked_for = pattern.endswith(file.suffix) and translator_of(file) is not None
    return file.suffix in SOURCE_SUFFIXES or is_asked_for


def listed_sources(
    root: Path, patterns: Iterable[str], origin: str, nearby: Path
) -> tuple[list[Path], list[ProjectError]]:
    """Return the sources, and an error for each pattern with none.

    A pattern that starts with a placeholder is returned as it is, for the build to fill in.
    """
    sources, unmatched = [], []
    for pattern in patterns:
        if has_placeholder(pattern):
            if not is_source(Path(pattern), pattern):
                raise ProjectError(
                    f"{origin}: {pattern} does not end like a source",
                    f"the build must know beforehand which tools it needs; write {GENERATED}/*.cu",
                )
            sources.append(Path(pattern))
            continue
        matches = matches_of(root, pattern)
        found = [match for match in matches if is_source(match, pattern)]
        if not found:
            cause = causes.why_no_source(root, pattern, matches, nearby)
            unmatched.append(ProjectError(f"{origin}: {pattern} matches no source", cause))
        sources += found
    return sources, unmatched
