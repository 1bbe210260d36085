"""The headers that ``load_inline`` puts before a source, and whether a source may need them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_INCLUDE = re.compile(r'#[ \t]*include[ \t]*["<]([^">\n]+)')
_MENTIONS_TORCH = re.compile(r"\b(?:at|torch|c10|ATen)\b|\b(?:TORCH|AT|C10)_")
_DECLARES_TENSOR = re.compile(r"torch/|ATen/(?:ATen\.h|Functions\.h|Tensor|core/Tensor|ops/)")


def texts_with_headers(source: Path, include_dirs: Sequence[Path]) -> dict[Path, str]:
    """Read the source, and the headers that it names and that lie beside it or in those folders."""
    texts: dict[Path, str] = {}
    waiting = [source]
    while waiting:
        file = Path(os.path.normpath(waiting.pop()))
        if file not in texts:
            texts[file] = file.read_text("utf-8", "replace")
            for name in _INCLUDE.findall(texts[file]):
                places = (folder / name for folder in (file.parent, *include_dirs))
                waiting += [place for place in places if os.path.isfile(place)][:1]
    return texts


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
