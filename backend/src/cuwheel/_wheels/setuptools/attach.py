"""Reach the ``Distribution`` that setuptools makes inside a hook, with no global patch.

For the length of a hook, a tiny ``.dist-info`` on ``sys.path`` declares setuptools' own plug-in
point. That works beside a user's ``setup.py``, ``distclass``, ``cmdclass`` and other plug-ins.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from setuptools import Distribution

from cuwheel._core.settings.configuration import Configuration
from cuwheel._wheels.project.project import Project
from cuwheel._wheels.setuptools.commands import add_commands
from cuwheel._wheels.setuptools.session import ConfigurationRead, Session
from cuwheel.errors import ProjectError

_ENTRY_POINTS = f"[setuptools.finalize_distribution_options]\ncuwheel = {__name__}:plug_in\n"
_session: ContextVar[Session] = ContextVar("session")


@contextmanager
def attached(
    configuration: Configuration, pyproject: dict[str, Any], read_only: bool
) -> Iterator[Session]:
    """Plug cuwheel into setuptools for the length of one hook."""
    with tempfile.TemporaryDirectory(prefix="cuwheel-") as folder:
        plug_in_info = Path(folder, "plug-in", "cuwheel_plug_in-0.dist-info")
        plug_in_info.mkdir(parents=True)
        (plug_in_info / "METADATA").write_text("Name: cuwheel-plug-in\nVersion: 0\n")
        (plug_in_info / "entry_points.txt").write_text(_ENTRY_POINTS)
        session = Session(Path.cwd(), configuration, pyproject, Path(folder), read_only)
        token, arguments = _session.set(session), sys.argv
        sys.path.append(str(plug_in_info.parent))
        try:
            yield session
        finally:
            sys.path.remove(str(plug_in_info.parent))
            sys.argv = arguments
            _session.reset(token)


def plug_in(distribution: Distribution) -> None:
    """Have a distribution take cuwheel's commands, once it has read its configuration.

    setuptools calls this too early for that.
    """
    session = _session.get()
    read_configuration = distribution.parse_config_files

    def parse_config_files(*args: Any, **options: Any) -> None:
        # A line for each package and copied file would bury the compilers' output.
        logging.getLogger().setLevel(logging.WARNING)
        distribution.verbose = False
        try:
            read_configuration(*args, **options)
            distribution.set_defaults()  # type: ignore[attr-defined]
        except Exception as error:
            origin = type(error).__module__.partition(".")[0]
            if origin not in ("builtins", "setuptools", "distutils"):
                raise
            raise ProjectError(
                f"setuptools refuses this project's configuration: {error}", _remedy(error)
            ) from None
        session.project = _project_of(distribution, session)
        if session.read_only:
            raise ConfigurationRead(session.project)
        distribution.packages = list(session.project.packages)
        add_commands(distribution, session)

    distribution.parse_config_files = parse_config_files  # type: ignore[method-assign]


def _remedy(error: Exception) -> str:
    if isinstance(error, ImportError):
        return "a dynamic `attr` imports its package, which is not built yet; make it a literal"
    if "Multiple top-level" in str(error):
        return 'under [tool.setuptools.packages.find], set include = ["yourpackage*"]'
    return ""


def _project_of(distribution: Distribution, session: Session) -> Project:
    folders = distribution.package_dir or {}
    packages = {name: _folder_of(name, folders) for name in distribution.packages or ()}
    theirs: set[Path] = set()
    for extension in distribution.ext_modules or ():
        theirs.update(Path(os.path.relpath(source)) for source in extension.sources)
        # After cythonize() the sources name the generated file, not the .pyx.
        package, _, leaf = extension.name.rpartition(".")
        theirs.add(_folder_of(package, folders) / f"{leaf}.pyx")
    return Project(session.root, session.configuration, packages, theirs)


def _folder_of(package: str, folders: Mapping[str, str]) -> Path:
    """Return a package's folder, as ``package_dir`` maps it."""
    parts = package.split(".")
    for depth in range(len(parts), -1, -1):
        if (base := folders.get(".".join(parts[:depth]))) is not None:
            return Path(os.path.relpath(Path(base, *parts[depth:])))
    return Path(*parts)
