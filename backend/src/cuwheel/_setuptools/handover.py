"""What ``cuwheel release`` asks of the hooks, and what they tell it.

A release plans all its builds together. So it asks the project's own backend for the base wheel
alone, which has all but the modules that cuwheel compiles, and for the facts that only setuptools
knows. The two sides are one version of cuwheel under two Pythons.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from cuwheel import __version__
from cuwheel._console.messages import given_warnings
from cuwheel._project.layout import ProjectLayout
from cuwheel._settings.model import BuildOptions
from cuwheel.errors import ProjectError

SETTING = "--cuwheel-handover"
"""The config setting that asks for this. Its value is the file that gets the facts."""

# All that `layout_of` takes from setuptools' extensions.
_THEIR_OPTIONS = ("include_dirs", "library_dirs", "libraries", "link_flags")


class Handover(NamedTuple):
    """A project's layout, the variables that its own build code has set, and a hook's warnings."""

    layout: ProjectLayout
    variables: dict[str, str]
    warnings: list[str]


def hand_over(layout: ProjectLayout, file: Path) -> None:
    """Write the facts for the release that has called this hook."""
    facts = {
        "cuwheel": __version__,
        "variables": _changed_variables(),
        "warnings": given_warnings,
        "packages": dict(layout.packages),
        "table": layout.table,
        "package_data": layout.package_data,
        "excluded_data": layout.excluded_data,
        "data_files": layout.data_files,
        "extensions": layout.extensions,
        "built_elsewhere": layout.built_elsewhere,
        "their_options": {name: getattr(layout.their_options, name) for name in _THEIR_OPTIONS},
        "top_level": layout.top_level,
    }
    file.write_text(json.dumps(facts, default=_as_json), encoding="ascii")


def take_over(file: Path) -> Handover:
    """Read what a hook has written."""
    facts = json.loads(file.read_bytes()) if file.exists() else {}
    if facts.get("cuwheel") != __version__:
        raise other_backend_error()
    options: dict[str, Any] = {name: tuple(words) for name, words in facts["their_options"].items()}
    layout = ProjectLayout(
        packages={name: Path(folder) for name, folder in facts["packages"].items()},
        table=facts["table"],
        package_data=facts["package_data"],
        excluded_data=facts["excluded_data"],
        data_files={Path(name) for name in facts["data_files"]},
        extensions=set(facts["extensions"]),
        built_elsewhere={Path(name) for name in facts["built_elsewhere"]},
        their_options=BuildOptions(**options),
        top_level=Path(facts["top_level"]),
    )
    return Handover(layout, facts["variables"], facts["warnings"])


def other_backend_error() -> ProjectError:
    """Return the error for a backend that does not answer the setting."""
    return ProjectError(
        f"the project's build backend is not cuwheel {__version__}",
        'set build-backend = "cuwheel.backend", or pass its hooks on to that with their '
        "config_settings; with another backend, build each wheel yourself and run `cuwheel merge`",
    )


def _as_json(value: object) -> object:
    """Return a list for a set, and text for a path or a date."""
    return list(value) if isinstance(value, Iterable) else str(value)


def _changed_variables() -> dict[str, str]:
    """Return those that this process has set. The others may hold credentials."""
    at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: text for name, text in os.environ.items() if f"{name}={text}" not in at_start}
