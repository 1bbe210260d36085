"""The build's sub-command that makes the rule's modules. A user's ``build_ext`` stays as it is."""

import os
import shutil
import sysconfig
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Command

from cuwheel._build.build import open_build
from cuwheel._setuptools.session import Session


class BuildModules(Command):
    """Follows setuptools' ``SubCommand`` protocol, which editable installs rely on."""

    session: Session
    user_options: ClassVar[Any] = []

    def initialize_options(self) -> None:
        self.build_lib: str | None = None
        self.editable_mode = False
        self._destinations: dict[str, str] = {}

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_lib", "build_lib"))

    def run(self) -> None:
        with open_build(self.session.project, self.editable_mode) as build:
            for name, built in build.run().items():
                in_wheel = os.path.join(str(self.build_lib), name)
                destination = self._in_tree(name) if self.editable_mode else Path(in_wheel)
                _put(built, destination)
                self._destinations[in_wheel] = str(destination)
            self.session.record = build.record

    def get_source_files(self) -> list[str]:
        return []  # The sdist command adds them: here they would count as package data.

    def get_outputs(self) -> list[str]:
        return list(self._destinations)

    def get_output_mapping(self) -> dict[str, str]:
        return self._destinations if self.editable_mode else {}

    def _in_tree(self, name: str) -> Path:
        parts = name.split("/")
        owners = {module.package for module in self.session.project.modules}
        depth = max(d for d in range(len(parts)) if ".".join(parts[:d]) in owners)
        path = self.session.project.packages[".".join(parts[:depth])].joinpath(*parts[depth:])
        if name.endswith(".abi3.so"):
            # Python would prefer the binary of an earlier install without `limited-api`.
            rival = path.name.replace(".abi3.so", sysconfig.get_config_var("EXT_SUFFIX"))
            path.with_name(rival).unlink(missing_ok=True)
        return path


def _put(built: Path, destination: Path) -> None:
    # By renaming, since a running process may have the old binary mapped.
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.{os.getpid()}")
    shutil.copyfile(built, partial)
    partial.chmod(0o755 if destination.suffix == ".so" else 0o644)
    partial.replace(destination)
