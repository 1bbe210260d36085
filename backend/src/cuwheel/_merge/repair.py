"""Run auditwheel on one input wheel. After a merge it would give all builds the same library."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from cuwheel._torch.installation import LIBRARY_FILES
from cuwheel._wheelfile.binaries.nvidia import DRIVER_LIBRARIES, TOOLKIT_LIBRARIES
from cuwheel._wheelfile.patchelf import tool_search_path
from cuwheel.errors import WheelError


class LibraryNotFoundError(WheelError):
    """auditwheel cannot find a library that it would have to copy into the wheel."""


def repair_wheel(
    wheel: Path, folder: Path, exclude: Iterable[str], options: Iterable[str] = ()
) -> Path:
    """Write a manylinux wheel into the empty `folder`, with no library of NVIDIA's or PyTorch's."""
    command = [sys.executable, "-P", "-m", "auditwheel", "repair", f"--wheel-dir={folder}"]
    for name in (*DRIVER_LIBRARIES, *TOOLKIT_LIBRARIES, *LIBRARY_FILES, *exclude):
        command.append(f"--exclude={name}")
    result = subprocess.run(
        [*command, *options, str(wheel.absolute())],
        env=os.environ | {"PATH": tool_search_path()},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    repaired = list(folder.glob("*.whl"))
    if result.returncode or not repaired:
        # Its last line has the cause, whether that ends a usage message or a traceback.
        cause = result.stderr.strip().rpartition("\n")[2]
        raise _failure(wheel, cause)
    return repaired[0]


def _failure(wheel: Path, cause: str) -> WheelError:
    """Return the error for auditwheel's last line. Nothing else reads auditwheel's words."""
    message = f"auditwheel could not repair {wheel.name}: {cause}"
    if "could not be located" in cause:
        return LibraryNotFoundError(
            message, "put that library's folder on LD_LIBRARY_PATH, or leave it out with --exclude"
        )
    if "too-recent" in cause:
        return WheelError(message, "build in a manylinux image")
    if "patchelf" in cause:
        return WheelError(message, "install cuwheel with its `repair` extra, which brings patchelf")
    return WheelError(message)
