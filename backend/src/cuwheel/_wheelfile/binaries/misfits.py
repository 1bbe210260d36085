"""Find the binaries of a build that belong to another CUDA major."""

import posixpath
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from cuwheel._wheelfile.binaries.inspection import Binary
from cuwheel._wheelfile.binaries.mark import Mark

_KNOWN_MAJORS: tuple[int, ...] = (11, 12, 13)


class Misfit(NamedTuple):
    """A file of another major, with the first mark that shows it."""

    name: str
    mark: Mark

    def __str__(self) -> str:
        return f"{self.name} {self.mark}"


def find_misfits(binaries: Mapping[str, Binary], major: int) -> list[Misfit]:
    """List the files that cannot be part of a build for this major.

    A package may ship a file for each major and choose among them itself, as ``libx_cu12.so``
    and ``libx_cu13.so``. The others are no misfits then, unless this major's files load them.
    """
    fitting = []
    loaded: set[str] = set()
    candidates = []
    for name, binary in sorted(binaries.items()):
        mark = _first_mark_against(binary, major)
        if mark:
            candidates.append(Misfit(name, mark))
            continue
        fitting.append(name)
        if binary.linkage:
            loaded.update(binary.linkage.needed)

    misfits = []
    for misfit in candidates:
        twins = _twins(misfit.name, binaries[misfit.name], fitting, major)
        file_name = posixpath.basename(misfit.name)
        # A twin of the same name, in another folder, is the one that is loaded by that name.
        has_namesake = any(posixpath.basename(twin) == file_name for twin in twins)
        if not twins or (file_name in loaded and not has_namesake):
            misfits.append(misfit)
    return misfits


def _first_mark_against(binary: Binary, major: int) -> Mark | None:
    for mark in binary.marks:
        if not mark.fits(major):
            return mark
    return None


def possible_majors(binaries: Mapping[str, Binary]) -> list[int]:
    """List the majors that are known to cuwheel or named by a mark, oldest first."""
    majors = set(_KNOWN_MAJORS)
    for binary in binaries.values():
        for mark in binary.marks:
            if mark.oldest:
                majors.add(mark.oldest)
    return sorted(majors)


def fitting_majors(binaries: Mapping[str, Binary]) -> list[int]:
    """List the majors that these files can be a build for."""
    return [major for major in possible_majors(binaries) if not find_misfits(binaries, major)]


def _twins(name: str, binary: Binary, others: Collection[str], major: int) -> list[str]:
    """List a file's counterparts for `major`, as ``libx_cu13.so`` is for ``libx_cu12.so``."""
    patterns = set()
    for own in possible_majors({name: binary}):
        if _first_mark_against(binary, own) is None:
            patterns.add(_without_version(name, own))
    patterns.discard(name)  # A path with no major in it has no twins.
    return [other for other in others if _without_version(other, major) in patterns]


def _without_version(path: str, major: int) -> str:
    """Blank out a major in a path, with any minor: ``12``, ``128``, ``12.8`` or ``12_8``."""
    return re.sub(rf"(?<![0-9]){major}(?:[0-9]|(?:[._][0-9]+)*)(?![0-9])", "\0", path)
