"""Run setuptools' ``build_ext`` command, or PyTorch's, apart from a distribution's own build."""

from typing import Any

from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext


def run_build_ext(command: Any, extensions: list[Extension]) -> None:
    """Run a ``build_ext`` command on these extensions, in place of its distribution's own."""
    theirs = command.distribution.ext_modules
    command.distribution.ext_modules = extensions
    try:
        command.force = True
        command.debug = False
        command.ensure_finalized()
        command.run()
    finally:
        command.distribution.ext_modules = theirs


class _Idle(build_ext):
    def build_extensions(self) -> None:
        """Do nothing."""


def idle_build_ext(distribution: Distribution | None = None) -> Any:
    """Return a command that has set its compiler up for this Python, and has built nothing."""
    command = _Idle(distribution or Distribution())
    run_build_ext(command, [Extension("any", [])])
    return command
