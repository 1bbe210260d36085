"""Tell which of a project's files git ignores."""

import functools
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

# A git hook sets these, and they would lead every question to its own repository.
_GIT_PLACES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_TOKEN = re.compile(r"(?<![^/])\*\*/|/\*\*$|\*+|\[[!^]?\]?[^\]]*\]|\\.|.", re.S)


def ignored_among(root: Path, files: Iterable[Path]) -> set[Path]:
    """Return those that git ignores, or that are links to such files. Paths start at the root."""
    root = root.resolve()
    if (root / "PKG-INFO").exists():
        return set()  # An sdist holds what was meant to ship, wherever it is unpacked.
    files_by_path: dict[Path, set[Path]] = defaultdict(set)
    for file in files:
        for path in _paths_behind(root, file):
            files_by_path[path].add(file)
    # An ignored pyproject.toml lies in somebody else's repository, such as a home folder.
    pyproject = root / "pyproject.toml"
    ignored = _ask_git(root, {pyproject, *files_by_path})
    if ignored is None or pyproject in ignored:
        ignored = {path for path in files_by_path if _by_ignore_files(root, path)}
    found: set[Path] = set()
    for path in ignored:
        found.update(files_by_path[path])
    return found


def _paths_behind(root: Path, file: Path) -> set[Path]:
    """Return a file's real path, with the links and the clones on the way to it."""
    paths = set()
    place = root
    for name in file.parts:
        place = place / name
        if place.is_symlink():
            paths.add(place)
            place = place.resolve()
        if os.path.lexists(place / ".git"):
            paths.add(place)
    return paths | {place}


def _ask_git(root: Path, paths: set[Path]) -> set[Path] | None:
    """Ask the repository of each path. Return None if git cannot answer for the project."""
    if _repository_of(root) is None:
        return None
    by_repository = defaultdict(list)
    for path in paths:
        by_repository[_repository_of(path.parent)].append(path)
    variables = dict(os.environ)
    for variable in _GIT_PLACES:
        variables.pop(variable, None)
    ignored: set[Path] = set()
    for repository, asked in by_repository.items():
        if repository is None:
            continue
        try:
            done = subprocess.run(
                ["git", "check-ignore", "--stdin", "-z"],
                input=b"\0".join(os.fsencode(path) for path in asked),
                cwd=repository,
                env=variables,
                capture_output=True,
                check=False,
            )
        except FileNotFoundError:
            return None
        if done.returncode > 1:  # As for a checkout of another user's, in a container.
            return None
        for name in done.stdout.split(b"\0"):
            if name:
                ignored.add(Path(os.fsdecode(name)))
    return ignored


@functools.cache
def _repository_of(folder: Path) -> Path | None:
    for each in (folder, *folder.parents):
        if os.path.lexists(each / ".git"):
            return each
    return None


class _Rule(NamedTuple):
    """One line of a ``.gitignore``."""

    pattern: re.Pattern[str]
    ignores: bool
    is_for_folders: bool


def _by_ignore_files(root: Path, path: Path) -> bool:
    """Apply the project's own ``.gitignore`` files as git would. The last match decides."""
    if not path.is_relative_to(root):
        return False
    parts = path.relative_to(root).parts
    for end in range(1, len(parts) + 1):
        is_ignored = False
        is_folder = end < len(parts) or path.is_dir()
        for start in range(end):
            name = "/".join(parts[start:end])
            for rule in _rules_in(root.joinpath(*parts[:start])):
                if rule.pattern.fullmatch(name) and (is_folder or not rule.is_for_folders):
                    is_ignored = rule.ignores
        if is_ignored:
            return True  # No rule brings back what lies in an ignored folder.
    return False


@functools.cache
def _rules_in(folder: Path) -> list[_Rule]:
    file = folder / ".gitignore"
    lines = file.read_text("utf-8-sig", "surrogateescape").split("\n") if file.is_file() else []
    rules = []
    for line in lines:
        text = re.sub(r"(?<!\\) +$", "", line)
        glob = text.removeprefix("!").removesuffix("/")
        if not glob or text.startswith("#"):
            continue
        expression = "" if "/" in glob else "(?:.*/)?"  # With no slash, it holds at any depth.
        for token in _TOKEN.findall(glob.removeprefix("/")):
            expression += _as_expression(token)
        try:
            pattern = re.compile(expression, re.S)
        except re.error:
            continue  # A range such as [z-a], which matches nothing.
        rules.append(_Rule(pattern, not text.startswith("!"), text.endswith("/")))
    return rules


def _as_expression(token: str) -> str:
    if token == "**/":
        return "(?:.*/)?"
    if token == "/**":
        return "/.+"
    if token.startswith("*"):
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if len(token) > 2:  # A class such as [a-z] or [!a-z].
        return "(?!/)" + re.sub(r"^\[!", "[^", token)
    return re.escape(token[-1])  # One character, which may follow a backslash.
