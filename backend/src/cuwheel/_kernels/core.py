"""The kernel tools' one way into the rest of cuwheel. An import contract holds them to it.

A tool reads the settings once (``current_settings``), finds its compilers (``local_toolchain``),
describes what it wants as targets in a stage (``open_stage``), and has them built (``build``).
``__all__`` lists what the tools import through this module, such as ``Target``.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cuwheel._console.messages import warn
from cuwheel._engine.runner import Runner
from cuwheel._engine.stage import WORK_DIR, Stage, open_stage
from cuwheel._engine.step import Outcomes, Report, Step
from cuwheel._engine.store import digest_of
from cuwheel._planner.configured_engine import engine_for
from cuwheel._planner.device_code import LTO_FLAGS, has_lto, joint_archs
from cuwheel._planner.diagnosis import LateCompileError
from cuwheel._planner.nvcc import nvcc_host_compiler
from cuwheel._planner.planner import plan_targets
from cuwheel._planner.target import Fallback, Kind, Rank, SourceFile, Target, is_device_code
from cuwheel._planner.tools import python_options
from cuwheel._scan import cpp, header_walk, source_rule
from cuwheel._scan.named_files import quoted_names
from cuwheel._settings import values
from cuwheel._settings.configuration import Configuration
from cuwheel._settings.flag_paths import paths_in, with_paths_replaced
from cuwheel._settings.model import BuildOptions, Settings
from cuwheel._toolchain.archs import Archs, choose_archs
from cuwheel._toolchain.discovery import find_toolkit, require_toolkit
from cuwheel._toolchain.driver import driver_version, gpu_capabilities, installed_capabilities
from cuwheel._toolchain.toolchain import Toolchain, find_toolchain, require_linux
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._torch.installation import HEADER_NAME, PyTorch, described_torch
from cuwheel._torch.matching_toolkit import (
    request_beside,
    require_toolkit_because,
    with_included_parts,
)
from cuwheel._torch.options import (
    HALF_DEFINES,
    STABLE_HEADER,
    TENSOR_TYPE,
    linked_with_torch,
    torch_options,
)
from cuwheel.errors import CuwheelError, ProjectError, ToolchainError

__all__ = [  # noqa: RUF022 (sorted by subject)
    # Targets, and the steps that generate code for them.
    "BuildOptions",
    "Fallback",
    "Kind",
    "Rank",
    "SourceFile",
    "Target",
    "Report",
    "Runner",
    "Step",
    # Where they are built, with what, and how it went.
    "WORK_DIR",
    "Stage",
    "open_stage",
    "Archs",
    "Settings",
    "Toolchain",
    "LateCompileError",
    "Outcomes",
    "digest_of",
    "warn",
    # What a target's options come to.
    "LTO_FLAGS",
    "has_lto",
    "is_device_code",
    "joint_archs",
    "nvcc_host_compiler",
    "paths_in",
    "python_options",
    # Reading sources.
    "cpp",
    "header_walk",
    "quoted_names",
    "source_rule",
    # Compiling against PyTorch.
    "HALF_DEFINES",
    "HEADER_NAME",
    "STABLE_HEADER",
    "TENSOR_TYPE",
    "PyTorch",
    "described_torch",
    "linked_with_torch",
    "torch_options",
]

_LOCAL_ARCHS = "native"

_ARGUMENT_TYPES = {"archs": values.ARCHS, "defines": values.DEFINES, "nvcc_flags": values.WORDS}


def current_settings() -> Settings:
    """Read the user's settings. A tool does so once for each call, and passes them down."""
    return Configuration().settings()


def parse_argument(name: str, value: object) -> Any:
    """Check an argument such as ``archs=`` as the setting of that name is checked."""
    plain = value
    if isinstance(value, tuple):
        plain = list(value)
    elif isinstance(value, Mapping):
        plain = dict(value)
    try:
        return _ARGUMENT_TYPES[name].parse(plain)
    except ValueError as expected:
        raise ProjectError(f"{name}={value!r} is not valid", f"give {expected}") from None


def with_absolute_paths(options: BuildOptions) -> BuildOptions:
    """Anchor the options' paths in the current folder, since steps do not run there."""

    def anchored(path: str) -> str:
        return os.path.abspath(path) if os.path.exists(path) else path

    return replace(
        options,
        include_dirs=tuple(os.path.abspath(folder) for folder in options.include_dirs),
        nvcc_flags=tuple(with_paths_replaced(options.nvcc_flags, anchored)),
    )


