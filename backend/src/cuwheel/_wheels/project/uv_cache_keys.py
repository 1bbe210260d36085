"""Tell an editable install's user how to make uv rebuild it after an edit."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cuwheel._core import source_rule
from cuwheel._core.globs import is_match
from cuwheel._wheels.placeholders import has_placeholder
from cuwheel._wheels.project.project import Project

_SUFFIXES = (*source_rule.SOURCE_SUFFIXES, *source_rule.HEADER_SUFFIXES, ".pxd", ".pxi", ".pyx")
SOURCES_GLOB = "*.{" + ",".join(suffix[1:] for suffix in (*_SUFFIXES, ".fuse.py")) + "}"


def uv_notice(project: Project, pyproject: Mapping[str, Any]) -> str | None:
    """Return the notice, unless uv already watches every module's files."""
    uv_toml = project.root / "uv.toml"
    is_apart = uv_toml.is_file()  # uv then passes over [tool.uv].
    table = _read(uv_toml) if is_apart else pyproject.get("tool", {}).get("uv", {})
    keys = table.get("cache-keys", ())
    watched = [key.get("file", "") if isinstance(key, dict) else str(key) for key in keys]
    unwatched = (f for f in _inputs(project) if not any(is_match(f, p) for p in watched))
    if table.get("reinstall-package") or not any(unwatched):
        return None
    lines = [] if is_apart else ["[tool.uv]"]
    lines.append("cache-keys = [")
    for pattern in _patterns(project):
        lines.append(f"    {{ file = {json.dumps(pattern, ensure_ascii=False)} }},")
    return (
        "cuwheel: after an edit, `uv run` keeps the old binaries unless tool.uv.cache-keys names "
        f"the sources. If you use uv, write in {'uv.toml' if is_apart else 'pyproject.toml'}:\n"
        + "\n".join([*lines, "]"])
    )


def _patterns(project: Project) -> list[str]:
    """List the patterns to watch. They replace uv's own, and must match no built file."""
    folders = set(project.packages.values())
    folders.update(file.parent for file in project.module_files)
    for options in project.all_options():
        own = (name for name in options.include_dirs if not has_placeholder(name))
        named = (Path(os.path.normpath(name)) for name in own)
        folders.update(folder for folder in named if not folder.is_absolute())
    # Below the root lie virtual environments.
    at_root = [SOURCES_GLOB] if Path() in folders else []
    folders.discard(Path())
    tops = sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
    scripts = [name for name in ("setup.py", "setup.cfg") if (project.root / name).exists()]
    patterns = ["pyproject.toml", *scripts, *at_root, *(f"{top}/**/{SOURCES_GLOB}" for top in tops)]
    others = (f for f in sorted(_inputs(project)) if not any(is_match(f, p) for p in patterns))
    return [*patterns, *map(str, others)]


def _inputs(project: Project) -> set[Path]:
    """Return the sources, Cython's templates, and the files that generators are given."""
    words = (word for command in project.configuration.settings().generate for word in command)
    given = {Path(word) for word in words if os.path.isfile(project.root / word)}
    templates = {f for f in project.package_files if f.name.endswith(source_rule.CYTHON_TEMPLATES)}
    return project.module_files | given | templates


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except ValueError:
        return {}  # uv says what is wrong with it.
