"""The import hook. It finds no module, but brings the binaries up to date before others do."""

from __future__ import annotations

import os
import sys

from . import state

TYPE_CHECKING = False  # Without the time that importing `typing` takes.
if TYPE_CHECKING:
    from collections.abc import Sequence


class Rebuilder:
    """Checks the install once in a process, at the first import of any of its modules."""

    def __init__(self, recipe: state.Recipe) -> None:
        self._recipe = recipe
        self._is_current = False
        self.cuwheel_packages = []
        """The install's packages. Another project's build reads this to find their headers."""
        for name, folder in recipe.imports.items():
            if os.path.basename(folder) == name.rpartition(".")[2]:
                self.cuwheel_packages.append(name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Rebuild if this import calls for it, and leave the finding to the other finders."""
        if self._is_current or not self._is_own(name, path):
            return
        if os.environ.get("CUWHEEL_REBUILD", "").strip().lower() in ("0", "false", "no", "off"):
            return
        if state.is_being_built(self._recipe.root):
            return
        if state.first_change():
            from .rebuild import rebuild

            rebuild(self._recipe, name)
        self._is_current = True

    def _is_own(self, name: str, path: Sequence[str] | None) -> bool:
        """Whether an import leads into the project, and not to another copy of its package."""
        for outermost, folder in self._recipe.imports.items():
            if name == outermost or name.startswith(f"{outermost}."):
                origin = self._origin(name, path)
                if origin is None:  # As for a module that is not built yet.
                    return True
                build = os.path.realpath(os.path.join(self._recipe.root, "build"))
                links = os.path.join(build, "__editable__")  # Those of a strict install.
                found = os.path.realpath(os.path.dirname(origin)) + os.sep
                return found.startswith((folder + os.sep, links))
        return False

    def _origin(self, name: str, path: Sequence[str] | None) -> str | None:
        """Return the file that the import would load now."""
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path)
            if spec is not None:
                return spec.origin
        return None


def install() -> None:
    """Put the hook before Python's own finders. The install's ``.pth`` file calls this."""
    if not any(isinstance(finder, Rebuilder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Rebuilder(state.parse_recipe(state.read_state())))
