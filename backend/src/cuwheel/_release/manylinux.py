"""Turn one build's wheel into a manylinux wheel that names no folder of this machine."""

import re
from collections.abc import Sequence

from cuwheel._merge.copied_libraries import CopiedLibrary
from cuwheel._merge.repair import LibraryNotFoundError, folders_in_run_paths, repair_draft
from cuwheel._release import refusals
from cuwheel._release.cell_build import CellBuild
from cuwheel._release.matrix import name_for_platform
from cuwheel._settings.release_table import ReleaseSettings
from cuwheel._toolchain.folders import system_folders
from cuwheel._toolchain.patchelf import Patch
from cuwheel._wheelfile.binaries.elf import entries_from_origin
from cuwheel._wheelfile.contents import Binaries
from cuwheel._wheelfile.patching import patched
from cuwheel._wheelfile.rewrite import Draft
from cuwheel.errors import WheelError

# The newest GLIBCXX_3.4.N and CXXABI_1.3.N of each manylinux.
_NEWEST_CXX = {"2.28": (24, 11), "2.34": (29, 13), "2.39": (33, 15)}
_SYMBOL_VERSION = re.compile(rb"(?<=\0)(GLIBC_2|GLIBCXX_3\.4|CXXABI_1\.3)\.(\d+)\0")


def make_manylinux(
    draft: Draft, build: CellBuild, settings: ReleaseSettings
) -> list[CopiedLibrary]:
    """Repair a cell's wheel, and tag it for the glibc that it was built against."""
    refusals.check_for_local_paths(draft, build.project.root)
    name = draft.path.name
    if name.endswith("-any.whl"):
        return []
    copied = []
    # A CPU build may leave every module out, and auditwheel refuses a wheel with nothing to load.
    if any(binary.linkage for binary in draft.binaries().values()):
        _check_needed_paths(draft.binaries())
        copied = _repair(draft, build, settings.exclude)
        # A check that must also see the copied libraries goes here.
        _check_needed_paths(draft.binaries())
        _check_glibc(draft, settings.manylinux)
        refusals.check_stacks(draft.binaries())
    platform = f"manylinux_{settings.manylinux.replace('.', '_')}_{build.toolchain.machine}"
    draft.rename(name_for_platform(name, platform))
    return copied


def _check_needed_paths(binaries: Binaries) -> None:
    """Refuse a binary that names one of its libraries by an absolute path."""
    for name, binary in binaries.items():
        if binary.linkage is None:
            continue
        for library in binary.linkage.needed:
            if library.startswith("/"):
                raise WheelError(
                    f"{name} loads {library} by its path on this machine",
                    "give that library a soname, or link it with `libraries` and `library-dirs`",
                )


def _drop_absolute_run_paths(draft: Draft) -> None:
    for name, binary in draft.binaries().items():
        linkage = binary.linkage
        if linkage is None:
            continue
        kept = entries_from_origin(linkage.run_path)
        if kept != linkage.run_path:
            patch = Patch(run_path=kept, inherited=linkage.inherited)
            draft.files[name] = patched(draft.files[name], patch, draft.spool, shown_as=name)


def _repair(draft: Draft, build: CellBuild, exclude: Sequence[str]) -> list[CopiedLibrary]:
    """Have auditwheel copy in the libraries that manylinux lacks."""
    gcc = build.toolchain.portable_gcc
    assert gcc is not None
    # In the link's order. gcc's own libraries, such as libgomp, are portable.
    search = [gcc.runtime_dir, gcc.sysroot / "lib64"]
    search += [*folders_in_run_paths(draft.binaries()), *build.library_dirs, gcc.prefix / "lib"]
    search += system_folders(gcc.machine)
    # First, since auditwheel would leave an old run path's text behind.
    _drop_absolute_run_paths(draft)
    try:
        return repair_draft(draft, [*exclude, *build.in_other_wheels], search)
    except LibraryNotFoundError as error:
        hint = (
            "name its conda-forge package in `host-requires`, add its folder to `library-dirs`, or "
            "leave it out with --exclude"
        )
        raise WheelError(error.message, hint) from None
    except WheelError as error:
        raise WheelError(error.message) from None  # Its hints are for a machine's own tools.


def _check_glibc(draft: Draft, glibc: str) -> None:
    """Refuse a repaired wheel that needs a later glibc. auditwheel says so in the file name."""
    minors = re.findall(r"manylinux_2_(\d+)", draft.path.name.rpartition("-")[2])
    needed = min(int(minor) for minor in minors)
    allowed = int(glibc.partition(".")[2])
    if needed <= allowed:
        return
    glibcxx, cxxabi = _NEWEST_CXX[glibc]
    newest = {b"GLIBC_2": allowed, b"GLIBCXX_3.4": glibcxx, b"CXXABI_1.3": cxxabi}
    causes = ""
    for name in draft.binaries():
        content = draft.read(name)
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
