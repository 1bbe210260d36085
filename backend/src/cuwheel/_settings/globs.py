"""Globs as the settings take them: with ``*``, ``**``, ``?``, ``[ab]`` and ``{a,b}``."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")  # With no comma, as in {site}, it is no choice.


def matches_of(root: Path, pattern: str) -> list[Path]:
    """List what a glob matches, sorted, by paths from the root."""
    names = set()
    if os.path.isfile(root / pattern):  # Its name may hold a glob's characters.
        names.add(pattern)
    else:
        for alternative in alternatives(pattern):
            names.update(glob.glob(alternative, root_dir=root, recursive=True))
    return [Path(os.path.relpath(root / name, root)) for name in sorted(names)]


def is_match(file: Path, pattern: str) -> bool:
    """Whether a glob matches a path. It looks at no folder, so the file need not exist."""
    parts = Path(os.path.normpath(file)).parts
    for alternative in alternatives(pattern):
        globs = Path(os.path.normpath(alternative)).parts
        if parts == globs or _are_matched(parts, globs):
            return True
    return False


def is_excluded(file: Path, patterns: Iterable[str]) -> bool:
    """Whether one of the globs matches a file, or a folder that holds it."""
    for pattern in patterns:
        for path in (file, *file.parents[:-1]):
            if is_match(path, pattern):
                return True
    return False


def alternatives(pattern: str) -> Iterator[str]:
    """Yield each glob that one with ``{a,b}`` stands for."""
    braces = _CHOICE.search(pattern)
    if braces:
        for choice in braces[1].split(","):
            yield from alternatives(pattern[: braces.start()] + choice + pattern[braces.end() :])
    else:
        yield pattern


def _are_matched(parts: Sequence[str], globs: Sequence[str]) -> bool:
    if not globs:
        return not parts
    if globs[0] == "**":
        return any(_are_matched(parts[start:], globs[1:]) for start in range(len(parts) + 1))
    if not parts or not fnmatchcase(parts[0], globs[0]):
        return False
    return _are_matched(parts[1:], globs[1:])
