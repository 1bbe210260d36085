"""The Python that a build is for, and the packages that its build environment holds."""

import os
import re
import sys
import sysconfig
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from cuwheel.errors import ToolchainError


@dataclass(frozen=True)
class Python:
    """One interpreter, which need not be the one that is running."""

    executable: str
    cache_tag: str
    """Such as ``cpython-312``."""
    include_dirs: tuple[str, ...]
    extension_suffix: str
    import_path: tuple[str, ...]
    import_hooks: tuple[Any, ...] = ()
    """The finders of editable installs, which the import path does not show."""
    with_packages: str = ""
    """The build environment's own ``python``, where ``executable`` would not see its packages."""

    @property
    def is_free_threaded(self) -> bool:
        """Whether it runs with no GIL, and so cannot load abi3 modules."""
        return bool(re.match(r"\.(?:cpython-|cp)\d+t", self.extension_suffix))

    def package_folders(self, name: str) -> list[Path]:
        """List the places where a package of this dotted name may lie, best first."""
        folders = [Path(entry, *name.split(".")) for entry in self.import_path]
        for finder in self.import_hooks:
            if hasattr(finder, "cuwheel_packages"):
                continue  # It finds nothing, and would start its own project's rebuild.
            spec = finder.find_spec(name, None)
            if spec and spec.submodule_search_locations:
                folders += [Path(folder) for folder in spec.submodule_search_locations]
        return folders

    def requirement_folder(self, package: str) -> Path:
        """Find a build requirement without the cost of importing it."""
        for folder in self.package_folders(package):
            if os.path.isfile(folder / "__init__.py"):
                return folder
        raise ToolchainError(
            f"this project needs {package}, which is not installed",
            f"run `pip install {package}`; only an isolated build installs it by itself",
        )


def running_python() -> Python:
    """Describe this process's interpreter."""
    include_dirs = dict.fromkeys(sysconfig.get_path(name) for name in ("include", "platinclude"))
    return Python(
        # Not a virtual environment's own, which is another in each isolated build.
        executable=os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
        cache_tag=sys.implementation.cache_tag,
        include_dirs=tuple(include_dirs),
        extension_suffix=sysconfig.get_config_var("EXT_SUFFIX"),
        import_path=tuple(sys.path),
        import_hooks=tuple(finder for finder in sys.meta_path if finder is not PathFinder),
        with_packages=sys.executable,
    )
