"""Add to the error of an extension that cannot load. A plain wheel for Windows has this too."""

import sys
from importlib import machinery

from cuwheel._merge.selector_parts import Callable, ModuleType


def watch_extensions(
    is_watched: "Callable[[str], bool]", explain: "Callable[[ImportError], None]"
) -> None:
    """From now on, give ``explain`` the error of each extension whose name is watched."""

    class Loader(machinery.ExtensionFileLoader):
        def create_module(self, spec: machinery.ModuleSpec) -> "ModuleType":
            try:
                return super().create_module(spec)
            except ImportError as error:
                explain(error)
                raise

    class Finder:
        def find_spec(self, name: str, path: list[str], target: object = None) -> object:
            if not is_watched(name):
                return None
            spec = machinery.PathFinder.find_spec(name, path)
            if spec is None or type(spec.loader) is not machinery.ExtensionFileLoader:
                return None
            spec.loader = Loader(name, str(spec.origin))
            return spec

    # Just before Python's own, so that every other hook still comes first.
    finders = vars(sys)["meta_path"]
    if machinery.PathFinder in finders:
        finders.insert(finders.index(machinery.PathFinder), Finder())
