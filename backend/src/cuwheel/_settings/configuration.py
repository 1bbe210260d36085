"""Read the settings from ``pyproject.toml``, the environment and ``-C``, and check them once."""

import copy
import os
import re
import sys
import sysconfig
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from cuwheel._settings import values
from cuwheel._settings.model import CPU, KEYS, OPTION_KEYS, BuildOptions, Scope, Settings
from cuwheel._settings.platforms import Platform, all_platforms, platform_table, this_platform
from cuwheel._settings.tables import (
    CLOSE,
    GROWING,
    NAMED_TABLES,
    TARGET_TABLES,
    TOP,
    Table,
    as_options,
    entries,
    is_option,
    joined_tables,
    major_of_table,
    nearest,
    parse_table,
    parse_value,
    spelled,
    spelled_entries,
    with_system_headers,
)
from cuwheel.errors import ProjectError

ConfigSettings = Mapping[str, object]
"""Texts and lists of them from a command line; from other frontends, any JSON value."""

_SETUPTOOLS_KEYS = ("editable-mode", "quiet", "verbose")
_CUDA_KEYS = [name for name, key in KEYS.items() if key.needs_toolkit]
_VARIABLES = {
    f"CUWHEEL_{name.upper().replace('-', '_')}": name
    for name, key in KEYS.items()
    if Scope.PROJECT in key.scope
}
_OTHER_VARIABLES = {
    "CUWHEEL_MACHINE",
    "CUWHEEL_STUB_PAGE",
    "CUWHEEL_SYSTEM_DIRS",
    "CUWHEEL_TOOLKITS_DIR",
}
_OTHERS_TABLES = (
    "build-system",
    "project",
    "tool",
    "tool.setuptools",
    "tool.setuptools.dynamic",
    "tool.setuptools_scm",
    "tool.vcs-versioning",
)
_OTHERS_LISTS = ("build-system.requires", "build-system.backend-path", "project.dependencies")


@dataclass
class _Layer:
    """One origin's values, before the CUDA major is known."""

    general: Table = field(default_factory=dict)
    majors: dict[int, Table] = field(default_factory=dict)
    platforms: dict[str, Table] = field(default_factory=dict)

    def on(self, platform: Platform) -> "_Layer":
        """Return the layer with the tables of a system and a machine among its general values."""
        general = self.general
        for name in platform:
            general = joined_tables(general, self.platforms.get(name, {}))
        return replace(self, general=general)

    def options(self, major: int | None) -> Table:
        """Return the values for a major: the general ones, with its table on top."""
        if major is not None:
            return joined_tables(self.general, self.majors.get(major, {}))
        # Before the major is known, a project has all that any major builds.
        joined = self.general
        for table in self.majors.values():
            joined = joined_tables(joined, _what_is_built(table))
        return joined


def _what_is_built(table: Table) -> Table:
    """Return the modules, libraries and CMake folders that a major's table adds."""
    added: Table = {"cmake": table.get("cmake", {})}
    for key in TARGET_TABLES:
        added[key] = {}
        for name, options in table.get(key, {}).items():
            added[key][name] = BuildOptions(
                sources=tuple(each for each in options.sources if not each.startswith("!")),
                include_dirs=options.include_dirs,
                binding=options.binding,
                cpp_as_cu=options.cpp_as_cu,
                files=options.files,
            )
    return added


