"""``cuwheel.torch.override``: a folder of implementations takes the place of ATen's kernels."""

import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Literal, NamedTuple

from cuwheel._kernels.core import current_settings, warn
from cuwheel._kernels.pytorch.aten_operators import AtenOperator, find_operator
from cuwheel._kernels.pytorch.cpp_sources import with_cpp_sources
from cuwheel._kernels.pytorch.dispatching import Implementation, positional, register
from cuwheel._kernels.pytorch.extension import load_together
from cuwheel._kernels.pytorch.imported_torch import import_torch
from cuwheel._kernels.request import ArchsGiven, StrPath, make_request
from cuwheel._kernels.runtime import _torch_private as private
from cuwheel.errors import CompileError, CuwheelError, ProjectError

Failures = dict[str, CuwheelError]

_EXPECTED = (
    "expected a folder for each operator, as in add__Tensor/add__Tensor_implementation_v1.cu"
)


class _OperatorFile(NamedTuple):
    """An operator, and the file that implements it."""

    operator: AtenOperator
    file: Path


@contextmanager
def override(
    root: StrPath,
    *,
    device: Literal["cuda", "cpu"] | None = None,
    archs: ArchsGiven = None,
    load_cpp_source: bool = False,
    skip_failed: bool = False,
) -> Iterator[dict[str, Path]]:
    """Within the ``with`` block, run the implementations under ``root`` in place of PyTorch's.

    ``root`` has a folder for each operator. The block gets the file in use, by operator name.
    ``device`` is that of the tensors affected: by default ``"cuda"``, or ``"cpu"`` for a ``.py``
    where there is no GPU. If any implementation fails to load, the error names each and nothing
    is registered; with ``skip_failed`` each gets a warning, and the rest are used.
    """
    torch = import_torch()
    if device is not None and str(device).lower() not in ("cuda", "cpu"):
        raise ProjectError(f"device={device!r} is not valid", 'give "cuda" or "cpu"')
    failures: Failures = {}
    entries = _find_files(Path(os.path.expanduser(root)).absolute(), failures)
    implementations = _load(entries, archs, load_cpp_source, failures)
    reports = [f"{folder}: {error}" for folder, error in sorted(failures.items())]
    if failures and not skip_failed:
        raise CompileError(
            "\n\n".join([f"cannot override {', '.join(sorted(failures))}", *reports]),
            "mend or remove these folders, or pass skip_failed=True to use the rest",
        )
    for report in reports:
        warn(f"skipping {report}")

    library = torch.library.Library("aten", "IMPL")
    try:
        for folder, implementation in implementations.items():
            operator, file = entries[folder]
            compiled = file.suffix == ".cu"
            kind = device
            if kind is None:
                kind = "cuda" if compiled or torch.cuda.is_available() else "cpu"
            register(library, operator, str(kind).upper(), implementation, compiled=compiled)
        yield {str(entries[folder].operator): entries[folder].file for folder in implementations}
    finally:
        private.unregister(library)


def _find_files(root: Path, failures: Failures) -> dict[str, _OperatorFile]:
    """Return each folder's operator and newest file. A folder at fault goes into ``failures``."""
    if not root.is_dir():
        raise ProjectError(f"{root}: no such folder", _EXPECTED)
    entries: dict[str, _OperatorFile] = {}
    owners: dict[AtenOperator, str] = {}
    empty = []
    for folder in sorted(root.iterdir()):
        if not folder.is_dir() or folder.name.startswith(".") or folder.name == "__pycache__":
            continue
        if not any(file.suffix.lower() in (".cu", ".py") for file in folder.iterdir()):
            empty.append(folder.name)
            continue
        try:
            operator = find_operator(folder.name)
            if operator in owners:
                raise ProjectError(f"{owners[operator]} is also {operator}", "keep one of them")
            owners[operator] = folder.name
            entries[folder.name] = _OperatorFile(operator, _newest_file(folder))
        except ProjectError as error:
            failures[folder.name] = error
    if not entries and not failures:
        raise ProjectError(f"{root} holds no implementation", _EXPECTED)
    if empty:
        warn(f"no .cu or .py, so nothing to override, in {', '.join(empty)}")
    return entries


