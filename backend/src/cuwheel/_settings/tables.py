"""Check one table of settings, and read its values."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from cuwheel._settings.model import (
    CMAKE_KEYS,
    CPU,
    KEYS,
    OPTION_KEYS,
    BuildOptions,
    CMakeTable,
    FileOptions,
    Key,
    Scope,
)
from cuwheel._settings.platforms import PLATFORM_TABLES
from cuwheel.errors import ProjectError

Table = dict[str, Any]

TOP = "pyproject.toml: tool.cuwheel"
TARGET_TABLES = {"modules": Scope.MODULE, "shared-libraries": Scope.LIBRARY}
NAMED_TABLES = (*TARGET_TABLES, "cmake")
"""Each of these holds one table for each thing that is built."""
CLOSE = 0.7
"""Less alike than this, a name is another word and no misspelling."""
GROWING = ("generate", "exclude-sources")
"""The lists of `Settings` that a later table or a second ``-C`` adds to, as for any option."""
RELEASE_ONLY_KEYS = (
    *("python", "machine", "manylinux", "host-requires", "exclude", "index", "size-limit"),
    *("test-command", "test-torch", "test-requires"),
)
"""The keys that only ``release_table.py`` has. A build does not import that file."""

_MAJOR_TABLE = re.compile(r"cu(\d\d)|cpu")
_PLACES = {
    Scope.PROJECT: "[tool.cuwheel]",
    Scope.MAJOR: "[tool.cuwheel.cu12] or [tool.cuwheel.cu13]",
    Scope.MODULE: '[tool.cuwheel.modules."pkg._name"]',
    Scope.LIBRARY: '[tool.cuwheel.shared-libraries."pkg.name"]',
    Scope.FILES: '[tool.cuwheel.files."<glob>"]',
}


def nearest(word: str, choices: Iterable[str], likeness: float = 0.5) -> str | None:
    """Return the choice that a misspelt word most likely means."""
    import difflib  # Only a mistake pays for this import.

    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=likeness)
    return matches[0] if matches else None


def spelled(key: str) -> str:
    """Return a key in its usual spelling."""
    return key.strip().lower().replace("_", "-")


def major_of_table(name: str) -> int | None:
    """Return 12 for ``cu12``, ``CPU`` for ``cpu``, and None for any other name."""
    found = _MAJOR_TABLE.fullmatch(spelled(name))
    if not found:
        return None
    return int(found[1]) if found[1] else CPU


def entries(table: object, where: str) -> Table:
    """Return a value that must be a table."""
    if not isinstance(table, dict):
        raise ProjectError(f"{where}: {table!r} is not a table")
    return table


def spelled_entries(table: object, where: str) -> Iterator[tuple[str, str, Any]]:
    """Yield each key of a table in its usual spelling, then as it is written, then its value."""
    seen = set()
    for given, value in entries(table, where).items():
        name = spelled(given)
        if name in seen:
            raise ProjectError(f"{where}.{given}: set twice, in two spellings", "keep one")
        seen.add(name)
        yield name, given, value


def parse_value(name: str, value: object, scope: Scope, where: str) -> Any:
    """Check that a key belongs in its table, and read its value."""
    key = KEYS.get(name)
    if key is None and name in RELEASE_ONLY_KEYS:
        hint = "put it under [tool.cuwheel.release]"
        if name == "exclude":
            hint = f"did you mean exclude-sources? If it names libraries, {hint}"
        raise ProjectError(f"{where}: this setting does not go here", hint)
    if key is None:
        valid = [name for name, key in KEYS.items() if scope in key.scope]
        tables = ["files"]
        if scope in Scope.WHOLE_BUILDS:
            tables += NAMED_TABLES
        if scope is Scope.PROJECT:
            tables += ["release", *PLATFORM_TABLES]
        guess = nearest(name, [*valid, *tables], CLOSE)
        hint = f"did you mean {guess}?" if guess else f"the keys here are {', '.join(valid)}"
        raise ProjectError(f"{where}: no such setting", hint)
    if scope not in key.scope:
        places = " or ".join(place for each, place in _PLACES.items() if each in key.scope)
        raise ProjectError(f"{where}: this setting does not go here", f"put it under {places}")
    try:
        return key.kind.parse(value)
    except ValueError as expected:
        hint = f"give {expected}"
        if name == "libraries" and isinstance(value, dict):
            hint += f"; a library of your own goes under {_PLACES[Scope.LIBRARY]}"
        raise ProjectError(f"{where}: {value!r} is not valid", hint) from None


def parse_among(keys: Mapping[str, Key], name: str, value: object, where: str) -> Any:
    """Read a value of a table that has keys of its own, as CMake's and the release's do."""
    if name not in keys:
        guess = nearest(name, keys, CLOSE)
        hint = f"did you mean {guess}?" if guess else f"the keys here are {', '.join(keys)}"
        raise ProjectError(f"{where}: no such setting", hint)
    try:
        return keys[name].kind.parse(value)
    except ValueError as expected:
        raise ProjectError(f"{where}: {value!r} is not valid", f"give {expected}") from None


def parse_table(table: object, scope: Scope, where: str) -> Table:
    """Read a table's values, by the usual spelling of their keys."""
    parsed: Table = {}
    for name, given, value in spelled_entries(table, where):
        dotted = f"{where}.{given}"
        if name == "files" and scope is not Scope.FILES:
            parsed[name] = _file_tables(value, dotted)
        elif name in TARGET_TABLES and scope in Scope.WHOLE_BUILDS:
            parsed[name] = _target_tables(value, TARGET_TABLES[name], dotted)
        elif name == "cmake" and scope in Scope.WHOLE_BUILDS:
            parsed[name] = _cmake_tables(value, dotted)
        else:
            parsed[name] = parse_value(name, value, scope, dotted)
    return parsed


