"""Find the files that the patterns of ``sources`` and ``files`` name."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cuwheel._bindings import translator_of
from cuwheel._bindings.placeholders import GENERATED, has_placeholder
from cuwheel._engine.stage import Stage
from cuwheel._project import causes
from cuwheel._scan.source_rule import SOURCE_SUFFIXES
from cuwheel._settings.globs import alternatives, is_excluded, matches_of
from cuwheel._settings.model import Settings
from cuwheel.errors import ProjectError


def matches_in(stage: Stage, pattern: str) -> list[Path]:
    """List what a glob matches, by names in the stage, where it starts in a mounted folder."""
    parts = Path(pattern).parts
    fixed = list(itertools.takewhile(lambda part: not re.search(r"[*?[{]", part), parts[:-1]))
    found = matches_of(Path(stage.path("/".join(fixed))), "/".join(parts[len(fixed) :]))
    return [Path(*fixed, name) for name in found]


def is_source(file: Path, pattern: str) -> bool:
    """Whether a match is compiled. Cython's and Python's files are, if the pattern ends so."""
    is_asked_for = translator_of(file) is not None and any(
        each.endswith(file.suffix) for each in alternatives(pattern)
    )
    return file.suffix in SOURCE_SUFFIXES or is_asked_for


def exclusions(patterns: Iterable[str], settings: Settings) -> list[str]:
    """List the globs that take files out of a list of sources."""
    return [*settings.exclude_sources, *(each[1:] for each in patterns if each.startswith("!"))]


def listed_sources(
    root: Path, patterns: Sequence[str], origin: str, nearby: Path, settings: Settings
) -> tuple[list[Path], list[ProjectError]]:
    """Return the sources, and an error for each pattern with none.

    A pattern that starts with a placeholder is returned as it is, for the build to fill in.
    """
    sources: list[Path] = []
    unmatched, excluded = [], exclusions(patterns, settings)
    for pattern in patterns:
        if pattern.startswith("!") or os.path.normpath(pattern) in map(os.path.normpath, excluded):
            continue
        if has_placeholder(pattern):
            if not all(is_source(Path(each), each) for each in alternatives(pattern)):
                raise ProjectError(
                    f"{origin}: {pattern} does not end like a source",
                    f"the build must know beforehand which tools it needs; write {GENERATED}/*.cu",
                )
            sources += map(Path, alternatives(pattern))
            continue
        matches = matches_of(root, pattern)
        found = [match for match in matches if is_source(match, pattern)]
        if not found:
            cause = causes.why_no_source(root, pattern, matches, nearby)
            if not cause and settings.generate:
                cause = f"what a generator writes belongs in {GENERATED}, not in the tree"
            unmatched.append(ProjectError(f"{origin}: {pattern} matches no source", cause))
        sources += (file for file in found if not is_excluded(file, excluded))
    return sources, unmatched
