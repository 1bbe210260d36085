"""Run auditwheel on one input wheel. After a merge it would give all builds the same library."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from cuwheel._console.messages import chatter
from cuwheel._merge.copied_libraries import CopiedLibrary, complete_repair
from cuwheel._toolchain.folders import system_folders
from cuwheel._torch.installation import LIBRARY_FILES
from cuwheel._wheelfile.binaries.nvidia import DRIVER_LIBRARIES, TOOLKIT_LIBRARIES
from cuwheel._wheelfile.contents import Binaries, binaries_in_wheel
from cuwheel._wheelfile.patchelf import tool_search_path
from cuwheel._wheelfile.rewrite import rewrite_wheel
from cuwheel.errors import WheelError


class LibraryNotFoundError(WheelError):
    """auditwheel cannot find a library that it would have to copy into the wheel."""


def repair_wheel(
    wheel: Path, folder: Path, exclude: Iterable[str], search: Sequence[Path] = ()
) -> tuple[Path, list[CopiedLibrary]]:
    """Write a manylinux wheel into the empty `folder`, with no library of NVIDIA's or PyTorch's.

    Libraries come from the folders in `search`, or else from where this machine's loader looks.
    """
    before = binaries_in_wheel(wheel)
    options = [f"--ldpaths={os.pathsep.join(map(str, search))}"] if search else []
    repaired = _run_auditwheel(wheel, folder, exclude, options)
    after = binaries_in_wheel(repaired)
    with rewrite_wheel(repaired, repaired) as draft:
        copied = complete_repair(draft, before, after, search or _loaders_folders(before))
    return repaired, copied


def folders_in_run_paths(binaries: Binaries) -> list[Path]:
    """List the absolute folders in which some binaries look for libraries."""
    folders = []
    for binary in binaries.values():
        if binary.linkage:
            folders += [Path(entry) for entry in binary.linkage.run_path if entry.startswith("/")]
    return folders


def _loaders_folders(binaries: Binaries) -> list[Path]:
    by_variable = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    system = system_folders(os.uname().machine)
    return [*folders_in_run_paths(binaries), *map(Path, by_variable), *system]


def _run_auditwheel(wheel: Path, folder: Path, exclude: Iterable[str], options: list[str]) -> Path:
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
    chatter(result.stdout + result.stderr)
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
