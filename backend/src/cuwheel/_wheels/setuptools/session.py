"""What one hook call shares with the setuptools commands that it runs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuwheel._core.settings.configuration import Configuration
from cuwheel._wheels.project.project import Project


class ConfigurationRead(Exception):
    """Ends a hook that was called only to have setuptools read the configuration."""

    def __init__(self, project: Project) -> None:
        self.project = project


@dataclass
class Session:
    """The state of one call of a setuptools hook."""

    root: Path
    configuration: Configuration
    pyproject: dict[str, Any]
    scratch: Path
    read_only: bool
    project: Project = field(init=False)
    """Known once setuptools has read the configuration."""
