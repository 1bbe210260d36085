"""The arguments that name a project and its settings, as ``python -m build`` takes them."""

import argparse
from pathlib import Path

from cuwheel._core.settings.configuration import ConfigSettings
from cuwheel.errors import ProjectError


def add_project_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare ``DIR`` and ``-C``."""
    parser.add_argument("project", nargs="?", default=".", type=Path, metavar="DIR")
    parser.add_argument(
        "-C", dest="settings", action="append", default=[], metavar="KEY=VALUE", help="a setting"
    )


def config_settings(args: argparse.Namespace) -> ConfigSettings:
    """Return the ``-C`` arguments as a frontend passes them to the hooks."""
    settings: dict[str, list[str]] = {}
    for key, _, value in (setting.partition("=") for setting in args.settings):
        settings.setdefault(key, []).append(value)
    return settings


def project_folder(args: argparse.Namespace) -> Path:
    """Return the project's folder, which must hold a ``pyproject.toml``."""
    folder: Path = args.project.resolve()
    if not (folder / "pyproject.toml").is_file():
        raise ProjectError(f"{folder} has no pyproject.toml", "give the project's folder")
    return folder
