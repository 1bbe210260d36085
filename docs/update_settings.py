"""Rewrite the table in settings.md, and settings.schema.json, from the settings model."""

import json
import re
from pathlib import Path
from typing import Any

from cuwheel._core.settings.model import KEYS, Scope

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
    project["properties"]["modules"] = _tables("Modules, by dotted name.", Scope.MODULE)
    project["properties"]["shared-libraries"] = _tables("Libraries, by dotted name.", Scope.LIBRARY)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "The [tool.cuwheel] table of pyproject.toml",
        **project,
        "patternProperties": {"^(cu[0-9]{2}|cpu)$": _table_schema(Scope.MAJOR)},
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
    page = Path(__file__).with_name("settings.md")
    table = markdown_table() + "\n"
    page.write_text(re.sub(r"\| Key \|.*\n(?:\|.*\n)*", lambda _: table, page.read_text()))
    schema = json.dumps(json_schema(), indent=2) + "\n"
    page.with_name("settings.schema.json").write_text(schema)
