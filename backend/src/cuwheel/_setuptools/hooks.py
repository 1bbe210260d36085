"""Call setuptools' own PEP 517 hooks with cuwheel attached."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheel._console import records
from cuwheel._console.messages import set_verbose
from cuwheel._console.screen import screen
from cuwheel._project.layout import plain_src_layout
from cuwheel._project.project import Project
from cuwheel._settings.configuration import (
    ConfigSettings,
    Configuration,
    read_pyproject,
    setuptools_settings,
)
from cuwheel._settings.values import CpuBuild
from cuwheel._setuptools import handover
from cuwheel._setuptools.own_code import has_script, may_write_sources
from cuwheel._setuptools.session import (
    ConfigurationRead,
    Session,
    changes_the_build,
    possible_packages,
    wheel_lacks_files,
)
from cuwheel.errors import ProjectError

if TYPE_CHECKING:
    from cuwheel._editable.inputs import Inputs


class Setuptools:
    """setuptools, for the project in the current folder. It is imported only when called."""

    project: Project
    """As the tree was at the end of the last ``build``."""
    placed: list[Path]
    """The files that the last ``build`` has put into the tree."""
    inputs: "Inputs | None" = None
    """If it is set, a build in place adds to it what it depends on."""

    def __init__(self, config_settings: ConfigSettings | None) -> None:
        screen.relayed_to = str((config_settings or {}).get(records.SETTING, ""))
        self.pyproject = read_pyproject(Path.cwd())
        self.configuration = Configuration(self.pyproject, config_settings)
        set_verbose(self.configuration.settings().verbose)
        self.their_settings = setuptools_settings(config_settings)
        self.is_for_release = handover.SETTING in self.configuration.private
        """Whether ``cuwheel release`` is the caller, which compiles the modules by itself."""

    def hand_over(self, project: Project) -> None:
        """Describe the project to the release that has called this hook, if one has."""
        if self.is_for_release:
            handover.hand_over(project.layout, Path(self.configuration.private[handover.SETTING]))

    def call(self, hook: str, *arguments: str, read_only: bool = False) -> Any:
        """Call one of setuptools' hooks, and return its result."""
        with self._session(hook, read_only):
            return self._run(hook, *arguments)

    def build(self, hook: str, folder: str, metadata_directory: str | None) -> str:
        """Call the hook for a wheel or an editable one, and return the wheel's name.

        If its commands wrote something that setuptools should have seen, it runs once more.
        """
        name, is_outdated = self._build_once(hook, folder, metadata_directory)
        if is_outdated:
            Path(folder, name).unlink()
            name, _ = self._build_once(hook, folder, metadata_directory)
        self.project.require_complete()
        return name

    def build_sdist(self, folder: str) -> str:
        """Call the hook for an sdist, and return its name."""
        with self._session("build_sdist", read_only=False) as session:
            name = self._run("build_sdist", folder)
        self.hand_over(session.project)
        return str(name)

    def read_project(self) -> tuple[Project, list[str]]:
        """Return the project, and the build requirements that its ``setup.py`` adds."""
        root = Path.cwd()
        layout = plain_src_layout(root, self.pyproject)
        if layout:
            project = Project(root, self.configuration, layout)
            if project.absent and not may_write_sources(self.pyproject):
                project.require_complete()
            return project, []
        # setuptools cannot be asked only to read. So `attach.py` stops it with an exception,
        # which carries the project.
        requirements: list[str] = []
        try:
            requirements = self.call("get_requires_for_build_wheel", read_only=True)
            # That hook stopped at `setup_requires`. This one reads on.
            self.call("prepare_metadata_for_build_wheel", os.devnull, read_only=True)
        except ConfigurationRead as stop:
            return stop.project, requirements
        raise ProjectError("setup.py never calls setup()", "call it, or delete the file")

    def _build_once(self, hook: str, folder: str, metadata: str | None) -> tuple[str, bool]:
        """Return the wheel's name, and whether a second run would make another wheel."""
        with self._session(hook, read_only=False) as session:
            name = self._run(hook, folder, metadata_directory=metadata)
            self.placed = session.placed
            self.project = project = session.look_again()
            if not session.may_write_sources:
                return name, False
            if project.builds_binaries and not session.distribution.has_ext_modules():
                return name, True  # It is tagged as pure Python.
            is_plain = hook == "build_wheel"
            if is_plain and wheel_lacks_files(session.distribution, session.first_project, project):
                return name, True
        if possible_packages(project) <= session.first_folders:
            return name, False
        read_again, _ = self.read_project()
        return name, changes_the_build(project, read_again)

    @contextmanager
    def _session(self, hook: str, read_only: bool) -> Iterator[Session]:
        from cuwheel._setuptools.attach import attached

        with ExitStack() as stack:
            session = stack.enter_context(attached(hook, self.configuration, read_only))
            session.inputs = self.inputs
            session.is_for_release = self.is_for_release
            if has_script(self.pyproject):
                from cuwheel._setuptools.cuda_variables import cuda_variables

                settings = self.configuration.settings()
                if settings.cpu_build is not CpuBuild.ALWAYS:
                    stack.enter_context(cuda_variables(session, hook))
                if hook in ("build_wheel", "build_editable"):
                    stack.enter_context(_cython_forced())
                if hook == "build_sdist":
                    from cuwheel._build.own_reads import OwnReads

                    session.script_reads = OwnReads()
                    stack.enter_context(session.script_reads.watching_this_process())
            yield session

    def _run(self, hook: str, *arguments: str, **options: str | None) -> Any:
        from setuptools import build_meta

        try:
            return getattr(build_meta, hook)(*arguments, self.their_settings, **options)
        except SystemExit as ending:
            if isinstance(ending.__context__, KeyboardInterrupt):  # setup() disguises it.
                raise ending.__context__ from None
            raise


@contextmanager
def _cython_forced() -> Iterator[None]:
    """Have a script's ``cythonize()`` translate anew.

    It goes by dates, so it would take the file that the build for another major left in the tree.
    """
    variable = "CYTHON_FORCE_REGEN"
    is_the_users = variable in os.environ
    os.environ.setdefault(variable, "1")
    try:
        yield
    finally:
        if not is_the_users:
            os.environ.pop(variable, None)
