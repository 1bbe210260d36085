"""A folder in which Cython and the compiler see one build of a merged package under its name."""

import hashlib
import importlib.util
from contextlib import suppress
from pathlib import Path

from cuwheel._wheelfile.merged_package import build_folder, is_init, module_build_folder
from cuwheel.errors import WheelError


def include_dir(name: str, major: int, cache: Path) -> Path:
    """Return the folder to put on the include path for an installed package's build.

    For a merged package, that is normally a folder below `cache` with a link to the build.
    """
    package, folder = _find_package(name)
    if not folder.is_dir():  # It is a module's file, and its build lies in a whole tree.
        tree = module_build_folder(folder, major).resolve()
        for _ in package[1:]:  # Up through the namespaces that the module lies in.
            tree = tree.parent
        return tree
    build = build_folder(folder, major)
    if build.parts[-len(package) :] == package:
        # The build's path already ends in the package's name, so it needs no link.
        return build.parents[len(package) - 1]
    root = cache / hashlib.sha256(repr((package, str(build))).encode()).hexdigest()[:16]
    link = root.joinpath(*package)
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(build, target_is_directory=True)
    return root


def _find_package(name: str) -> tuple[tuple[str, ...], Path]:
    """Return the outermost regular package or module of a dotted name, and its folder or file.

    It imports nothing.
    """
    parts = tuple(name.split("."))
    spec = None
    if all(part.isidentifier() for part in parts):
        spec = importlib.util.find_spec(parts[0])
    tops = []
    if spec and spec.submodule_search_locations is not None:
        tops = list(spec.submodule_search_locations)
    elif spec and spec.has_location:
        return parts[:1], Path(spec.origin or "")
    for depth in range(1, len(parts) + 1):
        for top in tops:
            folder = Path(top, *parts[1:depth]).absolute()
            if any(is_init(file.name) for file in folder.glob("__init__.*")):
                return parts[:depth], folder
            if depth > 1 and folder.with_suffix(".py").is_file():
                return parts[:depth], folder.with_suffix(".py")
    raise WheelError(
        f"no package {name} is installed for this Python",
        "install it beside cuwheel, and give its import name: cuda.core, not cuda-core or cuda",
    )
