"""``import_modules.py MARK DISTRIBUTION MAJOR NAME...``, a script beside an installed wheel.

It makes the file MARK if a module cannot be tested, for want of a PyTorch with CUDA.
"""

import ctypes
import importlib
import importlib.metadata
import re
import sys
from importlib.metadata import PackagePath
from pathlib import Path


def main(mark: str, distribution: str, major: str, *names: str) -> None:
    """Import the modules, and load the major's shared libraries, whose names are like libx.so."""
    libraries = {name for name in names if re.fullmatch(r"lib.+\.so", name)}
    for name in names:
        if name in libraries:
            continue
        try:
            importlib.import_module(name)
        except Exception as error:  # load_library, for one, raises an OSError.
            if not _needs_cuda_torch(error):
                raise
            print("cannot be tested:", error)
            Path(mark).touch()
            return
        print("imported", name)
    _check_chosen_major(names, int(major))
    for file in _of_one_build(importlib.metadata.files(distribution) or [], int(major)):
        if file.name in libraries:
            ctypes.CDLL(str(file.locate()))
            print("loaded", file)


def _of_one_build(files: list[PackagePath], major: int) -> list[PackagePath]:
    """Leave out the other builds of a merged wheel, which lie in folders such as cu12 or cpu."""
    homes: set[PackagePath] = set()  # The folders that hold the builds' folders.
    for file in files:
        for folder in file.parents:
            if re.fullmatch(r"cu\d\d", folder.name):
                homes.add(folder.parent)
    own = f"cu{major}" if major else "cpu"
    kept = []
    for file in files:
        builds = [each.name for each in file.parents if each.parent in homes]
        if not any(re.fullmatch(r"cu\d\d|cpu", name) and name != own for name in builds):
            kept.append(file)
    return kept


def _needs_cuda_torch(error: BaseException | None) -> bool:
    """Whether an import has failed because the installed PyTorch has no CUDA.

    A PyTorch module's loader marks that error, and a package may have wrapped it in another.
    """
    while error is not None:
        if getattr(error, "needs_cuda_torch", False):
            return True
        error = error.__cause__ or error.__context__
    return False


def _check_chosen_major(names: tuple[str, ...], major: int) -> None:
    """Exit if one of these modules, or a package around it, has loaded another major's build."""
    for name, module in list(sys.modules.items()):
        if any(f"{each}.".startswith(f"{name}.") for each in names):
            chosen = vars(module).get("__cuda_major__", major)
            if chosen != major:
                sys.exit(f"{name} chose its CUDA {chosen} build, not that for CUDA {major}")


if __name__ == "__main__":
    main(*sys.argv[1:])
