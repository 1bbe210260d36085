"""A selector's extra work in a program that PyInstaller or Nuitka has made."""

import os
import sys
from importlib import machinery


def file_loaders() -> list[tuple[type, list[str]]]:
    """The loaders that Python's own finder of files has, each with its endings."""
    return [
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    ]


def load_own_libraries(here: str, libraries: list[str]) -> None:
    """Load a build's libraries by path where another build's would be found in their place.

    PyInstaller links one library of each name into the folder that it puts on LD_LIBRARY_PATH.
    """
    if not hasattr(sys, "_MEIPASS"):
        return
    for library in libraries:
        path = os.path.normpath(os.path.join(here, library))
        link = os.path.join(vars(sys)["_MEIPASS"], os.path.basename(path))
        if os.path.exists(path) and os.path.exists(link) and not os.path.samefile(path, link):
            import ctypes
            import warnings

            try:
                ctypes.CDLL(path)
            except OSError as error:  # The program may do without it, as it may without a driver.
                warnings.warn(f"{link} may be loaded in place of {path}: {error}", stacklevel=1)


def search_files_below(folder: str, start: str) -> None:
    """Have Python's own finder search a build's folder, and `start`, where the build is looked up.

    Nuitka's finder would claim both, but its compiled code can only run as demo.cu12.x, not demo.x.
    """
    find_files = machinery.FileFinder.path_hook(*file_loaders())

    def path_hook(path: str) -> object:
        if path != start and not (path + os.sep).startswith(folder + os.sep):
            raise ImportError(f"{path} is no folder of this build")
        return find_files(path)

    sys.path_hooks.insert(0, path_hook)  # type: ignore[arg-type]
    sys.path_importer_cache.pop(start, None)
