"""What a build's choices mean for the machines that its wheel can run on."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._build.targets import ProjectTargets
from cuwheel._engine.stage import WORK_DIR
from cuwheel._planner.device_code import compression_flags, joint_archs
from cuwheel._planner.nvcc import ARCH_FLAG, user_nvcc_flags
from cuwheel._planner.target import Target
from cuwheel._settings.model import BuildOptions
from cuwheel._settings.values import CpuBuild
from cuwheel._toolchain.archs import Archs
from cuwheel._toolchain.parts import nvjitlink_requirement
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._toolchain.toolkit import Toolkit

_COMPRESS_MODE = re.compile(r"-compress-mode[= ,](\w+)")
# These write zstd. The others write LZ4, which every driver of CUDA 12 reads.
_NEWER_COMPRESSION = ("size", "balance")
_NVJITLINK_INFO = re.compile(r"nvidia_nvjitlink(?:_cu12)?-([0-9]+)\.([0-9]+)\..*")


class DriverNeed(NamedTuple):
    """The oldest driver that a build runs on, and the flag that is the cause."""

    version: int
    flag: str


def built_archs(toolchain: Toolchain, targets: Sequence[Target]) -> Archs:
    """Return the archs that any of the targets has code for."""
    options: list[BuildOptions] = []
    for target in targets:
        options += target.device_options
    return joint_archs(toolchain, options)


def cpu_notice(built: ProjectTargets, reason: str) -> str:
    """Say why a build is for the CPU alone, and what it leaves out; nothing for any other."""
    if not built.is_cpu_build:
        return ""
    if built.settings.cpu_build is CpuBuild.ALWAYS:
        why = 'cuda = "none"'
    elif sys.platform == "darwin":
        why = "macOS has no CUDA"
    else:
        why = reason or "no CUDA toolkit was found"
    lines = "".join(f"\ncuwheel:   left out {line}" for line in built.left_out)
    return f"cuwheel: this is a CPU build, since {why}{lines}"


def gpus_notice(toolchain: Toolchain, archs: Archs, left_out: Sequence[str]) -> str:
    """Say which GPUs alone a build is for, and what it lacks; nothing for any other build."""
    gpus = toolchain.gpus
    if gpus is None:
        return ""
    lines = [f"cuwheel: this build is only for the GPUs of {gpus.origin}"]
    for gpu in gpus.unserved_by(archs):
        lines.append(f"cuwheel:   none of the project's archs runs on {gpu / 10}")
    lines += [f"cuwheel:   left out {line}" for line in left_out]
    return "\n".join(lines)


def cuda_announcements(
    toolchain: Toolchain, archs: Archs, left_out: Sequence[str], notices: Iterable[str]
) -> list[str]:
    """Return the lines that say which CUDA a build has, and where the result will not run."""
    toolkit = toolchain.require_toolkit()
    names = f" for {', '.join(archs.names)}" if archs.names else ""
    lines = [f"cuwheel: CUDA {toolkit.release} at {toolkit.root}{names}"]
    if toolchain.gpus:
        lines.append(gpus_notice(toolchain, archs, left_out))
    return lines + [f"cuwheel: {notice}" for notice in notices]


def torch_announcements(toolchain: Toolchain) -> list[str]:
    """Return a line for each PyTorch that a build is for."""
    if toolchain.torch is None:
        return []
    purpose = ", which builds the GPU code for ROCm" if toolchain.for_rocm else ""
    torches = (toolchain.torch, *toolchain.later_torches)
    return [f"cuwheel: {torch} at {torch.folder}{purpose}" for torch in torches]


def cmake_notices(toolchain: Toolchain, built: set[str]) -> list[str]:
    """Warn if CMake's GPU code lacks some of the archs that it was given."""
    lacking = [name for name in toolchain.archs.names if name not in built]
    if not (built and lacking):
        return []
    return [
        f"warning: CMake has built no code for {', '.join(lacking)}; have its files leave "
        "CMAKE_CUDA_ARCHITECTURES and each target's CUDA_ARCHITECTURES as they are given"
    ]


