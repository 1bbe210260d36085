"""Refuse a release that cannot succeed, as early as that shows."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from cuwheel._release.matrix import is_foreign
from cuwheel._wheels.project.project import Project
from cuwheel.errors import ProjectError

_ELF_MACHINES = {b"\x3e\x00": "x86_64", b"\xb7\x00": "aarch64"}
_THIS_PROCESSOR = re.compile(r"-m(?:arch|cpu)=native")
_X86_FLAG = re.compile(r"-m(?:arch=(?:x86|core|haswell|skylake|znver)|s?sse|avx|fma|f16c|bmi|64$)")
_NATIVELY = "leave aarch64 out here, and release for it on an Arm machine"


def check_project(project: Project, majors: Sequence[int], machines: Sequence[str]) -> None:
    """Refuse a project by its settings and its layout."""
    foreign = next(filter(is_foreign, machines), None)
    if foreign and project.layout.extensions:
        raise ProjectError(
            f"setuptools itself compiles {min(project.layout.extensions)}, so the project cannot "
            f"be cross-built for {foreign}",
            f"name that module and its sources under [tool.cuwheel.modules]; or {_NATIVELY}",
        )
    archs = [project.configuration.settings(major).archs or "" for major in majors]
    archs += (options.archs or "" for options in project.all_options())
    if "native" in " ".join(archs).lower():
        raise ProjectError(
            "archs: `native` would tie the release to this machine's GPU",
            "name the archs, such as -C archs=80,90, or leave them unset to cover every GPU",
        )
    for options in project.all_options():
        for flag in (
            *options.cxx_flags,
            *options.c_flags,
            *options.nvcc_flags,
            *options.link_flags,
        ):
            if _THIS_PROCESSOR.search(flag):
                raise ProjectError(
                    f"{flag} would tie the release to this machine's processor", "remove it"
                )
            if foreign and _X86_FLAG.search(flag):
                raise ProjectError(
                    f"{flag} is for x86-64, so the project cannot be built for {foreign}",
                    "remove it, or release each machine by itself with its own -C cxx-flags",
                )


def check_base_wheel(wheel: Path, machine: str) -> None:
    """Refuse a wheel in which the project's own build code has put another machine's binaries."""
    with zipfile.ZipFile(wheel) as archive:
        found: dict[str | None, str] = {}
        for name in archive.namelist():
            with archive.open(name) as file:
                head = file.read(20)
            if head.startswith(b"\x7fELF"):
                found.setdefault(_ELF_MACHINES.get(head[18:]), name)
    others = found.keys() - {None, machine}
    if others and machine not in found:  # With binaries for both, it chooses by itself.
        other = others.pop()
        raise ProjectError(
            f"{found[other]} is for {other}, and comes from the project's tree or build script, so "
            f"the project cannot be built for {machine} here",
            f"have cuwheel compile it; or {_NATIVELY}",
        )
