"""Loads the binary that was built for the installed PyTorch, and becomes that module."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import re
import sys
from typing import Any


def _load(
    namespace: dict[str, Any],
    binaries: dict[str, str],
    buildable: tuple[tuple[int, int], tuple[int, int]],
    snapshot: tuple[str, str] | None,
    nvidia: bool,
    cuda: int | None,
    runtime: int | None,
    rocm: bool,
) -> None:
    """``binaries`` maps a release such as 2.12, or 2.10+ for all from it on, to a file's stem.

    ``buildable`` has the oldest and the newest release that the project's sources allow.
    """
    if "__torch_release__" in namespace:  # A reload, which leaves an extension as it is.
        return
    name = namespace["__name__"]
    folder = os.path.dirname(namespace["__file__"])
    wanted = "PyTorch " + ", ".join(each.replace("+", " or newer") for each in binaries)
    install = f"run `pip install {_requirement(list(binaries))}`"
    if snapshot:
        snapshot_version, commit = snapshot
        wanted = f"PyTorch {snapshot_version} (commit {commit[:10]})"
        install = "install that one"
    try:
        import torch  # Which loads the libraries that the binary needs.
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        message = f"{name} is built for {wanted}, and none is installed; {install}"
        raise ModuleNotFoundError(message, name="torch") from None
    version = str(torch.__version__)
    vendor = _other_vendor(torch.version)

    def refusal(problem: str, remedy: str, can_build: bool = False) -> ImportError:
        built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
        kind = ", a nightly or a build from source" if _is_snapshot(version) else ""
        alternative = f"install a build of {name.partition('.')[0]} for this PyTorch"
        oldest, newest = buildable
        if can_build and oldest <= tuple(_major_and_minor(version)) <= newest:
            alternative = _how_to_build(name) or alternative
        return ImportError(
            f"{name} {problem}, but the one installed is {version} ({vendor or built_for}){kind}; "
            f"{remedy}, or {alternative}",
            name=name,
        )

    if nvidia and vendor:
        raise refusal(f"is built for {wanted} on NVIDIA's GPUs", "install a PyTorch for CUDA")
    if rocm and vendor != "ROCm":
        raise refusal(
            f"is built for {wanted} with ROCm", "install a PyTorch for ROCm", can_build=True
        )
    release = _release_for(version, binaries)
    if release is None:
        raise refusal(f"is built for {wanted}", install, can_build=True)
    is_stable = release.endswith("+")
    if not is_stable and not _has_same_abi(torch, snapshot):
        raise refusal(f"needs the very ABI of {wanted}", install, can_build=True)
    if cuda and torch.version.cuda and not torch.version.cuda.startswith(f"{cuda}."):
        raise refusal(f"is built for {wanted} with CUDA {cuda}", f"install one for CUDA {cuda}")
    try:
        module = _import(name, os.path.join(folder, binaries[release]))
    except ImportError as error:
        # The dynamic loader tells what it missed only in its text.
        symbol = re.search(
            r"undefined symbol: (?P<name>\w+)(?P<of_runtime>, version libcudart)?", str(error)
        )
        lacks_runtime = runtime and f"libcudart.so.{runtime}: cannot open" in str(error)
        # Windows does not say which DLL it missed.
        lacks_library = nvidia and re.search("DLL load failed|_cuda.so", str(error))
        lacks_function = symbol and "cuda" in symbol["name"].lower()
        if not (torch.version.cuda or rocm) and (lacks_runtime or lacks_library or lacks_function):
            remedy = f"install one, as for CUDA {cuda}" if cuda else "install one"
            refused = refusal(f"is built for {wanted}, and needs a PyTorch with CUDA", remedy)
            # A release's import test reads this, to tell the case from a broken wheel.
            refused.needs_cuda_torch = True  # type: ignore[attr-defined]
            raise refused from None
        if lacks_runtime:
            problem = f"is built for {wanted} with the shared runtime of CUDA {runtime}"
            raise refusal(problem, f"install one for CUDA {runtime}") from None
        if symbol is None:
            raise
        if symbol["of_runtime"]:
            problem = f"needs a PyTorch whose CUDA runtime has the function {symbol['name']}"
            raise refusal(problem, "install one for a later minor of that CUDA") from None
        problem = f"is built for {wanted}, with the function {symbol['name']}"
        remedy = install.replace("pip install", "pip install --force-reinstall")
        raise refusal(problem, remedy) from None
    module.__torch_release__ = release
    namespace.update(vars(module))  # For whoever holds this package already.


def _how_to_build(name: str) -> str:
    """Give the command that compiles this distribution anew, from where it came; or nothing."""
    import importlib.metadata
    import json
    import shlex
    import subprocess
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    # pip's cache may hold a wheel that it has built for another PyTorch.
    words = ["pip", "install", "--force-reinstall", "--no-deps", "--no-cache-dir"]
    top = name.partition(".")[0]
    owners = set(importlib.metadata.packages_distributions().get(top, ()))
    if len(owners) != 1:  # As in a namespace package.
        return ""
    installed = importlib.metadata.distribution(owners.pop())
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not origin:
        words += ["--no-binary", installed.name, f"{installed.name}=={installed.version}"]
    elif "dir_info" in origin:
        if origin["dir_info"].get("editable"):
            words.append("-e")
        words.append(url2pathname(urlsplit(origin["url"]).path))
    else:  # From a file or a repository. On an index, its name may be a stranger's.
        return ""
    command = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    return f"build it for this PyTorch with `{command}`"


def _load_beside(namespace: dict[str, Any], binaries: dict[str, str]) -> None:
    """Load the binary that has the installed PyTorch's pybind11. Each works without PyTorch."""
    if "__torch_release__" in namespace:
        return
    release = _release_for(_installed_version(), binaries)
    if release is None:
        release = list(binaries)[-1]
    folder = os.path.dirname(namespace["__file__"])
    module = _import(namespace["__name__"], os.path.join(folder, binaries[release]))
    module.__torch_release__ = release
    namespace.update(vars(module))


