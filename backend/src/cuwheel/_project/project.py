"""A project as the build sees it."""

from collections.abc import Collection
from pathlib import Path

from cuwheel._project.configuration import Configuration
from cuwheel._project.modules import find_modules, unused_source_warnings
from cuwheel._project.packages import Packages, files_by_package


class Project:
    """``built_elsewhere`` holds the sources of the extensions in a user's own ``setup.py``."""

    def __init__(
        self,
        root: Path,
        configuration: Configuration,
        packages: Packages,
        built_elsewhere: Collection[Path] = (),
    ) -> None:
        self.root = root
        self.configuration = configuration
        self.packages = packages
        self.built_elsewhere = built_elsewhere
        self.files = files_by_package(root, packages)
        self.modules = find_modules(
            root, packages, self.files, configuration.settings(), built_elsewhere
        )
        self.module_files = {
            path for module in self.modules for path in (module.file, *module.sources)
        }

    def warnings(self) -> list[str]:
        return list(
            unused_source_warnings(self.packages, self.files, self.modules, self.built_elsewhere)
        )
