"""Find the files that the patterns of ``sources`` and ``files`` name."""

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
    fixed = []  # The folders before the first wildcard.
    for part in parts[:-1]:
        if re.search(r"[*?[{]", part):
            break
        fixed.append(part)
    found = matches_of(Path(stage.path("/".join(fixed))), "/".join(parts[len(fixed) :]))
    return [Path(*fixed, name) for name in found]


def is_source(file: Path, pattern: str) -> bool:
    """Whether a match is compiled. Cython's and Python's files are, if the pattern ends so."""
    if file.suffix in SOURCE_SUFFIXES:
        return True
    if translator_of(file) is None:
        return False
    return any(each.endswith(file.suffix) for each in alternatives(pattern))


def exclusions(patterns: Iterable[str], settings: Settings) -> list[str]:
    """List the globs that take files out of a list of sources."""
    globs = list(settings.exclude_sources)
    for pattern in patterns:
        if pattern.startswith("!"):
            globs.append(pattern[1:])
    return globs


def listed_sources(
    root: Path, patterns: Sequence[str], origin: str, nearby: Path, settings: Settings
) -> tuple[list[Path], list[ProjectError]]:
    """Return the sources, and an error for each pattern with none.

    A pattern that starts with a placeholder is returned as it is, for the build to fill in.
    """
    sources: list[Path] = []
    unmatched = []
    excluded = exclusions(patterns, settings)
    excluded_as_written = {os.path.normpath(each) for each in excluded}
    for pattern in patterns:
        if pattern.startswith("!") or os.path.normpath(pattern) in excluded_as_written:
            continue
        if has_placeholder(pattern):
            sources += _with_placeholder(pattern, origin)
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


def _with_placeholder(pattern: str, origin: str) -> list[Path]:
    sources = []
    for each in alternatives(pattern):
        if not is_source(Path(each), each):
            raise ProjectError(
                f"{origin}: {pattern} does not end like a source",
                f"the build must know beforehand which tools it needs; write {GENERATED}/*.cu",
            )
        sources.append(Path(each))
    return sources
