"""Rewrite the table in settings.md, and settings.schema.json, from the settings model."""

import json
import re
from pathlib import Path
from typing import Any

from cuwheel._core.settings.model import KEYS, Scope

_SCOPE_NAMES = {Scope.PROJECT: "project", Scope.MAJOR: "major", Scope.MODULE: "module"}


def json_schema() -> dict[str, Any]:
    """Return the schema of ``[tool.cuwheel]``, for editors."""
    project = _table_schema(Scope.PROJECT)
    project["properties"]["modules"] = {
        "description": "Options for single modules, by dotted name.",
        "type": "object",
        "additionalProperties": _table_schema(Scope.MODULE),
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
    return {"type": "object", "properties": properties, "additionalProperties": False}


if __name__ == "__main__":
    page = Path(__file__).with_name("settings.md")
    table = markdown_table() + "\n"
    page.write_text(re.sub(r"\| Key \|.*\n(?:\|.*\n)*", lambda _: table, page.read_text()))
    schema = json.dumps(json_schema(), indent=2) + "\n"
    page.with_name("settings.schema.json").write_text(schema)
