"""Rewrite the manual's tables of keys, and settings.schema.json, from the settings model."""

import json
import re
from pathlib import Path
from typing import Any

from cuwheel._settings.model import KEYS, Scope
from cuwheel._settings.release_table import RELEASE_KEYS

_SCOPE_NAMES = {
    Scope.PROJECT: "project",
    Scope.MAJOR: "major",
    Scope.MODULE: "module",
    Scope.LIBRARY: "library",
    Scope.FILES: "files",
}


def json_schema() -> dict[str, Any]:
    """Return the schema of ``[tool.cuwheel]``, for editors."""
    project = _table_schema(Scope.PROJECT)
    project["properties"]["cpu"] = _table_schema(Scope.MAJOR)
    project["properties"]["modules"] = _tables("Modules, by dotted name.", Scope.MODULE)
    project["properties"]["shared-libraries"] = _tables("Libraries, by dotted name.", Scope.LIBRARY)
    project["properties"]["release"] = {
        "description": "Defaults for the options of `cuwheel release`.",
        "type": "object",
        "properties": {
            name: {"description": key.meaning, **key.kind.schema}
            for name, key in RELEASE_KEYS.items()
        },
        "additionalProperties": False,
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "The [tool.cuwheel] table of pyproject.toml",
        **project,
        "patternProperties": {"^cu[0-9]{2}$": _table_schema(Scope.MAJOR)},
    }


def markdown_table() -> str:
    """Return the manual's table of every key."""
    rows = ["| Key | Type | Meaning | Default | Tables |", "|---|---|---|---|---|"]
    for name, key in KEYS.items():
        tables = ", ".join(text for scope, text in _SCOPE_NAMES.items() if scope in key.scope)
        tables = "all" if key.scope is Scope.ANY else tables
        rows.append(
            f"| `{name}` | {key.kind.name} | {key.meaning} | {key.default_text} | {tables} |"
        )
    return "\n".join(rows)


def release_table() -> str:
    """Return the manual's table of ``[tool.cuwheel.release]``."""
    rows = (f"| `{name}` | {k.meaning} | {k.default_text} |" for name, k in RELEASE_KEYS.items())
    return "\n".join(["| Key | Meaning | Default |", "|---|---|---|", *rows])


def _table_schema(scope: Scope) -> dict[str, Any]:
    properties = {
        name: {"description": key.meaning, **key.kind.schema}
        for name, key in KEYS.items()
        if scope in key.scope
    }
    if scope is not Scope.FILES:
        properties["files"] = _tables("Options for the sources that a glob matches.", Scope.FILES)
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _tables(description: str, scope: Scope) -> dict[str, Any]:
    return {
        "description": description,
        "type": "object",
        "additionalProperties": _table_schema(scope),
    }


if __name__ == "__main__":
    for name, table in (("settings.md", markdown_table()), ("release.md", release_table())):
        page = Path(__file__).with_name(name)
        before, after = re.split(r"\| Key \|.*\n(?:\|.*\n)*", page.read_text())
        page.write_text(f"{before}{table}\n{after}")
    schema = json.dumps(json_schema(), indent=2) + "\n"
    page.with_name("settings.schema.json").write_text(schema)
