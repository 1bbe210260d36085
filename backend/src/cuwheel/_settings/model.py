"""The one model of the settings. The parser, the schema and the reference all read it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Flag, auto
from pathlib import Path
from typing import Any, NamedTuple, Self

from cuwheel._settings import values
from cuwheel._settings.flag_paths import libraries_in
from cuwheel._settings.user_cache import user_cache_dir
from cuwheel._settings.values import CpuBuild, CudaRequest, Scalar, TorchRelease, ValueType

CPU = 0
"""Stands for the major in a build with no toolkit."""
ROCM = -1
"""Stands for it in a build for AMD's GPUs, which takes no major's table."""


class Scope(Flag):
    """The tables in which a key may stand."""

    PROJECT = auto()
    MAJOR = auto()
    PLATFORM = auto()
    MODULE = auto()
    LIBRARY = auto()
    FILES = auto()
    CMAKE = auto()
    TARGET = MODULE | LIBRARY
    WHOLE_BUILDS = PROJECT | MAJOR | PLATFORM
    WHOLE_TARGETS = WHOLE_BUILDS | TARGET
    ANY = WHOLE_TARGETS | FILES


class Key(NamedTuple):
    """One setting, as the parser and the manual know it."""

    kind: ValueType
    meaning: str
    default_text: str = ""
    scope: Scope = Scope.WHOLE_TARGETS
    needs_toolkit: bool = False
    """Whether a project that sets it thereby asks for CUDA."""


def _option(
    default: object,
    kind: ValueType,
    meaning: str,
    text: str = "",
    *,
    scope: Scope = Scope.WHOLE_TARGETS,
    needs_toolkit: bool = False,
) -> Any:
    """Declare a field that is a key of the settings."""
    key = Key(kind, meaning, text, scope, needs_toolkit)
    return field(default_factory=lambda: default, metadata={"key": key})


def _setting(
    default: object, kind: ValueType, meaning: str, text: str, *, needs_toolkit: bool = False
) -> Any:
    """Declare a key that only ``[tool.cuwheel]`` itself takes."""
    return _option(default, kind, meaning, text, scope=Scope.PROJECT, needs_toolkit=needs_toolkit)


def _compile_option(kind: ValueType, meaning: str, text: str = "") -> Any:
    """Declare a list that a table of single files takes too."""
    return _option((), kind, meaning, text, scope=Scope.ANY)


def _cython_option(default: object, kind: ValueType, meaning: str, text: str = "") -> Any:
    """Declare a key that means nothing to a shared library."""
    return _option(default, kind, meaning, text, scope=Scope.WHOLE_TARGETS & ~Scope.LIBRARY)


class FileOptions(NamedTuple):
    """More options for the sources that a glob matches."""

    pattern: str
    options: "BuildOptions"
    key: str
    """The table's dotted key, for errors."""


