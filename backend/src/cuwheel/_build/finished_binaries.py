"""Check a build's binaries, whoever made them, and say what the wheel was built for.

They come from cuwheel's own steps, from a kept ``setup.py``, or from the tree as data.
"""

import os
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from cuwheel._project.packages import files_by_package
from cuwheel._project.project import Project
from cuwheel._scan.source_rule import EDITABLE_MARK, SOURCES_FOLDER
from cuwheel._toolchain.parts import part_with_library, remedy_for
from cuwheel._wheelfile.binaries.misfits import (
    Misfit,
    find_misfits,
    fitting_majors,
    possible_majors,
)
from cuwheel._wheelfile.binaries.sonames import nvidia_library
from cuwheel._wheelfile.build_record import CudaBuild
from cuwheel._wheelfile.contents import Binaries, inspect_paths
from cuwheel._wheelfile.faults import format_faults
from cuwheel.errors import ProjectError


def binaries_in_tree(project: Project) -> Binaries:
    """Describe the compiled code that an editable install can load, apart from cuwheel's own."""
    # Listed anew, since setup.py has put its extensions there by now.
    loadable = {}
    for files in files_by_package(project.root, project.packages).values():
        for file in files:
            if _is_loadable(file) and os.access(project.root / file, os.R_OK):
                loadable[str(file)] = project.root / file
    binaries = {}
    for name, binary in inspect_paths(loadable).items():
        if not (binary.linkage and binary.linkage.soname.startswith(EDITABLE_MARK)):
            binaries[name] = binary
    return binaries


def check_binaries(
    project: Project, own_record: Sequence[CudaBuild], ours: Binaries, theirs: Binaries
) -> list[CudaBuild]:
    """Refuse binaries of another major, and return the entries of the wheel's build record.

    ``own_record`` and ``ours`` describe what cuwheel's steps built, and ``theirs`` all the rest.
    """
    binaries = {**theirs, **ours}
    request = project.settings.cuda
    if own_record:
        major = own_record[0].major
    elif request:
        major = request.major
    else:
        fitting = fitting_majors(binaries)
        if not fitting:
            raise _mixture(binaries)
        if len(fitting) > 1:
            return []
        major = fitting[0]
    misfits = find_misfits(binaries, major)
    if misfits:
        release = own_record[0].cuda if own_record else str(request)
        raise ProjectError(
            format_faults(f"this is a CUDA {major} build, but", misfits),
            _remedy(project, misfits[0], misfits[0].name in ours, release),
        )
    if own_record:
        return [_completed(own_record[0], ours, theirs)]
    return [_found_build(major, binaries)] if binaries else []


def _is_loadable(file: Path) -> bool:
    """Whether a file in a package's folder is neither a build's input nor another's leftover."""
    if SOURCES_FOLDER in file.parts or file.suffix in (".a", ".o"):
        return False
    return ".cpython-" not in file.name or file.name.endswith(_extension_endings())


def _found_build(major: int, binaries: Binaries) -> CudaBuild:
    """Describe a build by what its binaries of that major hold."""
    releases = set()
    archs: set[str] = set()
    needed: set[str] = set()
    for binary in binaries.values():
        if not all(mark.fits(major) for mark in binary.marks):
            continue
        archs.update(binary.archs)
        if binary.runtime:
            releases.add(binary.runtime)
        if binary.linkage:
            needed.update(binary.linkage.needed)
    libraries = set()
    for soname in needed:
        library = nvidia_library(soname)
        if library:
            libraries.add(library)
    return CudaBuild(
        cuda=releases.pop() if len(releases) == 1 else str(major),
        archs=tuple(sorted(archs, key=_arch_order)),
        shared_libraries=tuple(sorted(libraries)),
    )


def _arch_order(name: str) -> tuple[bool, int, str]:
    """Sort machine code before PTX, and each by its number: sm_90, sm_100a, compute_90."""
    kind, _, code = name.partition("_")
    return kind != "sm", int(code.rstrip("af")), code


def _completed(build: CudaBuild, ours: Binaries, theirs: Binaries) -> CudaBuild:
    """Add what the binaries load, and the others' archs if cuwheel compiled no GPU code."""
    found = _found_build(build.major, theirs)
    # Only its link decides whether a PyTorch module shares the CUDA runtime.
    linked = _found_build(build.major, ours).shared_libraries
    libraries = sorted({*build.shared_libraries, *linked, *found.shared_libraries})
    return CudaBuild(build.cuda, build.archs or found.archs, tuple(libraries))


def _mixture(binaries: Binaries) -> ProjectError:
    """Return the error for binaries that agree on no major, in a build that names none."""
    misfits: dict[Misfit, None] = {}
    for major in possible_majors(binaries)[-2:]:
        misfits |= dict.fromkeys(find_misfits(binaries, major))
    return ProjectError(
        format_faults("these binaries are of different CUDA majors:", list(misfits)),
        "build them all with one toolkit; with `cuda` set, the error names those of another",
    )


def _remedy(project: Project, misfit: Misfit, is_ours: bool, release: str) -> str:
    major = release.partition(".")[0]
    library = misfit.mark.library
    if is_ours and library:
        remedy = (
            f"the linker found another major's {library}: take its folder out of `library-dirs`, "
            "`link-flags`, LDFLAGS and LIBRARY_PATH"
        )
        part = part_with_library(library)
        if part:
            remedy += f"; to get CUDA {major}'s, {remedy_for(part, release)}"
        return remedy
    if is_ours:
        return (
            f"a prebuilt library or object brought it in: build that with CUDA {major}, and name "
            f"each major's own under [tool.cuwheel.cu{major}] and its like"
        )
    if project.layout.built_elsewhere and misfit.name.endswith(_extension_endings()):
        return (
            f"have setup.py take nvcc, the headers and every library from CUDA {major}, "
            "and reuse no object of an earlier build"
        )
    return (
        f"replace it with one built by CUDA {major}, or remove it; a package that chooses at run "
        "time may hold one for each major, under paths that differ only in that number"
    )


def _extension_endings() -> tuple[str, ...]:
    return sysconfig.get_config_var("EXT_SUFFIX"), ".abi3.so"
