"""Choose a CUDA that this machine's driver can run, for a build that names none."""

from typing import NamedTuple

from cuwheel._core.settings.values import OLDEST_CUDA_MAJOR, CudaRequest
from cuwheel._core.toolchain import discovery
from cuwheel._core.toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError


class DriverLimit(NamedTuple):
    """A driver that is too old for the CUDA that a build would otherwise take."""

    version: tuple[int, int]
    usual_major: int

    def __str__(self) -> str:
        major, minor = self.version
        return f"this machine's driver supports CUDA {major}.{minor}, not {self.usual_major}"

    @property
    def request(self) -> CudaRequest:
        """The newest CUDA that it runs."""
        return CudaRequest(self.version[0])

    @property
    def remedy(self) -> str:
        """What to do where there is no toolkit that it runs."""
        remedy = "update the driver"
        if self.request.major >= OLDEST_CUDA_MAJOR:
            remedy = f"run `cuwheel toolkit install {self.request}`, or {remedy}"
        return f"{remedy}; to build for another machine, pass -C cuda={self.usual_major}"

    def require_toolkit(self) -> Toolkit:
        """Return a toolkit that the driver runs, or say why there is none."""
        try:
            return discovery.require_toolkit(self.request)
        except ToolchainError as error:
            raise ToolchainError(f"{self}, and {error.message}", self.remedy) from None


def driver_limit() -> DriverLimit | None:
    """Return the limit, unless there is no driver or it runs the first toolkit that is found."""
    from cuwheel._core.toolchain.driver import driver_version  # ctypes is slow to import.

    version = driver_version()
    if version is None:
        return None
    usual = discovery.find_toolkit(None)
    major = usual.major if usual else discovery.DEFAULT_CUDA.major
    return DriverLimit(version, major) if version[0] < major else None
