"""Call setuptools' own PEP 517 hooks with cuwheel attached."""

import os
from pathlib import Path
from typing import Any

from cuwheel._core.settings.configuration import (
    ConfigSettings,
    Configuration,
    read_pyproject,
    setuptools_settings,
)
from cuwheel._wheels.project.packages import plain_src_packages
from cuwheel._wheels.project.project import Project
from cuwheel._wheels.setuptools.session import ConfigurationRead
from cuwheel.errors import ProjectError


class Setuptools:
    """setuptools, for the project in the current folder. It is imported only when called."""

    project: Project
    """As setuptools saw it in the last call."""

    def __init__(self, config_settings: ConfigSettings | None) -> None:
        self.pyproject = read_pyproject(Path.cwd())
        self.configuration = Configuration(self.pyproject, config_settings)
        self.their_settings = setuptools_settings(config_settings)

    def call(self, hook: str, *arguments: str, **options: str | None) -> Any:
        """Call one of setuptools' hooks, and return its result."""
        return self._call(hook, arguments, options, read_only=False)

    def read_project(self) -> tuple[Project, list[str]]:
        """Return the project, and the build requirements that its ``setup.py`` adds."""
        root = Path.cwd()
        if (packages := plain_src_packages(root, self.pyproject)) is not None:
            return Project(root, self.configuration, packages), []
        requirements: list[str] = []
        try:
            requirements = self._call("get_requires_for_build_wheel", (), {}, read_only=True)
            # That hook stopped at `setup_requires`. This one reads on.
            self._call("prepare_metadata_for_build_wheel", (os.devnull,), {}, read_only=True)
        except ConfigurationRead as stop:
            return stop.project, requirements
        raise ProjectError("setup.py never calls setup()", "call it, or delete the file")

    def _call(
        self, hook: str, arguments: tuple[str, ...], options: dict[str, Any], read_only: bool
    ) -> Any:
        from setuptools import build_meta

        from cuwheel._wheels.setuptools.attach import attached

        with attached(self.configuration, self.pyproject, read_only) as session:
            try:
                result = getattr(build_meta, hook)(*arguments, self.their_settings, **options)
            except SystemExit as ending:
                if isinstance(ending.__context__, KeyboardInterrupt):  # setup() disguises it.
                    raise ending.__context__ from None
                raise
        if hasattr(session, "project"):
            self.project = session.project
        return result
