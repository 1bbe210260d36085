"""Which toolkit compiles code that this very machine will run."""

from cuwheel._settings.values import OLDEST_CUDA_MAJOR, CudaRequest
from cuwheel._toolchain.discovery import find_toolkit, require_toolkit
from cuwheel._toolchain.driver import driver_version
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._torch.installation import PyTorch
from cuwheel._torch.matching_toolkit import request_beside, require_toolkit_because
from cuwheel.errors import ToolchainError


def toolkit_to_run_here(asked: CudaRequest | None, torch: PyTorch | None) -> Toolkit:
    """Return a toolkit of PyTorch's major; without one, of a major that the driver can run."""
    if torch and torch.cuda:
        reason = f"{torch} is built for CUDA {torch.cuda}"
        return require_toolkit_because(reason, request_beside(torch, asked))
    driver = driver_version()
    if driver is None or driver[0] < OLDEST_CUDA_MAJOR:  # No toolkit would be the right one.
        return require_toolkit(asked)
    reason = "the driver supports CUDA {}.{}".format(*driver)
    if asked and asked.major > driver[0]:
        raise ToolchainError(
            f"CUDA {asked} was asked for, but {reason}",
            f"set `cuda` to {driver[0]} or leave it unset, or update the driver",
        )
    if asked:
        return require_toolkit(asked)
    usual = find_toolkit(None)
    if usual and usual.major <= driver[0]:
        return usual
    return require_toolkit_because(reason, CudaRequest(driver[0]))
