"""The arguments that name a project and its settings, as ``python -m build`` takes them."""

import argparse
import importlib.util
from pathlib import Path

from cuwheel._console.messages import set_verbose
from cuwheel._settings.configuration import Configuration, read_pyproject
from cuwheel.errors import ProjectError, ToolchainError


def add_project_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare ``DIR``, ``-C`` and ``-v``."""
    parser.add_argument(
        "project",
        nargs="?",
        default=".",
        type=Path,
        metavar="DIR",
        help="the folder with the pyproject.toml (default: the current one)",
    )
    parser.add_argument(
        "-C",
        "--config-setting",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a setting for this run, such as archs=80,90; may be repeated",
    )
    add_verbose_argument(parser)


def add_verbose_argument(parser: argparse.ArgumentParser) -> None:
    """Declare ``-v``, which is short for ``-C verbose=true``."""
    parser.add_argument(
        "-v",
        "--verbose",
        dest="config_setting",
        action="append_const",
        const="verbose=true",
        default=[],
        help="also show what is routine, such as cached steps and the output of other tools",
    )


def follow_verbose_argument(args: argparse.Namespace) -> None:
    """Follow ``-v``, ``-C verbose`` or the variable, in a command that reads no other setting."""
    given = {key: value for key, value in config_settings(args).items() if key == "verbose"}
    set_verbose(Configuration({}, given).settings().verbose)


def config_settings(args: argparse.Namespace) -> dict[str, list[str]]:
    """Return the ``-C`` arguments as a frontend passes them to the hooks."""
    settings: dict[str, list[str]] = {}
    for setting in args.config_setting:
        key, _, value = setting.partition("=")
        settings.setdefault(key, []).append(value)
    return settings


def project_folder(args: argparse.Namespace) -> Path:
    """Return the project's folder, which must hold a ``pyproject.toml``."""
    folder: Path = args.project.resolve()
    if not (folder / "pyproject.toml").is_file():
        raise ProjectError(f"{folder} has no pyproject.toml", "give the project's folder")
    if read_pyproject(folder).get("build-system", {}).get("build-backend") == "cuwheel":
        raise ProjectError(
            'pyproject.toml: build-backend = "cuwheel" names a module that has no hooks',
            'set build-backend = "cuwheel.backend"',
        )
    return folder


def require_package(module: str, extra: str) -> None:
    """Raise an error that names cuwheel's `extra` unless `module` is installed."""
    spec = importlib.util.find_spec(module)
    # A project's own build/ folder would pass as a namespace package.
    if spec is None or spec.origin is None:
        raise ToolchainError(
            f"this command needs the package {module}", f"install cuwheel with its `{extra}` extra"
        )


def refuse_cuda_setting(args: argparse.Namespace) -> None:
    """Refuse ``-C cuda=...``, for a command that sets that for each build."""
    for key in config_settings(args):
        if key.strip().lower() == "cuda":
            raise ProjectError("-C cuda=... would give every build the same toolkit", "use --cuda")
