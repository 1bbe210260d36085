"""Rewrite the manual's tables of keys, and settings.schema.json, from the settings model."""

import json
import re
from pathlib import Path
from typing import Any

from cuwheel._settings.model import CMAKE_KEYS, KEYS, Key, Scope
from cuwheel._settings.platforms import PLATFORM_TABLES
from cuwheel._settings.release_table import RELEASE_KEYS

_SCOPE_NAMES = {
    Scope.PROJECT: "project",
    Scope.MAJOR: "major",
    Scope.PLATFORM: "platform",
    Scope.MODULE: "module",
    Scope.LIBRARY: "library",
    Scope.FILES: "files",
}


def json_schema() -> dict[str, Any]:
    """Return the schema of ``[tool.cuwheel]``, for editors."""
    project = _table_schema(Scope.PROJECT)
    project["properties"]["cpu"] = _reference(Scope.MAJOR)
    for name in PLATFORM_TABLES:
        project["properties"][name] = _reference(Scope.PLATFORM)
    project["properties"]["release"] = {
        "description": "Defaults for the options of `cuwheel release`.",
        **_schema_of(RELEASE_KEYS),
    }
    definitions = {"cmake": _schema_of(CMAKE_KEYS)}
    for scope in _SCOPE_NAMES.keys() - {Scope.PROJECT}:
        definitions[_SCOPE_NAMES[scope]] = _table_schema(scope)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "The [tool.cuwheel] table of pyproject.toml",
        **project,
        "patternProperties": {"^cu[0-9]{2}$": _reference(Scope.MAJOR)},
        "definitions": dict(sorted(definitions.items())),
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


def short_table(keys: dict[str, Key]) -> str:
    """Return the manual's table of the keys of one table, such as ``[tool.cuwheel.release]``."""
    rows = (f"| `{name}` | {key.meaning} | {key.default_text} |" for name, key in keys.items())
    return "\n".join(["| Key | Meaning | Default |", "|---|---|---|", *rows])


def _schema_of(keys: dict[str, Key]) -> dict[str, Any]:
    properties = {
        name: {"description": key.meaning, **key.kind.schema} for name, key in keys.items()
    }
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _table_schema(scope: Scope) -> dict[str, Any]:
    schema = _schema_of({name: key for name, key in KEYS.items() if scope in key.scope})
    tables = schema["properties"]
    if scope is not Scope.FILES:
        tables["files"] = _tables("Options for the sources that a glob matches.", "files")
    if scope in Scope.WHOLE_BUILDS:
        tables["modules"] = _tables("Modules, by dotted name.", "module")
        tables["shared-libraries"] = _tables("Libraries, by dotted name.", "library")
        tables["cmake"] = _tables("Folders that CMake builds, by name.", "cmake")
    return schema


def _reference(scope: Scope) -> dict[str, str]:
    return {"$ref": f"#/definitions/{_SCOPE_NAMES[scope]}"}


def _tables(description: str, kind: str) -> dict[str, Any]:
    each = {"$ref": f"#/definitions/{kind}"}
    return {"description": description, "type": "object", "additionalProperties": each}


if __name__ == "__main__":
    for name, table in (
        ("reference/settings.md", markdown_table()),
        ("guides/release.md", short_table(RELEASE_KEYS)),
        ("guides/cmake.md", short_table(CMAKE_KEYS)),
    ):
        page = Path(__file__).parent / name
        before, after = re.split(r"\| Key \|.*\n(?:\|.*\n)*", page.read_text())
        page.write_text(f"{before}{table}\n{after}")
    schema = json.dumps(json_schema(), indent=2) + "\n"
    page.with_name("settings.schema.json").write_text(schema)
