"""Decide which packages get a selector, and where each build's files go."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cuwheel._merge.input_majors import folder_spelling
from cuwheel._merge.input_wheels import InputWheel, all_site_paths, cuda_builds
from cuwheel._merge.loose_files import LooseFiles
from cuwheel._merge.package_paths import (
    init_files,
    is_shared_object,
    is_surely_extension,
    outermost,
    parents,
)
from cuwheel._wheelfile.merged_package import builds_package, major_name
from cuwheel.errors import WheelError

_DECLARES_NAMESPACE = re.compile(rb"^[^#\n]*\b(extend_path|declare_namespace)\(", re.MULTILINE)


@dataclass(frozen=True)
class MergedLayout:
    """The places of the input wheels' files in the merged wheel."""

    packages: tuple[str, ...]
    """The folders that get a selector, the main one first."""
    modules: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The modules outside packages that get a selector, each with the majors that have it."""
    home: str | None = None
    """The package that holds each major's whole tree; None if each package holds its own builds."""
    loose: frozenset[str] = frozenset()
    """The files outside packages that go into those trees, and their binaries' folders."""
    staying: frozenset[str] = frozenset()
    """Those of the files that are also kept in their old places."""

    def new_path(self, path: str, major: int) -> str | None:
        """Return where a file or folder of site-packages goes; None if all builds share it.

        A build normally becomes ``pkg/cu12/``. With a `home` it becomes ``pkg/cu12/pkg/``, beside
        such files as ``pkg/cu12/pkg.libs/``, so that every path between them still holds.
        """
        package = self._package_of(path)
        if self.home and (package or path in self.loose):
            return posixpath.normpath(f"{self.home}/{major_name(major)}/{path}")
        if package:
            return f"{package}/{major_name(major)}{path.removeprefix(package)}"
        return None

    def _package_of(self, path: str) -> str | None:
        for folder in (path, *parents(path)):
            if folder in self.packages:
                return folder
        return None

    def majors_with(self, member: str, wheels: Sequence[InputWheel]) -> Sequence[int]:
        """List the builds that have a package or a module."""
        if member in self.modules:
            return self.modules[member]
        return [wheel.major for wheel in wheels if member in init_files(wheel.site_files)]

    def build_folder(self, member: str, major: int) -> str:
        """Return a package's build, or the folder of a module's, relative to its selector."""
        if member in self.packages:
            return posixpath.relpath(f"/{self.new_path(member, major)}", f"/{member}")
        folder = posixpath.dirname(member)
        return posixpath.relpath(f"/{self.home}/{major_name(major)}/{folder}", f"/{folder}")


def dotted(package: str) -> str:
    """Return the import name of a package's folder: ``cuda.core`` for ``cuda/core``."""
    return package.replace("/", ".")


def choose_layout(wheels: Sequence[InputWheel], name: str, chosen: Sequence[str]) -> MergedLayout:
    """Return the layout that merges the `chosen` dotted names, or else all of the packages."""
    stem = folder_spelling(name)
    loose = LooseFiles(wheels)
    packages = _choose_packages(wheels, stem, chosen, loose)
    if packages and not (loose.vendored or _has_paths_between(wheels, packages, loose)):
        return MergedLayout(packages)
    folders = {posixpath.dirname(path) or "." for path in loose.binaries | loose.vendored}
    return MergedLayout(
        packages=packages,
        modules=loose.modules,
        home=_choose_home(packages, stem, loose),
        loose=frozenset(loose.paths | folders),
        staying=frozenset(path for path in loose.paths if loose.can_stay(path)),
    )


def _choose_home(packages: Sequence[str], stem: str, loose: LooseFiles) -> str:
    """Return the package that is to hold each major's whole tree."""
    # Binaries bring spare run paths for two folders deeper, and a namespace would add a third.
    for package in packages:
        if "/" not in package:
            return package
    if packages and loose.vendored:
        return packages[0]
    return builds_package(stem)


def _has_paths_between(
    wheels: Sequence[InputWheel], packages: Sequence[str], loose: LooseFiles
) -> bool:
    """Return whether a relative path may lead to a binary from outside of its package."""
    if loose.binaries or loose.modules:
        return True
    if len(packages) < 2:
        return False
    paths = all_site_paths(wheels)
    return any(is_shared_object(path) and not is_surely_extension(path) for path in paths)


def _choose_packages(
    wheels: Sequence[InputWheel], stem: str, chosen: Sequence[str], loose: LooseFiles
) -> tuple[str, ...]:
    """Return the folders that get a selector, the one named after the distribution first."""
    if chosen:
        named = {package.strip("/").replace(".", "/") for package in chosen}
        packages = outermost(named.difference(loose.modules))
    else:
        found = set()
        for wheel in wheels:
            found.update(_own_packages(wheel))
        packages = outermost(found)
        for package in packages:
            _check_unambiguous(wheels[-1], package, stem)
    # The CPU build may lack whatever needs CUDA.
    with_cuda = cuda_builds(wheels)
    needed = {wheel.major for wheel in with_cuda}
    has_common_module = any(needed.issubset(majors) for majors in loose.modules.values())
    if not packages and not has_common_module:
        raise WheelError(
            f"{with_cuda[0].path} holds no package or compiled module that the other inputs have "
            "too, so there is nothing to choose at import",
            "every input needs a folder with an __init__.py, or an extension module, under the "
            "same import name",
        )
    for wheel in with_cuda:
        _check_present(wheel, packages)
    main = [package for package in packages if _is_named_after(package, stem)]
    others = [package for package in packages if package not in main]
    return (*main, *others)


def _is_named_after(package: str, stem: str) -> bool:
    """Return whether a package has the distribution's name, as ``cuda/core`` has ``cuda_core``."""
    return package.replace("/", "_").lower() == stem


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
            and _is_named_after(inner, stem)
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
        names = ", ".join(dotted(each) for each in outermost(present)) or "none"
        raise WheelError(
            f"{wheel.path}: {fault}",
            f"every input must hold each package that is merged; this one holds: {names}",
        )
