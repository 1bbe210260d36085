"""Compile a module's sources with PyTorch's own ``CUDAExtension`` and ``BuildExtension``."""

import os
import re
import site
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from setuptools import Distribution, Extension

from cuwheel._build.other_systems import compiles
from cuwheel._build.other_systems.compiles import Compile
from cuwheel._build.other_systems.copy_to_hipify import copied_for_hipify
from cuwheel._build.other_systems.unlinked_stage import UnlinkedStage
from cuwheel._build.tool_variables import cuda_home_for, required_program
from cuwheel._console.messages import say
from cuwheel._engine.jobs import budget_for
from cuwheel._settings.model import Settings
from cuwheel._setuptools.build_ext import run_build_ext
from cuwheel._setuptools.msvc import in_response_file, set_up
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel.errors import CompileError, ToolchainError


class TorchBuilder:
    """Gives PyTorch one target's sources, with the flags of the settings."""

    def __init__(
        self, toolchain: Toolchain, settings: Settings, stage: UnlinkedStage, folder: Path
    ) -> None:
        self._toolchain = toolchain
        self._settings = settings
        self._stage = stage
        self._folder = folder
        self._torch = toolchain.require_torch()

    def compile(self, into: Extension, jobs: Sequence[Compile], of: Distribution) -> None:
        """Add the objects of some sources to an extension, and the libraries that they need."""
        say(f"cuwheel: {self._torch} compiles {', '.join(job.subject for job in jobs)}")
        start = self._stage.project_root
        not_copied: tuple[str, ...] = ()
        if self._toolchain.for_rocm:
            start = self._folder / "sources"
            not_copied = jobs[0].include_dirs
            jobs = copied_for_hipify(jobs, self._stage, start)
        with self._cpp_extension() as cpp_extension, chdir(start):
            extensions = [self._extension(cpp_extension, into.name, each) for each in _groups(jobs)]
            folder = self._folder

            class CompileOnly(cpp_extension.BuildExtension):  # type: ignore[misc,name-defined]
                """Leaves the link to the caller, which has the project's own libraries."""

                def build_extension(self, ext: Extension) -> None:
                    """Compile one group of sources."""
                    if self.compiler.compiler_type == "msvc":
                        set_up(self.compiler)
                    into.extra_objects += self.compiler.compile(
                        ext.sources,
                        output_dir=str(folder / str(len(into.extra_objects))),
                        macros=ext.define_macros,
                        # The tree has the included files that have no usual ending.
                        include_dirs=list(dict.fromkeys([*ext.include_dirs, *not_copied])),
                        extra_postargs=ext.extra_compile_args,
                    )

            try:
                run_build_ext(CompileOnly(of), extensions)
            except RuntimeError as error:  # PyTorch reports each failure as one of these.
                raise CompileError(f"PyTorch could not build {into.name}: {error}") from None
        into.libraries = extensions[0].libraries
        into.library_dirs = extensions[0].library_dirs

    def _extension(self, cpp_extension: Any, name: str, group: Sequence[Compile]) -> Extension:
        toolchain, stage = self._toolchain, self._stage
        first = group[0]
        host = compiles.host_flags(first, stage, self._torch.cxx_standard)
        device, macros = [], []
        if toolchain.for_rocm:
            device = compiles.hipcc_flags(first, stage)
            # PyTorch would rename a macro that it found among the flags.
            for flag in compiles.macro_flags(first.options):
                macro, equals, value = flag.removeprefix("-D").partition("=")
                macros.append((macro, value if equals else None))
        else:
            host += compiles.macro_flags(first.options)
            if any(job.is_device_code for job in group):
                device = compiles.nvcc_flags(first, toolchain, stage)
        include_dirs = first.include_dirs
        if os.name == "nt" and not toolchain.for_rocm:
            host, device = self._with_includes_and_short(host, device, include_dirs)
            include_dirs = ()
        is_for_gpu = toolchain.for_rocm or (toolchain.toolkit and self._torch.cuda)
        kind = cpp_extension.CUDAExtension if is_for_gpu else cpp_extension.CppExtension
        extension: Extension = kind(
            name if name.replace(".", "").isidentifier() else "library",
            [job.path for job in group],
            # Of two headers with one name, hipify takes the last, and compilers the first.
            include_dirs=list(reversed(include_dirs)),
            define_macros=macros,
            extra_compile_args={"cxx": _for_ninja(host), "nvcc": _for_ninja(device)},
        )
        extension.include_dirs[: len(include_dirs)] = include_dirs
        if self._settings.limited_api:
            extension.libraries.remove("torch_python")
        return extension

    def _with_includes_and_short(
        self, host: list[str], device: list[str], include_dirs: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """Return cl.exe's and nvcc's flags, in files if Windows could not start the commands."""
        folder = Path(tempfile.mkdtemp(prefix="", dir=self._folder))
        includes = [f"-I{each}" for each in include_dirs]
        # PyTorch adds a standard and archs of its own, unless it sees some.
        standards = [flag for flag in host if flag.startswith("/std:")]
        others = [flag for flag in host if flag not in standards]
        host = standards + in_response_file(includes + others, folder / "host")
        archs = [flag for flag in device if flag.startswith("-gencode")]
        others = [flag for flag in device if flag not in archs]
        nvcc_includes = [compiles.for_nvcc_exe(flag) for flag in includes]
        _, *arguments = compiles.shortened(["nvcc", *nvcc_includes, *others], folder / "device")
        return host, archs + arguments

    @contextmanager
    def _cpp_extension(self) -> Iterator[Any]:
        """Import PyTorch's build code, even from outside an isolated build, and set it up."""
        toolchain = self._toolchain
        earlier_path = list(sys.path)
        earlier_variables = dict(os.environ)
        ninja = required_program(toolchain, "ninja", "a PyTorch module")
        try:
            os.environ.update(toolchain.environment)
            os.environ["PATH"] += os.pathsep + os.path.dirname(ninja)
            os.environ["MAX_JOBS"] = str(budget_for(self._settings.jobs).steps)
            site.addsitedir(str(self._torch.folder.parent))
            from torch.utils import cpp_extension

            home = cuda_home_for(toolchain, self._settings, self._stage.project_root, self._folder)
            if home:
                cpp_extension.CUDA_HOME = str(home)
            if toolchain.for_rocm:
                _check_rocm(cpp_extension)
            yield cpp_extension
        finally:
            sys.path[:] = earlier_path
            os.environ.clear()
            os.environ.update(earlier_variables)


def _check_rocm(cpp_extension: Any) -> None:
    import torch

    if not cpp_extension.ROCM_HOME:
        raise ToolchainError(
            "the installed PyTorch is for ROCm, and no hipcc was found",
            "install ROCm or set ROCM_HOME; or build for the CPU with -C cuda=none",
        )
    if not os.environ.get("PYTORCH_ROCM_ARCH") and not torch.cuda.device_count():
        raise ToolchainError(
            "this machine shows no AMD GPU to build for",
            "name the archs, as in PYTORCH_ROCM_ARCH=gfx90a;gfx942",
        )


def _groups(jobs: Sequence[Compile]) -> list[list[Compile]]:
    """Sort sources into as few extensions as can be, since each has one set of flags."""
    groups: dict[str, list[Compile]] = {}
    stems: Counter[str] = Counter()
    for job in jobs:
        # scale.cpp and scale.cu would have one object file.
        stem = os.path.splitext(job.path)[0]
        stems[stem] += 1
        groups.setdefault(repr((job.options, stems[stem])), []).append(job)
    return list(groups.values())


def _for_ninja(flags: Sequence[str]) -> list[str]:
    """Escape what PyTorch does not when it writes flags into ninja's file."""
    flags = [flag.replace("$", "$$") for flag in flags]
    if os.name != "nt":
        return flags
    return [re.sub(r'(\\*)"', r'\1\1\\"', flag) for flag in flags]
