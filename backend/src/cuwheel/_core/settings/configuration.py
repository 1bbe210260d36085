"""Read the settings from ``pyproject.toml``, the environment and ``-C``, and check them once."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cuwheel._core.settings.model import KEYS, OPTION_KEYS, BuildOptions, Scope, Settings
from cuwheel.errors import ProjectError

ConfigSettings = Mapping[str, str | list[str] | None]
Table = dict[str, Any]

_SETUPTOOLS_KEYS = ("editable-mode", "quiet", "verbose")
_CUDA_KEYS = frozenset({"cuda", "archs", "cuda-runtime", "nvcc-flags", "rdc"})
_MAJOR_TABLE = re.compile(r"cu(\d\d)")
_VARIABLES = {
    f"CUWHEEL_{name.upper().replace('-', '_')}": name
    for name, key in KEYS.items()
    if Scope.PROJECT in key.scope
}
_OTHER_VARIABLES = {"CUWHEEL_SYSTEM_DIRS", "CUWHEEL_TOOLKITS_DIR"}
_PLACES = {
    Scope.PROJECT: "[tool.cuwheel]",
    Scope.MAJOR: "[tool.cuwheel.cu12] or [tool.cuwheel.cu13]",
    Scope.MODULE: '[tool.cuwheel.modules."pkg._name"]',
}


@dataclass
class _Layer:
    """One origin's values, before the CUDA major is known."""

    general: Table = field(default_factory=dict)
    majors: dict[int, Table] = field(default_factory=dict)

    def options(self, major: int | None) -> Table:
        """Return the values for a major: the general ones, with its table on top."""
        particular = self.majors.get(major or 0, {})
        given = self.general | particular
        options = _as_options(self.general).extended(_as_options(particular))
        return given | {
            key: getattr(options, key.replace("-", "_")) for key in given if key in OPTION_KEYS
        }


class Configuration:
    """All that the user has set, from every origin.

    ``-C`` beats ``CUWHEEL_<KEY>``, which beats ``[tool.cuwheel]``.
    """

    def __init__(
        self,
        pyproject: Mapping[str, Any] | None = None,
        config_settings: ConfigSettings | None = None,
    ) -> None:
        table, self._modules = _from_pyproject(pyproject or {})
        self._layers = (table, _from_environment(), _from_frontend(config_settings or {}))
        self._tools = list((pyproject or {}).get("tool", {}))

    def settings(self, major: int | None = None) -> Settings:
        """Return the settings for a CUDA major, or those common to all."""
        chosen: Table = {}
        for layer in self._layers:
            chosen |= layer.options(major)
        general = {k.replace("-", "_"): v for k, v in chosen.items() if k not in OPTION_KEYS}
        modules = {name: _as_options(table) for name, table in self._modules.items()}
        return replace(Settings(**general), options=_as_options(chosen), modules=modules)

    @property
    def misspellings(self) -> Iterator[str]:
        """Warnings of near misses. Other tools could own these names, so they are no error."""
        for tool in self._tools:
            if tool != "cuwheel" and tool.lower().startswith(("cuw", "cu-w", "cu_w", "cudawheel")):
                yield f"pyproject.toml: [tool.{tool}] is not read; did you mean [tool.cuwheel]?"
        for variable in sorted(os.environ.keys() - _VARIABLES.keys() - _OTHER_VARIABLES):
            if variable.startswith("CUWHEEL_"):
                guess = nearest(variable, [*_VARIABLES, *_OTHER_VARIABLES])
                yield f"{variable} is not read; did you mean {guess}?"

    @property
    def majors(self) -> list[int]:
        """The CUDA majors that have a table of their own."""
        return sorted({major for layer in self._layers for major in layer.majors})

    @property
    def mentions_cuda(self) -> bool:
        """Whether the project sets anything that only makes sense with a toolkit."""
        # A machine-wide CUWHEEL_ARCHS must not make a plain C++ project need a toolkit.
        table, environment, frontend = self._layers
        tables = (table.general, frontend.general, *self._modules.values())
        return (
            bool(self.majors)
            or "cuda" in environment.general
            or any(entries.get(key) for entries in tables for key in _CUDA_KEYS)
        )


def read_pyproject(root: Path) -> Table:
    """Parse the project's ``pyproject.toml``, which may be absent."""
    path = root / "pyproject.toml"
    if not path.is_file():
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        # setuptools and the frontends read this file too, and none of them takes a BOM.
        marked = path.read_bytes().startswith(b"\xef\xbb\xbf")
        cause = "it starts with a byte order mark" if marked else error
        raise ProjectError(f"{path}: {cause}", "save it as valid TOML, in plain UTF-8") from None