@dataclass(frozen=True)
class BuildOptions:
    """How one module or library is compiled and linked."""

    include_dirs: tuple[str, ...] = _compile_option(
        values.PATHS, "More folders of headers or `.pxd`."
    )
    system_include_dirs: tuple[str, ...] = _compile_option(
        values.PATHS, "More folders of others' headers, which draw no warnings."
    )
    """Once the settings are read, these are among ``include_dirs`` too."""
    defines: tuple[str, ...] = _compile_option(values.DEFINES, "Macros, as `NAME` or `NAME=value`.")
    libraries: tuple[str, ...] = _option(
        (), values.LIBRARIES, "Libraries to link, such as `cublas` or your own `pkg.core`."
    )
    library_dirs: tuple[str, ...] = _option((), values.PATHS, "More folders of libraries.")
    pkg_config: tuple[str, ...] = _option(
        (), values.PKG_CONFIG, "Libraries whose flags pkg-config gives, such as `fftw3>=3.3`."
    )
    cxx_flags: tuple[str, ...] = _compile_option(
        values.FLAGS, "Flags for the host compiler, under nvcc too.", "C++17, `-O2`"
    )
    c_flags: tuple[str, ...] = _compile_option(
        values.FLAGS, "Flags for C files alone, after `cxx-flags`."
    )
    nvcc_flags: tuple[str, ...] = _option(
        (), values.FLAGS, "Flags for nvcc.", scope=Scope.ANY, needs_toolkit=True
    )
    link_flags: tuple[str, ...] = _option((), values.FLAGS, "Flags for the link, as in `LDFLAGS`.")
    rdc: bool | None = _option(
        None,
        values.BOOLEAN,
        "Relocatable device code, with the device link.",
        "false",
        needs_toolkit=True,
    )
    cu_as_cpp: bool | None = _option(
        None, values.BOOLEAN, "Compile `.cu` files with the host compiler.", "false"
    )
    cpp_as_cu: bool | None = _option(
        None,
        values.BOOLEAN,
        "Compile C++ files with nvcc.",
        "false",
        scope=Scope.ANY,
        needs_toolkit=True,
    )
    variants: tuple[tuple[str, ...], ...] = _option(
        (), values.VARIANTS, "Compile each file once for each set of macros.", scope=Scope.FILES
    )
    unity: bool | None = _option(
        None, values.BOOLEAN, "Compile the sources as few large files.", "false", scope=Scope.ANY
    )
    cython_directives: Mapping[str, Scalar] = _cython_option(
        {}, values.TABLE, "Cython's compiler directives.", "`language_level = 3`"
    )
    cython_env: Mapping[str, Scalar] = _cython_option(
        {}, values.TABLE, "Cython's compile-time constants."
    )
    cython_annotate: bool | None = _cython_option(
        None, values.BOOLEAN, "Write Cython's annotated HTML into `build/cython/`.", "false"
    )
    sources: tuple[str, ...] = _option(
        (),
        values.PATHS,
        "Globs of its sources, beyond the rule's. A leading `!` takes files out.",
        scope=Scope.TARGET,
    )
    binding: str | None = _option(
        None,
        values.NAME,
        "How it is bound; for a library, `torch`.",
        "seen from the sources",
        scope=Scope.TARGET,
    )
    without_cuda: str | None = _option(
        None,
        values.WITHOUT_CUDA,
        "In a CPU build: `skip` it, or build it `host-only`.",
        "`skip` if it needs CUDA",
        scope=Scope.TARGET,
    )
    archs: str | None = None
    """In place of the toolchain's."""
    keeps_asserts: bool | None = None
    """Leave ``NDEBUG`` undefined, also in an optimised build."""
    files: tuple[FileOptions, ...] = ()
    package_dirs: tuple[str, ...] = ()
    """Those of ``include_dirs`` that no setting named, and that may hide no system header."""

    @property
    def linked(self) -> tuple[str, ...]:
        """The libraries that it links, by ``libraries`` or by flags."""
        return (*self.libraries, *libraries_in(self.link_flags))

    def extended(self, other: "BuildOptions") -> Self:
        """Return these options with ``other`` after them."""
        return replace(self, **_joined_fields(self, other))


def _joined_fields(first: Any, second: Any) -> dict[str, Any]:
    """Join two tables of one class. Lists grow, tables merge, and a later single value wins."""
    changes: dict[str, Any] = {}
    for option in fields(first):
        mine, theirs = getattr(first, option.name), getattr(second, option.name)
        if isinstance(theirs, tuple):
            changes[option.name] = mine + theirs
        elif isinstance(theirs, dict):
            changes[option.name] = {**mine, **theirs}
        elif theirs is not None:
            changes[option.name] = theirs
    return changes


def _cmake_key(default: object, kind: ValueType, meaning: str, text: str = "") -> Any:
    return _option(default, kind, meaning, text, scope=Scope.CMAKE)


@dataclass(frozen=True)
class CMakeTable:
    """A folder that its own ``CMakeLists.txt`` builds."""

    source: str | None = _cmake_key(
        None, values.PATH, "The folder with the `CMakeLists.txt`.", "the project's root"
    )
    package: str | None = _cmake_key(
        None, values.NAME, "Where its shared libraries ship.", "the one top-level package"
    )
    targets: tuple[str, ...] = _cmake_key((), values.NAMES, "The targets to build.", "all")
    defines: Mapping[str, str] = _cmake_key({}, values.CMAKE_DEFINES, "CMake's `-D` variables.")
    libraries: tuple[str, ...] = _cmake_key(
        (), values.LIBRARIES, "NVIDIA's libraries that it needs, such as `cufft`."
    )
    without_cuda: str | None = _cmake_key(
        None,
        values.WITHOUT_CUDA,
        "In a CPU build: `skip` it, or build it `host-only`.",
        "`host-only`",
    )

    def extended(self, other: "CMakeTable") -> "CMakeTable":
        """Return this table with ``other`` after it."""
        return replace(self, **_joined_fields(self, other))


