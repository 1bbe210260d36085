"""See from a module's code how it uses PyTorch."""

import re
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from cuwheel._bindings.binding import Module
from cuwheel._scan import cpp
from cuwheel._scan.sources import SourceCode
from cuwheel._settings.model import BuildOptions
from cuwheel._settings.values import TorchRelease
from cuwheel._torch.installation import HEADER_NAME
from cuwheel._torch.options import STABLE_HEADER, TENSOR_TYPE
from cuwheel.errors import ProjectError

_PYBIND11 = re.compile(r"\bPYBIND11_(?:MODULE|PLUGIN)\s*\(")
_NANOBIND = re.compile(r"\bNB_MODULE\s*\(")
_REGISTRATION = re.compile(r"TORCH_LIBRARY\w*\s*\(|\bRegisterOperators\b|\btorch::class_\b")
_ENTRY_POINT = re.compile(r"PyInit_|PyModExport_")
_TARGET = "TORCH_TARGET_VERSION"
_TARGET_FLAG = re.compile(rf"(?:^|-D){_TARGET}[= \t]+(.+)")
# The ways to write its value, each with the base of its two numbers.
_TARGET_FORMS = (
    (r"0[xX](\w\w?)(\w\w)[\da-fA-F]{12}(?:[uUlL]|\b)", 16),
    (r"TORCH_VERSION_(\d+)_(\d+)", 10),
    (r"(\d+)[uUlL)\s]*<<\s*56.*?(\d+)[uUlL)\s]*<<\s*48", 10),
)
_CALLS_CUDA = re.compile(
    r"\b(?:at|c10)\s*::\s*cuda\b|\b(?:AT|C10|STD)_CUDA_(?:KERNEL_LAUNCH_)?CHECK\b"
    r"|\bTORCH_DSA_KERNEL_LAUNCH\b"
)
_FOUND_BY_HAND = re.compile(r"torch/include|libtorch")


class Entry(Enum):
    """Where a module's ``PyInit_`` function comes from."""

    PYBIND11 = auto()
    OWN = auto()
    EMPTY = auto()
    """Importing the module only registers its operators."""
    GENERATED = auto()
    """From the signatures of its functions on tensors."""


class TorchUse(NamedTuple):
    """How one module uses PyTorch."""

    entry: Entry
    readers: frozenset[Path]
    """The sources that may include one of its headers."""
    is_stable: bool
    """Whether it keeps to the stable ABI, so that one binary serves every later release."""
    target_version: TorchRelease | None
    """Its own ``TORCH_TARGET_VERSION``."""
    includes_cuda: bool
    calls_cuda: bool = False
    """Whether its code names a function or an error check of PyTorch's CUDA libraries."""

    def linking(self, library: "TorchUse") -> "TorchUse":
        """Return the use of a module that loads a shared library with this use."""
        targets = [each for each in (self.target_version, library.target_version) if each]
        return self._replace(
            is_stable=self.is_stable and library.is_stable,
            target_version=max(targets, default=None),
            includes_cuda=self.includes_cuda or library.includes_cuda,
            calls_cuda=self.calls_cuda or library.calls_cuda,
        )


def is_torch_module(module: Module, code: SourceCode, options: BuildOptions) -> bool:
    """Whether a module cannot compile without PyTorch's headers, and has no path to them."""
    for word in (*options.include_dirs, *_flags(options)):
        if _FOUND_BY_HAND.search(word):
            return False
    if code.always_includes(HEADER_NAME):
        return not any(_NANOBIND.search(code.text(file)) for file in code.files)
    # As with `cuwheel.load`, a .cu file may use at::Tensor and include nothing.
    return _is_cu_by_rule(module) and bool(TENSOR_TYPE.search(code.unconditional_text()))


def torch_use(
    module: Module, code: SourceCode, options: BuildOptions, is_limited: bool
) -> TorchUse:
    """Read a module's sources, and the project's headers that they include."""
    names = code.included_names()
    of_torch = [name for name in names if HEADER_NAME.match(name)]
    readers = code.sources_including(HEADER_NAME)
    for file in code.files:
        if TENSOR_TYPE.search(code.text(file)):
            readers.add(file)
    target = _target_version(module, _target_as_written(code, options))
    has_only_stable = bool(of_torch) and all(STABLE_HEADER.match(name) for name in of_torch)
    is_stable = bool(target) or has_only_stable
    includes_cuda = any("cuda" in name.lower() for name in names)
    binds_functions = _is_cu_by_rule(module) and not is_limited and not is_stable
    entry = _entry(code, binds_functions)
    calls_cuda = code.mentions(_CALLS_CUDA)
    return TorchUse(entry, frozenset(readers), is_stable, target, includes_cuda, calls_cuda)


def _entry(code: SourceCode, binds_functions: bool) -> Entry:
    if code.mentions(_PYBIND11):
        return Entry.PYBIND11
    if code.mentions(_REGISTRATION) and not binds_functions:
        return Entry.EMPTY
    return Entry.OWN if code.mentions(_ENTRY_POINT) else Entry.GENERATED


def _is_cu_by_rule(module: Module) -> bool:
    """Whether the module is a ``.cu`` file that the source rule has found."""
    return module.by_rule and module.file.suffix == ".cu"


def _flags(options: BuildOptions) -> tuple[str, ...]:
    return *options.cxx_flags, *options.nvcc_flags


def _target_as_written(code: SourceCode, options: BuildOptions) -> str:
    """Return the value of ``TORCH_TARGET_VERSION``: a flag's, else the code's, else nothing."""
    for word in (*options.defines, *_flags(options)):
        flag = _TARGET_FLAG.search(word)
        if flag:
            return flag[1].strip()
    for text in code.texts:
        if _TARGET in text:
            for name, value in cpp.macros_in(text):
                if name == _TARGET and value.strip():
                    return value.strip()
    return ""


def _target_version(module: Module, value: str) -> TorchRelease | None:
    if not value or "TORCH_ABI_VERSION" in value:
        return None
    for form, base in _TARGET_FORMS:
        numbers = re.search(form, value.replace("'", ""))  # Without digit separators.
        if numbers:
            return TorchRelease(int(numbers[1], base), int(numbers[2], base))
    raise ProjectError(
        f"{module.name}: cannot read a release in {_TARGET}={value}",
        "write it as 0x020a000000000000, which is 2.10",
    )
