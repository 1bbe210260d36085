"""The headers that ``load_inline`` puts before a source, and whether a source may need them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cuwheel._torch.installation import HEADER_NAME

_INCLUDE = re.compile(r'#[ \t]*include[ \t]*["<]([^">\n]+)')
_MENTIONS_TORCH = re.compile(r"\b(?:at|torch|c10|ATen)\b|\b(?:TORCH|AT|C10)_")
_DECLARES_TENSOR = re.compile(r"torch/|ATen/(?:ATen\.h|Functions\.h|Tensor|core/Tensor|ops/)")
_STABLE = re.compile(r"torch/(?:csrc/stable|headeronly|csrc/inductor/aoti_torch/(?:c|generated))/")
_ATEN_TENSOR = re.compile(r"\b(?:at|torch)\s*::\s*Tensor\b")
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)

REGISTRATION = Path(__file__).with_name("registration.h")
"""Stands in for the kernel builder's header of that name."""
BUILDER_DEFINES: tuple[str, ...] = ("CUDA_KERNEL", "ENABLE_FP8", "USE_CUDA")
"""The macros that the kernel builder defines."""


def texts_with_headers(source: Path, include_dirs: Sequence[Path | str]) -> dict[Path, str]:
    """Read the source, and the headers that it names and that lie beside it or in those folders."""
    texts: dict[Path, str] = {}
    waiting = [source]
    while waiting:
        file = Path(os.path.normpath(waiting.pop()))
        if file not in texts:
            texts[file] = file.read_text("utf-8", "replace")
            waiting += named_in(texts[file], (file.parent, *include_dirs))
    return texts


def named_in(text: str, folders: Sequence[Path | str]) -> list[Path]:
    """Find the headers that the text includes, each in the first folder that has it."""
    found = []
    for name in _INCLUDE.findall(text):
        places = (Path(folder, name) for folder in folders)
        found += [place for place in places if os.path.isfile(place)][:1]
    return found


def without_comments(text: str) -> str:
    """Return C++ with a space for each comment."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text)


def torch_includes(text: str) -> list[str]:
    """List the headers of PyTorch that the text includes."""
    return list(filter(HEADER_NAME.match, _INCLUDE.findall(text)))


def is_stable(code: str) -> bool:
    """Return whether the code uses PyTorch, and only its stable ABI."""
    names = torch_includes(code)
    return bool(names) and all(map(_STABLE.match, names)) and not _ATEN_TENSOR.search(code)


def needs_builder(source: Path, include_dirs: Sequence[Path | str]) -> bool:
    """Return whether a file includes the ``registration.h`` that the kernel builder supplies."""
    texts = texts_with_headers(source, include_dirs)
    is_named = REGISTRATION.name in _INCLUDE.findall(without_comments(texts[source]))
    return is_named and all(file.name != REGISTRATION.name for file in texts)


def kernel_prelude(code: str) -> str:
    """Return the include that declares PyTorch's number types, for kernels that include none."""
    return "" if torch_includes(code) else "#include <c10/core/ScalarType.h>\n"


def mentions_torch(text: str) -> bool:
    """Return whether the text names one of PyTorch's namespaces or macros."""
    return _MENTIONS_TORCH.search(text) is not None


def includes_tensor(text: str) -> bool:
    """Return whether the text includes a header of PyTorch's that declares its tensors."""
    return any(map(_DECLARES_TENSOR.match, _INCLUDE.findall(text)))


def full_prelude(*, cuda: bool) -> str:
    """Return the includes that PyTorch's ``load_inline`` puts before a source."""
    headers = ("torch/types.h", "cuda.h", "cuda_runtime.h") if cuda else ("torch/extension.h",)
    return "".join(f"#include <{header}>\n" for header in headers)
