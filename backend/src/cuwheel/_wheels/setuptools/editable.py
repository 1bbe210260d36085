"""The sub-command that puts an editable install's modules into the tree."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Command

from cuwheel._core.console import say
from cuwheel._core.source_rule import is_generated_package, looks_like_source
from cuwheel._wheels.building.build import open_build
from cuwheel._wheels.building.targets import EDITABLE_MARK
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
        """Build the modules, if this is an editable install."""
        if not self.editable_mode:
            return  # A wheel gets its modules after setuptools has finished.
        project = self.session.look_again()
        project.require_complete()
        with open_build(project, editable=True) as build:
            refuse_empty_wheel(project, self._shipped())
            for name, built in build.run().items():
                destination = self._in_tree(name)
                _put(built, destination)
                self._destinations[os.path.join(str(self.build_lib), name)] = str(destination)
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

    def _shipped(self) -> Iterator[str]:
        """Yield the files that a wheel would hold, and those that a command may have compiled."""
        build_py: Any = self.get_finalized_command("build_py")
        yield from build_py.get_outputs()
        yield from map(str, Path(str(self.build_lib)).rglob("*"))
        if has_script(self.session.pyproject):
            files = self.session.project.package_files
            yield from (str(file) for file in files if not looks_like_source(file.name))

    def _in_tree(self, name: str) -> Path:
        parts = name.split("/")
        owners = {module.package for module in self.session.project.modules}
        depth = max(d for d in range(len(parts)) if ".".join(parts[:d]) in owners)
        return self.session.project.packages[".".join(parts[:depth])].joinpath(*parts[depth:])

    def _remove_superseded(self) -> None:
        """Delete the binaries of modules that are gone.

        Python would still import a deleted module's binary, even in place of a new ``.py``.
        """
        current = set(map(Path, self._destinations.values()))
        current |= {file.parent for file in current}
        endings = (sysconfig.get_config_var("EXT_SUFFIX"), ".abi3.so")
        for folder in self.session.project.packages.values():
            for path in set(folder.iterdir()) - current:
                if is_generated_package(path):
                    shutil.rmtree(path)
                elif path.name.endswith(endings) and EDITABLE_MARK.encode() in path.read_bytes():
                    path.unlink()


def _put(built: Path, destination: Path) -> None:
    # By renaming, since a running process may have the old binary mapped.
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.{os.getpid()}")
    shutil.copyfile(built, partial)
    partial.chmod(0o755 if destination.suffix == ".so" else 0o644)
    partial.replace(destination)
