"""Have the hooks leave the compiling to ``cuwheel release``, which plans all its builds together.

A hook then runs setuptools alone, and writes what it has learned into the file that a variable
names. The two sides are one version of cuwheel under two Pythons.
"""

import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

from cuwheel import __version__
from cuwheel._project.layout import ProjectLayout
from cuwheel._project.project import Project
from cuwheel.errors import ProjectError

VARIABLE = "_CUWHEEL_HANDOVER"
_PROTOCOL = 5


class Handover(NamedTuple):
    """A project's layout, and the variables that its own build code has set."""

    layout: ProjectLayout
    variables: dict[str, str]


def is_handing_over() -> bool:
    """Whether a release has called this hook."""
    return VARIABLE in os.environ


def hand_over(project: Project) -> None:
    """Describe the project to the release that has called this hook, if one has."""
    if is_handing_over():
        with open(os.environ[VARIABLE], "wb") as stream:
            stream.write(f"{__version__}\n".encode())
            _PathsAsText(stream, _PROTOCOL).dump(Handover(project.layout, _changed_variables()))


def take_over(file: Path) -> Handover:
    """Read what a hook has written."""
    version, _, content = file.read_bytes().partition(b"\n") if file.exists() else (b"", b"", b"")
    if version.decode() != __version__:
        raise ProjectError(
            f"the project's build backend is not cuwheel {__version__}",
            'set build-backend = "cuwheel.backend", or pass its hooks on to that; with another '
            "backend, build each wheel yourself and run `cuwheel merge`",
        )
    handover: Handover = pickle.loads(content)
    return handover


def _changed_variables() -> dict[str, str]:
    """Return those that this process has set. The others may hold credentials."""
    at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: text for name, text in os.environ.items() if f"{name}={text}" not in at_start}


class _PathsAsText(pickle.Pickler):
    """Python 3.13 keeps ``Path`` in a module that the others lack."""

    def reducer_override(self, value: object) -> Any:
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)
