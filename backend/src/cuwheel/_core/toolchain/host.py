"""The host's C and C++ compilers."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from cuwheel._core.toolchain.probe import ask
from cuwheel._core.toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError

_CXX_OF_CC = {"gcc": "g++", "clang": "clang++", "cc": "c++"}


@dataclass(frozen=True)
class HostCompiler:
    """gcc or clang. It is asked about itself when the answer is first needed."""

    found: str | ToolchainError
    """Its path, or why there is none. That is an error only for a build that needs it."""
    language: str
    """``c`` or ``c++``."""
    prefix: tuple[str, ...] = ()
    """What stood before it in the variable, such as ``ccache``."""
    flags: tuple[str, ...] = ()
    """What stood after it."""
    _programs: dict[str, str | None] = field(default_factory=dict, compare=False)

    @property
    def path(self) -> str:
        """Its absolute path."""
        if isinstance(self.found, ToolchainError):
            raise self.found
        return self.found

    @cached_property
    def _report(self) -> str:
        return ask(self.path, *self.flags, "-x", self.language, "-E", "-dM", "-v", os.devnull)

    @cached_property
    def family(self) -> str:
        """``gcc`` or ``clang``."""
        return "clang" if "#define __clang_major__" in self._report else "gcc"

    @cached_property
    def major(self) -> int:
        """Its major version."""
        macro = "__clang_major__" if self.family == "clang" else "__GNUC__"
        if found := re.search(rf"#define {macro} (\d+)", self._report):
            return int(found[1])
        raise ToolchainError(f"{self.path} is neither gcc nor clang", "set CC and CXX")

    @cached_property
    def version(self) -> str:
        """Its whole version, as it reports it."""
        found = re.search(r'#define __VERSION__ "(.*)"', self._report)
        return found[1] if found else str(self.major)

    @cached_property
    def include_dirs(self) -> tuple[str, ...]:
        """Where it looks for headers by itself, with the folders that do not exist yet."""
        listing = re.search(r"<\.\.\.> search starts here:\n(.*?)End of search", self._report, re.S)
        absent = re.findall(r'ignoring nonexistent directory "(.*)"', self._report)
        return (*map(str.strip, listing[1].splitlines() if listing else ()), *absent)

    @cached_property
    def library_dirs(self) -> tuple[str, ...]:
        """Where its linker looks for libraries by itself."""
        found = re.search(r"libraries: =(.*)", ask(self.path, *self.flags, "-print-search-dirs"))
        folders = [*(found[1].split(os.pathsep) if found else ()), "/usr/local/lib"]
        return tuple(dict.fromkeys(map(os.path.realpath, folders)))

    def program(self, name: str) -> str | None:
        """Find a program that the compiler starts, such as ``cc1plus`` or ``ld``."""
        if name not in self._programs:
            answer = ask(self.path, *self.flags, f"-print-prog-name={name}")
            self._programs[name] = shutil.which(answer.strip())
        return self._programs[name]

    @cached_property
    def programs(self) -> list[str]:
        """The files that decide what it makes of a source."""
        proper = "cc1plus" if self.language == "c++" else "cc1"
        inner = [proper, "as"] if self.family == "gcc" else []
        return [self.path, *filter(None, map(self.program, inner))]


def words_in(environment: Mapping[str, str], variable: str) -> list[str]:
    """Split a variable such as ``CXXFLAGS`` into words, as a shell would."""
    try:
        return shlex.split(environment.get(variable, ""))
    except ValueError as error:
        raise ToolchainError(f"{variable}: {error}", "balance its quotes") from None


def c_compiler(environment: Mapping[str, str]) -> HostCompiler:
    """Find the C compiler."""
    return _from_variable(environment, "CC", "c") or _default("c", "gcc", "cc", "clang")


def cxx_compiler(environment: Mapping[str, str]) -> HostCompiler:
    """Find the C++ compiler."""
    if compiler := _from_variable(environment, "CXX", "c++"):
        return compiler
    # CC=gcc-13 alone means g++-13: mixing it with another C++ compiler is never what was meant.
    if c := _from_variable(environment, "CC", "c"):
        if isinstance(c.found, ToolchainError):
            return c
        folder, name = os.path.split(c.path)
        sibling = re.sub(r"\b(gcc|clang|cc)(?=[-.\d]*$)", lambda m: _CXX_OF_CC[m[1]], name)
        if sibling != name and (path := shutil.which(os.path.join(folder, sibling))):
            return HostCompiler(path, "c++", c.prefix, c.flags)
    return _default("c++", "g++", "c++", "clang++")


def cuda_host_compiler(environment: Mapping[str, str]) -> HostCompiler | None:
    """Find the compiler that the variables choose for nvcc, if they choose one."""
    chosen = _from_variable(environment, "CUDAHOSTCXX", "c++")
    return chosen or _from_variable(environment, "NVCC_CCBIN", "c++")


def check_host_compiler(compiler: HostCompiler, toolkit: Toolkit) -> None:
    """Refuse a compiler that is too new for the toolkit."""
    limit = toolkit.newest_host_compiler(compiler.family)
    if limit is not None and compiler.major > limit:
        example = f"{_CXX_OF_CC[compiler.family]}-{limit}"
        raise ToolchainError(
            f"{compiler.path} is {compiler.family} {compiler.major}, and CUDA {toolkit.release} "
            f"accepts {compiler.family} {limit} at most",
            f"set CUDAHOSTCXX={example}, use a newer toolkit, or add "
            "-allow-unsupported-compiler to nvcc-flags",
        )


def named_compiler(words: list[str], language: str, origin: str) -> HostCompiler:
    """Find the compiler in words such as ``ccache g++ -m64``, which ``origin`` gave."""
    programs = list(takewhile(lambda word: not word.startswith("-"), words)) or words[:1]
    *prefix, name = programs
    # nvcc's own options may name the compiler's folder.
    path = shutil.which("g++", path=name) if os.path.isdir(name) else shutil.which(name)
    if path is None:
        message = f"{origin} names {name}, which was not found"
        return HostCompiler(ToolchainError(message, "correct it or unset it"), language)
    flags = tuple(words[len(programs) :])
    return HostCompiler(os.path.abspath(path), language, tuple(prefix), flags)


def _from_variable(
    environment: Mapping[str, str], variable: str, language: str
) -> HostCompiler | None:
    whole = environment.get(variable, "").strip()
    # The whole value may be a path with spaces.
    words = [whole] if os.path.exists(whole) else words_in(environment, variable)
    return named_compiler(words, language, variable) if words else None


def _default(language: str, *names: str) -> HostCompiler:
    for name in names:
        if path := shutil.which(name):
            return HostCompiler(os.path.abspath(path), language)
    hint = f"install {names[0]}, or set {'CXX' if language == 'c++' else 'CC'}"
    return HostCompiler(ToolchainError(f"no {language.upper()} compiler was found", hint), language)