@dataclass(frozen=True)
class Settings:
    """Every setting's value, for one CUDA major or for none."""

    cuda: CudaRequest | None = _setting(
        None,
        values.CUDA,
        "`12`, `13`, a minor such as `13.3`, `optional` or `none`.",
        "the first toolkit that the driver runs, else 13",
        needs_toolkit=True,
    )
    cpu_build: CpuBuild = CpuBuild.NEVER
    """What `cuda` says where it names no version."""
    torch: tuple[TorchRelease, ...] = _setting(
        (),
        values.TORCH,
        "PyTorch releases, such as `2.11,2.12`, whose headers to build against.",
        "the installed PyTorch",
    )
    archs: str | None = _option(
        None,
        values.ARCHS,
        "GPU archs, such as `80,90a,120+PTX`, or `native`.",
        "`all-major`",
        scope=Scope.ANY,
        needs_toolkit=True,
    )
    gpus: str | None = _setting(
        None,
        values.ARCHS,
        "Build only what serves these GPUs, such as `8.6` or `native`.",
        "every GPU of `archs`",
    )
    compress: bool | None = _option(
        None,
        values.BOOLEAN,
        "Compress the GPU code for size.",
        "true from CUDA 13 on",
        scope=Scope.WHOLE_BUILDS,
    )
    jobs: int | None = _setting(
        None,
        values.COUNT,
        "Compilers that run at once, counting each of nvcc's threads.",
        "usable cores, bounded by memory",
    )
    debug: bool = _setting(False, values.BOOLEAN, "Symbols, no optimisation, no strip.", "false")
    verbose: bool = _setting(
        False, values.BOOLEAN, "Also show cached steps, and the output of other tools.", "false"
    )
    cache: bool = _setting(True, values.BOOLEAN, "Whether steps are cached.", "true")
    cache_dir: str | None = _setting(None, values.PATH, "Its folder.", "`~/.cache/cuwheel`")
    cache_size: int = _setting(5 * 10**9, values.SIZE, "The cache's size limit.", "`5GB`")
    rebuild: bool = _setting(
        True, values.BOOLEAN, "Whether an editable install rebuilds at import.", "true"
    )
    launcher: tuple[str, ...] = _setting(
        (), values.WORDS, "`ccache`, `sccache`, `distcc`, … for the steps that miss.", "none"
    )
    cuda_runtime: str = _setting(
        "static", values.RUNTIME, "`static` or `shared`.", "`static`", needs_toolkit=True
    )
    limited_api: tuple[int, int] | None = _setting(
        None, values.LIMITED_API, "A Python version such as `3.11`, for an abi3 wheel.", "off"
    )
    build_requires: tuple[str, ...] = _option(
        (), values.REQUIREMENTS, "Build requirements of this CUDA major.", scope=Scope.MAJOR
    )
    generate: tuple[tuple[str, ...], ...] = _option(
        (),
        values.COMMANDS,
        "Commands that write sources into `{generated}`.",
        scope=Scope.WHOLE_BUILDS,
    )
    exclude_sources: tuple[str, ...] = _option(
        (),
        values.PATHS,
        "Globs of files that are no module and no source.",
        scope=Scope.WHOLE_BUILDS,
    )
    cython_shared_utility: str | None = _setting(
        None, values.NAME, "A module, such as `pkg._cyutil`, for Cython's common code.", "none"
    )
    options: BuildOptions = field(default_factory=BuildOptions)
    modules: Mapping[str, BuildOptions] = field(default_factory=dict)
    shared_libraries: Mapping[str, BuildOptions] = field(default_factory=dict)
    cmake: Mapping[str, CMakeTable] = field(default_factory=dict)
    sources_vary: bool = False
    """Whether the table of some major, system or machine adds sources or takes some out."""

    @property
    def cache_home(self) -> Path:
        """The cache's folder, as an absolute path."""
        if not self.cache_dir:
            return user_cache_dir()
        return Path(os.path.expanduser(self.cache_dir)).absolute()

    @property
    def cache_in_use(self) -> Path | None:
        """The cache's folder, or None with ``cache = false``."""
        return self.cache_home if self.cache else None

    def compresses_for(self, major: int) -> bool:
        """Whether GPU code is compressed. Under CUDA 12 that rules the oldest drivers out."""
        return major >= 13 if self.compress is None else self.compress

    def options_for(self, module_name: str) -> BuildOptions:
        """Return the project's options, extended by a module's table."""
        return self.options.extended(self.modules.get(module_name, BuildOptions()))

    def all_options(self) -> Iterator[BuildOptions]:
        """Yield the options of every table."""
        for options in (self.options, *self.modules.values(), *self.shared_libraries.values()):
            yield options
            for files in options.files:
                yield files.options
        for table in self.cmake.values():
            yield BuildOptions(libraries=table.libraries)


def _keys_of(model: type[Settings | BuildOptions | CMakeTable]) -> dict[str, Key]:
    keys = {}
    for entry in fields(model):
        if entry.metadata:
            keys[entry.name.replace("_", "-")] = entry.metadata["key"]
    return keys


OPTION_KEYS = _keys_of(BuildOptions)
KEYS = _keys_of(Settings) | OPTION_KEYS
CMAKE_KEYS = _keys_of(CMakeTable)
