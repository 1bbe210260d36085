"""Show the modules that other distributions have installed into a merged package's folder."""

import os
import sys
from importlib import machinery

from cuwheel._merge.selector_parts.frozen import file_loaders
from cuwheel._merge.selector_parts.machine import names_in
from cuwheel._merge.selector_parts.relatives import is_build_name


def show_add_ons(package: str, here: str, search_path: list[str], has_cpu: bool) -> None:
    """Add the selector's own folder to the package's path, if others have put anything there."""

    def is_made_by_merge(name: str) -> bool:
        if is_build_name(name) or (has_cpu and name == "cpu"):
            return True
        return name.partition(".")[0] in ("__init__", "_version", "__pycache__")

    if all(is_made_by_merge(name) for name in names_in(here)):
        return
    file_finder = machinery.FileFinder(here, *file_loaders())

    class WithoutBuilds:
        """Searches `here`, but hides the builds: importing demo.cu12 would define classes twice."""

        def find_spec(self, name: str, target: object = None) -> object:
            if is_made_by_merge(name.rpartition(".")[2]):
                return None
            return file_finder.find_spec(name)

        def invalidate_caches(self) -> None:
            file_finder.invalidate_caches()

        def iter_modules(self, prefix: str = "") -> list[tuple[str, bool]]:
            import pkgutil

            modules = []
            for name, is_package in vars(pkgutil)["iter_importer_modules"](file_finder):
                if not is_made_by_merge(name):
                    modules.append((prefix + name, is_package))
            return modules

    class Subpackages:
        """Adds a folder such as demo/io to the path of the build's subpackage demo/cu12/io."""

        def find_spec(self, name: str, path: list[str], target: object = None) -> object:
            if not name.startswith(f"{package}."):
                return None
            parts = name.removeprefix(f"{package}.").split(".")
            namesake = os.path.join(here, *parts)
            if is_made_by_merge(parts[0]) or not os.path.isdir(namesake):
                return None
            spec = machinery.PathFinder.find_spec(name, path)
            folders = spec.submodule_search_locations if spec else None
            if not isinstance(folders, list) or namesake in folders:
                return None
            folders.append(namesake)
            return spec

    vars(sys)["path_importer_cache"][here] = WithoutBuilds()
    vars(sys)["meta_path"].insert(0, Subpackages())
    search_path.append(here)
