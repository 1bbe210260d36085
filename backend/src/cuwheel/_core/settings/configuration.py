"""Read the settings from ``pyproject.toml``, the environment and ``-C``, and check them once."""

import os
import re
import sys
import sysconfig
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cuwheel._core.settings import values
from cuwheel._core.settings.model import KEYS, OPTION_KEYS, BuildOptions, Scope, Settings
from cuwheel.errors import ProjectError

ConfigSettings = Mapping[str, object]
"""Texts and lists of them from a command line; from other frontends, any JSON value."""
Table = dict[str, Any]

_SETUPTOOLS_KEYS = ("editable-mode", "quiet", "verbose")
_CUDA_KEYS = frozenset({"cuda", "archs", "cuda-runtime", "nvcc-flags", "rdc"})
_CLOSE = 0.7  # Less alike than this, a name is another word and no misspelling.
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
        if _obstacle_to(general.get("limited_api")):
            del general["limited_api"]
        return replace(Settings(**general), options=_as_options(chosen), modules=modules)

    @property
    def notices(self) -> Iterator[str]:
        """Warnings of settings that are valid, and have no effect with this Python."""
        given = [each.general for each in self._layers if "limited-api" in each.general]
        if given and (obstacle := _obstacle_to(given[-1]["limited-api"])):
            yield f"`limited-api` is passed over, so the wheel is for this Python alone: {obstacle}"

    @property
    def misspellings(self) -> Iterator[str]:
        """Warnings of near misses. Other tools could own these names, so they are no error."""
        for tool in self._tools:
            if tool != "cuwheel" and tool.lower().startswith(("cuw", "cu-w", "cu_w", "cudawheel")):
                yield f"pyproject.toml: [tool.{tool}] is not read; did you mean [tool.cuwheel]?"
        for variable in sorted(os.environ.keys() - _VARIABLES.keys() - _OTHER_VARIABLES):
            if variable.startswith("CUWHEEL_"):
                # Without the prefix, which would make any two names look alike.
                known = (name.removeprefix("CUWHEEL_") for name in (*_VARIABLES, *_OTHER_VARIABLES))
                guess = nearest(variable.removeprefix("CUWHEEL_"), known, _CLOSE)
                advice = f"; did you mean CUWHEEL_{guess}?" if guess else ""
                yield f"{variable} is not read{advice}"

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
    # As bytes, the way setuptools reads it: text mode would hide line ends that it refuses.
    content = path.read_bytes()
    try:
        pyproject = tomllib.loads(content.decode())
    except ValueError as error:
        raise _toml_error(path, content, error) from None
    for name in ("build-system", "project", "tool"):
        _entries(pyproject.get(name, {}), f"pyproject.toml: {name}")
    _entries(pyproject.get("tool", {}).get("setuptools", {}), "pyproject.toml: tool.setuptools")
    return pyproject


def setuptools_settings(config_settings: ConfigSettings | None) -> dict[str, Any]:
    """Return the ``-C`` settings that are setuptools' own, as the texts that it expects."""
    return {
        key: list(map(str, value)) if isinstance(value, list | tuple) else str(value or "")
        for key, value in (config_settings or {}).items()
        if _belongs_to_setuptools(key) and value is not False
    }


def nearest(word: str, choices: Iterable[str], likeness: float = 0.5) -> str | None:
    """Return the choice that a misspelt word most likely means."""
    import difflib  # Only a mistake pays for this import.

    return next(iter(difflib.get_close_matches(word, list(choices), n=1, cutoff=likeness)), None)


def _toml_error(path: Path, content: bytes, error: ValueError) -> ProjectError:
    """Name what an editor does not show. setuptools and the frontends refuse the same."""
    if content.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        return ProjectError(f"{path}: it starts with a byte order mark", "save it as plain UTF-8")
    if isinstance(error, UnicodeError):
        return ProjectError(f"{path}: {error}", "save it as plain UTF-8")
    if re.search(rb"\r(?!\n)", content):
        return ProjectError(
            f"{path}: a line ends in a bare carriage return, which TOML does not allow",
            "save it with LF or CRLF line ends",
        )
    return ProjectError(f"{path}: {error}")


def _obstacle_to(limited_api: tuple[int, int] | None) -> str:
    """Say why this Python cannot build for a version of the limited API, if it cannot."""
    if limited_api is None:
        return ""
    if sys.implementation.name != "cpython":
        return "only CPython has the limited API"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "a free-threaded Python cannot load abi3 modules"
    if limited_api > sys.version_info[:2]:
        return "it is older than {}.{}".format(*limited_api)
    return ""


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
        guess = nearest(name, [*valid, "modules"] if scope is Scope.PROJECT else valid, _CLOSE)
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
        raise ProjectError(f"{where}: {table!r} is not a table")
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
        for item in value if isinstance(value, list | tuple) else [value]:
            parsed = _parse(name, _frontend_value(name, item), scope, f"-C {given}")
            table[name] = _joined(name, table[name], parsed) if name in table else parsed
    return layer


def _frontend_value(name: str, item: object) -> object:
    """Return a JSON value as the key's parser takes it. To a list, false means none."""
    is_switch = name in KEYS and KEYS[name].kind in (values.BOOLEAN, values.LIMITED_API)
    if item is None or (item is False and not is_switch):
        return ""
    return str(item) if type(item) in (int, float) else item


def _joined(name: str, first: Any, second: Any) -> Any:
    """Return the value of a key that ``-C`` gives twice."""
    if name in OPTION_KEYS and name != "rdc":
        return first + second if isinstance(first, tuple) else first | second
    if name == "archs":
        return f"{first},{second}"
    if first != second:
        raise ProjectError(f"-C {name}: given twice, with different values", "keep one")
    return first
