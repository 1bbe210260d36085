"""Loads the binary that was built for the installed PyTorch, and becomes that module."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import re
import sys
from typing import Any


def _load(namespace: dict[str, Any], binaries: dict[str, str], cuda: int | None) -> None:
    """``binaries`` maps a release such as 2.12, or 2.10+ for all from it on, to a file's stem."""
    if "__torch_release__" in namespace:  # A reload, which leaves an extension as it is.
        return
    name, folder = namespace["__name__"], os.path.dirname(namespace["__file__"])
    held = "PyTorch " + ", ".join(each.replace("+", " or newer") for each in binaries)
    wanted = _requirement(list(binaries))
    try:
        import torch  # Which loads the libraries that the binary needs.
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        message = f"{name} is built for {held}, and none is installed; run `pip install {wanted}`"
        raise ModuleNotFoundError(message, name="torch") from None

    def refusal(problem: str, remedy: str) -> ImportError:
        built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
        return ImportError(
            f"{name} {problem}, but the one installed is {torch.__version__} ({built_for}); "
            f"{remedy}, or install a build of {name.partition('.')[0]} for this PyTorch",
            name=name,
        )

    release = next((each for each in binaries if _serves(each, torch.__version__)), None)
    if release is None:
        raise refusal(f"is built for {held}", f"run `pip install {wanted}`")
    if cuda and torch.version.cuda and not torch.version.cuda.startswith(f"{cuda}."):
        raise refusal(f"is built for {held} with CUDA {cuda}", f"install one for CUDA {cuda}")
    try:
        module = _import(name, os.path.join(folder, binaries[release]))
    except ImportError as error:
        symbol = re.search(r"undefined symbol: (\w+)", str(error))
        if symbol is None:
            raise
        if not torch.version.cuda and "cuda" in symbol[1].lower():
            remedy = f"install one, as for CUDA {cuda}" if cuda else "install one"
            raise refusal(f"is built for {held}, and needs a PyTorch with CUDA", remedy) from None
        problem = f"is built for {held} as PyPI has it, with the function {symbol[1]}"
        raise refusal(problem, f"run `pip install --force-reinstall {wanted}`") from None
    module.__torch_release__ = release
    namespace.update(vars(module))  # For whoever holds this package already.


def _import(name: str, stem: str) -> Any:
    """Import an extension's file under a name, in place of the module that has it."""
    paths = [stem + suffix for suffix in importlib.machinery.EXTENSION_SUFFIXES]
    spec = importlib.util.spec_from_file_location(
        name, next(filter(os.path.isfile, paths), paths[0])
    )
    assert spec is not None
    assert spec.loader is not None
    # pybind11 would take a module of its name that it finds there for its own.
    package = sys.modules.pop(name, None)
    try:
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except BaseException:
        if package is not None:
            sys.modules[name] = package
        raise
    return module


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _serves(release: str, version: str) -> bool:
    built, installed = _numbers(release), _numbers(version)
    return built <= installed if release.endswith("+") else built == installed


def _requirement(releases: list[str]) -> str:
    newest = releases[-1]
    return f"'torch>={newest[:-1]}'" if newest.endswith("+") else f"'torch=={newest}.*'"