def _newest_file(folder: Path) -> Path:
    """Return the folder's implementation with the highest version number."""
    prefix = f"{folder.name}_implementation"
    files = []
    for file in sorted(folder.iterdir()):
        if file.suffix in (".cu", ".py") and file.name.startswith(prefix):
            files.append(file)
    if not files:
        raise ProjectError(f"no file is named {prefix}_v1.cu or {prefix}_v1.py")
    highest = max(_version(file) for file in files)
    newest = [file for file in files if _version(file) == highest]
    if len(newest) > 1:
        names = " and ".join(file.name for file in newest)
        raise ProjectError(f"{names} have the same version", "give the one to use a higher number")
    return newest[0]


def _version(file: Path) -> list[int]:
    """Return the numbers in a file's name: [1, 2] for ``abs_implementation_v1_2.cu``."""
    ending = file.stem.rpartition("_implementation")[2]
    return [int(number) for number in re.findall(r"\d+", ending)]


def _load(
    entries: dict[str, _OperatorFile], archs: ArchsGiven, load_cpp_source: bool, failures: Failures
) -> dict[str, Implementation]:
    """Compile or run each folder's file, and return its function or add to ``failures``."""
    requests = {}
    settings = None  # Only a .cu needs them.
    for folder, (_, file) in entries.items():
        if file.suffix != ".cu":
            continue
        try:
            if settings is None:
                settings = current_settings()
            request = make_request(settings, file, archs=archs, keeps_asserts=True)
            requests[folder] = with_cpp_sources(request, bool(load_cpp_source))
        except ProjectError as error:
            failures[folder] = error
    modules = load_together(requests) if requests else {}
    implementations = {}
    for folder, (operator, file) in entries.items():
        try:
            module_or_error = modules.get(folder)
            if isinstance(module_or_error, ModuleType):
                implementations[folder] = _compiled_function(module_or_error, folder, operator)
            elif module_or_error is not None:
                failures[folder] = module_or_error
            elif folder not in failures:
                implementations[folder] = _python_function(file, folder)
        except ProjectError as error:
            failures[folder] = error
    return implementations


def _compiled_function(module: ModuleType, folder: str, operator: AtenOperator) -> Implementation:
    """Return the function of a compiled module that implements the operator."""
    public = {name: each for name, each in vars(module).items() if callable(each)}
    public.pop("__getattr__", None)
    conventional = [name for name in (folder, f"{folder}_kernel_impl") if name in public]
    names = conventional or list(public)
    if len(names) != 1:
        raise ProjectError(
            f"cannot tell which function to use among: {', '.join(names)}",
            f"name it {folder}, or make the others static",
        )
    function: Implementation = public[names[0]]
    # A function that the sources bind themselves has its own defaults and keywords.
    generated = getattr(function, "__text_signature__", None)
    return positional(operator, inspect.unwrap(function)) if generated else function


def _python_function(file: Path, folder: str) -> Implementation:
    """Run a ``.py``, and return its ``<folder>_kernel_impl``."""
    # Not through the import system, whose cached bytecode can miss an edit.
    module = ModuleType(f"cuwheel_override_{folder}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        own_frames = error.__traceback__.tb_next if error.__traceback__ else None
        shown = "".join(traceback.format_exception(type(error), error, own_frames)).rstrip()
        raise ProjectError(f"{file.name} failed to import:\n{shown}") from None
    function: Implementation | None = getattr(module, f"{folder}_kernel_impl", None)
    if not callable(function):
        raise ProjectError(f"{file.name} defines no function {folder}_kernel_impl")
    return function
