"""What a build's choices mean for the machines that its wheel can run on."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cuwheel._engine.stage import WORK_DIR
from cuwheel._planner.device_code import joint_archs
from cuwheel._planner.nvcc import ARCH_FLAG
from cuwheel._planner.target import Target
from cuwheel._settings.values import CpuBuild
from cuwheel._toolchain.archs import Archs
from cuwheel._toolchain.parts import nvjitlink_requirement
from cuwheel._toolchain.toolchain import Toolchain, builds_on_linux
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._build.targets import ProjectTargets

_COMPRESS_MODE = re.compile(r"-compress-mode[= ,](\w+)")
# These write zstd. The others write LZ4, which every driver of CUDA 12 reads.
_NEWER_COMPRESSION = ("size", "balance")
_NVJITLINK_INFO = re.compile(r"nvidia_nvjitlink(?:_cu12)?-([0-9]+)\.([0-9]+)\..*")


def built_archs(toolchain: Toolchain, targets: Sequence[Target]) -> Archs:
    """Return the archs that any of the targets has code for."""
    return joint_archs(toolchain, (each for target in targets for each in target.device_options))


def cpu_notice(built: ProjectTargets, reason: str = "") -> str:
    """Say why a build is for the CPU alone, and what it leaves out; nothing for any other."""
    if not built.is_cpu_build:
        return ""
    is_forced = built.settings.cpu_build is CpuBuild.ALWAYS
    why = 'cuda = "none"' if is_forced else reason or "no CUDA toolkit was found"
    if not is_forced and not builds_on_linux() and built.left_out:
        why = "cuwheel runs nvcc on Linux only"
    lines = "".join(f"\ncuwheel:   left out {line}" for line in built.left_out)
    return f"cuwheel: this is a CPU build, since {why}{lines}"


def build_notices(toolchain: Toolchain, targets: Sequence[Target]) -> Iterator[str]:
    """Yield a line for each limit on GPUs, drivers or libraries that the user may not expect."""
    toolkit = toolchain.require_toolkit()
    if (archs := built_archs(toolchain, targets)).names:
        yield from _archs_in_variables(toolchain)
        yield from _gpu_limits(archs)
        if toolkit.excludes_jetson:
            yield "it is for Arm servers and has no code for Jetson, which needs CUDA 13"
        if toolkit.major == 12:
            yield from _driver_limits(toolchain, targets)
    if any("nvJitLink" in target.options.libraries for target in targets):
        yield from _nvjitlink_limits(toolkit)


def unshipped_libraries(root: Path, targets: Sequence[Target]) -> Iterator[str]:
    """Yield a warning for each prebuilt library of the tree that an import would not find."""
    found: dict[Path, None] = {}
    for options in (target.options for target in targets):
        if not any("rpath" in flag for flag in options.link_flags):
            folders = [Path(f) for f in options.library_dirs if not f.startswith(("/", WORK_DIR))]
            files = (folder / f"lib{name}.so" for name in options.libraries for folder in folders)
            found.update((file, None) for file in files if (root / file).is_file())
    for file in found:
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
    served = dict.fromkeys(map(_gpus_of, (*archs.machine, *archs.ptx)))
    yield (
        f"with no portable PTX, it runs only on GPUs of compute capability {', '.join(served)}; "
        f"add compute_{archs.newest.rstrip('af')} to the archs for later ones"
    )


def _gpus_of(code: str) -> str:
    """Say which GPUs run an arch's code: those of its major from it on, or with ``a`` it alone."""
    number = code.rstrip("af")
    capability = f"{number[:-1]}.{number[-1]}"
    return capability if code.endswith("a") else f"{capability} to {number[:-1]}.x"


def _driver_limits(toolchain: Toolchain, targets: Sequence[Target]) -> Iterator[str]:
    before, after = map(toolchain.flags_in, ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"))
    for target in targets:
        modes = _COMPRESS_MODE.findall(" ".join([*before, *_nvcc_flags(target), *after]))
        if modes and modes[-1] in _NEWER_COMPRESSION:
            yield (
                f"with --compress-mode={modes[-1]} it needs driver 550 or newer, where CUDA 12 "
                "itself needs 525"
            )
            return


def _nvcc_flags(target: Target) -> Iterator[str]:
    """Yield nvcc's flags for each of a target's sources."""
    for options in target.device_options:
        yield from options.nvcc_flags


def _nvjitlink_limits(toolkit: Toolkit) -> Iterator[str]:
    library = toolkit.library("nvJitLink")
    if library is None or not library.match("nvidia/*/lib/*"):
        return
    for info in library.parents[3].glob("nvidia_nvjitlink*.dist-info"):
        found = _NVJITLINK_INFO.fullmatch(info.name)
        if found and (int(found[1]), int(found[2])) > toolkit.version:
            yield (
                f"warning: it links nvJitLink {found[1]}.{found[2]}, and will not import with "
                f"{toolkit.release}'s; build with {nvjitlink_requirement(toolkit.release)}"
            )
