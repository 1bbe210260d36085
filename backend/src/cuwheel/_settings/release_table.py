"""``[tool.cuwheel.release]``: the defaults for the options of ``cuwheel release``."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

from cuwheel._settings import values
from cuwheel._settings.model import CPU, Key
from cuwheel._settings.platforms import MACHINES
from cuwheel._settings.tables import TOP, parse_among, spelled_entries
from cuwheel._settings.values import CudaRequest, TorchRelease, ValueType

_T = TypeVar("_T")
_WHERE = f"{TOP}.release"
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.S)
_SHELL_SYNTAX = re.compile(r"[&|;<>`$\n]")
_GLIBCS = ("2.28", "2.34", "2.39")


class PythonVersion(NamedTuple):
    """One CPython 3, such as 3.12, or the free-threaded 3.14t."""

    minor: int
    free_threaded: bool = False

    def __str__(self) -> str:
        return f"3.{self.minor}t" if self.free_threaded else f"3.{self.minor}"

    @property
    def abi(self) -> str:
        """Its ABI tag, such as ``cp314t``."""
        return f"cp{str(self).replace('.', '')}"


STABLE_PYTHONS = tuple(PythonVersion(minor) for minor in range(11, 16))
"""From the oldest that cuwheel runs on, to the newest that it was released after."""
_FIRST_FREE_THREADED = 13


def _python(word: str) -> PythonVersion:
    found = re.fullmatch(r"(?:cp|py|python)?3\.?(\d+)(t?)", word)
    if found:
        version = PythonVersion(int(found[1]), free_threaded=bool(found[2]))
        oldest = _FIRST_FREE_THREADED if version.free_threaded else STABLE_PYTHONS[0].minor
        if version.minor >= oldest:
            return version
    raise ValueError('minor versions from "3.11" on, or free-threaded ones from "3.13t" on')


def _machine(word: str) -> str:
    machine = MACHINES.get(word.replace("-", "_"))
    if not machine:
        raise ValueError("x86_64, aarch64 or x86_64,aarch64")
    return machine


def _several(parse: Callable[[str], _T]) -> Callable[[object], tuple[_T, ...]]:
    """Make the parser of a list that has one item at least. Repeats are dropped."""

    def parse_all(value: object) -> tuple[_T, ...]:
        parsed = [parse(item) for item in values.items_in(value)]
        return tuple(dict.fromkeys(parsed))

    return parse_all


def _cuda(value: object) -> tuple[CudaRequest, ...]:
    def request_or_none(word: str) -> CudaRequest:
        return CudaRequest(CPU) if word in ("none", "cpu") else values.cuda_request(word)

    requests = _several(request_or_none)(value)
    if len({request.major for request in requests}) < len(requests):
        raise ValueError("each CUDA major once")
    return tuple(sorted(requests, key=lambda request: request.major))


def _torches_or_all(value: object) -> tuple[TorchRelease, ...] | None:
    if str(value).strip("[' ]").lower() == "all":  # As "all" or as ["all"].
        return None
    return values.torch_releases(value)


def _glibc(value: object) -> str:
    glibc = str(value).strip().lower().removeprefix("manylinux_").replace("_", ".")
    if glibc not in _GLIBCS:
        raise ValueError('"2_28", "2_34" or "2_39"')
    return glibc


def _command(value: object) -> tuple[str, ...]:
    """Read one command. A shell's syntax would become arguments, and so a test that never ran."""
    words: tuple[str, ...] = values.WORDS.parse(value)
    if isinstance(value, str):
        is_for_a_shell = bool(_SHELL_SYNTAX.search(_QUOTED.sub("", value.strip())))
    else:
        is_for_a_shell = any(re.fullmatch(r"[&|;<>]+", word) for word in words)
    if is_for_a_shell or (words and re.match(r"cd$|\w+=", words[0])):
        raise ValueError('one command, since no shell runs it; for one, write ["sh", "-c", "..."]')
    return words


