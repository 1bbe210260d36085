"""One binary to make. Projects, ``load``, ``export`` and ``doctor`` describe theirs this way."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from cuwheel._engine.step import Step
from cuwheel._settings.model import BuildOptions
from cuwheel._torch.exports import TorchExports


class Kind(Enum):
    """What a target's sources become."""

    EXTENSION = auto()
    """A Python module. It gets Python's headers, and must define its ``PyInit_`` function."""
    SHARED_LIBRARY = auto()
    OBJECTS = auto()
    """Object files, for the targets that link this one."""
    DEBUG_LIBRARY = auto()
    """Objects linked with no library, only for their debug information to be read."""
    FATBIN = auto()
    """GPU code for every arch: of one source, or of the fatbins that it links."""
    PTX = auto()
    """The PTX of one source, for the newest arch. It is only read, so its warnings are hidden."""
    FOLDER = auto()
    """No binary of its own: its files come from its generators and the targets that it needs."""


class Rank(Enum):
    """How long a kind of step usually takes, in seconds. It orders the steps not yet measured."""

    NVCC = 4.0  # For each arch.
    LONG_COMPILE = 3.0
    FIRST = 2.0  # The first translation, which also imports the translator.
    COMPILE = 1.0
    TRANSLATION = 0.5


def is_device_code(source: str, options: BuildOptions) -> bool:
    """Whether nvcc compiles this source."""
    if options.cu_as_cpp or source.endswith(".c"):
        return False
    return source.endswith(".cu") or bool(options.cpp_as_cu)


class Prebuilt(NamedTuple):
    """A shared library that another tool has linked."""

    file: str
    """Its name in the stage."""
    soname: str
    """The one by which the libraries beside it ask for it."""


class Fallback(NamedTuple):
    """Other options to try if a compile fails, and what to tell the user then."""

    options: BuildOptions
    notice: str


class SourceFile(NamedTuple):
    """A C, C++ or CUDA file, by its name in the stage."""

    name: str
    shown_as: str = ""
    options: BuildOptions | None = None
    """In place of the target's."""
    rank: Rank = Rank.COMPILE
    fallback: Fallback | None = None
    members: tuple[str, ...] = ()
    """The project's sources that it includes, if it is a file for ``unity`` or ``variants``."""
    gpu_library: str = ""
    """The wheel's path of the library that gets its GPU code, if its object is not to hold it."""
    compiled_for: str = ""
    """The PyTorch release whose headers it reads, if it does."""

    @property
    def subject(self) -> str:
        """What progress lines call it."""
        return self.shown_as or os.path.basename(self.name)


@dataclass(frozen=True)
class Target:
    """A binary, with all that it is made from. Its paths are names in the stage."""

    name: str
    """Unique in its plan. An extension's is the one under which it is imported."""
    kind: Kind
    output: str = ""
    """Where its binary is written, if it has one."""
    sources: tuple[SourceFile, ...] = ()
    options: BuildOptions = field(default_factory=BuildOptions)
    links: tuple["Target", ...] = ()
    """The targets whose objects or fatbins go into this one, and the libraries that it loads."""
    needs: tuple["Target", ...] = ()
    """Other targets that must be built with it, because it reads or ships their outputs."""
    generators: tuple[Step, ...] = ()
    """Steps that write some of its sources or files, such as Cython's."""
    after: tuple[str, ...] = ()
    """Outputs that its compiles wait for, since their steps may also write headers."""
    files: Mapping[str, str] = field(default_factory=dict)
    """What it adds to a wheel or a package: each path there, and the file that goes to it."""
    reports: Mapping[str, str] = field(default_factory=dict)
    """Files for its author to read, likewise, by their paths in the project's ``build/``."""
    run_paths: tuple[str, ...] = ()
    """Where it looks for shared libraries when it is loaded."""
    weak_symbols: tuple[str, ...] = ()
    """Patterns of symbols that may be absent when it is loaded."""
    supplied_symbols: str = ""
    """A regular expression for the start of the mangled names that it finds only when loaded."""
    torch_exports: TorchExports | None = None
    """Which of the ``supplied_symbols`` its PyTorch really has, where that is known."""
    shares_runtime_with: str = ""
    """A pattern like ``supplied_symbols``. Needing such a name makes the CUDA runtime shared."""
    gpu_library: str = ""
    """Its sources' ``gpu_library``, set only in the last plan, which writes that library."""
    links_relocatable: bool = False
    """Whether it links a static library whose GPU code still needs the device link."""
    prebuilt: Prebuilt | None = None
    """For a shared library that has no sources, since CMake has made it."""
    shown_as: str = ""
    declared_in: str = ""
    """The setting that gave it its name, if one did, for errors."""

    @property
    def subject(self) -> str:
        """What progress lines call it."""
        return self.shown_as or self.name

    @property
    def device_options(self) -> list[BuildOptions]:
        """The options of each source whose GPU code goes into its own files."""
        found = [self.options] if self.links_relocatable else []
        for source in self.sources:
            options = source.options or self.options
            if is_device_code(source.name, options):
                found.append(options)
        for part in (*self.links, *self.needs):
            if part.kind not in (Kind.SHARED_LIBRARY, Kind.PTX):
                found += part.device_options
        return found

    @property
    def ptx(self) -> str:
        """For the fatbin of one source, the PTX that nvcc made on the way, for the newest arch."""
        return f"{self.output}.ptx"

    @property
    def symbols(self) -> str:
        """For a debug library, its objects joined into one, with their symbols as they were."""
        return f"{self.output}.symbols.o"


def empty_library(file: str, folder: str) -> Target:
    """Return a library to link against, for a binary that finds the real one when it is loaded."""
    return Target(
        name=f"{file} (an empty one, to link against)",
        kind=Kind.SHARED_LIBRARY,
        output=f"{folder}/{file}",
        options=BuildOptions(link_flags=(f"-Wl,-soname,{file}",)),
    )