def setuptools_settings(config_settings: ConfigSettings | None) -> dict[str, Any]:
    """Return the ``-C`` settings that are setuptools' own."""
    return {k: v for k, v in (config_settings or {}).items() if _belongs_to_setuptools(k)}


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that a misspelt word most likely means."""
    import difflib  # Only a mistake pays for this import.

    return next(iter(difflib.get_close_matches(word, list(choices), n=1, cutoff=0.5)), None)


def _belongs_to_setuptools(key: str) -> bool:
    return key.startswith("--") or _spelled(key) in _SETUPTOOLS_KEYS


def _spelled(key: str) -> str:
    """Return a key in its usual spelling."""
    return key.strip().lower().replace("_", "-")


def _as_options(table: Table) -> BuildOptions:
    return BuildOptions(**{k.replace("-", "_"): v for k, v in table.items() if k in OPTION_KEYS})


def _parse(name: str, value: object, scope: Scope, where: str) -> Any:
    """Check that a key belongs in its table, and read its value."""
    key = KEYS.get(name)
    if key is None:
        valid = [name for name, key in KEYS.items() if scope in key.scope]
        guess = nearest(name, [*valid, "modules"] if scope is Scope.PROJECT else valid)
        hint = f"did you mean {guess}?" if guess else f"the keys here are {', '.join(valid)}"
        raise ProjectError(f"{where}: no such setting", hint)
    if scope not in key.scope:
        places = " or ".join(place for each, place in _PLACES.items() if each in key.scope)
        raise ProjectError(f"{where}: this setting does not go here", f"put it under {places}")
    try:
        return key.kind.parse(value)
    except ValueError as expected:
        raise ProjectError(f"{where}: {value!r} is not valid", f"give {expected}") from None


def _entries(table: object, where: str) -> Table:
    if not isinstance(table, dict):
        raise ProjectError(f"{where}: {table!r} is not a table", "see docs/settings.md")
    return table


def _parse_table(table: object, scope: Scope, where: str) -> Table:
    parsed: Table = {}
    for name, value in _entries(table, where).items():
        if _spelled(name) in parsed:
            raise ProjectError(f"{where}.{name}: set twice, in two spellings", "keep one")
        parsed[_spelled(name)] = _parse(_spelled(name), value, scope, f"{where}.{name}")
    return parsed


def _from_pyproject(pyproject: Mapping[str, Any]) -> tuple[_Layer, dict[str, Table]]:
    where = "pyproject.toml: tool.cuwheel"
    layer = _Layer()
    modules: dict[str, Table] = {}
    general: Table = {}
    for name, value in _entries(pyproject.get("tool", {}).get("cuwheel", {}), where).items():
        if major := _MAJOR_TABLE.fullmatch(_spelled(name)):
            layer.majors[int(major[1])] = _parse_table(value, Scope.MAJOR, f"{where}.{name}")
        elif _spelled(name) == "modules":
            modules = _module_tables(value, f"{where}.modules")
        else:
            general[name] = value
    layer.general = _parse_table(general, Scope.PROJECT, where)
    return layer, modules


def _module_tables(tables: object, where: str, prefix: str = "") -> dict[str, Table]:
    modules: dict[str, Table] = {}
    for name, value in _entries(tables, where).items():
        dotted = f'{where}."{prefix}{name}"'
        table = _entries(value, dotted)
        # Without quotes, TOML reads `modules.pkg._x` as one table inside another.
        if table and all(isinstance(v, dict) and _spelled(k) not in KEYS for k, v in table.items()):
            modules |= _module_tables(table, where, f"{prefix}{name}.")
        else:
            modules[prefix + name] = _parse_table(table, Scope.MODULE, dotted)
    return modules


def _from_environment() -> _Layer:
    layer = _Layer()
    for variable, name in _VARIABLES.items():
        if os.environ.get(variable, "").strip():
            layer.general[name] = _parse(name, os.environ[variable], Scope.PROJECT, variable)
    return layer


def _from_frontend(config_settings: ConfigSettings) -> _Layer:
    layer = _Layer()
    for given, value in config_settings.items():
        if _belongs_to_setuptools(given):
            continue
        name = _spelled(given).removeprefix("tool.").removeprefix("cuwheel.")
        table, scope = layer.general, Scope.PROJECT
        head, dot, tail = name.partition(".")
        if dot and (major := _MAJOR_TABLE.fullmatch(head)):
            name, table, scope = tail, layer.majors.setdefault(int(major[1]), {}), Scope.MAJOR
        for text in value if isinstance(value, list) else [value or ""]:
            parsed = _parse(name, text, scope, f"-C {given}")
            table[name] = _joined(name, table[name], parsed) if name in table else parsed
    return layer


def _joined(name: str, first: Any, second: Any) -> Any:
    """Return the value of a key that ``-C`` gives twice."""
    if name in OPTION_KEYS and name != "rdc":
        return first + second if isinstance(first, tuple) else first | second
    if name == "archs":
        return f"{first},{second}"
    if first != second:
        raise ProjectError(f"-C {name}: given twice, with different values", "keep one")
    return first