def _conda_packages(value: object) -> tuple[str, ...]:
    """Read lines such as ``fftw>=3.3; platform_machine == 'x86_64'``. None may name a channel."""
    from packaging.markers import InvalidMarker, Marker

    lines: tuple[str, ...] = values.REQUIREMENTS.parse(value)
    for line in lines:
        spec, _, marker = line.partition(";")
        try:
            if marker:
                Marker(marker)
        except InvalidMarker:
            raise ValueError("markers such as platform_machine == 'x86_64'") from None
        if not re.fullmatch(r"\s*\w[\w.-]*(?:[\s<>=!~][\w\s.*+<>=!~,|]*)?", spec):
            raise ValueError('a list of conda-forge\'s packages, such as ["fftw>=3.3", "zlib"]')
    return lines


def _key(default: object, kind: ValueType, meaning: str, text: str = "") -> Any:
    return field(default_factory=lambda: default, metadata={"key": Key(kind, meaning, text)})


def _list(parse: Callable[[object], object]) -> ValueType:
    return ValueType("list", parse, {"type": ["array", "string", "number"]})


@dataclass(frozen=True)
class ReleaseSettings:
    """What a release is made for, and how it is tested."""

    python: tuple[PythonVersion, ...] = _key(
        (),
        _list(_several(_python)),
        "CPython versions, such as `3.12` or `3.14t`.",
        "each stable one that `requires-python` allows",
    )
    machine: tuple[str, ...] = _key(
        (), _list(_several(_machine)), "`x86_64`, `aarch64` or `x86_64,aarch64`.", "this machine's"
    )
    cuda: tuple[CudaRequest, ...] | None = _key(
        None,
        _list(_cuda),
        "CUDA majors, minors such as `13.0`, and `none` for a CPU build.",
        "the project's `cuda`, else `12,13` if it uses CUDA; `12,13,none` if that is optional",
    )
    torch: tuple[TorchRelease, ...] = _key(
        (),
        values.TORCH,
        "PyTorch releases, such as `2.11,2.12`.",
        "each that the project's `torch` requirement allows",
    )
    manylinux: str = _key(
        _GLIBCS[0],
        ValueType("string", _glibc, {"type": ["string", "number"]}),
        "The oldest glibc: `2_28`, `2_34` or `2_39`.",
        "`2_28`",
    )
    host_requires: tuple[str, ...] = _key(
        (),
        ValueType("list", _conda_packages, values.REQUIREMENTS.schema),
        "Libraries from conda-forge to build against, such as `fftw>=3.3`.",
    )
    exclude: tuple[str, ...] = _key(
        (),
        values.NAMES,
        "Libraries to keep out of the wheels, such as `libmpi*`.",
        "NVIDIA's and PyTorch's",
    )
    index: str | None = _key(
        None,
        values.URL,
        "The package index that will hold the wheels which are too big for PyPI.",
        "none",
    )
    size_limit: int = _key(
        100 * 2**20, values.SIZE, "The largest file that PyPI takes for this project.", "`100MiB`"
    )
    test_command: tuple[str, ...] = _key(
        (),
        _list(_command),
        "Runs for each wheel and major, with no shell; `{project}` is the project's folder.",
    )
    test_torch: tuple[TorchRelease, ...] | None = _key(
        (),
        _list(_torches_or_all),
        "PyTorch releases to download whole and test with, or `all`.",
        "only the one beside cuwheel",
    )
    test_requires: tuple[str, ...] = _key(
        (), values.REQUIREMENTS, "What `test-command` needs.", "pytest, if it names that"
    )


RELEASE_KEYS: dict[str, Key] = {
    entry.name.replace("_", "-"): entry.metadata["key"] for entry in fields(ReleaseSettings)
}


def release_settings(pyproject: Mapping[str, Any], options: Mapping[str, str]) -> ReleaseSettings:
    """Read the table. The command's ``options``, by their keys' names, take its values' place."""
    table = {}
    for name, _, value in spelled_entries(pyproject.get("tool", {}).get("cuwheel", {}), TOP):
        if name == "release":
            table = value
    chosen = {}
    for name, given, value in spelled_entries(table, _WHERE):
        chosen[name] = parse_among(RELEASE_KEYS, name, value, f"{_WHERE}.{given}")
    for name, value in options.items():
        chosen[name] = parse_among(RELEASE_KEYS, name, value, f"--{name}")
    return ReleaseSettings(**{name.replace("-", "_"): value for name, value in chosen.items()})
