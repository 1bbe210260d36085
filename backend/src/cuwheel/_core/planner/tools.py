"""A toolchain as steps see it: linked into the stage, and identified for the cache."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from cuwheel._core.engine.stage import WORK_DIR, Stage
from cuwheel._core.engine.store import digest_of
from cuwheel._core.flag_paths import paths_in, with_paths_replaced
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.toolchain.host import HostCompiler
from cuwheel._core.toolchain.toolchain import Toolchain

CUDA_HEADERS = f"{WORK_DIR}/cuda-"
"""How the name of every toolkit header starts."""

# Variables that the tools read. Those that only add search folders show in the compiler's report.
_HOST_VARIABLES = ("CCC_OVERRIDE_OPTIONS", "COMPILER_PATH", "GCC_EXEC_PREFIX")
_NVCC_VARIABLES = ("CUDAFE_FLAGS", "INCLUDES", "LIBRARIES", "PTXAS_FLAGS", "SYSTEM_INCLUDES")
# nvcc's variables are folded into its command, where the key sees them. The others would make a
# compiler write elsewhere, or put this machine's folders into a binary.
_WITHHELD = (
    "DEPENDENCIES_OUTPUT",
    "LD_RUN_PATH",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "NVCC_PREPEND_FLAGS",
    "SUNPRO_DEPENDENCIES",
)


def python_options(toolchain: Toolchain, stage: Stage) -> BuildOptions:
    """Return the options that put Python's headers on the include path."""
    folders = toolchain.python.include_dirs
    names = [stage.mount(f"python{i or ''}", folder) for i, folder in enumerate(folders)]
    return BuildOptions(include_dirs=tuple(names))


class Tools:
    """Each tool is linked into the stage when a step first needs it."""

    def __init__(self, toolchain: Toolchain, stage: Stage) -> None:
        self.toolchain = toolchain
        self.stage = stage

    @property
    def environment(self) -> dict[str, str]:
        """The variables that every step gets."""
        variables = self.toolchain.environment.items()
        passed = {name: value for name, value in variables if name not in _WITHHELD}
        # Compilers take $PWD for the folder in debug information. This one is the same anywhere.
        return passed | {"PWD": "/proc/self/cwd"}

    @cached_property
    def nvcc(self) -> str:
        """nvcc's name in the stage."""
        toolkit = self.toolchain.require_toolkit()
        toolkit.check_headers()
        return self.stage.mount("cuda", toolkit.root) + "/bin/nvcc"

    @cached_property
    def cuda_include_dirs(self) -> tuple[str, ...]:
        """The same names for every toolkit, so that majors share the steps that read none."""
        if toolkit := self.toolchain.toolkit:
            self.stage.mount("cuda-include", toolkit.include_dir)
            present = set(os.listdir(toolkit.include_dir))
            for part in toolkit.pypi_parts:
                for entry in part.glob("include/*"):
                    if entry.name not in present:
                        present.add(entry.name)
                        self.stage.mount(f"cuda-parts/{entry.name}", entry)
        return tuple(CUDA_HEADERS + name for name in ("include", "include/cccl", "parts"))

    def staged(self, flags: Sequence[str]) -> list[str]:
        """Return the user's flags, having made sure that the stage shows what ``..`` leads to."""
        return with_paths_replaced(
            flags, lambda path: self.stage.name_of(path) if path.startswith("../") else path
        )

    def files_named_in(self, flags: Sequence[str]) -> tuple[str, ...]:
        """List response files, spec files and the like, which no dependency file does."""
        names = dict.fromkeys(found.path for found in paths_in(flags))
        return tuple(name for name in names if os.path.isfile(self.stage.path(name)))

    def context(self, compiler: HostCompiler, flags: Sequence[str], nvcc: bool) -> dict[str, str]:
        """Return what decides a compiler's result, besides its command and its files."""
        context = {
            "the host compiler's version": compiler.version,
            "the host compiler's search path": os.pathsep.join(compiler.include_dirs),
        }
        if any("=native" in flag for flag in flags):
            context["the processor"] = _processor()
        for name in _HOST_VARIABLES + (_NVCC_VARIABLES if nvcc else ()):
            if value := self.toolchain.environment.get(name):
                context[name] = value
        return context

    def programs(self, compiler: HostCompiler, nvcc: bool) -> dict[str, Sequence[str]]:
        """Return the files of the host compiler, and of nvcc if the step runs it."""
        programs: dict[str, Sequence[str]] = {"the host compiler": compiler.programs}
        if nvcc:
            programs["nvcc"] = list(map(str, self.toolchain.require_toolkit().programs))
        return programs


def _processor() -> str:
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    stable = ("model", "flags", "cache size", "Features", "CPU part")
    return digest_of("\n".join(line for line in first if line.startswith(stable)).encode())
