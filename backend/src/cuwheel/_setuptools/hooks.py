"""Call setuptools' own PEP 517 hooks with cuwheel attached."""

from pathlib import Path
from typing import Any

from cuwheel._project.configuration import (
    ConfigSettings,
    Configuration,
    read_pyproject,
    setuptools_settings,
)
from cuwheel._project.packages import plain_src_packages
from cuwheel._project.project import Project
from cuwheel.errors import ProjectError


class Setuptools:
    """For the project in the current folder. setuptools is slow to import, so it waits."""

    def __init__(self, config_settings: ConfigSettings | None) -> None:
        self.pyproject = read_pyproject(Path.cwd())
        self.configuration = Configuration(self.pyproject, config_settings)
        self._their_settings = setuptools_settings(config_settings)
        self._project: Project | None = None

    def call(self, hook: str, *arguments: str, **options: str | None) -> Any:
        from setuptools import build_meta

        from cuwheel._setuptools.attach import attached

        with attached(self.configuration, self.pyproject) as session:
            result = getattr(build_meta, hook)(*arguments, self._their_settings, **options)
            self._project = getattr(session, "project", None)
        return result

    def survey(self) -> tuple[Project, list[str]]:
        """The project, and the build requirements that its ``setup.py`` adds."""
        root = Path.cwd()
        if (packages := plain_src_packages(root, self.pyproject)) is not None:
            return Project(root, self.configuration, packages), []
        requirements = self.call("get_requires_for_build_wheel")
        if self._project is None:
            raise ProjectError(
                f"setup.py asks for {', '.join(requirements)} through setup_requires",
                "move that to [build-system] requires in pyproject.toml",
            )
        return self._project, requirements
