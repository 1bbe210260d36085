"""Merge the builds' requirements so that ``name[cu12]`` brings what the CUDA 12 wheel brought.

A plain union could be unsolvable: one build needs ``cuda-bindings<13``, the other ``>=13``.
"""

import copy
import re
from collections.abc import Iterable, Mapping
from email.message import Message
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cuwheel._merge.markers import conditions_by_extra, with_extra
from cuwheel.errors import WheelError

ByExtra = dict[str, list[Requirement]]
"""Requirements by extra, with no extra in their markers. Those of "" are always installed."""

_FOR_ONE_MAJOR = re.compile(r"(?:.+-)?cu([0-9]+)")


class MergedRequirements(NamedTuple):
    """The merged wheel's requirements, and which extras had to be split by major."""

    groups: ByExtra
    split: list[str]
    """The extras that differed. "" among them means that the plain requirements did."""


def read_requirements(metadata: Message, origin: str) -> ByExtra:
    """Return the requirements in METADATA by extra. Errors name the wheel as `origin`."""
    groups: ByExtra = {"": []}
    for extra in metadata.get_all("Provides-Extra", []):
        groups[canonicalize_name(extra.strip())] = []
    for line in metadata.get_all("Requires-Dist", []):
        try:
            requirement = Requirement(line.replace("\n", "").strip())
            conditions = conditions_by_extra(requirement.marker)
        except ValueError as error:
            raise WheelError(
                f"{origin}: cannot merge the requirement {line!r}: {error}",
                "correct it in the project, and build again",
            ) from None
        for extra_name, condition in conditions.items():
            requirement = copy.copy(requirement)
            requirement.marker = condition
            groups.setdefault(extra_name, []).append(requirement)
    return groups


def format_requirements(groups: ByExtra) -> list[tuple[str, str]]:
    """Return the ``Provides-Extra`` and ``Requires-Dist`` headers for these requirements."""
    headers = []
    for extra, requirements in groups.items():
        if extra:
            headers.append(("Provides-Extra", extra))
        for original in dict.fromkeys(requirements):
            requirement = copy.copy(original)
            requirement.marker = with_extra(requirement.marker, extra)
            headers.append(("Requires-Dist", str(requirement)))
    return headers


def extra_for_major(extra: str, major: int) -> str:
    """Return the name of an extra's variant for one major: ``test-cu12``, or ``cu12`` for ""."""
    return f"{extra}-cu{major}" if extra else f"cu{major}"


def rename_self_references(groups: ByExtra, old_name: str, name: str) -> ByExtra:
    """Point requirements such as ``old-cu12[all]==1.0+cu12`` at the merged distribution."""
    renamed: ByExtra = {}
    for extra, requirements in groups.items():
        renamed[extra] = []
        for requirement in requirements:
            if canonicalize_name(requirement.name) == canonicalize_name(old_name):
                requirement = copy.copy(requirement)
                requirement.name = name
                requirement.specifier = SpecifierSet()
            renamed[extra].append(requirement)
    return renamed


def merge_requirements(builds: Mapping[int, ByExtra], name: str) -> MergedRequirements:
    """Keep what all builds require, and split each extra that differs into one for each major."""
    # An extra that is named for a major already, such as test-cu12, comes from that build alone.
    owners = {}
    common = []
    for groups in builds.values():
        for extra in groups:
            match = _FOR_ONE_MAJOR.fullmatch(extra)
            if match and int(match[1]) in builds:
                owners[extra] = int(match[1])
            elif extra not in common:
                common.append(extra)

    # An extra that includes a split extra differs too, so go on until nothing changes.
    split: list[str] = []
    while True:
        own = {}
        for major, groups in builds.items():
            own[major] = _redirect_split_extras(split, major, groups, name)
        shared = {extra: _common_requirements(own.values(), extra) for extra in common}
        differing = []
        for extra in common:
            in_all = set(shared[extra])
            if any(set(groups.get(extra, [])) != in_all for groups in own.values()):
                differing.append(extra)
        if differing == split:
            break
        split = differing

    # Drop a split extra that is left empty, so that installers warn those who still ask for it.
    merged = {}
    for extra in common:
        if extra == "" or shared[extra] or extra not in split:
            merged[extra] = shared[extra]
    always = set(shared[""])
    for major, groups in own.items():
        # Each of a major's extras also brings the plain requirements that only this major has.
        base = [requirement for requirement in groups[""] if requirement not in always]
        merged[extra_for_major("", major)] = base
        for extra, requirements in groups.items():
            if extra and extra in split:
                merged.setdefault(extra_for_major(extra, major), []).extend([*base, *requirements])
        for extra, requirements in groups.items():
            if owners.get(extra) == major:
                merged[extra] = [*merged.get(extra, base), *requirements]
    return MergedRequirements(merged, split)


def _common_requirements(builds: Iterable[ByExtra], extra: str) -> list[Requirement]:
    """Return the requirements of an extra that every build has, in the first build's order."""
    first, *others = (groups.get(extra, []) for groups in builds)
    everywhere = set(first).intersection(*others)
    return [requirement for requirement in first if requirement in everywhere]


def _redirect_split_extras(split: list[str], major: int, groups: ByExtra, name: str) -> ByExtra:
    """Return the groups with ``name[x]`` turned into ``name[x-cu12]`` wherever x is split."""
    redirected: ByExtra = {}
    for extra, requirements in groups.items():
        redirected[extra] = []
        for requirement in requirements:
            if requirement.name == name:
                requirement = copy.copy(requirement)
                requirement.extras = _extras_for_major(requirement.extras, split, major)
            redirected[extra].append(requirement)
    return redirected


def _extras_for_major(extras: Iterable[str], split: list[str], major: int) -> set[str]:
    renamed: set[str] = set()
    for spelling in extras:
        extra = canonicalize_name(spelling)
        renamed.add(extra_for_major(extra, major) if extra in split else extra)
    return renamed
