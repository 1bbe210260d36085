"""The systems and machines that may have a table of settings, as ``[tool.cuwheel.aarch64]``."""

import platform
import sys
from typing import NamedTuple

MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
"""Each spelling of a machine, with Linux's."""
SYSTEMS = {"linux": "linux", "windows": "windows", "win32": "windows"}
SYSTEMS |= {"macos": "macos", "darwin": "macos"}
PLATFORM_TABLES = ("linux", "windows", "macos", "x86_64", "aarch64")


class Platform(NamedTuple):
    """What a build is for. Each field names a table, and the machine's is read last."""

    system: str
    machine: str


def this_platform() -> Platform:
    """Describe the machine that is running."""
    machine = platform.machine().lower()
    return Platform(SYSTEMS.get(sys.platform, sys.platform), MACHINES.get(machine, machine))


def platform_table(name: str) -> str | None:
    """Return the usual name of a system's or a machine's table; None for any other name."""
    word = name.strip().lower().replace("-", "_")
    return SYSTEMS.get(word) or MACHINES.get(word)


def all_platforms() -> list[Platform]:
    """List every system with every machine."""
    platforms = []
    for system in ("linux", "windows", "macos"):
        platforms += [Platform(system, "x86_64"), Platform(system, "aarch64")]
    return platforms
