"""A project as the build sees it."""

from collections.abc import Collection
from pathlib import Path

from cuwheel._core.settings.configuration import Configuration
from cuwheel._core.source_rule import is_generated_package
from cuwheel._wheels.project.modules import find_modules
from cuwheel._wheels.project.packages import Packages, files_by_package


class Project:
    """A project's packages, files and modules.

    ``built_elsewhere`` holds the sources of the extensions in a user's own ``setup.py``.
    """

    def __init__(
        self,
        root: Path,
        configuration: Configuration,
        packages: Packages,
        built_elsewhere: Collection[Path] = (),
    ) -> None:
        self.root = root
        self.configuration = configuration
        # An editable install leaves each kernel module in the tree as a package.
        self.packages = packages = {
            name: folder
            for name, folder in packages.items()
            if not is_generated_package(root / folder)
        }
        self.built_elsewhere = built_elsewhere
        self.files = files_by_package(root, packages)
        self.modules = find_modules(
            root, packages, self.files, configuration.settings(), built_elsewhere
        )
        self.module_files = {
            path for module in self.modules for path in (module.file, *module.sources)
        }