class Configuration:
    """All that the user has set, from every origin.

    ``-C`` beats ``CUWHEEL_<KEY>``, which beats ``[tool.cuwheel]``.
    """

    def __init__(
        self,
        pyproject: Mapping[str, Any] | None = None,
        config_settings: ConfigSettings | None = None,
    ) -> None:
        self.pyproject = pyproject or {}
        """All of ``pyproject.toml``, so that nothing reads it a second time."""
        self.private: dict[str, str] = {}
        """What cuwheel's own commands tell the hooks that they call. No user sets these."""
        for key, value in (config_settings or {}).items():
            if key.startswith("--cuwheel-"):
                self.private[key] = str(value)
        self._written = _from_pyproject(self.pyproject)
        self._overrides = (_from_environment(), _from_frontend(config_settings or {}))
        self._platform = this_platform()
        self._resolved: dict[int | None, Settings] = {}

    def on(self, platform: Platform) -> Self:
        """Return the same configuration as another system or machine sees it."""
        other = copy.copy(self)
        other._platform = platform  # noqa: SLF001
        other._resolved = {}  # noqa: SLF001
        return other

    @property
    def other_platforms(self) -> list[Platform]:
        """One platform for each further way in which the project's tables can apply."""
        tables = self._written.platforms.keys()
        by_tables: dict[frozenset[str], Platform] = {}
        for platform in (self._platform, *all_platforms()):
            by_tables.setdefault(frozenset(tables & set(platform)), platform)
        return list(by_tables.values())[1:]  # The first is its own platform.

    @property
    def _layers(self) -> tuple[_Layer, _Layer, _Layer]:
        return self._written.on(self._platform), *self._overrides

    def settings(self, major: int | None = None) -> Settings:
        """Return the settings for a CUDA major or for ``CPU``, or those common to all."""
        if major not in self._resolved:
            self._resolved[major] = self._resolve(major)
        return self._resolved[major]

    def _resolve(self, major: int | None) -> Settings:
        chosen: Table = {}
        for layer in self._layers:
            chosen |= layer.options(major)
        general: Table = {}
        for key, value in chosen.items():
            if not is_option(key):
                general[key.replace("-", "_")] = value
        if isinstance(general.get("cuda"), values.CpuBuild):
            general["cpu_build"] = general.pop("cuda")
        if _obstacle_to(general.get("limited_api")):
            del general["limited_api"]
        options = with_system_headers(as_options(chosen))
        return Settings(**general, options=options, sources_vary=self._sources_vary())

    def _sources_vary(self) -> bool:
        for layer in (self._written, *self._overrides):
            for table in (*layer.majors.values(), *layer.platforms.values()):
                if table.keys() & {"exclude-sources", *NAMED_TABLES}:
                    return True
        return False

    @property
    def notices(self) -> Iterator[str]:
        """Warnings of settings that are valid, and have no effect with this Python."""
        limited_api = None
        for layer in self._layers:
            limited_api = layer.general.get("limited-api", limited_api)
        obstacle = _obstacle_to(limited_api)
        if obstacle:
            yield f"`limited-api` is passed over, so the wheel is for this Python alone: {obstacle}"

    @property
    def misspellings(self) -> Iterator[str]:
        """Warnings of near misses. Other tools could own these names, so they are no error."""
        for tool in self.pyproject.get("tool", {}):
            if tool != "cuwheel" and tool.lower().startswith(("cuw", "cu-w", "cu_w", "cudawheel")):
                yield f"pyproject.toml: [tool.{tool}] is not read; did you mean [tool.cuwheel]?"
        for variable in sorted(os.environ.keys() - _VARIABLES.keys() - _OTHER_VARIABLES):
            if variable.startswith("CUWHEEL_"):
                # Without the prefix, which would make any two names look alike.
                known = (name.removeprefix("CUWHEEL_") for name in (*_VARIABLES, *_OTHER_VARIABLES))
                guess = nearest(variable.removeprefix("CUWHEEL_"), known, CLOSE)
                advice = f"; did you mean CUWHEEL_{guess}?" if guess else ""
                yield f"{variable} is not read{advice}"

    @property
    def majors(self) -> list[int]:
        """The CUDA majors that have a table of their own, and ``CPU`` if it has one."""
        majors: set[int] = set()
        for layer in self._layers:
            majors.update(layer.majors)
        return sorted(majors)

    def overrides(self, key: str) -> bool:
        """Whether ``-C`` or a variable sets a key, for any major."""
        for layer in self._overrides:
            if any(key in table for table in (layer.general, *layer.majors.values())):
                return True
        return False

    @property
    def mentions_cuda(self) -> bool:
        """Whether the project sets anything that only makes sense with a toolkit."""
        table, environment, frontend = self._layers
        if set(self.majors) - {CPU}:
            return True
        # Of the variables only this one counts: CUWHEEL_ARCHS may be set for the whole machine.
        if isinstance(environment.general.get("cuda"), values.CudaRequest):
            return True
        targets: list[BuildOptions] = []
        for kind in TARGET_TABLES:
            targets += table.general.get(kind, {}).values()
        for key in _CUDA_KEYS:
            if table.general.get(key) or frontend.general.get(key):
                return True
            if any(getattr(options, key.replace("-", "_"), None) for options in targets):
                return True
        return False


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
    _check_others_keys(pyproject, "")
    return pyproject


