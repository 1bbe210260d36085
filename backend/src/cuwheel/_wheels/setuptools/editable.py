"""The sub-command that builds the modules within setuptools' own run.

That is for an editable install, and for any build on a system other than Linux.
"""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Command

from cuwheel._core.console import say
from cuwheel._core.source_rule import is_editable_binary, is_generated_package, looks_like_source
from cuwheel._core.toolchain.toolchain import builds_on_linux
from cuwheel._wheels.project.project import Project
from cuwheel._wheels.project.strays import refuse_empty_wheel
from cuwheel._wheels.project.uv_cache_keys import uv_notice
from cuwheel._wheels.setuptools.own_code import has_script
from cuwheel._wheels.setuptools.session import Session


class BuildInPlace(Command):
    """Builds the modules into the tree, by setuptools' ``SubCommand`` protocol."""

    session: Session
    user_options: ClassVar[Any] = []

    def initialize_options(self) -> None:
        """Set the options that setuptools fills in."""
        self.build_lib: str | None = None
        self.editable_mode = False
        self._destinations: dict[str, str] = {}

    def finalize_options(self) -> None:
        """Take the build folder from the ``build`` command."""
        self.set_undefined_options("build", ("build_lib", "build_lib"))

    def run(self) -> None:
        """Build the modules into the tree, or into the build folder."""
        if builds_on_linux() and not self.editable_mode:
            return  # A wheel gets its modules after setuptools has finished.
        project = self.session.look_again()
        project.require_complete()
        with self._built(project) as files:
            refuse_empty_wheel(project, self._shipped())
            for name, built in files.items():
                in_build = Path(str(self.build_lib), name)
                destination = project.place_in_tree(name) if self.editable_mode else in_build
                _put(built, destination)
                self._destinations[str(in_build)] = str(destination)
        if not self.editable_mode:
            return
        self._remove_superseded()
        if notice := uv_notice(project, self.session.pyproject):
            say(notice)

    def get_source_files(self) -> list[str]:
        """List no source."""
        return []  # The sdist command adds them: here they would count as package data.

    def get_outputs(self) -> list[str]:
        """List the built files, as paths in the build folder."""
        return list(self._destinations)

    def get_output_mapping(self) -> dict[str, str]:
        """Map each of those paths to the file in the tree."""
        return self._destinations

    @contextmanager
    def _built(self, project: Project) -> Iterator[dict[str, Path]]:
        if builds_on_linux():
            from cuwheel._wheels.building.build import open_build

            with open_build(project, editable=True) as build:
                yield build.run()
        else:
            from cuwheel._wheels.setuptools.build_ext import built_by_setuptools

            with built_by_setuptools(project, self.distribution, self.editable_mode) as files:
                yield files

    def _shipped(self) -> Iterator[str]:
        """Yield the files that a wheel would hold, and those that a command may have compiled."""
        build_py: Any = self.get_finalized_command("build_py")
        yield from build_py.get_outputs()
        yield from map(str, Path(str(self.build_lib)).rglob("*"))
        if has_script(self.session.pyproject):
            files = self.session.project.package_files
            yield from (str(file) for file in files if not looks_like_source(file.name))

    def _remove_superseded(self) -> None:
        """Delete the binaries of modules that are gone.

        Python would still import a deleted module's binary, even in place of a new ``.py``.
        """
        current = set(map(Path, self._destinations.values()))
        current |= {file.parent for file in current}
        project = self.session.project
        for folder in filter(Path.is_dir, {*project.packages.values(), project.layout.top_level}):
            for path in set(folder.iterdir()) - current:
                if is_generated_package(path):
                    shutil.rmtree(path)
                elif is_editable_binary(path) and not _is_for_another_python(path):
                    path.unlink()


def _is_for_another_python(binary: Path) -> bool:
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    return ".cpython-" in binary.name and not binary.name.endswith(suffix)


def _put(built: Path, destination: Path) -> None:
    # By renaming, since a running process may have the old binary mapped.
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.{os.getpid()}")
    shutil.copyfile(built, partial)
    partial.chmod(0o755 if destination.suffix == ".so" else 0o644)
    partial.replace(destination)
