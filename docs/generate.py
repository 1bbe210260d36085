"""Rewrite the parts of the manual that come from the code. ``make docs`` runs this.

The settings model gives the tables of keys and settings.schema.json, and the command's parser gives
reference/commands.md.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cuwheel._cli.main import full_parser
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
_COMMANDS_HEAD = """\
<!-- Written by `make docs` from the command's parser. Change the help texts there. -->

# Commands

This page lists every option of the `cuwheel` command. `cuwheel COMMAND --help` prints the same for
one command, and `cuwheel --version` prints the version. `python -m cuwheel` is the same program.
"""
# What to show as code: what is in backticks, an option, or a word in which Markdown would see
# emphasis or HTML.
_CODE = re.compile(r"""`[^`]*`|(?<!\S)--?\w[\w-]*(?:="[^"]*")?|[^\s(]*(?:__|[*<])[^\s,;)]*""")
_READ_MORE = {
    "init": "[the tutorial](../tutorial.md)",
    "plan": "[the cache](../concepts/cache.md)",
    "build": "[one wheel for CUDA 12 and 13](../guides/one-wheel.md)",
    "release": "[releasing to PyPI](../guides/release.md)",
    "merge": "[merging](merging.md)",
    "check": "[merging](merging.md)",
    "index": "[large releases](../guides/large-releases.md)",
    "include-dir": "[one wheel for CUDA 12 and 13](../guides/one-wheel.md)",
    "doctor": "[toolkits](toolkits.md)",
    "toolkit": "[toolkits](toolkits.md)",
    "cache": "[the cache](cache.md)",
    "new-kernel": "[PyTorch at run time](../kernel-tools/pytorch.md)",
    "export": "[export](../kernel-tools/export.md)",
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
        if key.scope is Scope.ANY:
            tables = "all"
        else:
            tables = ", ".join(text for scope, text in _SCOPE_NAMES.items() if scope in key.scope)
        rows.append(
            f"| `{name}` | {key.kind.name} | {key.meaning} | {key.default_text} | {tables} |"
        )
    return "\n".join(rows)


def short_table(keys: dict[str, Key]) -> str:
    """Return the manual's table of the keys of one table, such as ``[tool.cuwheel.release]``."""
    rows = (f"| `{name}` | {key.meaning} | {key.default_text} |" for name, key in keys.items())
    return "\n".join(["| Key | Meaning | Default |", "|---|---|---|", *rows])


def commands_page() -> str:
    """Return the reference of the commands.

    argparse's own help differs between Python versions, so this reads the parser's actions.
    """
    overview = ["| Command | What it does |", "|---|---|"]
    sections: list[str] = []
    for name, summary, parser in _subcommands(full_parser()):
        overview.append(f"| [`{name}`](#cuwheel-{name}) | {_sentence(summary)} |")
        opening = f"{_sentence(summary)} See {_READ_MORE[name]}."
        sections += _section("##", f"cuwheel {name}", opening, parser)
    return "\n\n".join([_COMMANDS_HEAD.rstrip(), "\n".join(overview), *sections]) + "\n"


def _subcommands(
    parser: argparse.ArgumentParser,
) -> Iterator[tuple[str, str, argparse.ArgumentParser]]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for each in action._choices_actions:
                yield each.dest, each.help, action.choices[each.dest]


def _section(
    level: str, command: str, opening: str, parser: argparse.ArgumentParser
) -> Iterator[str]:
    """Yield the paragraphs about a command, and then those about its own subcommands."""
    yield f"{level} {command}"
    yield opening
    subcommands = list(_subcommands(parser))
    arguments = []
    for action in parser._actions:
        is_special = isinstance(action, argparse._HelpAction | argparse._SubParsersAction)
        if not is_special and action.help != argparse.SUPPRESS:
            arguments.append(action)
    words = [command, *_usage(arguments)]
    if subcommands:
        words.append("COMMAND")
    yield f"```text\n{' '.join(words)}\n```"
    if arguments:
        rows = [f"| {_spellings(each)} | {_meaning(each)} |" for each in arguments]
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
    for group in parser._mutually_exclusive_groups:
        names = " and ".join(f"`{each.option_strings[-1]}`" for each in group._group_actions)
        yield f"Give at most one of {names}."
    for name, summary, inner in subcommands:
        yield from _section(f"{level}#", f"{command} {name}", _sentence(summary), inner)


def _usage(arguments: list[argparse.Action]) -> Iterator[str]:
    options = [each for each in arguments if each.option_strings]
    if not all(each.required for each in options):
        yield "[OPTIONS]"
    for each in options:
        if each.required:
            yield f"{each.option_strings[0]} {_value(each)}"
    for each in arguments:
        if not each.option_strings:
            forms = {None: "{}", "?": "[{}]", "+": "{}...", "*": "[{}...]"}
            yield forms[each.nargs].format(_value(each))


def _value(action: argparse.Action) -> str:
    return "" if action.nargs == 0 else str(action.metavar or action.dest.upper())


def _spellings(action: argparse.Action) -> str:
    """Return a text such as "`-o`, `--output DIR`", or only "`DIR`" for a positional argument."""
    *short, long = action.option_strings or [""]
    with_value = f"{long} {_value(action)}".strip()
    return ", ".join(f"`{each}`" for each in (*short, with_value))


def _meaning(action: argparse.Action) -> str:
    text = _sentence((action.help or "") % vars(action))
    if action.choices:
        choices = ", ".join(f"`{each}`" for each in action.choices)
        text += f" One of {choices}."
    return text.strip()


def _sentence(text: str) -> str:
    """Turn a help text into Markdown."""
    if not text:
        return text
    text = _CODE.sub(lambda found: f"`{found[0].strip('`')}`", text)
    return f"{text[0].upper()}{text[1:]}.".replace("|", r"\|")


def _schema_of(keys: dict[str, Key]) -> dict[str, Any]:
    properties = {}
    for name, key in keys.items():
        properties[name] = {"description": key.meaning, **key.kind.schema}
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
    manual = Path(__file__).parent
    (manual / "reference/commands.md").write_text(commands_page())
    (manual / "settings.schema.json").write_text(json.dumps(json_schema(), indent=2) + "\n")
    for name, table in (
        ("reference/settings.md", markdown_table()),
        ("reference/release.md", short_table(RELEASE_KEYS)),
        ("reference/cmake.md", short_table(CMAKE_KEYS)),
    ):
        before, after = re.split(r"\| Key \|.*\n(?:\|.*\n)*", (manual / name).read_text())
        (manual / name).write_text(f"{before}{table}\n{after}")
