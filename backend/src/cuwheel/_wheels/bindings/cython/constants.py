"""The compile-time constants with which Cython code can ask about the toolkit."""

from cuwheel._core.settings.values import Scalar
from cuwheel._wheels.binding import BuildContext

NAMES = ("CUDA_VERSION", "CUWHEEL_WITH_CUDA")


def build_constants(build: BuildContext) -> dict[str, Scalar]:
    """Return their values. The version is written as in ``cuda.h``, and is 0 with no toolkit."""
    toolkit = build.toolchain.toolkit
    major, minor = toolkit.version if toolkit else (0, 0)
    return dict(zip(NAMES, (1000 * major + 10 * minor, toolkit is not None), strict=True))
