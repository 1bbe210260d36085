"""Turn one build's wheel into a manylinux wheel that names no folder of this machine."""

import re
from collections.abc import Sequence

from cuwheel._merge.copied_libraries import CopiedLibrary, entries_from_origin
from cuwheel._merge.repair import LibraryNotFoundError, Repair, folders_in_run_paths, repair_draft
from cuwheel._release import refusals
from cuwheel._release.cell_build import CellBuild
from cuwheel._release.matrix import name_for_platform
from cuwheel._settings.release_table import ReleaseSettings
from cuwheel._toolchain.folders import system_folders
from cuwheel._toolchain.patchelf import Patch
from cuwheel._wheelfile.contents import Binaries
from cuwheel._wheelfile.patching import patched
from cuwheel._wheelfile.rewrite import Draft
from cuwheel.errors import WheelError

# The newest GLIBCXX_3.4.N and CXXABI_1.3.N of each manylinux.
_NEWEST_CXX = {"2.28": (24, 11), "2.34": (29, 13), "2.39": (33, 15)}
_SYMBOL_VERSION = re.compile(rb"(?<=\0)(GLIBC_2|GLIBCXX_3\.4|CXXABI_1\.3)\.(\d+)\0")


def make_manylinux(
    draft: Draft, binaries: Binaries, build: CellBuild, settings: ReleaseSettings
) -> list[CopiedLibrary]:
    """Repair a cell's wheel, and tag it for the glibc that it was built against."""
    refusals.check_for_local_paths(draft, binaries, build.project.root)
    name = draft.path.name
    if name.endswith("-any.whl"):
        return []
    copied: list[CopiedLibrary] = []
    if binaries:  # A CPU build may leave every module out, and auditwheel refuses that.
        _check_needed_paths(binaries)
        binaries, copied = _repaired(draft, binaries, build, settings.exclude)
        _check_needed_paths(binaries)  # Now with the libraries that were copied in.
        _check_glibc(draft, binaries, settings.manylinux)
        refusals.check_stacks(binaries)
    platform = f"manylinux_{settings.manylinux.replace('.', '_')}_{build.toolchain.machine}"
    draft.rename(name_for_platform(name, platform))
    return copied


def _check_needed_paths(binaries: Binaries) -> None:
    """Refuse a binary that names one of its libraries by an absolute path."""
    for name, binary in binaries.items():
        for library in binary.linkage.needed if binary.linkage else ():
            if library.startswith("/"):
                raise WheelError(
                    f"{name} loads {library} by its path on this machine",
                    "give that library a soname, or link it with `libraries` and `library-dirs`",
                )


def _drop_absolute_run_paths(draft: Draft, binaries: Binaries) -> Binaries:
    """Take this machine's folders out of the run paths, and describe the binaries anew."""
    described = dict(binaries)
    for name, binary in binaries.items():
        linkage = binary.linkage
        if linkage is None:
            continue
        kept = entries_from_origin(linkage.run_path)
        if kept != linkage.run_path:
            patch = Patch(run_path=kept, inherited=linkage.inherited)
            draft.files[name] = patched(draft.files[name], patch, draft.spool, shown_as=name)
            described[name] = binary._replace(linkage=linkage._replace(run_path=kept))
    return described


def _repaired(draft: Draft, binaries: Binaries, build: CellBuild, exclude: Sequence[str]) -> Repair:
    """Have auditwheel copy in the libraries that manylinux lacks."""
    gcc = build.toolchain.portable_gcc
    assert gcc is not None
    # In the link's order. gcc's own libraries, such as libgomp, are portable.
    search = [gcc.runtime_dir, gcc.sysroot / "lib64"]
    search += [*folders_in_run_paths(binaries), *build.library_dirs, gcc.prefix / "lib"]
    search += system_folders(gcc.machine)
    # First, since auditwheel would leave an old run path's text behind.
    binaries = _drop_absolute_run_paths(draft, binaries)
    try:
        return repair_draft(draft, binaries, [*exclude, *build.in_other_wheels], search)
    except LibraryNotFoundError as error:
        hint = (
            "name its conda-forge package in `host-requires`, add its folder to `library-dirs`, or "
            "leave it out with --exclude"
        )
        raise WheelError(error.message, hint) from None
    except WheelError as error:
        raise WheelError(error.message) from None  # Its hints are for a machine's own tools.


def _check_glibc(draft: Draft, binaries: Binaries, glibc: str) -> None:
    """Refuse a wheel for which auditwheel has found that it needs a later glibc."""
    minors = re.findall(r"manylinux_2_(\d+)", draft.path.name.rpartition("-")[2])
    needed, own = min(int(minor) for minor in minors), int(glibc.partition(".")[2])
    if needed <= own:
        return
    newest = dict(
        zip((b"GLIBC_2", b"GLIBCXX_3.4", b"CXXABI_1.3"), (own, *_NEWEST_CXX[glibc]), strict=True)
    )
    causes = ""
    for name in binaries:
        content = b"".join(draft.files[name].chunks())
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
