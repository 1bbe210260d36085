"""Make the packages that a project builds on visible in the stage, each for the right major."""

import contextlib
import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._wheelfile.merged_package import build_folder
from cuwheel._wheelfile.record import installed_files
from cuwheel.errors import WheelError

PACKAGES_DIR = f"{WORK_DIR}/packages"

_HEADER_FOLDERS = ("_include", "include", "_cpp", "_core/include", "core/include")


class StagedPackages:
    """The project's own packages and the installed ones, under their import names."""

    def __init__(
        self, root: Path, own: Mapping[str, Path], toolchain: Toolchain, stage: Stage
    ) -> None:
        self.root = root
        self.own = own
        self._stage = stage
        self._python = toolchain.python
        self._major = toolchain.package_major
        self._mounted: dict[str, str] = {}
        self._searched: set[str] = set()
        self.search_path = [*self._own_roots(), PACKAGES_DIR]
        """The folders in the stage from which dotted names lead to packages."""
        for name in self._built_by_cuwheel():
            # One that lacks this major is an error only for a module that cimports it.
            with contextlib.suppress(WheelError):
                self.mount_installed(name)

    def mount_installed(self, name: str) -> None:
        """Link the outermost regular package of a dotted name; namespaces stay plain folders."""
        if name in self._searched or self._is_mounted(name):
            return
        parts = name.split(".")
        for depth in range(1, len(parts) + 1):
            prefix = ".".join(parts[:depth])
            # An older install of the project itself must never stand in for its sources.
            if prefix in self.own and any((self.root / self.own[prefix]).glob("__init__.py*")):
                break
            places = self._python.package_folders(prefix)
            package = _regular_package_among(places)
            if package is not None:
                self._mount(prefix, build_folder(package, self._major))
                break
            self._mount_loose_pxd(prefix, places)
        self._searched.add(name)

    def header_dirs(self, name: str) -> Iterator[str]:
        """Yield the include folders of the linked package that holds a file, if one does."""
        for top in self._mounted.values():
            if name.startswith(f"{top}/"):
                yield top
                for folder in _HEADER_FOLDERS:
                    if os.path.isdir(self._stage.path(f"{top}/{folder}")):
                        yield f"{top}/{folder}"

    def _mount_loose_pxd(self, name: str, places: Iterable[Path]) -> None:
        """Link a ``.pxd`` that lies in a namespace, or in no package at all."""
        for place in places:
            pxd = Path(f"{place}.pxd")
            if os.path.isfile(pxd):
                self._stage.mount(f"packages/{name.replace('.', '/')}.pxd", pxd)
                return

    def _own_roots(self) -> list[str]:
        """List the folders, such as ``src``, in which the project's packages lie by their names."""
        roots = []
        for name, folder in sorted(self.own.items()):
            parts = tuple(name.split("."))
            if folder.parts[-len(parts) :] == parts:
                root = Path(*folder.parts[: -len(parts)])
                roots.append(self._stage.name_of(root))
            elif not self._is_mounted(name):  # `package-dir` gave the folder another name.
                self._mount(name, (self.root / folder).resolve())
        return list(dict.fromkeys(roots))

    def _is_mounted(self, name: str) -> bool:
        return any(f"{name}.".startswith(f"{each}.") for each in self._mounted)

    def _mount(self, name: str, folder: Path) -> None:
        self._mounted[name] = self._stage.mount(f"packages/{name.replace('.', '/')}", folder)

    def _built_by_cuwheel(self) -> Iterator[str]:
        """Yield the packages whose headers can be included as ``<package/...>`` with no cimport."""
        for hook in self._python.import_hooks:
            for name in getattr(hook, "cuwheel_packages", ()):  # Those of an editable install.
                if name not in self.own:
                    yield name
        for entry in self._python.import_path:
            # Unlike pathlib's, this glob passes over a folder that may not be entered.
            for record in glob.glob("*.dist-info/cuwheel.json", root_dir=entry or "."):
                for path in installed_files(Path(entry, record).parent):
                    is_init = "/__init__." in path and "/__pycache__/" not in path
                    if is_init and not path.startswith("."):
                        yield os.path.dirname(path).replace("/", ".")


def _regular_package_among(folders: Iterable[Path]) -> Path | None:
    for folder in folders:
        if glob.glob("__init__.*", root_dir=folder):
            return folder
    return None