def _check_others_keys(table: Table, prefix: str) -> None:
    """Check the types of what cuwheel reads before setuptools has checked it."""
    for key, value in table.items():
        name = prefix + key
        where = f"pyproject.toml: {name}"
        if name in _OTHERS_TABLES or prefix == "tool.setuptools.dynamic.":
            _check_others_keys(entries(value, where), f"{name}.")
        elif name in _OTHERS_LISTS:
            if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
                raise ProjectError(f"{where}: {value!r} is not a list of strings")
        elif name == "build-system.build-backend" and not isinstance(value, str):
            raise ProjectError(f"{where}: {value!r} is not a string")


def setuptools_settings(config_settings: ConfigSettings | None) -> dict[str, Any]:
    """Return the ``-C`` settings that are setuptools' own, as the texts that it expects."""
    settings: dict[str, Any] = {}
    for key, value in (config_settings or {}).items():
        if not _belongs_to_setuptools(key) or value is False:
            continue
        if isinstance(value, list | tuple):
            settings[key] = [str(item) for item in value]
        else:
            settings[key] = str(value or "")
    return settings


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
    return key.startswith("--") or spelled(key) in _SETUPTOOLS_KEYS


def _from_pyproject(pyproject: Mapping[str, Any]) -> _Layer:
    layer = _Layer()
    general: Table = {}
    for name, given, value in spelled_entries(pyproject.get("tool", {}).get("cuwheel", {}), TOP):
        where = f"{TOP}.{given}"
        major = major_of_table(name)
        platform = platform_table(name)
        if major is not None:
            layer.majors[major] = parse_table(value, Scope.MAJOR, where)
        elif platform in layer.platforms:
            raise ProjectError(f"{where}: another table is for {platform} too", "keep one")
        elif platform is not None:
            layer.platforms[platform] = parse_table(value, Scope.PLATFORM, where)
        elif name != "release":  # Only that command reads it.
            general[given] = value
    layer.general = parse_table(general, Scope.PROJECT, TOP)
    return layer


def _from_environment() -> _Layer:
    layer = _Layer()
    for variable, name in _VARIABLES.items():
        if os.environ.get(variable, "").strip():
            layer.general[name] = parse_value(name, os.environ[variable], Scope.PROJECT, variable)
    return layer


def _from_frontend(config_settings: ConfigSettings) -> _Layer:
    layer = _Layer()
    for given, value in config_settings.items():
        if spelled(given) == "verbose":  # It was setuptools' key first, and is read as there.
            last = value[-1] if isinstance(value, list | tuple) and value else value
            layer.general["verbose"] = str(last).strip().lower() not in ("false", "no", "0", "off")
        if _belongs_to_setuptools(given):
            continue
        name = spelled(given).removeprefix("tool.").removeprefix("cuwheel.")
        table = layer.general
        scope = Scope.PROJECT
        head, dot, tail = name.partition(".")
        major = major_of_table(head)
        if dot and major is not None:  # As in cu12.archs.
            name = tail
            table = layer.majors.setdefault(major, {})
            scope = Scope.MAJOR
        items = value if isinstance(value, list | tuple) else [value]
        for item in items:
            parsed = parse_value(name, _frontend_value(name, item), scope, f"-C {given}")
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
    if name in GROWING or name in OPTION_KEYS:
        if isinstance(first, tuple):
            return first + second
        if isinstance(first, dict):
            return first | second
    if name == "torch":
        return tuple(sorted({*first, *second}))
    if name in ("archs", "gpus"):
        return f"{first},{second}"
    if first != second:
        raise ProjectError(f"-C {name}: given twice, with different values", "keep one")
    return first
