"""Decide which packages get a selector, and where each build's files go."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cuwheel._wheels.merging.input_wheels import InputWheel
from cuwheel._wheels.merging.packages import init_files, outermost, parents
from cuwheel.errors import WheelError

_DECLARES_NAMESPACE = re.compile(rb"^[^#\n]*\b(extend_path|declare_namespace)\(", re.MULTILINE)


@dataclass(frozen=True)
class MergedLayout:
    """The places of the input wheels' files in the merged wheel."""

    packages: tuple[str, ...]
    """The folders that get a selector, the main one first."""
    vendored: frozenset[str]
    """The ``name.libs`` folders that auditwheel and delvewheel put beside the packages."""

    def new_path(self, path: str, major: int) -> str | None:
        """Return where a file or folder of site-packages goes; None if all builds share it.

        A build normally becomes ``pkg/cu12/``. With vendored libraries it becomes ``pkg/cu12/pkg/``
        and ``pkg/cu12/pkg.libs/``, so that every path between them still holds.
        """
        for folder in (path, *parents(path)):
            if folder in self.packages or folder in self.vendored:
                if self.vendored:
                    return f"{self.packages[0]}/cu{major}/{path}"
                return f"{folder}/cu{major}{path.removeprefix(folder)}"
        return None

    def build_folder(self, package: str, major: int) -> str:
        """Return the folder of the package's build, relative to the package."""
        return posixpath.relpath(f"/{self.new_path(package, major)}", f"/{package}")


def dotted(package: str) -> str:
    """Return the import name of a package's folder: ``cuda.core`` for ``cuda/core``."""
    return package.replace("/", ".")


def choose_layout(wheels: Sequence[InputWheel], name: str, chosen: Sequence[str]) -> MergedLayout:
    """Return the layout that merges the `chosen` dotted names, or else all of the packages."""
    stem = re.sub(r"[-_.]+", "_", name).lower()
    if chosen:
        packages = outermost({package.strip("/").replace(".", "/") for package in chosen})
    else:
        packages = outermost({package for wheel in wheels for package in _own_packages(wheel)})
        for package in packages:
            _check_unambiguous(wheels[-1], package, stem)
    if not packages:
        raise WheelError(
            f"{wheels[0].path} holds no package, so there is no place for the selector",
            "every input needs a folder with an __init__.py, under the same import name",
        )
    for wheel in wheels:
        _check_present(wheel, packages)
    # The package that is named after the distribution comes first.
    packages.sort(key=lambda package: package.replace("/", "_").lower() != stem)
    tops = {path.partition("/")[0] for wheel in wheels for path in wheel.site_files if "/" in path}
    return MergedLayout(tuple(packages), frozenset(top for top in tops if top.endswith(".libs")))


def _own_packages(wheel: InputWheel) -> list[str]:
    """Return the wheel's outermost packages, looking inside old-style namespace packages."""
    packages = init_files(wheel.site_files)
    while True:
        namespaces = [name for name in outermost(packages) if _is_namespace(wheel, name, packages)]
        if not namespaces:
            return outermost(packages)
        for namespace in namespaces:
            del packages[namespace]


def _is_namespace(wheel: InputWheel, package: str, inits: Mapping[str, str]) -> bool:
    """Return whether a package only declares a ``pkgutil`` or ``pkg_resources`` namespace."""
    return (
        inits[package] == "__init__.py"
        and any(package in parents(other) for other in inits)
        and _has_only_init(wheel, package)
        and bool(_DECLARES_NAMESPACE.search(wheel.read(f"{package}/__init__.py")))
    )


def _has_only_init(wheel: InputWheel, package: str) -> bool:
    """Return whether ``__init__.py`` is the only module directly in the package."""
    modules = []
    for path in wheel.site_files:
        folder, _, name = path.rpartition("/")
        if folder == package and name.endswith((".py", ".so", ".pyd")):
            modules.append(name)
    return modules == ["__init__.py"]


def _check_unambiguous(wheel: InputWheel, package: str, stem: str) -> None:
    """Refuse to guess between a bare package and one inside it with the distribution's name.

    ``nvidia-foo`` with a bare ``nvidia/__init__.py`` may share that folder with others.
    """
    for inner in init_files(wheel.site_files):
        if (
            package in parents(inner)
            and inner.replace("/", "_").lower() == stem
            and _has_only_init(wheel, package)
        ):
            raise WheelError(
                f"{wheel.path}: the package to merge could be {dotted(package)} or {dotted(inner)}",
                f"add --package {dotted(inner)} if other distributions install into "
                f"{package}/ too, and --package {dotted(package)} if none does",
            )


def _check_present(wheel: InputWheel, packages: Sequence[str]) -> None:
    """Refuse a wheel that lacks one of the packages to merge."""
    present = init_files(wheel.site_files)
    for package in packages:
        if package in present:
            continue
        if any(package in parents(path) for path in wheel.site_files):
            fault = f"{package}/ has no __init__.py, so it is a namespace that others may share"
        else:
            fault = f"it has no package {dotted(package)}"
        names = ", ".join(map(dotted, outermost(present))) or "none"
        raise WheelError(
            f"{wheel.path}: {fault}",
            f"every input must hold each package that is merged; this one holds: {names}",
        )
