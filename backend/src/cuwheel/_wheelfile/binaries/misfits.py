"""Find the binaries of a build that belong to another CUDA major."""

import posixpath
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from cuwheel._wheelfile.binaries.inspection import Binary
from cuwheel._wheelfile.binaries.mark import Mark

_KNOWN_MAJORS = (11, 12, 13)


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
    misfits = {}
    for name, binary in sorted(binaries.items()):
        if mark := next((mark for mark in binary.marks if not mark.fits(major)), None):
            misfits[name] = Misfit(name, mark)
    fitting = {name: binary for name, binary in binaries.items() if name not in misfits}
    loaded = {name for each in fitting.values() if each.linkage for name in each.linkage.needed}

    def is_alternative(name: str) -> bool:
        twins = _twins(name, binaries[name], fitting, major)
        own_names = {posixpath.basename(name)} - set(map(posixpath.basename, twins))
        return bool(twins) and loaded.isdisjoint(own_names)

    return [misfit for name, misfit in misfits.items() if not is_alternative(name)]


def possible_majors(binaries: Mapping[str, Binary]) -> list[int]:
    """List the majors that are known to cuwheel or named by a mark, oldest first."""
    named = {mark.oldest for binary in binaries.values() for mark in binary.marks if mark.oldest}
    return sorted({*_KNOWN_MAJORS, *named})


def fitting_majors(binaries: Mapping[str, Binary]) -> list[int]:
    """List the majors that these files can be a build for."""
    return [major for major in possible_majors(binaries) if not find_misfits(binaries, major)]


def _twins(name: str, binary: Binary, others: Collection[str], major: int) -> list[str]:
    """List the files whose paths have `major` where this one's has the major that it is of."""
    patterns = {
        _without_version(name, own)
        for own in possible_majors({name: binary})
        if all(mark.fits(own) for mark in binary.marks)
    }
    return [other for other in others if _without_version(other, major) in patterns - {name}]


def _without_version(path: str, major: int) -> str:
    """Blank out a major in a path, with any minor: ``12``, ``128``, ``12.8`` or ``12_8``."""
    return re.sub(rf"(?<![0-9]){major}(?:[0-9]|(?:[._][0-9]+)*)(?![0-9])", "\0", path)
