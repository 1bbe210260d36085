"""Choose a CUDA that this machine's driver can run, for a build that names none."""

from typing import NamedTuple

from cuwheel._settings.values import OLDEST_CUDA_MAJOR, CudaRequest
from cuwheel._toolchain import discovery
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError

_OLDEST_GPU_OF_CUDA_13 = 75


class DriverLimit(NamedTuple):
    """A driver, or its GPUs, too old for the CUDA that a build would otherwise take."""

    request: CudaRequest
    """The newest CUDA that runs here."""
    cause: str
    remedy: str
    """What to do where there is no such toolkit."""

    def __str__(self) -> str:
        return self.cause

    def require_toolkit(self) -> Toolkit:
        """Return a toolkit that the driver runs, or say why there is none."""
        try:
            return discovery.require_toolkit(self.request)
        except ToolchainError as error:
            raise ToolchainError(f"{self}, and {error.message}", self.remedy) from None


def driver_limit() -> DriverLimit | None:
    """Return the limit, unless there is no driver or the first toolkit that is found runs here."""
    from cuwheel._toolchain import driver  # ctypes is slow to import.

    version = driver.driver_version()
    if version is None:
        return None
    usual = discovery.find_toolkit(None)
    major = usual.major if usual else discovery.DEFAULT_CUDA.major
    elsewhere = f"to build for another machine, pass -C cuda={major}"
    driver_major, driver_minor = version
    if driver_major < major:
        cause = f"this machine's driver supports CUDA {driver_major}.{driver_minor}, not {major}"
        request = CudaRequest(driver_major)
        remedy = f"update the driver; {elsewhere}"
        if driver_major >= OLDEST_CUDA_MAJOR:
            remedy = f"{discovery.how_to_install(request)}, or {remedy}"
        return DriverLimit(request, cause, remedy)
    if major < 13:
        return None
    newest_gpu = max(driver.installed_capabilities(), default=0)
    if 0 < newest_gpu < _OLDEST_GPU_OF_CUDA_13:
        cause = f"this machine's GPU is sm_{newest_gpu}, which CUDA {major} does not support"
        request = CudaRequest(12)
        return DriverLimit(request, cause, f"{discovery.how_to_install(request)}; {elsewhere}")
    return None
