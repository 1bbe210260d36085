"""Run auditwheel on one input wheel. After a merge it would give all builds the same library."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from cuwheel._console.messages import chatter
from cuwheel._merge.copied_libraries import CopiedLibrary, complete_repair
from cuwheel._toolchain.folders import system_folders
from cuwheel._toolchain.patchelf import tool_search_path
from cuwheel._torch.installation import LIBRARY_FILES
from cuwheel._wheelfile.binaries.nvidia import DRIVER_LIBRARIES, TOOLKIT_LIBRARIES
from cuwheel._wheelfile.contents import Binaries
from cuwheel._wheelfile.output import Packed, write_wheel
from cuwheel._wheelfile.patching import GET_PATCHELF
from cuwheel._wheelfile.record import read_record
from cuwheel._wheelfile.rewrite import Draft, rewrite_wheel
from cuwheel._wheelfile.wheel import Wheel, open_wheel
from cuwheel.errors import WheelError


class LibraryNotFoundError(WheelError):
    """auditwheel cannot find a library that it would have to copy into the wheel."""


def repair_wheel(
    wheel: Path, folder: Path, exclude: Iterable[str]
) -> tuple[Path, list[CopiedLibrary]]:
    """Write a manylinux wheel into `folder`, with libraries from where this machine loads them."""
    with rewrite_wheel(wheel, folder) as draft:
        copied = repair_draft(draft, exclude)
    return draft.path, copied


def repair_draft(
    draft: Draft, exclude: Iterable[str], search: Sequence[Path] = ()
) -> list[CopiedLibrary]:
    """Copy in the libraries that manylinux lacks, and give the draft auditwheel's tags.

    They come from the folders in `search`, if there are any. NVIDIA's and PyTorch's stay out.
    """
    before = draft.binaries()
    options = [f"--ldpaths={os.pathsep.join(map(str, search))}"] if search else []
    with tempfile.TemporaryDirectory(dir=draft.spool.folder) as scratch:
        sample = Path(scratch, draft.path.name)
        _write_sample(sample, draft)
        repaired = _run_auditwheel(sample, Path(scratch, "repaired"), exclude, options)
        with open_wheel(repaired) as theirs:
            draft.files |= _changed_files(theirs, draft)
            copied = complete_repair(draft, before, search or _loaders_folders(before))
            # Last, since complete_repair replaces some files, which would be compressed in vain.
            _compress_files_from(theirs, draft)
    draft.rename(repaired.name)
    return copied


def _write_sample(path: Path, draft: Draft) -> None:
    """Write the part of a wheel that auditwheel reads. It unpacks all that it is given, twice."""
    files = {}
    for name in (*draft.binaries(), f"{draft.dist_info}/METADATA", f"{draft.dist_info}/WHEEL"):
        files[name] = draft.files[name]
    write_wheel(path, files, draft.dist_info, draft.spool)


def _changed_files(theirs: Wheel, draft: Draft) -> dict[str, Packed]:
    """Return the files that auditwheel has added or changed."""
    changed = {}
    for name, row in read_record(theirs.archive, f"{theirs.dist_info}/RECORD").items():
        is_same = name in draft.files and draft.files[name].hash == row.hash
        if row.hash and not is_same:  # RECORD itself has no hash.
            changed[name] = Packed(theirs.archive.members[name], row.hash, theirs.archive)
    return changed


def _compress_files_from(theirs: Wheel, draft: Draft) -> None:
    """Give the draft its own copy of each file that still lies in auditwheel's wheel."""
    for name, file in draft.files.items():
        if file.store is theirs.archive:
            draft.files[name] = draft.spool.pack(file.chunks(), executable=file.member.executable)


def folders_in_run_paths(binaries: Binaries) -> list[Path]:
    """List the absolute folders in which some binaries look for libraries."""
    folders = []
    for binary in binaries.values():
        if binary.linkage:
            folders += [Path(entry) for entry in binary.linkage.run_path if entry.startswith("/")]
    return folders


def _loaders_folders(binaries: Binaries) -> list[Path]:
    """List the folders in which this machine's loader looks for the binaries' libraries."""
    entries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    by_variable = [Path(entry) for entry in entries if entry]
    system = system_folders(os.uname().machine)
    return [*folders_in_run_paths(binaries), *by_variable, *system]


def _run_auditwheel(wheel: Path, folder: Path, exclude: Iterable[str], options: list[str]) -> Path:
    command = [sys.executable, "-P", "-m", "auditwheel", "repair", f"--wheel-dir={folder}"]
    # Most of its files come back as they were, and the draft has those compressed already.
    command.append("--zip-compression-level=0")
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
        return WheelError(message, GET_PATCHELF)
    return WheelError(message)
