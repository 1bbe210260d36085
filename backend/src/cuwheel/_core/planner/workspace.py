"""The stage, the engine and the tools of one build."""

import os
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from cuwheel._core.engine.engine import Engine
from cuwheel._core.engine.stage import WORK_DIR, Stage
from cuwheel._core.engine.store import digest_of
from cuwheel._core.settings.model import Settings
from cuwheel._core.toolchain import host
from cuwheel._core.toolchain.archs import Archs, choose_archs
from cuwheel._core.toolchain.host import HostCompiler
from cuwheel._core.toolchain.platform import require_linux
from cuwheel._core.toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError

CUDA_HEADERS = f"{WORK_DIR}/cuda-"
"""How the path of every toolkit header starts."""

# Variables that the tools read. Those that only add search folders show in the compiler's report.
_HOST_VARIABLES = ("CCC_OVERRIDE_OPTIONS", "COMPILER_PATH", "GCC_EXEC_PREFIX")
_NVCC_VARIABLES = ("CUDAFE_FLAGS", "INCLUDES", "LIBRARIES", "PTXAS_FLAGS", "SYSTEM_INCLUDES")


@contextmanager
def open_workspace(
    root: Path | None, settings: Settings, toolkit: Toolkit | None
) -> Iterator["Workspace"]:
    """With a ``root``, steps name its files by their relative paths; mount any others."""
    require_linux()
    with tempfile.TemporaryDirectory(prefix="cuwheel-") as folder:
        workspace = Workspace(Stage(Path(folder).resolve(), root), settings, toolkit)
        try:
            yield workspace
        finally:
            workspace.engine.processes.close()


class Workspace:
    """Each tool is looked for when a step first needs it."""

    def __init__(self, stage: Stage, settings: Settings, toolkit: Toolkit | None) -> None:
        self.stage = stage
        self.settings = settings
        self.engine = Engine(stage, settings)
        self.optional_toolkit = toolkit
        self._nvcc_hosts: dict[str | None, HostCompiler] = {}

    @property
    def toolkit(self) -> Toolkit:
        if self.optional_toolkit is None:
            raise ToolchainError("this step needs a CUDA toolkit", "set `cuda`")
        return self.optional_toolkit

    @cached_property
    def archs(self) -> Archs:
        return choose_archs(self.settings.archs, self.toolkit)

    @cached_property
    def cc(self) -> HostCompiler:
        return host.c_compiler()

    @cached_property
    def cxx(self) -> HostCompiler:
        return host.cxx_compiler()

    def nvcc_host(self, named_in_flags: str | None) -> HostCompiler:
        if named_in_flags not in self._nvcc_hosts:
            self._nvcc_hosts[named_in_flags] = host.nvcc_host_compiler(named_in_flags, self.cxx)
        return self._nvcc_hosts[named_in_flags]

    @cached_property
    def nvcc(self) -> str:
        self.toolkit.check_headers()
        return self.stage.mount("cuda", self.toolkit.root) + "/bin/nvcc"

    @cached_property
    def empty_archive(self) -> str:
        return self.stage.write("empty.a", b"!<arch>\n")

    @cached_property
    def cuda_include_dirs(self) -> tuple[str, ...]:
        """The same for every toolkit, so that majors share the steps that read nothing there."""
        if toolkit := self.optional_toolkit:
            self.stage.mount("cuda-include", toolkit.include_dir)
            present = set(os.listdir(toolkit.include_dir))
            for part in toolkit.pypi_parts:
                for entry in part.glob("include/*"):
                    if entry.name not in present:
                        self.stage.mount(f"cuda-parts/{entry.name}", entry)
        return tuple(CUDA_HEADERS + name for name in ("include", "include/cccl", "parts"))

    @cached_property
    def python_include_dirs(self) -> tuple[str, ...]:
        folders = dict.fromkeys(sysconfig.get_path(name) for name in ("include", "platinclude"))
        return tuple(self.stage.mount(f"python{i or ''}", each) for i, each in enumerate(folders))

    def host_context(self, compiler: HostCompiler, flags: Sequence[str]) -> dict[str, str]:
        programs = self.engine.files.combined_digest(compiler.programs)
        context = {
            "the host compiler": f"{compiler.version} {programs}",
            "the host compiler's search path": os.pathsep.join(compiler.include_dirs),
        }
        if any("=native" in flag for flag in flags):
            context["the processor"] = _processor()
        return context | _environment(_HOST_VARIABLES)

    @cached_property
    def nvcc_context(self) -> dict[str, str]:
        programs = self.engine.files.combined_digest(self.toolkit.programs)
        return {"nvcc": f"{self.toolkit.release} {programs}"} | _environment(_NVCC_VARIABLES)


def _environment(variables: Sequence[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in variables if os.environ.get(name)}


def _processor() -> str:
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    stable = ("model", "flags", "cache size", "Features", "CPU part")
    return digest_of("\n".join(line for line in first if line.startswith(stable)).encode())
