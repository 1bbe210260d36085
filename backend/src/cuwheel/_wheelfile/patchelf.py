"""Give a binary in a wheel another run path or other names, with patchelf."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from cuwheel._wheelfile.binaries.elf import Linkage
from cuwheel._wheelfile.output import Packed, Spool, file_chunks
from cuwheel._wheelfile.zip_reader import Archive, ZipEntry
from cuwheel.errors import WheelError


def tool_search_path() -> str:
    """Return PATH with this Python's scripts first, as its environment may not be activated."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def find_patchelf() -> str | None:
    """Return the path of patchelf, or None if it is not installed."""
    return shutil.which("patchelf", path=tool_search_path())


def with_run_path(archive: Archive, member: ZipEntry, linkage: Linkage, spool: Spool) -> Packed:
    """Return a copy of a binary that has the run path in `linkage`; none, if that is empty."""
    try:
        return patched(archive, member, run_path_changes(linkage), spool)
    except WheelError as error:
        run_path = ":".join(linkage.run_path)
        hint = f"link with the run path {run_path} as well, to need no rewrite" if run_path else ""
        raise WheelError(error.message, error.hint or hint) from None


def run_path_changes(linkage: Linkage) -> list[list[str]]:
    """Return the options for each run of patchelf that it takes to set this run path."""
    options = ["--set-rpath", ":".join(linkage.run_path)]
    if linkage.inherited:
        # Without the flag, patchelf turns a DT_RPATH into a DT_RUNPATH.
        options.insert(0, "--force-rpath")
    # Setting a run path overwrites the old one's text. Removing one does not.
    return [options] if linkage.run_path else [options, ["--remove-rpath"]]


def patched(archive: Archive, member: ZipEntry, changes: list[list[str]], spool: Spool) -> Packed:
    """Return a copy of a binary, after a run of patchelf with each list of options."""
    binary = spool.folder.resolve() / "binary"
    with binary.open("wb") as unpacked:
        unpacked.writelines(archive.chunks(member))
    try:
        for options in changes:
            _run_patchelf(options, binary)
    except subprocess.CalledProcessError as error:
        raise WheelError(
            f"{archive.path}: patchelf could not rewrite the run path of {member.name}:\n"
            f"{error.stderr.strip()}"
        ) from None
    return spool.pack(file_chunks(binary), executable=member.executable, compress=True)


def _run_patchelf(options: list[str], binary: Path) -> None:
    patchelf = find_patchelf()
    if patchelf is None:
        raise WheelError(
            "patchelf is not installed",
            "install cuwheel with its `repair` extra, which brings patchelf",
        )
    command = [patchelf, *options, str(binary)]
    subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
