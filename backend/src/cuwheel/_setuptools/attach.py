"""Reach the ``Distribution`` that setuptools makes inside a hook, with no global patch.

For the length of a hook, a tiny ``.dist-info`` on ``sys.path`` declares setuptools' own plug-in
point. That works beside a user's ``setup.py``, ``distclass``, ``cmdclass`` and other plug-ins.
"""

import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from setuptools import Distribution

from cuwheel._project.project import Project
from cuwheel._project.shipping import may_be_licence_key
from cuwheel._settings.configuration import Configuration
from cuwheel._setuptools.commands import add_commands
from cuwheel._setuptools.late_files import possible_packages
from cuwheel._setuptools.layout_of import layout_of
from cuwheel._setuptools.own_code import may_write_sources
from cuwheel._setuptools.session import ConfigurationRead, Session
from cuwheel._setuptools.withheld import withheld_among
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
        may_write = may_write_sources(pyproject)
        session = Session(Path.cwd(), configuration, pyproject, Path(folder), read_only, may_write)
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
            if origin not in ("builtins", "setuptools", "distutils", "configparser", "packaging"):
                raise
            raise ProjectError(
                f"setuptools refuses this project's configuration: {error}", _remedy(error)
            ) from None
        session.script_reads.stop()
        _leave_out_licence_keys(distribution)
        layout = layout_of(distribution, session.pyproject)
        session.project = Project(session.root, session.configuration, layout)
        session.distribution, session.first_project = distribution, session.project
        if session.may_write_sources:
            session.first_folders = possible_packages(session.project)
        else:
            session.project.require_complete()
        if session.read_only:
            raise ConfigurationRead(session.project)
        distribution.packages = list(session.project.packages)
        add_commands(distribution, session)

    distribution.parse_config_files = parse_config_files  # type: ignore[method-assign]


def _leave_out_licence_keys(distribution: Distribution) -> None:
    """Keep a private ``LICENSE.key`` from setuptools, which takes any ``LICENSE*`` by default."""
    metadata: Any = distribution.metadata
    names = metadata.license_files or []
    doubtful = [Path(name) for name in names if may_be_licence_key(Path(name))]
    withheld = withheld_among(distribution, doubtful)
    if withheld:
        metadata.license_files = [n for n in names if Path(n) not in withheld]


def _remedy(error: Exception) -> str:
    """Name the cause of setuptools' error, where that is known."""
    if isinstance(error, AttributeError) and os.path.exists("setup.cfg"):
        return "setup.cfg may state metadata that [project] leaves out; move it there"
    frames = traceback.extract_tb(error.__traceback__)
    steps = [frame.name for frame in frames]
    if "read_attr" in steps and "<module>" in steps and isinstance(error, ImportError):
        return (
            "a dynamic `attr` that is no literal makes setuptools import its module, before "
            "anything is built or installed; make it a literal"
        )
    if "Multiple top-level packages" in str(error):
        return 'under [tool.setuptools.packages.find], set include = ["yourpackage*"]'
    return ""
