"""The one operating system that cuwheel builds on."""

import sys

from cuwheel.errors import ToolchainError


def require_linux() -> None:
    """Refuse to build on any other system."""
    if sys.platform != "linux":
        raise ToolchainError(
            f"cuwheel builds on Linux only, and this is {sys.platform}",
            "build under WSL 2 or in a Linux container",
        )
