"""The host's C and C++ compilers."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from cuwheel._toolchain.probe import ask
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError

REMOTE_COMPILERS = ("ccache", "sccache", "distcc", "icecc")
"""Programs that go before a compiler, and may get its result from elsewhere."""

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
    home: str = ""
    """The folder that holds a release's own compiler with its headers. No binary may name it."""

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
        found = re.search(rf"#define {macro} (\d+)", self._report)
        if not found:
            raise ToolchainError(f"{self.path} is neither gcc nor clang", "set CC and CXX")
        return int(found[1])

    @cached_property
    def include_dirs(self) -> tuple[str, ...]:
        """Where it looks for headers by itself."""
        listing = re.search(r"<\.\.\.> search starts here:\n(.*?)End of search", self._report, re.S)
        if not listing:
            return ()
        return tuple(line.strip() for line in listing[1].splitlines())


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
    named = _from_variable(environment, "CXX", "c++")
    if named:
        return named
    # CC=gcc-13 alone means g++-13: mixing it with another C++ compiler is never what was meant.
    c = _from_variable(environment, "CC", "c")
    if c:
        if isinstance(c.found, ToolchainError):
            return c
        twin = _cxx_twin(c.path)
        if twin:
            return _compiler_at(twin, "c++", c.prefix, c.flags)
    return _default("c++", "g++", "c++", "clang++")


def _cxx_twin(c_path: str) -> str | None:
    """Find the C++ compiler beside a C compiler, such as ``g++-13`` beside ``gcc-13``."""
    folder, name = os.path.split(c_path)
    found = re.search(r"\b(gcc|clang|cc)(?=[-.\d]*$)", name)
    if not found:
        return None
    twin = name[: found.start()] + _CXX_OF_CC[found[1]] + name[found.end() :]
    return shutil.which(os.path.join(folder, twin))


def cuda_host_compiler(environment: Mapping[str, str]) -> HostCompiler | None:
    """Find the compiler that the variables choose for nvcc, if they choose one."""
    chosen = _from_variable(environment, "CUDAHOSTCXX", "c++")
    return chosen or _from_variable(environment, "NVCC_CCBIN", "c++")


def allows_any_host_compiler(flags: Iterable[str]) -> bool:
    """Whether nvcc is told not to mind a compiler's version. An item may hold several flags."""
    return any("-allow-unsupported-compiler" in text for text in flags)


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
    programs = []
    for word in words:
        if word.startswith("-"):
            break
        programs.append(word)
    if not programs:
        programs = words[:1]
    *prefix, name = programs
    # nvcc's own options may name the compiler's folder.
    path = shutil.which("g++", path=name) if os.path.isdir(name) else shutil.which(name)
    if path is None:
        is_there = "/" in name and os.path.isfile(name)
        fault = "is not executable" if is_there else "was not found"
        message = f"{origin} names {name}, which {fault}"
        return HostCompiler(ToolchainError(message, "correct it or unset it"), language)
    flags = tuple(words[len(programs) :])
    return _compiler_at(path, language, tuple(prefix), flags)


def _from_variable(
    environment: Mapping[str, str], variable: str, language: str
) -> HostCompiler | None:
    whole = environment.get(variable, "").strip()
    # The whole value may be a path with spaces.
    words = [whole] if os.path.exists(whole) else words_in(environment, variable)
    return named_compiler(words, language, variable) if words else None


def _compiler_at(
    path: str, language: str, prefix: tuple[str, ...] = (), flags: tuple[str, ...] = ()
) -> HostCompiler:
    """Describe a compiler. Where ccache or its like poses as it, that becomes the prefix."""
    if _is_posing(path):
        for folder in os.get_exec_path():
            namesake = shutil.which(os.path.basename(path), path=folder)
            if namesake and not _is_posing(namesake):
                prefix = prefix or (os.path.realpath(path),)
                path = namesake
                break
    # On most systems /bin is /usr/bin, and commands must not differ by which comes first on PATH.
    folder, name = os.path.split(os.path.abspath(path))
    if folder in ("/bin", "/sbin", "/usr/sbin"):
        folder = os.path.realpath(folder)
    return HostCompiler(os.path.join(folder, name), language, prefix, flags)


def _is_posing(program: str) -> bool:
    return os.path.basename(os.path.realpath(program)) in REMOTE_COMPILERS


def _default(language: str, *names: str) -> HostCompiler:
    for name in names:
        path = shutil.which(name)
        if path:
            return _compiler_at(path, language)
    hint = f"install {names[0]}, or set {'CXX' if language == 'c++' else 'CC'}"
    return HostCompiler(ToolchainError(f"no {language.upper()} compiler was found", hint), language)