def local_toolchain(
    settings: Settings, torch: PyTorch | None = None, *, to_run_here: bool = True
) -> Toolchain:
    """Find this machine's tools, for the archs of the settings or else for its GPUs."""
    require_linux("compiling a kernel at run time")
    if to_run_here:
        toolkit = _toolkit_to_run_here(settings.cuda, torch)
    else:
        toolkit = require_toolkit(settings.cuda)
    if torch:
        toolkit = with_included_parts(toolkit, torch)
    toolchain = find_toolchain(settings, toolkit, device_code=False)
    is_for_local_gpus = not settings.archs or settings.archs == _LOCAL_ARCHS
    _probe_side_by_side(toolchain, gpus=is_for_local_gpus)
    archs = _local_archs() if is_for_local_gpus else settings.archs
    return replace(toolchain, archs=choose_archs(archs, toolkit), torch=torch)


def launcher_toolchain(settings: Settings) -> Toolchain:
    """Find the tools for host code alone, which asks nothing of the driver or of a GPU."""
    require_linux("compiling a kernel at run time")
    return find_toolchain(settings, require_toolkit(settings.cuda), device_code=False)


def with_default_archs(toolchain: Toolchain) -> Toolchain:
    """Return the same tools, for the archs that a wheel gets when it names none."""
    return replace(toolchain, archs=choose_archs(None, toolchain.require_toolkit()))


def build(
    targets: Sequence[Target],
    toolchain: Toolchain,
    stage: Stage,
    settings: Settings,
    *,
    keep_going: bool = False,
) -> Outcomes:
    """Build targets into the stage, showing only the compilers' warnings.

    With ``keep_going``, a failure is not raised but stands in the outcome of its target.
    """
    plan = plan_targets(targets, toolchain, stage)
    return engine_for(settings).run(plan, quiet=True, keep_going=keep_going)


def steps_of(target: Target, toolchain: Toolchain, stage: Stage) -> list[Step]:
    """Return the steps that would build a target, or raise if there can be none."""
    return list(plan_targets([target], toolchain, stage).steps.values())


def _toolkit_to_run_here(asked: values.CudaRequest | None, torch: PyTorch | None) -> Toolkit:
    """Return a toolkit of PyTorch's major; without one, of a major that the driver can run."""
    if torch and torch.cuda:
        reason = f"{torch} is built for CUDA {torch.cuda}"
        return require_toolkit_because(reason, request_beside(torch, asked))
    driver = driver_version()
    if driver is None or driver[0] < values.OLDEST_CUDA_MAJOR:  # No toolkit would be right.
        return require_toolkit(asked)
    major, minor = driver
    reason = f"the driver supports CUDA {major}.{minor}"
    if asked and asked.major > major:
        raise ToolchainError(
            f"CUDA {asked} was asked for, but {reason}",
            f"set `cuda` to {major} or leave it unset, or update the driver",
        )
    if asked:
        return require_toolkit(asked)
    usual = find_toolkit(None)
    if usual and usual.major <= major:
        return usual
    return require_toolkit_because(reason, values.CudaRequest(major))


def _probe_side_by_side(toolchain: Toolchain, gpus: bool) -> None:
    """Have the compilers and the GPUs describe themselves, all at once.

    A cached load is mostly waiting for these answers.
    """

    def run(probe: Callable[[], object]) -> None:
        # The answers are kept. A failure is met again, and reported, where the answer is needed.
        with suppress(CuwheelError):
            probe()

    cc, cxx, toolkit = toolchain.cc, toolchain.cxx, toolchain.require_toolkit()
    probes: list[Callable[[], object]] = []
    if gpus:
        probes.append(_local_capabilities)
    probes += [lambda: cc.family, lambda: cxx.family, lambda: toolkit.gpu_codes]
    threads = [threading.Thread(target=run, args=(probe,)) for probe in probes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _local_archs() -> str:
    capabilities = _local_capabilities()
    if not capabilities:
        raise ProjectError(
            "there is no GPU here to compile for",
            'name the archs, as in archs="90" or CUWHEEL_ARCHS=90',
        )
    return ",".join(str(capability) for capability in capabilities)


@functools.cache
def _local_capabilities() -> list[int]:
    """Return the compute capabilities of this machine's GPUs, such as 90.

    Starting the driver takes longer than a cached load, and leaves forked children no CUDA. So NVML
    is asked, unless the driver runs already or must say which GPUs are visible.
    """
    try:
        # This call fails until something has started the driver.
        status = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
        if status != 0:
            found = installed_capabilities()
            if len(found) == 1:  # All GPUs are alike, so it does not matter which are visible.
                return list(found)
    except OSError:
        pass
    return gpu_capabilities()
