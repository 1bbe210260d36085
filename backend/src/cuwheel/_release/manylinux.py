"""Turn one build's wheel into a manylinux wheel that names no folder of this machine."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cuwheel._build.finished_binaries import Binaries, inspect_members
from cuwheel._merge.repair import LibraryNotFoundError, repair_wheel
from cuwheel._project.project import Project
from cuwheel._release import refusals
from cuwheel._release.matrix import name_for_platform
from cuwheel._settings.flag_paths import PathRole, paths_with_role
from cuwheel._settings.release_table import ReleaseSettings
from cuwheel._toolchain.portable_gcc import PortableGcc
from cuwheel._wheelfile.binaries.elf import Linkage
from cuwheel._wheelfile.patchelf import with_run_path
from cuwheel._wheelfile.rewrite import Draft, rewrite_wheel
from cuwheel._wheelfile.wheel import open_wheel
from cuwheel.errors import WheelError

_SYSTEM_FOLDERS = ("/usr/local/lib", "/usr/lib/{machine}-linux-gnu", "/usr/lib64", "/usr/lib")


def make_manylinux(
    wheel: Path, project: Project, gcc: PortableGcc, settings: ReleaseSettings
) -> Path:
    """Repair a cell's wheel, and return it with the tag of the glibc that it was built against."""
    binaries = _binaries_in(wheel)
    refusals.check_for_local_paths(wheel, binaries, project.root)
    if wheel.name.endswith("-any.whl"):
        return wheel
    glibc = settings.manylinux
    platform = f"manylinux_{glibc.replace('.', '_')}_{gcc.machine}"
    output = wheel.parent / "manylinux" / name_for_platform(wheel.name, platform)
    if binaries:  # A CPU build may leave every module out, and auditwheel refuses that.
        wheel = _repaired(wheel, binaries, _library_dirs(project, gcc), settings.exclude)
        _check_glibc(wheel, glibc)
        binaries = _binaries_in(wheel)  # Now with the libraries that were copied in.
    with rewrite_wheel(wheel, output) as draft:
        _set_run_paths(draft, _relative_run_paths(binaries))
        draft.set_tags(output.name)
    return output


def _binaries_in(wheel: Path) -> Binaries:
    with open_wheel(wheel) as opened:
        return inspect_members(opened.archive, skipped=())


def _repaired(
    wheel: Path, binaries: Binaries, library_dirs: Iterable[str], exclude: Sequence[str]
) -> Path:
    """Have auditwheel copy in the libraries that manylinux lacks, and return its wheel."""
    relative = _relative_run_paths(binaries)
    if relative:  # auditwheel would leave an old run path's text behind.
        with rewrite_wheel(wheel, wheel) as draft:
            _set_run_paths(draft, relative)
    folders: list[str] = []
    for binary in binaries.values():
        if binary.linkage:
            folders += [entry for entry in binary.linkage.run_path if entry.startswith("/")]
    search = f"--ldpaths={os.pathsep.join([*folders, *library_dirs])}"
    try:
        return repair_wheel(wheel, wheel.parent / "repaired", exclude, [search])
    except LibraryNotFoundError as error:
        hint = "add that library's folder to `library-dirs`, or leave it out with --exclude"
        raise WheelError(error.message, hint) from None
    except WheelError as error:
        raise WheelError(error.message) from None  # Its hints are for a machine's own tools.


def _check_glibc(repaired: Path, glibc: str) -> None:
    """Refuse a wheel for which auditwheel has found that it needs a later glibc."""
    minors = re.findall(r"manylinux_2_(\d+)", repaired.name.rpartition("-")[2])
    needed = min(int(minor) for minor in minors)
    if needed > int(glibc.partition(".")[2]):
        raise WheelError(
            f"a binary in it needs the libraries of manylinux_2_{needed}, not of glibc {glibc}",
            "rebuild the prebuilt libraries that it links or holds on an older system, or choose "
            "a later --manylinux",
        )


def _library_dirs(project: Project, gcc: PortableGcc) -> Iterator[str]:
    """Yield where to find the libraries to copy in. gcc's own, such as libgomp, are portable."""
    for options in project.all_options():
        in_flags = paths_with_role(options.link_flags, PathRole.LIBRARY_FOLDER)
        for name in (*options.library_dirs, *in_flags):
            yield str(project.root / name)
    for folder in (gcc.runtime_dir, gcc.prefix / "lib", gcc.sysroot / "lib64"):
        yield str(folder)
    for pattern in _SYSTEM_FOLDERS:
        yield pattern.format(machine=gcc.machine)


def _relative_run_paths(binaries: Binaries) -> dict[str, Linkage]:
    """Return the new linkage of each binary whose run path has more than ``$ORIGIN`` entries."""
    changed = {}
    for name, binary in binaries.items():
        linkage = binary.linkage
        if linkage is None:
            continue
        for library in linkage.needed:
            if library.startswith("/"):
                raise WheelError(
                    f"{name} loads {library} by its path on this machine",
                    "give that library a soname, or link it with `libraries` and `library-dirs`",
                )
        kept = [entry for entry in linkage.run_path if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
        if len(kept) < len(linkage.run_path):
            changed[name] = linkage._replace(run_path=tuple(kept))
    return changed


def _set_run_paths(draft: Draft, linkages: Mapping[str, Linkage]) -> None:
    for name, linkage in linkages.items():
        member = draft.archive.members[name]
        draft.files[name] = with_run_path(draft.archive, member, linkage, draft.spool)
