"""Find patchelf, and spell the changes that it is to make to a binary."""

import os
import shutil
import sysconfig
from dataclasses import dataclass, field

from cuwheel.errors import ToolchainError


@dataclass
class Patch:
    """What is to change in how a binary is loaded."""

    soname: str = ""
    needed: dict[str, str] = field(default_factory=dict)
    """New names for libraries that it loads, by their old ones."""
    run_path: tuple[str, ...] | None = None
    """None leaves the run path as it is, and an empty one removes it."""
    inherited: bool = False
    """Whether the new run path is a DT_RPATH. Without this, patchelf makes it a DT_RUNPATH."""

    def runs(self) -> list[list[str]]:
        """Return the options for each run of patchelf. Older releases mix up several in one."""
        runs = []
        if self.soname:
            runs.append(["--set-soname", self.soname])
        for old, new in self.needed.items():
            runs.append(["--replace-needed", old, new])
        if self.run_path is None:
            return runs
        # Setting a run path overwrites the old one's text. Removing one does not.
        kind = ["--force-rpath"] if self.inherited else []
        runs.append([*kind, "--set-rpath", ":".join(self.run_path)])
        if not self.run_path:
            runs.append(["--remove-rpath"])
        return runs


def tool_search_path() -> str:
    """Return PATH with this Python's scripts first, as its environment may not be activated."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def find_patchelf() -> str | None:
    """Return the path of patchelf, or None if it is not installed."""
    return shutil.which("patchelf", path=tool_search_path())


def require_patchelf(user: str, hint: str) -> str:
    """Return the path of patchelf, or say who needs it."""
    patchelf = find_patchelf()
    if patchelf is None:
        raise ToolchainError(f"{user} needs patchelf, which is not installed", hint)
    return patchelf
