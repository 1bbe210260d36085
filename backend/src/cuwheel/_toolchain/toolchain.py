"""All the tools of one build, as one immutable value."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from cuwheel._console.messages import say
from cuwheel._settings.model import CPU, ROCM, Settings
from cuwheel._settings.platforms import this_platform
from cuwheel._settings.values import OLDEST_TORCH, TorchRelease
from cuwheel._toolchain import host
from cuwheel._toolchain.archs import Archs, choose_archs, parse_archs
from cuwheel._toolchain.discovery import DEFAULT_CUDA
from cuwheel._toolchain.host import HostCompiler
from cuwheel._toolchain.own_gpus import Gpus
from cuwheel._toolchain.python import Python, running_python
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._torch.installation import PyTorch
from cuwheel.errors import ToolchainError

if TYPE_CHECKING:
    from cuwheel._toolchain.portable_gcc import PortableGcc

MACHINE_VARIABLE = "CUWHEEL_MACHINE"
"""Tells generators and templates which machine a build is for, such as ``aarch64``."""


@dataclass(frozen=True)
class Toolchain:
    """What targets are built with, and for.

    A hook or a command finds it once and passes it down. Nothing that plans or runs steps asks
    the running interpreter, so ``dataclasses.replace`` gives a build for another Python.
    """

    python: Python
    machine: str
    toolkit: Toolkit | None
    archs: Archs
    """Empty for a build with no device code."""
    cc: HostCompiler
    cxx: HostCompiler
    cuda_host: HostCompiler
    """nvcc's host compiler, unless a target's flags name another."""
    environment: Mapping[str, str]
    """The variables that the tools get, and that hold flags such as ``CXXFLAGS``."""
    gpus: Gpus | None = None
    """If the build is for some GPUs only. Every list of archs is then narrowed to them."""
    torch: PyTorch | None = None
    later_torches: tuple[PyTorch, ...] = ()
    """The newer releases that the same wheel is for. Each has a toolchain of its own."""
    shares_gpu_code: bool = False
    """Whether the same sources are compiled for other PyTorch releases or Pythons too."""
    allowed_torches: tuple[TorchRelease, TorchRelease] = (OLDEST_TORCH, OLDEST_TORCH)
    """The oldest and the newest that the project allows. Stable-ABI code runs from the first on."""
    debug: bool = False
    shared_runtime: bool = False
    compress: bool = False
    """Whether GPU code is compressed for size, as it may be for a wheel."""
    compiler_prefix: tuple[str, ...] = ()
    """The ``launcher`` setting: a program such as ccache, which goes before each compiler."""
    by_setuptools: bool = False
    """Whether setuptools and PyTorch run the compilers, and not the engine."""
    for_rocm: bool = False
    """Whether PyTorch compiles the GPU code for AMD's GPUs. There is no toolkit then."""
    is_release: bool = False
    """Whether the binaries are for other people's machines, and may tell nothing of this one."""
    portable_gcc: "PortableGcc | None" = None
    """Where a release's ``cc`` and ``cxx`` come from."""
    wrappers: Path | None = None
    """In a release, the folder of the programs through which CMake starts those and nvcc."""
    host_packages: Path | None = None
    """The prefix with a release's ``host-requires``."""
    cache: Path | None = field(default=None, compare=False)
    """The folder in which nvcc's trials are remembered; None with ``cache = false``."""
    _named_hosts: dict[str, HostCompiler] = field(default_factory=dict, compare=False, init=False)
    _accepted: dict[tuple[str, ...], bool] = field(default_factory=dict, compare=False, init=False)

    @property
    def package_major(self) -> int:
        """The major whose files a build takes from a merged package that is installed."""
        return self.toolkit.major if self.toolkit else DEFAULT_CUDA.major

    @property
    def settings_major(self) -> int:
        """The major whose table of settings holds; ``CPU`` or ``ROCM`` with no toolkit."""
        if self.toolkit:
            return self.toolkit.major
        return ROCM if self.for_rocm else CPU

    def with_settings(self, settings: Settings) -> "Toolchain":
        """Return it with the settings that hold for all of a build's steps."""
        return replace(
            self,
            debug=settings.debug,
            shared_runtime=settings.cuda_runtime == "shared",
            compiler_prefix=settings.launcher,
            cache=settings.cache_in_use,
        )

    def for_wheel(self, settings: Settings) -> "Toolchain":
        """Return it with the settings that hold for a wheel, and not for a loaded kernel."""
        compress = self.toolkit is not None and settings.compresses_for(self.toolkit.major)
        return replace(self, compress=compress)

    def require_toolkit(self) -> Toolkit:
        """Return the toolkit, for a step that cannot do without."""
        if self.toolkit is None:
            raise ToolchainError("this step needs a CUDA toolkit", "set `cuda`")
        return self.toolkit

    def require_torch(self) -> PyTorch:
        """Return PyTorch, for a target that is compiled against it."""
        if self.torch is None:
            raise ToolchainError("this step needs PyTorch", "install cuwheel[torch]")
        return self.torch

    def named_host(self, name: str) -> HostCompiler:
        """Find the compiler that nvcc's ``-ccbin`` names. Each is asked about itself once."""
        compiler = host.named_compiler([name], "c++", "nvcc's -ccbin")
        return self._named_hosts.setdefault(name, compiler)

    def nvcc_accepts(self, flags: Sequence[str], host_compiler: str) -> bool:
        """Whether nvcc and its inner programs take these flags, by a trial that is remembered.

        The flags are part of the question, so ask with a fixed value, not with each file's name.
        """
        from cuwheel._toolchain.nvcc_trials import accepts

        question = (host_compiler, *flags)
        if question not in self._accepted:
            toolkit = self.require_toolkit()
            self._accepted[question] = accepts(toolkit, flags, host_compiler, self.cache)
        return self._accepted[question]

    def flags_in(self, variable: str) -> list[str]:
        """Return the flags in a variable such as ``CXXFLAGS``."""
        return host.words_in(self.environment, variable)


