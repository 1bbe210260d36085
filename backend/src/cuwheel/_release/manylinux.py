"""Turn one build's wheel into a manylinux wheel that names no folder of this machine."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cuwheel._merge.copied_libraries import CopiedLibrary
from cuwheel._merge.repair import LibraryNotFoundError, folders_in_run_paths, repair_wheel
from cuwheel._release import refusals
from cuwheel._release.cell_build import CellBuild
from cuwheel._release.matrix import name_for_platform
from cuwheel._settings.release_table import ReleaseSettings
from cuwheel._toolchain.folders import system_folders
from cuwheel._wheelfile.binaries.elf import Linkage
from cuwheel._wheelfile.contents import Binaries, binaries_in_wheel
from cuwheel._wheelfile.patchelf import with_run_path
from cuwheel._wheelfile.rewrite import Draft, rewrite_wheel
from cuwheel._wheelfile.wheel import open_wheel
from cuwheel.errors import WheelError

# The newest GLIBCXX_3.4.N and CXXABI_1.3.N of each manylinux.
_NEWEST_CXX = {"2.28": (24, 11), "2.34": (29, 13), "2.39": (33, 15)}
_SYMBOL_VERSION = re.compile(rb"(?<=\0)(GLIBC_2|GLIBCXX_3\.4|CXXABI_1\.3)\.(\d+)\0")


def make_manylinux(
    wheel: Path, build: CellBuild, settings: ReleaseSettings
) -> tuple[Path, list[CopiedLibrary]]:
    """Repair a cell's wheel, and return it with the tag of the glibc that it was built against."""
    binaries = binaries_in_wheel(wheel)
    refusals.check_for_local_paths(wheel, binaries, build.project.root)
    if wheel.name.endswith("-any.whl"):
        return wheel, []
    glibc = settings.manylinux
    platform = f"manylinux_{glibc.replace('.', '_')}_{build.toolchain.machine}"
    output = wheel.parent / "manylinux" / name_for_platform(wheel.name, platform)
    copied: list[CopiedLibrary] = []
    if binaries:  # A CPU build may leave every module out, and auditwheel refuses that.
        wheel, copied = _repaired(wheel, binaries, build, settings.exclude)
        binaries = binaries_in_wheel(wheel)  # Now with the libraries that were copied in.
        _check_glibc(wheel, binaries, glibc)
        refusals.check_stacks(binaries)
    with rewrite_wheel(wheel, output) as draft:
        _set_run_paths(draft, _relative_run_paths(binaries))
        draft.set_tags(output.name)
    return output, copied


def _repaired(
    wheel: Path, binaries: Binaries, build: CellBuild, exclude: Sequence[str]
) -> tuple[Path, list[CopiedLibrary]]:
    """Have auditwheel copy in the libraries that manylinux lacks, and return its wheel."""
    relative = _relative_run_paths(binaries)
    if relative:  # auditwheel would leave an old run path's text behind.
        with rewrite_wheel(wheel, wheel) as draft:
            _set_run_paths(draft, relative)
    gcc = build.toolchain.portable_gcc
    assert gcc is not None
    # In the link's order. gcc's own libraries, such as libgomp, are portable.
    search = [gcc.runtime_dir, gcc.sysroot / "lib64"]
    search += [*folders_in_run_paths(binaries), *build.library_dirs, gcc.prefix / "lib"]
    search += system_folders(gcc.machine)
    try:
        return repair_wheel(
            wheel, wheel.parent / "repaired", [*exclude, *build.in_other_wheels], search
        )
    except LibraryNotFoundError as error:
        hint = (
            "name its conda-forge package in `host-requires`, add its folder to `library-dirs`, or "
            "leave it out with --exclude"
        )
        raise WheelError(error.message, hint) from None
    except WheelError as error:
        raise WheelError(error.message) from None  # Its hints are for a machine's own tools.


def _check_glibc(repaired: Path, binaries: Binaries, glibc: str) -> None:
    """Refuse a wheel for which auditwheel has found that it needs a later glibc."""
    minors = re.findall(r"manylinux_2_(\d+)", repaired.name.rpartition("-")[2])
    needed, own = min(int(minor) for minor in minors), int(glibc.partition(".")[2])
    if needed <= own:
        return
    newest = dict(
        zip((b"GLIBC_2", b"GLIBCXX_3.4", b"CXXABI_1.3"), (own, *_NEWEST_CXX[glibc]), strict=True)
    )
    causes = ""
    with open_wheel(repaired) as wheel:
        for name in binaries:
            content = b"".join(wheel.archive.chunks(wheel.archive.members[name]))
            versions = set()
            for series, number in _SYMBOL_VERSION.findall(content):
                if int(number) > newest[series]:
                    versions.add(f"{series.decode()}.{number.decode()}")
            if versions:
                causes += f"\n  {name}: {', '.join(sorted(versions))}"
    raise WheelError(
        f"a binary in it needs the libraries of manylinux_2_{needed}, not of glibc {glibc}{causes}",
        "link that library's static form, take an older build of it, have the release compile it "
        "as a CMake core, or choose a later --manylinux",
    )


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
