"""Lets Windows find the DLLs that this package's binaries need."""

import os
import sys

from cuwheel._merge.selector_parts.dlls import nvidia_dll_folders
from cuwheel._merge.selector_parts.failed_imports import watch_extensions


def add_dll_folders(own_folders: list[str], of_nvidia: list[str], major: int) -> list[str]:
    """Add the folders of the package's DLLs and of NVIDIA's. Return NVIDIA's that are nowhere.

    Python looks for a binary's DLLs only beside it, in the system's folders and in added ones.
    """
    absent = []
    folders = [os.path.join(os.path.dirname(__file__), folder) for folder in own_folders]
    in_environment, of_toolkits = nvidia_dll_folders(major)
    candidates = in_environment + of_toolkits
    for name in of_nvidia:
        holders = [each for each in candidates if os.path.isfile(f"{each}/{name}")]
        if not holders:
            absent.append(name)
            continue
        holder = holders[0]
        folders.append(holder)
        # For CUDA 12, PyPI keeps the DLLs that this one needs in other folders.
        if major == 12 and holder in in_environment:
            folders += [each for each in in_environment if os.path.basename(each) == "bin"]
        if name.startswith(("nvrtc", "cudnn")):  # They load their own parts through PATH.
            os.environ["PATH"] = os.environ.get("PATH", "") + os.pathsep + holder
    absolute = [os.path.abspath(folder) for folder in folders]
    for folder in dict.fromkeys(absolute):
        if os.path.isdir(folder):
            vars(os)["add_dll_directory"](folder)
    return absent


def name_absent_dlls(absent: list[str], modules: list[str]) -> None:
    """Windows does not say which DLL it has missed, so add that to these modules' errors."""
    if not absent:
        return
    note = (
        f"{', '.join(absent)} was not found; install NVIDIA's package with it from PyPI, or set "
        "CUDA_PATH to a toolkit"
    )
    watch_extensions(
        lambda name: name.rpartition(".")[2] in modules, lambda error: error.add_note(note)
    )


def become_binary(name: str, file: str) -> None:
    """Replace this module with the binary beside it, which has no package to add its folders."""
    import importlib.util

    path = os.path.join(os.path.dirname(__file__), file)
    package_path = getattr(sys.modules.pop(name), "__path__", None)
    spec = importlib.util.spec_from_file_location(
        name, path, submodule_search_locations=package_path
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