def builds_on_linux() -> bool:
    """Whether cuwheel runs the compilers itself. On other systems, setuptools does."""
    return sys.platform == "linux" and not os.environ.get("_CUWHEEL_AS_ON_ANOTHER_SYSTEM")


def require_linux(what: str, remedy: str = "run it under WSL 2 or in a Linux container") -> None:
    """Refuse any other system."""
    if sys.platform != "linux":
        raise ToolchainError(f"{what} runs on Linux only", remedy)


def find_toolchain(
    settings: Settings,
    toolkit: Toolkit | None,
    *,
    device_code: bool = True,
    for_torch: bool = True,
    gpus: Gpus | None = None,
) -> Toolchain:
    """Describe this interpreter and this machine's compilers, to go with a toolkit.

    Without ``device_code`` no archs are chosen, so that a machine-wide setting cannot fail.
    ``for_torch`` says whether PyTorch's variable may choose them.
    """
    machine = this_platform().machine
    environment = MappingProxyType({**os.environ, MACHINE_VARIABLE: machine})
    cxx = host.cxx_compiler(environment)
    archs = Archs()
    if toolkit and device_code:
        if settings.archs == environment.get("CUWHEEL_ARCHS", "").strip():
            say(f"cuwheel: the archs come from CUWHEEL_ARCHS={settings.archs}")
        if gpus and (settings.archs or settings.gpus):
            archs = gpus.narrowed(parse_archs(settings.archs or "all", toolkit, "archs"))
        else:
            archs = choose_archs(settings.archs, toolkit, for_torch=for_torch)
    return Toolchain(
        python=running_python(),
        machine=machine,
        toolkit=toolkit,
        archs=archs,
        cc=host.c_compiler(environment),
        cxx=cxx,
        cuda_host=host.cuda_host_compiler(environment) or cxx,
        environment=environment,
        gpus=gpus,
    ).with_settings(settings)
