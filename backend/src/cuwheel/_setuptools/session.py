"""What one hook call shares with the setuptools commands that it runs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheel._project.project import Project
from cuwheel._settings.configuration import Configuration
from cuwheel._setuptools.script_reads import ScriptReads

if TYPE_CHECKING:
    from cuwheel._editable.inputs import Inputs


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
    may_write_sources: bool
    script_reads: ScriptReads = field(default_factory=ScriptReads)
    is_for_release: bool = False
    inputs: "Inputs | None" = None
    """Gathers what the build depends on, for an editable install that rebuilds."""
    project: Project = field(init=False)
    """Known once setuptools has read the configuration, as are the fields below."""
    distribution: Any = field(init=False)
    first_project: Project = field(init=False)
    """As it was before any command ran."""
    first_folders: set[Path] = field(default_factory=set)
    """The folders that could be packages, at that time."""

    def look_again(self) -> Project:
        """Return the project with whatever the commands have written so far."""
        if self.may_write_sources:
            self.project = Project(self.root, self.configuration, self.project.layout)
        return self.project
