"""The PEP 517 and PEP 660 hooks: ``build-backend = "cuwheel.backend"``."""

from collections.abc import Iterator as _Iterator
from contextlib import contextmanager as _contextmanager
from pathlib import Path as _Path

from cuwheel._console.exits import errors_as_messages as _errors_as_messages
from cuwheel._project.modules import extension_sources
from cuwheel._settings.configuration import ConfigSettings as _ConfigSettings
from cuwheel._setuptools.hooks import Setuptools as _Setuptools

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "extension_sources",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


@_contextmanager
def _hook(config_settings: _ConfigSettings | None) -> _Iterator[_Setuptools]:
    with _errors_as_messages():
        yield _Setuptools(config_settings)


def get_requires_for_build_wheel(config_settings: _ConfigSettings | None = None) -> list[str]:
    """List the requirements of the project's bindings and of its CUDA major."""
    from cuwheel._build.requirements import build_requirements

    with _hook(config_settings) as setuptools:
        project, theirs = setuptools.read_project()
        declared = setuptools.pyproject.get("build-system", {}).get("requires", ())
        return theirs + build_requirements(project, declared)


def get_requires_for_build_editable(config_settings: _ConfigSettings | None = None) -> list[str]:
    """List the same requirements as for a wheel."""
    return get_requires_for_build_wheel(config_settings)


def get_requires_for_build_sdist(config_settings: _ConfigSettings | None = None) -> list[str]:
    """List the requirements that a ``setup.py`` adds. An sdist needs no compiler."""
    with _hook(config_settings) as setuptools:
        project, theirs = setuptools.read_project()
        setuptools.hand_over(project)
        return theirs


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: _ConfigSettings | None = None
) -> str:
    """Write the wheel's ``.dist-info``, and return its name."""
    with _hook(config_settings) as setuptools:
        return str(setuptools.call("prepare_metadata_for_build_wheel", metadata_directory))


def prepare_metadata_for_build_editable(
    metadata_directory: str, config_settings: _ConfigSettings | None = None
) -> str:
    """Write the editable wheel's ``.dist-info``, and return its name."""
    with _hook(config_settings) as setuptools:
        return str(setuptools.call("prepare_metadata_for_build_editable", metadata_directory))


def build_sdist(sdist_directory: str, config_settings: _ConfigSettings | None = None) -> str:
    """Write the sdist, and return its name."""
    with _hook(config_settings) as setuptools:
        return setuptools.build_sdist(sdist_directory)


def build_wheel(
    wheel_directory: str,
    config_settings: _ConfigSettings | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Write the wheel, and return its name."""
    with _hook(config_settings) as setuptools:
        if setuptools.is_for_release:  # A release adds the modules by itself.
            name = setuptools.build("build_wheel", wheel_directory, metadata_directory)
            setuptools.hand_over(setuptools.project)
            return name
        from cuwheel._setuptools import whole_wheel

        return whole_wheel.build_wheel(setuptools, _Path(wheel_directory), metadata_directory)


def build_editable(
    wheel_directory: str,
    config_settings: _ConfigSettings | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Build the modules into the tree, write a wheel that points there, and return its name."""
    from cuwheel._setuptools import editable_wheel

    with _hook(config_settings) as setuptools:
        return editable_wheel.build_editable(
            setuptools, wheel_directory, metadata_directory, config_settings or {}
        )
