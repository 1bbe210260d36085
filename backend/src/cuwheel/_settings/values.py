"""The kinds of value that a setting takes, from TOML or from text.

A parser raises ``ValueError`` with what it expected; the caller adds the key.
"""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, NamedTuple

Scalar = bool | int | float | str

OLDEST_CUDA_MAJOR = 12
_OLDEST_LIMITED_API = 11
_TRUTH = {"true": True, "1": True, "on": True, "yes": True}
_TRUTH |= {"false": False, "0": False, "off": False, "no": False}


class ValueType(NamedTuple):
    """A type of setting: its name in the manual, its parser and its JSON schema."""

    name: str
    parse: Callable[[Any], Any]
    schema: Mapping[str, Any]


class CudaRequest(NamedTuple):
    """The CUDA that the user asks for: a major, or one of its minors."""

    major: int
    minor: int | None = None

    def __str__(self) -> str:
        return str(self.major) if self.minor is None else f"{self.major}.{self.minor}"

    def accepts(self, version: tuple[int, int]) -> bool:
        """Whether a toolkit of this version will do."""
        major, minor = version
        return major == self.major and self.minor in (None, minor)


class TorchRelease(NamedTuple):
    """One minor release of PyTorch, such as 2.12."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST_TORCH = TorchRelease(2, 10)


class CpuBuild(Enum):
    """When a project is built without CUDA. Each value is a word that `cuda` takes."""

    NEVER = ""
    WITH_NO_TOOLKIT = "optional"
    ALWAYS = "none"


def cuda_request(value: object) -> CudaRequest:
    """Read a version such as ``13``, ``12.9`` or ``cu12``."""
    found = re.fullmatch(r"(?:cuda|cu)?[ -]?(\d\d)(?:\.(\d+)|\.[x*])?", str(value).strip().lower())
    if not found or int(found[1]) < OLDEST_CUDA_MAJOR:
        raise ValueError("one CUDA major from 12 on, such as 13, or a minor such as 13.3")
    return CudaRequest(int(found[1]), int(found[2]) if found[2] else None)


def _cuda(value: object) -> CudaRequest | CpuBuild:
    word = str(value).strip().lower()
    if word in ("optional", "none"):
        return CpuBuild(word)
    try:
        return cuda_request(value)
    except ValueError as expected:
        raise ValueError(f"{expected}; or optional, or none") from None


def items_in(value: object) -> list[str]:
    """Split a list or a text such as ``2.11, 2.12`` into lower-case items, one at least."""
    text = " ".join(str(item) for item in value) if isinstance(value, list) else str(value)
    return re.findall(r"[^\s,;]+", text.lower()) or [""]


def torch_releases(value: object) -> tuple[TorchRelease, ...]:
    """Read releases such as ``2.11,2.12``, and return them oldest first."""
    releases = set()
    for word in items_in(value):
        found = re.fullmatch(r"(?:torch|v)?(\d+)\.(\d+)(?:\.[\dx*]+)?(?:\+\w+)?", word)
        release = TorchRelease(int(found[1]), int(found[2])) if found else None
        if release is None or release < OLDEST_TORCH:
            expected = f'PyTorch releases from "{OLDEST_TORCH}" on, as in "2.11,2.12"'
            if word == "2.1":
                expected += ", in quotes, since 2.10 as a number is 2.1"
            raise ValueError(expected)
        releases.add(release)
    return tuple(sorted(releases))


def _boolean(value: object) -> bool:
    truth = _TRUTH.get(str(value).strip().lower())
    if truth is None:
        raise ValueError("true or false")
    return truth


def _count(value: object) -> int:
    if not str(value).strip().isdecimal() or int(str(value)) < 1:
        raise ValueError("a whole number from 1 up")
    return int(str(value))


def _size(value: object) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])(i?)b?", str(value).strip().lower())
    if not found:
        raise ValueError("a size with a unit, such as 500MB or 5GB")
    number, unit, is_binary = found.groups()
    base = 1024 if is_binary else 1000
    power = "kmgt".index(unit) + 1
    return int(float(number) * base**power)


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a string")
    return value.strip()


def _url(value: object) -> str:
    url = _text(value)
    if not re.fullmatch(r"(?i)https?://[^\s/@?#]+(?:/[^\s?#]*)?", url):
        raise ValueError(
            "an http or https address with no password and no ?, since it is published"
        )
    return url


def _one_of(*words: str) -> ValueType:
    """Make the type of a choice between a few words."""

    def parse(value: object) -> str:
        word = str(value).strip().lower().replace("_", "-")
        if word not in words:
            raise ValueError(" or ".join(words))
        return word

    return ValueType("string", parse, {"enum": list(words)})


def _limited_api(value: object) -> tuple[int, int] | None:
    word = str(value).strip().lower()
    if _TRUTH.get(word) is False:
        return None
    found = re.fullmatch(r"(?:cp)?3\.?(\d+)", word)
    if not found or int(found[1]) < _OLDEST_LIMITED_API:
        raise ValueError('a Python version from "3.11" on, or false')
    return 3, int(found[1])


def _archs(value: object) -> str:
    # Only the toolkit can say which archs exist, so they stay text until one is chosen.
    items = value if isinstance(value, list) else [value]
    if not items or not all(type(item) in (str, int, float) for item in items):
        raise ValueError("archs such as 80,90a,120+PTX")
    return _text(",".join(str(item) for item in items))


def _list_of(split: Callable[[str], list[str]]) -> Callable[[object], tuple[str, ...]]:
    """Make the parser of a list, which ``split`` cuts out of a text."""

    def parse(value: object) -> tuple[str, ...]:
        if isinstance(value, str):
            try:
                items: object = split(value)
            except ValueError:
                raise ValueError("words with balanced quotes") from None
        else:
            items = value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise ValueError("a list of strings")
        return tuple(item for item in items if item)

    return parse


_words = _list_of(shlex.split)


def _flags(value: object) -> tuple[str, ...]:
    words = _words(value)
    for word in words:
        if re.match(r"-[^D=\s][^=\s]*(=\S*)? +-", word):  # As in "-O3 -g".
            raise ValueError("one flag for each item of the list")
    return words


def _commands(value: object) -> tuple[tuple[str, ...], ...]:
    if isinstance(value, str):
        value = [_words(line) for line in value.splitlines()]
    # A flat list is refused: it could be one command's words, or one text for each command.
    if not isinstance(value, list) or not all(_is_command(words) for words in value):
        raise ValueError('a list of words for each command, as in [["{python}", "gen.py"]]')
    return tuple(tuple(words) for words in value if words)


def _is_command(words: object) -> bool:
    return isinstance(words, list | tuple) and all(isinstance(word, str) for word in words)


_names = _list_of(lambda text: re.split(r"[\s,;]+", text))


def _libraries(value: object) -> tuple[str, ...]:
    names = tuple(name.removeprefix("-l") for name in _names(value))
    for name in names:
        if re.fullmatch(r"[^:].*\.(a|so[.\d]*)", name):
            raise ValueError("names such as m for libm.so; a file goes into link-flags")
    return names


def _defines(value: object) -> tuple[str, ...]:
    if isinstance(value, dict):
        words = []
        for name, item in _table(value).items():
            written = int(item) if isinstance(item, bool) else item
            words.append(f"{name}={written}")
        value = words
    defines = tuple(word.removeprefix("-D") for word in _words(value))
    for define in defines:
        if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, .]*\))?(=.*)?", define):
            raise ValueError("NAME or NAME=value, on one line")
    return defines


def _variants(value: object) -> tuple[tuple[str, ...], ...]:
    expected = "the macros of each compile, as in [{ DIM = 1 }, { DIM = 2 }]"
    if not isinstance(value, list) or not value:
        raise ValueError(expected)
    try:
        variants = tuple(_defines(item) for item in value)
    except ValueError:
        raise ValueError(expected) from None
    if len(set(variants)) < len(variants):
        raise ValueError("each set of macros once")
    return variants


def _pkg_config_names(value: object) -> tuple[str, ...]:
    """Read names such as ``fftw3`` or ``fftw3>=3.3``, spaced as pkg-config needs them."""
    if isinstance(value, str):
        value = re.sub(r"\s*([<>=!]+)\s*", r"\1", value)
    names = []
    for item in _names(value):
        found = re.fullmatch(r"\s*(\w[\w.+-]*)\s*(?:(==?|[<>]=?|!=)\s*([\w.]+)\s*)?", item)
        if not found:
            raise ValueError("names such as fftw3 or fftw3>=3.3")
        name, operator, version = found.groups()
        names.append(f"{name} {operator.replace('==', '=')} {version}" if operator else name)
    return tuple(names)


def _cmake_defines(value: object) -> dict[str, str]:
    """Read a table, or a list of ``NAME=value``, with each value as CMake spells it."""
    expected = "a table such as { BUILD_TESTING = false }"
    if not isinstance(value, dict):
        pairs = [word.removeprefix("-D").partition("=") for word in _words(value)]
        if not all(equals for _, equals, _ in pairs):
            raise ValueError(expected)
        value = {name: text for name, _, text in pairs}
    defines = {}
    for name, item in value.items():
        if not re.fullmatch(r"[\w./+-]+(:[A-Z]+)?", name) or isinstance(item, dict):
            raise ValueError(expected)
        if isinstance(item, bool):
            defines[name] = "ON" if item else "OFF"
        elif isinstance(item, list):
            defines[name] = ";".join(str(each) for each in item)
        else:
            defines[name] = str(item)
    return defines


def _scalar(text: str) -> Scalar:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def _table(value: object) -> dict[str, Scalar]:
    expected = "a table of strings, numbers and booleans, or name=value,name=value"
    table: dict[str, Scalar] = {}
    if isinstance(value, str):
        for pair in re.split(r"[,;]", value):
            name, equals, text = pair.partition("=")
            if equals:
                table[name.strip()] = _scalar(text.strip())
            elif pair.strip():
                raise ValueError(expected)
        return table
    if not isinstance(value, dict):
        raise ValueError(expected)
    for name, item in value.items():
        if isinstance(item, dict):  # TOML reads an unquoted `warn.unused = true` as a nested table.
            for key, leaf in _table(item).items():
                table[f"{name}.{key}" if key else name] = leaf
        elif isinstance(item, Scalar):
            table[name] = item
        else:
            raise ValueError(expected)
    return table


_STRINGS = {"type": ["array", "string"], "items": {"type": "string"}}

ARCHS = ValueType("string or list", _archs, {"type": ["string", "number", "array"]})
BOOLEAN = ValueType("boolean", _boolean, {"type": ["boolean", "string", "integer"]})
CMAKE_DEFINES = ValueType("table", _cmake_defines, {"type": ["object", "array", "string"]})
COMMANDS = ValueType("list of lists", _commands, {"type": ["array", "string"], "items": _STRINGS})
COUNT = ValueType("integer", _count, {"type": ["integer", "string"], "minimum": 1})
CUDA = ValueType("version", _cuda, {"type": ["string", "number"]})
DEFINES = ValueType("list or table", _defines, _STRINGS | {"type": ["array", "string", "object"]})
FLAGS = ValueType("list", _flags, _STRINGS)
LIBRARIES = ValueType("list", _libraries, _STRINGS)
LIMITED_API = ValueType("version", _limited_api, {"type": ["string", "number", "boolean"]})
NAME = ValueType("string", _text, {"type": "string"})
NAMES = ValueType("list", _names, _STRINGS)
PATH = ValueType("path", _text, {"type": "string"})
PATHS = ValueType("list of paths", _list_of(lambda text: text.split(os.pathsep)), _STRINGS)
PKG_CONFIG = ValueType("list", _pkg_config_names, _STRINGS)
REQUIREMENTS = ValueType("list", _list_of(str.splitlines), _STRINGS)
RUNTIME = _one_of("static", "shared")
SIZE = ValueType("size", _size, {"type": "string"})
TABLE = ValueType("table", _table, {"type": ["object", "string"]})
TORCH = ValueType("list", torch_releases, {"type": ["array", "string", "number"]})
URL = ValueType("string", _url, {"type": "string"})
VARIANTS = ValueType("list of tables", _variants, {"type": "array", "items": DEFINES.schema})
WITHOUT_CUDA = _one_of("skip", "host-only")
WORDS = ValueType("list", _words, _STRINGS)