def joined_tables(general: Table, particular: Table) -> Table:
    """Return the project's values with those of a major, a system or a machine on top."""
    joined = general | particular
    options = as_options(general).extended(as_options(particular))
    for key in general.keys() & particular.keys():
        if is_option(key):
            joined[key] = getattr(options, key.replace("-", "_"))
        elif key in GROWING:
            joined[key] = general[key] + particular[key]
        elif key in NAMED_TABLES:
            joined[key] = general[key] | particular[key]
            for name in general[key].keys() & particular[key].keys():
                joined[key][name] = general[key][name].extended(particular[key][name])
    return joined


def with_system_headers(options: BuildOptions) -> BuildOptions:
    """Put ``system-include-dirs`` on the include path, so that only flags need tell them apart."""
    return replace(options, include_dirs=options.include_dirs + options.system_include_dirs)


def _cmake_tables(tables: object, where: str) -> dict[str, CMakeTable]:
    found = {}
    for name, table in entries(tables, where).items():
        dotted = f"{where}.{name}"
        if spelled(name) in CMAKE_KEYS or not re.fullmatch(r"\w[\w+-]*", name):
            raise ProjectError(
                f"{dotted}: a CMake table needs a name of its own, in letters and digits",
                "write [tool.cuwheel.cmake.core]",
            )
        values = {}
        for key, given, value in spelled_entries(table, dotted):
            values[key.replace("-", "_")] = parse_among(CMAKE_KEYS, key, value, f"{dotted}.{given}")
        found[name] = CMakeTable(**values)
    return found


def _target_tables(
    tables: object, scope: Scope, where: str, prefix: str = ""
) -> dict[str, BuildOptions]:
    """Read the tables of modules or of shared libraries, by their dotted names."""
    targets: dict[str, BuildOptions] = {}
    for name, value in entries(tables, where).items():
        dotted = f'{where}."{prefix}{name}"'
        table = entries(value, dotted)
        # Without quotes, TOML reads `modules.pkg._x` as one table inside another.
        inner, own = {}, {}
        for key, item in table.items():
            if _is_target_table(key, item):
                inner[key] = item
            else:
                own[key] = item
        found = _target_tables(inner, scope, where, f"{prefix}{name}.")
        if own or not inner:
            found[prefix + name] = _own_options(parse_table(own, scope, dotted))
        twice = targets.keys() & found.keys()
        if twice:
            raise ProjectError(f'{where}."{min(twice)}": two tables have this name', "keep one")
        targets |= found
    return targets


def is_option(key: str) -> bool:
    """Whether a key of the project's or a major's table belongs to its ``BuildOptions``."""
    return key in OPTION_KEYS or key == "files"


def as_options(table: Table) -> BuildOptions:
    """Return those of a parsed table's values that are options."""
    options = {key.replace("-", "_"): value for key, value in table.items() if is_option(key)}
    return BuildOptions(**options)


def _own_options(table: Table) -> BuildOptions:
    """Return a target's or a file's options, which unlike the project's hold the archs too."""
    return with_system_headers(as_options(table).extended(BuildOptions(archs=table.get("archs"))))


def _is_target_table(key: str, value: object) -> bool:
    """Whether an entry is the table of a target further down, and no setting."""
    if not isinstance(value, dict):
        return False
    if spelled(key) in KEYS or spelled(key) == "files":
        return isinstance(value.get("sources"), list)
    # A misspelt `defines = {...}` holds values of its own, where a target holds settings.
    for name, item in value.items():
        if spelled(name) not in KEYS and not isinstance(item, dict):
            return nearest(spelled(key), KEYS, CLOSE) is None
    return True


def _file_tables(tables: object, where: str) -> tuple[FileOptions, ...]:
    files = []
    for pattern, table in entries(tables, where).items():
        dotted = f'{where}."{pattern}"'
        options = _own_options(parse_table(table, Scope.FILES, dotted))
        files.append(FileOptions(pattern, options, dotted))
    return tuple(files)
