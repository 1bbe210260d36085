"""The sub-command that builds the modules into the tree, for an editable install."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Command

from cuwheel._project.project import Project
from cuwheel._project.strays import refuse_empty_wheel
from cuwheel._scan.source_rule import looks_like_source
from cuwheel._setuptools.own_code import has_script
from cuwheel._setuptools.session import Session
from cuwheel._setuptools.withheld import private_among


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
        """Build the modules into the tree."""
        if not self.editable_mode:
            return  # A wheel gets its modules after setuptools has finished.
        from cuwheel._editable import tree

        project = self.session.look_again()
        inputs = self.session.inputs
        project.require_complete()
        if inputs:
            inputs.add_project(project)
        with self._built(project) as (files, generated):
            refuse_empty_wheel(project, self._shipped())
            places = {project.place_in_tree(name): files[name] for name in generated}
            tree.put_generated(project, places)
            for name, built in files.items():
                in_build = Path(str(self.build_lib), name)
                destination = project.place_in_tree(name)
                tree.put(built, destination)
                self._destinations[str(in_build)] = str(destination)
        outputs = {Path(name) for name in self._destinations.values()}
        self.session.placed = sorted(outputs)
        outputs.update(self._setuptools_binaries())
        tree.remove_leftovers(project, outputs)
        if inputs:
            for output in outputs:
                inputs.add_output(output)
                for rival in tree.rivals_of(output):
                    inputs.add_absent(rival)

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
    def _built(self, project: Project) -> Iterator[tuple[dict[str, Path], list[str]]]:
        """Yield each built file by its path in the wheel, and the paths of the generated ones."""
        from cuwheel._build.build import local_toolchain
        from cuwheel._build.ending import Order, carried_out
        from cuwheel._setuptools.cuda_variables import arch_variables_hidden

        with arch_variables_hidden(self.session):
            toolchain = local_toolchain(project)
        if toolchain.by_setuptools:
            from cuwheel._setuptools.other_systems import built_by_setuptools

            if self.session.inputs:
                self.session.inputs.are_steps_watched = False
            with built_by_setuptools(project, toolchain, self.distribution, editable=True) as built:
                yield built.files, list(built.generated)
            return
        order = Order(project=project, toolchain=toolchain, private_among=private_among)
        with carried_out([order]) as (result,):
            if self.session.inputs:
                self.session.inputs.add_build(result.build)
            yield result.files, list(result.build.data)

    def _shipped(self) -> Iterator[str]:
        """Yield the files that a wheel would hold, and those that a command may have compiled."""
        build_py: Any = self.get_finalized_command("build_py")
        yield from build_py.get_outputs()
        for path in Path(str(self.build_lib)).rglob("*"):
            yield str(path)
        if has_script(self.session.pyproject):
            for file in self.session.project.package_files:
                if not looks_like_source(file.name):
                    yield str(file)

    def _setuptools_binaries(self) -> list[Path]:
        """List the extensions that setuptools itself has put into the tree."""
        if not self.session.project.layout.extensions:
            return []
        build_ext: Any = self.get_finalized_command("build_ext")
        mapping = build_ext.get_output_mapping() if hasattr(build_ext, "get_output_mapping") else {}
        return [Path(name) for name in mapping.values() if Path(name).is_file()]
