"""A project as the build sees it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cuwheel._core.settings.configuration import Configuration
from cuwheel._core.settings.model import BuildOptions
from cuwheel._core.source_rule import is_generated_package
from cuwheel._wheels.bindings.cython.source import read_cython_source
from cuwheel._wheels.project.layout import ProjectLayout
from cuwheel._wheels.project.modules import find_modules
from cuwheel._wheels.project.packages import files_by_package


class Project:
    """A project's packages, files and modules, as the tree is now.

    ``absent`` holds an error for each thing that the project names and the tree lacks. They wait
    for ``require_complete``, since a command of its ``setup.py`` may yet write those files.
    """

    def __init__(self, root: Path, configuration: Configuration, layout: ProjectLayout) -> None:
        self.root = root
        self.configuration = configuration
        # An editable install leaves each kernel module in the tree as a package.
        self.packages = {
            name: folder
            for name, folder in layout.packages.items()
            if not is_generated_package(root / folder)
        }
        self.layout = replace(layout, packages=self.packages)
        self.files = files_by_package(root, self.packages)
        self.modules, self.absent = find_modules(
            root, self.layout, self.files, configuration.settings()
        )
        self.module_files = {
            path for module in self.modules for path in (module.file, *module.sources)
        }

    @cached_property
    def package_files(self) -> set[Path]:
        """The files of all packages."""
        return {file for own in self.files.values() for file in own}

    def require_complete(self) -> None:
        """Refuse a project that names a source or a module that is not there."""
        if self.absent:
            raise self.absent[0]

    def all_options(self) -> Iterator[BuildOptions]:
        """Yield the options of every major, module, Cython file and extension of ``setup.py``."""
        for major in (None, *self.configuration.majors):
            settings = self.configuration.settings(major)
            yield from (settings.options, *settings.modules.values())
        for file in sorted(self.package_files):
            if file.suffix == ".pxd" or (file.suffix == ".pyx" and file in self.module_files):
                yield read_cython_source(self.root / file).options
        yield self.layout.their_options