def _installed_version() -> str:
    """Return PyTorch's version, if there is one. Importing it would take seconds."""
    if "torch" in sys.modules:
        return str(getattr(sys.modules["torch"], "__version__", ""))
    spec = importlib.util.find_spec("torch")
    # A user's own torch.py is no PyTorch, and a version.py beside it is not to be run.
    if spec is None or spec.origin is None or not spec.submodule_search_locations:
        return ""
    file = os.path.join(os.path.dirname(spec.origin), "version.py")
    if not os.path.isfile(file):
        return ""
    import runpy

    return str(runpy.run_path(file).get("__version__", ""))


def _other_vendor(facts: Any) -> str:
    """Name the GPUs that PyTorch is built for, unless NVIDIA's. ``facts`` is ``torch.version``."""
    label = facts.__version__.partition("+")[2]
    if getattr(facts, "hip", None) or getattr(facts, "rocm", None) or label.startswith("rocm"):
        return "ROCm"
    if getattr(facts, "xpu", None) or label.startswith("xpu"):
        return "XPU"
    return ""


def _is_snapshot(version: str) -> bool:
    return re.search(r"\d\.?(?:a|b|rc|dev)", version.partition("+")[0]) is not None


def _has_same_abi(torch: Any, snapshot: tuple[str, str] | None) -> bool:
    """Whether a PyTorch of the right minor has the binary's ABI.

    A binary for a release fits that minor's releases. One for a snapshot fits only that snapshot.
    """
    if snapshot is None:
        return not _is_snapshot(torch.__version__)
    version, commit = snapshot
    # One night's builds for the CPU and for each CUDA differ only in this label.
    label = re.compile(r"\+(?:cpu|cu\d+)$")
    has_version = label.sub("", torch.__version__) == label.sub("", version)
    return has_version and getattr(torch.version, "git_version", "") == commit


def _import(name: str, stem: str) -> Any:
    """Import an extension's file under a name, in place of the module that has it."""
    suffixes = importlib.machinery.EXTENSION_SUFFIXES
    path = stem + suffixes[0]  # The one that the error names, if there is no file.
    for suffix in suffixes:
        if os.path.isfile(stem + suffix):
            path = stem + suffix
            break
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    # pybind11 would mistake this package in sys.modules for its own module of that name.
    package = sys.modules.pop(name, None)
    try:
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except BaseException:
        if package is not None:
            sys.modules[name] = package
        raise
    return module


def _major_and_minor(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _release_for(version: str, binaries: dict[str, str]) -> str | None:
    """Return the first release whose binary serves this version of PyTorch."""
    installed = _major_and_minor(version)
    for release in binaries:
        built = _major_and_minor(release)
        if built == installed or (release.endswith("+") and built < installed):
            return release
    return None


def _requirement(releases: list[str]) -> str:
    newest = releases[-1]
    return _quoted(f"torch>={newest[:-1]}" if newest.endswith("+") else f"torch=={newest}.*")


def _quoted(word: str) -> str:
    return f'"{word}"' if os.name == "nt" else f"'{word}'"
