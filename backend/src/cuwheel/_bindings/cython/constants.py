"""The compile-time constants with which Cython code can ask about the toolkit and the machine."""

import platform

from cuwheel._bindings.binding import BuildContext
from cuwheel._settings.values import Scalar


def build_constants(build: BuildContext) -> dict[str, Scalar]:
    """Return cuwheel's own. The version is written as in ``cuda.h``, and is 0 with no toolkit."""
    toolkit = build.toolchain.toolkit
    major, minor = toolkit.version if toolkit else (0, 0)
    return {"CUDA_VERSION": 1000 * major + 10 * minor, "CUWHEEL_WITH_CUDA": toolkit is not None}


def uname_constants(build: BuildContext) -> dict[str, str]:
    """Return Cython's own, which it would take from the machine that it runs on."""
    here = platform.uname()
    of_this_computer = {
        "UNAME_NODENAME": here.node,
        "UNAME_RELEASE": here.release,
        "UNAME_VERSION": here.version,
    }
    if build.toolchain.is_release:
        of_this_computer = dict.fromkeys(of_this_computer, "")
    return {
        "UNAME_SYSNAME": here.system,
        "UNAME_MACHINE": build.toolchain.machine,
        **of_this_computer,
    }
