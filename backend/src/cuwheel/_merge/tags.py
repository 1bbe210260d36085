"""Read the input wheels' compatibility tags, and choose those of the merged wheel."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.tags import Tag, parse_tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from cuwheel._merge.input_majors import file_name_without_cuda
from cuwheel._wheelfile.wheel import Wheel
from cuwheel._wheelfile.zip_reader import GET_IT_AGAIN
from cuwheel.errors import WheelError

_LEGACY_ALIASES = {
    "manylinux1": "manylinux_2_5",
    "manylinux2010": "manylinux_2_12",
    "manylinux2014": "manylinux_2_17",
}
_TAG = re.compile(r"\w[\w.]*-\w[\w.]*-\w[\w.]*")
_WITH_LIBC = re.compile(r"(manylinux|musllinux)_([0-9]+)_([0-9]+)_(.+)")


class Tags(NamedTuple):
    """The tags in a wheel's file name. Several of one kind are sorted and joined by dots."""

    build: str
    python: str
    abi: str
    platform: str

    def __str__(self) -> str:
        tags = f"{self.python}-{self.abi}-{self.platform}"
        return f"{self.build}-{tags}" if self.build else tags

    def expanded(self) -> list[str]:
        """Return every single ``python-abi-platform`` tag, as the WHEEL file lists them."""
        return sorted(str(tag) for tag in parse_tag(f"{self.python}-{self.abi}-{self.platform}"))


def read_tags(wheel: Wheel) -> Tags:
    """Return the tags in the wheel's file name, or those in WHEEL if that name is not valid.

    The file name comes first because installers go by it.
    """
    try:
        _, _, build_parts, tags = parse_wheel_filename(file_name_without_cuda(wheel.path.name))
        build = "".join(str(part) for part in build_parts)
    except (InvalidWheelFilename, ValueError):
        build = ""
        tags = _tags_in_wheel_file(wheel)
    return Tags(
        build=build,
        python=".".join(sorted({tag.interpreter for tag in tags})),
        abi=".".join(sorted({tag.abi for tag in tags})),
        platform=".".join(sorted({tag.platform for tag in tags})),
    )


def _tags_in_wheel_file(wheel: Wheel) -> frozenset[Tag]:
    lines = [line.strip() for line in wheel.wheel_file.get_all("Tag", [])]
    if not lines or not all(_TAG.fullmatch(line) for line in lines):
        raise WheelError(
            f"{wheel.path}: neither its file name nor its WHEEL file gives valid tags",
            GET_IT_AGAIN,
        ) from None
    tags: frozenset[Tag] = frozenset()
    for line in lines:
        tags |= parse_tag(line)
    return tags


def merge_tags(wheels: Sequence[Wheel]) -> Tags:
    """Return the tags of the wheel that needs the newest C library.

    The wheels must be for the same Python and the same kind of machine.
    """
    all_tags = []
    listing = ""
    for wheel in wheels:
        own = read_tags(wheel)
        all_tags.append(own)
        listing += f"\n  {own}  {wheel.path}"
    if len({(tags.python, tags.abi) for tags in all_tags}) > 1:
        raise WheelError(
            f"the wheels are for different Pythons:{listing}", "merge once for each Python"
        )
    if re.fullmatch("cp3[0-8]m?", all_tags[0].abi):
        raise WheelError(
            f"the selector needs Python 3.9 or newer, and these are for an older one:{listing}",
            "publish them unmerged for that Python",
        )
    if len({_parse_platforms(tags.platform).machines for tags in all_tags}) > 1:
        raise WheelError(
            f"the wheels are for different platforms:{listing}",
            "merge once for each platform, and run auditwheel on all of the inputs or on none",
        )
    strictest = max(all_tags, key=lambda tags: _parse_platforms(tags.platform).oldest_libc)
    if len({tags.build for tags in all_tags}) > 1:
        return strictest._replace(build="")
    return strictest


class _Platforms(NamedTuple):
    """The kinds of machine that a wheel runs on, and the oldest C library that it accepts."""

    machines: frozenset[str]
    oldest_libc: tuple[int, int]


def _parse_platforms(platforms: str) -> _Platforms:
    """Split platform tags such as ``manylinux_2_28_x86_64`` into machine and C library version."""
    machines = set()
    libc_versions = []
    for platform in platforms.split("."):
        family, separator, rest = platform.partition("_")
        match = _WITH_LIBC.fullmatch(_LEGACY_ALIASES.get(family, family) + separator + rest)
        if match:
            family, major, minor, machine = match.groups()
            machines.add(f"{family}_{machine}")
            libc_versions.append((int(major), int(minor)))
    oldest_libc = min(libc_versions, default=(0, 0))
    return _Platforms(frozenset(machines or platforms.split(".")), oldest_libc)
