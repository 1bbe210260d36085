"""What GPU code a source's options ask for: which archs, how packed, and whether linked later."""

import re
from collections.abc import Iterable, Sequence

from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.archs import Archs, parse_archs, union_of
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel.errors import ProjectError

LTO_FLAGS = ("-dlto", "--dlink-time-opt", "-lto", "--lto")
_OWN_COMPRESSION = re.compile(r"-compress-mode|-no-compress|-compress=false")


def has_lto(options: BuildOptions) -> bool:
    """Whether the device link optimises across files."""
    return any(flag in LTO_FLAGS for flag in options.nvcc_flags)


def is_relocatable(options: BuildOptions) -> bool:
    """Whether the code needs a device link."""
    return bool(options.rdc) or has_lto(options)


def archs_of(toolchain: Toolchain, options: BuildOptions) -> Archs:
    """Return the archs that a source is compiled for."""
    archs = toolchain.archs
    if options.archs:
        archs = parse_archs(options.archs, toolchain.require_toolkit(), "archs")
        if toolchain.gpus:
            archs = toolchain.gpus.narrowed(archs)
    if has_lto(options):
        # An optimising link writes no PTX, so the archs of the PTX get machine code instead.
        return union_of([Archs(machine=archs.machine), Archs(machine=archs.ptx)])
    return archs


def joint_archs(toolchain: Toolchain, of_sources: Iterable[BuildOptions]) -> Archs:
    """Return the archs that any of these sources is compiled for."""
    return union_of(archs_of(toolchain, options) for options in of_sources)


def arch_flags(toolchain: Toolchain, options: BuildOptions) -> list[str]:
    """Return nvcc's flags for a source's archs."""
    archs = archs_of(toolchain, options)
    if has_lto(options):
        return [f"-gencode=arch=compute_{code},code=lto_{code}" for code in archs.machine]
    return archs.flags


def compression_flags(toolchain: Toolchain, user_flags: Sequence[str]) -> list[str]:
    """Return nvcc's flags for the ``compress`` setting, unless the user's flags say otherwise."""
    if not toolchain.compress or any(_OWN_COMPRESSION.search(flag) for flag in user_flags):
        return []
    toolkit = toolchain.require_toolkit()
    if toolkit.version < (12, 8):
        raise ProjectError(
            f"compress: it takes CUDA 12.8 or newer, and this is {toolkit.release}",
            "use a newer toolkit, or leave `compress` unset",
        )
    return ["--compress-mode=size"]
