"""Reach the ``Distribution`` that setuptools makes inside a hook, with no global patch.

For the length of a hook, a tiny ``.dist-info`` on ``sys.path`` declares setuptools' own plug-in
point. That works beside a user's ``setup.py``, ``distclass``, ``cmdclass`` and other plug-ins.
"""

import logging
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from setuptools import Distribution
from setuptools.command.bdist_wheel import bdist_wheel

from cuwheel._console.messages import is_verbose, warn
from cuwheel._project.project import Project
from cuwheel._settings.configuration import Configuration
from cuwheel._setuptools.in_place import BuildInPlace
from cuwheel._setuptools.large_files import LargeFiles
from cuwheel._setuptools.layout_of import layout_of
from cuwheel._setuptools.own_code import may_write_sources
from cuwheel._setuptools.package_files import PackageFiles
from cuwheel._setuptools.session import ConfigurationRead, Session, possible_packages
from cuwheel._setuptools.withheld import withheld_among
from cuwheel.errors import ProjectError

_ENTRY_POINTS = f"[setuptools.finalize_distribution_options]\ncuwheel = {__name__}:plug_in\n"
# setuptools logs these as warnings, though nothing is amiss.
_HARMLESS = re.compile(r"byte-compiling is disabled|no previously-included (files|directories)")
_session: ContextVar[Session] = ContextVar("session")


@contextmanager
def attached(hook: str, configuration: Configuration, read_only: bool) -> Iterator[Session]:
    """Plug cuwheel into setuptools for the length of one hook."""
    with tempfile.TemporaryDirectory(prefix="cuwheel-") as folder:
        plug_in_info = Path(folder, "plug-in", "cuwheel_plug_in-0.dist-info")
        plug_in_info.mkdir(parents=True)
        (plug_in_info / "METADATA").write_text("Name: cuwheel-plug-in\nVersion: 0\n")
        (plug_in_info / "entry_points.txt").write_text(_ENTRY_POINTS)
        session = Session(
            hook=hook,
            root=Path.cwd(),
            configuration=configuration,
            pyproject=configuration.pyproject,
            scratch=Path(folder),
            read_only=read_only,
            may_write_sources=may_write_sources(configuration.pyproject),
        )
        token = _session.set(session)
        arguments = sys.argv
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
        _set_level_of_chatter(distribution)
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
        if session.script_reads:
            session.script_reads.stop()
        is_for_archive = session.hook in ("build_sdist", "build_wheel") and not session.read_only
        _leave_out_private_licences(distribution, warns=is_for_archive)
        layout = layout_of(distribution, session.pyproject)
        session.project = Project(session.root, session.configuration, layout)
        session.distribution = distribution
        session.first_project = session.project
        if session.may_write_sources:
            session.first_folders = possible_packages(session.project)
        else:
            session.project.require_complete()
        if session.read_only:
            raise ConfigurationRead(session.project)
        distribution.packages = list(session.project.packages)
        _add_commands(distribution, session)

    distribution.parse_config_files = parse_config_files  # type: ignore[method-assign]


def _leave_out_private_licences(distribution: Distribution, warns: bool) -> None:
    """Keep a private ``LICENSE_KEY`` from setuptools, which takes any ``LICENSE*`` by default."""
    metadata: Any = distribution.metadata
    names = metadata.license_files or []
    withheld = withheld_among(distribution, [Path(name) for name in names])
    if not withheld:
        return
    named = set()  # The whole words of the configuration, so that a glob names nothing.
    for file in ("pyproject.toml", "setup.cfg", "setup.py"):
        if os.path.exists(file):
            named.update(re.findall(rb"[\w./*?-]+", Path(file).read_bytes()))
    metadata.license_files = []
    for name in names:
        if os.fsencode(name) in named or Path(name) not in withheld:
            metadata.license_files.append(name)
        elif warns:
            warn(
                f"{name} does not ship, since {withheld[Path(name)].value}; if it is the "
                "project's licence, name it in `license-files`"
            )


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


def _add_commands(distribution: Distribution, session: Session) -> None:
    """Install cuwheel's commands and default options in a distribution."""

    def extend(name: str, *mixins: type, **attributes: object) -> None:
        bases = (*mixins, distribution.get_command_class(name))
        distribution.cmdclass[name] = type(name, bases, {"session": session, **attributes})

    def default(command: str, option: str, value: object) -> None:
        distribution.get_option_dict(command).setdefault(option, ("cuwheel", str(value)))

    modules = session.project.modules
    if session.project.builds_binaries:
        distribution.ext_modules = distribution.ext_modules or []
        distribution.has_ext_modules = lambda: True  # type: ignore[method-assign]
    # setuptools must know these names for top_level.txt, and for an editable install to find them.
    top_level = [module.name for module in modules if not module.package]
    if top_level:
        theirs_too = [*(distribution.py_modules or ()), *top_level]
        distribution.py_modules = list(dict.fromkeys(theirs_too))
    distribution.cmdclass["build_cuwheel"] = BuildInPlace
    extend("build_cuwheel")
    earlier = distribution.get_command_class("build").sub_commands
    extend("build", sub_commands=[*earlier, ("build_cuwheel", None)])
    extend("build_py", PackageFiles)
    if session.hook == "build_sdist":
        from cuwheel._setuptools.sdist import Sdist

        extend("sdist", Sdist)
    theirs: type = distribution.get_command_class("bdist_wheel")
    if issubclass(theirs, bdist_wheel):
        bases = (LargeFiles,) if theirs is bdist_wheel else (theirs, LargeFiles)
        distribution.cmdclass["bdist_wheel"] = type("bdist_wheel", bases, {"session": session})

    # In fresh folders, nothing from an earlier build can get into an archive, and the tree
    # may be read-only.
    default("build", "build_base", session.scratch / "build")
    default("egg_info", "egg_base", session.scratch)
    default("build_ext", "force", 1)  # So that no file is reused that Cython left in the tree.
    if any(module.name == module.package for module in modules):
        default("editable_wheel", "mode", "compat")  # Its import hook only finds __init__.py.
    if session.project.settings.limited_api:
        major, minor = session.project.settings.limited_api
        default("bdist_wheel", "py_limited_api", f"cp{major}{minor}")


def _set_level_of_chatter(distribution: Distribution) -> None:
    """Leave out the line for each package and copied file, which would bury the compilers'."""
    root = logging.getLogger()
    if is_verbose():
        root.removeFilter(_is_worth_showing)
        return
    root.setLevel(logging.WARNING)
    root.addFilter(_is_worth_showing)
    distribution.verbose = False


def _is_worth_showing(record: logging.LogRecord) -> bool:
    return not _HARMLESS.search(record.getMessage())
