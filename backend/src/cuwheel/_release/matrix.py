"""Which wheels a release is made of."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from cuwheel._console.messages import say
from cuwheel._settings.release_table import STABLE_PYTHONS, PythonVersion
from cuwheel._wheelfile.merged_package import major_name
from cuwheel.errors import ProjectError, ToolchainError


class Variant(NamedTuple):
    """What one merged wheel is for."""

    python: PythonVersion
    """The one that builds it."""
    machine: str
    limited_api: tuple[int, int] | None
    tested_with: tuple[PythonVersion, ...]

    def __str__(self) -> str:
        return f"{self.python.abi}-{self.machine}"


class Cell(NamedTuple):
    """One build: a variant with one CUDA major."""

    variant: Variant
    major: int
    """``CPU`` for the build without CUDA."""

    def __str__(self) -> str:
        return f"{self.variant}-{major_name(self.major)}"


def markers_of(python: PythonVersion, machine: str) -> dict[str, str]:
    """Return the environment markers in which a Python differs from the running one."""
    return {
        "platform_machine": machine,
        "python_version": f"3.{python.minor}",
        "python_full_version": f"3.{python.minor}.99",
    }


def is_foreign(machine: str) -> bool:
    """Whether this machine cannot run another's programs."""
    return machine != os.uname().machine


def choose_machines(asked: Sequence[str]) -> tuple[str, ...]:
    """Return the machines, and refuse one that this machine cannot build for."""
    here = os.uname().machine
    machines = tuple(asked) or (here,)
    for machine in machines:
        can_build = machine == "aarch64" or machine == here == "x86_64"
        if not can_build:
            raise ToolchainError(
                f"a release for {machine} cannot be made on {here}",
                "run it on x86-64, which builds for both x86_64 and aarch64",
            )
    return machines


def choose_pythons(asked: Sequence[PythonVersion], requires_python: str) -> list[PythonVersion]:
    """Return the versions that were asked for, or else the stable ones that the project allows."""
    allowed = SpecifierSet(requires_python)

    def is_allowed(version: PythonVersion) -> bool:
        # A bound such as >=3.11.4 allows some of 3.11, and its wheel is the same for all.
        return any(f"3.{version.minor}.{patch}" in allowed for patch in range(100))

    excluded = [version for version in asked if not is_allowed(version)]
    if excluded:
        raise ProjectError(
            f"requires-python is {requires_python}, which leaves out Python {excluded[0]}",
            "change one of the two",
        )
    if asked:
        return sorted(asked)
    oldest, newest = STABLE_PYTHONS[0], STABLE_PYTHONS[-1]
    if requires_python and is_allowed(PythonVersion(oldest.minor - 1)):
        say(f"cuwheel: Pythons before {oldest} get no wheel, since cuwheel does not run on them")
    stable = [version for version in STABLE_PYTHONS if is_allowed(version)]
    if stable:
        return stable
    raise ProjectError(
        f"requires-python is {requires_python}, which allows none of {oldest} to {newest}",
        "name a later one with --python",
    )


def choose_variants(
    pythons: Sequence[PythonVersion], machines: Sequence[str], limited_api: tuple[int, int] | None
) -> list[Variant]:
    """List the wheels. One abi3 wheel serves all the Pythons that can load it."""
    served = []
    for python in pythons:
        if limited_api and not python.free_threaded and (3, python.minor) >= limited_api:
            served.append(python)
    variants = []
    for machine in machines:
        for python in pythons:
            if python not in served:
                variants.append(Variant(python, machine, None, (python,)))
            elif python == served[0]:
                oldest_and_newest = tuple(dict.fromkeys((served[0], served[-1])))
                variants.append(Variant(python, machine, limited_api, oldest_and_newest))
    return variants


def name_for_platform(wheel_name: str, platform: str) -> str:
    """Return a wheel's file name with another platform tag, such as ``linux_aarch64``."""
    return f"{wheel_name.rpartition('-')[0]}-{platform}.whl"