def build_notices(toolchain: Toolchain, targets: Sequence[Target], archs: Archs) -> Iterator[str]:
    """Yield a line for each limit on GPUs, drivers or libraries that the user may not expect."""
    toolkit = toolchain.require_toolkit()
    if archs.names:
        yield from _archs_in_variables(toolchain)
        if not toolchain.gpus:
            yield from _gpu_limits(archs)
        if toolkit.excludes_jetson:
            yield "it is for Arm servers and has no code for Jetson, which needs CUDA 13"
    need = driver_need(toolchain, targets)
    if need:
        yield (
            f"with {need.flag} it needs driver {need.version} or newer, where CUDA 12 itself "
            "needs 525"
        )
    if any("nvJitLink" in target.options.libraries for target in targets):
        yield from _nvjitlink_limits(toolkit)


def driver_need(toolchain: Toolchain, targets: Sequence[Target]) -> DriverNeed | None:
    """Return the driver that a build's flags call for, if that is newer than its toolkit's."""
    toolkit = toolchain.toolkit
    if not toolkit or toolkit.major != 12:
        return None
    if any(target.prebuilt for target in targets) and compression_flags(toolchain, []):
        return DriverNeed(550, "`compress`")
    for target in targets:
        for options in target.device_options:
            flags = user_nvcc_flags(toolchain, options)
            if compression_flags(toolchain, flags):
                return DriverNeed(550, "`compress`")
            modes = _COMPRESS_MODE.findall(" ".join(flags))
            if modes and modes[-1] in _NEWER_COMPRESSION:
                return DriverNeed(550, f"--compress-mode={modes[-1]}")
    return None


def unshipped_libraries(root: Path, targets: Sequence[Target]) -> Iterator[str]:
    """Yield a warning for each prebuilt library of the tree that an import would not find."""
    found = []
    for target in targets:
        options = target.options
        if any("rpath" in flag for flag in options.link_flags):
            continue
        for name in options.libraries:
            for folder in options.library_dirs:
                file = Path(folder, f"lib{name}.so")
                if not folder.startswith(("/", WORK_DIR)) and (root / file).is_file():
                    found.append(file)
    for file in dict.fromkeys(found):
        yield (
            f"the wheel needs {file}, and no run path leads there; let `cuwheel release` or "
            "--repair copy it in, or ship it and add -Wl,-rpath,$ORIGIN/... to `link-flags`"
        )


def _archs_in_variables(toolchain: Toolchain) -> Iterator[str]:
    for variable in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"):
        if any(ARCH_FLAG.match(flag) for flag in toolchain.flags_in(variable)):
            yield f"more archs come from {variable}={toolchain.environment[variable]}"


def _gpu_limits(archs: Archs) -> Iterator[str]:
    if any(code.isdecimal() for code in archs.ptx):
        return
    served = dict.fromkeys(_gpus_of(code) for code in (*archs.machine, *archs.ptx))
    yield (
        f"with no portable PTX, it runs only on GPUs of compute capability {', '.join(served)}; "
        f"add {archs.newest.rstrip('af')}+PTX to the archs for later ones"
    )


def _gpus_of(code: str) -> str:
    """Say which GPUs run an arch's code: ``8.6 to 8.x`` for 86, and ``9.0`` alone for 90a."""
    number = code.rstrip("af")
    capability = f"{number[:-1]}.{number[-1]}"
    return capability if code.endswith("a") else f"{capability} to {number[:-1]}.x"


def _nvjitlink_limits(toolkit: Toolkit) -> Iterator[str]:
    library = toolkit.library("nvJitLink")
    if library is None or not library.match("nvidia/*/lib/*"):
        return
    site = library.parents[3]
    for info in site.glob("nvidia_nvjitlink*.dist-info"):
        found = _NVJITLINK_INFO.fullmatch(info.name)
        if found and (int(found[1]), int(found[2])) > toolkit.version:
            yield (
                f"warning: it links nvJitLink {found[1]}.{found[2]}, and will not import with "
                f"{toolkit.release}'s; build with {nvjitlink_requirement(toolkit.release)}"
            )
