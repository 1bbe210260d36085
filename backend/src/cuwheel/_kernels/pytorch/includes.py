"""The headers that ``load_inline`` puts before a source, and whether a source may need them."""

import re
from collections.abc import Sequence
from pathlib import Path

from cuwheel._kernels.core import HEADER_NAME, STABLE_HEADER, TENSOR_TYPE, cpp, header_walk

_MENTIONS_TORCH = re.compile(r"\b(?:at|torch|c10|ATen)\b|\b(?:TORCH|AT|C10)_")
_DECLARES_TENSOR = re.compile(r"torch/|ATen/(?:ATen\.h|Functions\.h|Tensor|core/Tensor|ops/)")

REGISTRATION = Path(__file__).with_name("registration.h")
"""Stands in for the kernel builder's header of that name."""
BUILDER_DEFINES: tuple[str, ...] = ("CUDA_KERNEL", "ENABLE_FP8", "USE_CUDA")
"""The macros that the kernel builder defines."""


def torch_includes(text: str) -> list[str]:
    """List the headers of PyTorch that the text includes."""
    return [name for name in cpp.included_names(text) if HEADER_NAME.match(name)]


def is_stable(code: str) -> bool:
    """Return whether the code uses PyTorch, and only its stable ABI."""
    names = torch_includes(code)
    if not names or TENSOR_TYPE.search(code):
        return False
    return all(STABLE_HEADER.match(name) for name in names)


def needs_builder(source: Path, include_dirs: Sequence[Path | str]) -> bool:
    """Return whether a file includes the ``registration.h`` that the kernel builder supplies."""
    texts = header_walk.texts_with_headers([source], include_dirs)
    is_named = REGISTRATION.name in cpp.included_names(texts[source])
    return is_named and all(file.name != REGISTRATION.name for file in texts)


def kernel_prelude(code: str) -> str:
    """Return the include that declares PyTorch's number types, for kernels that include none."""
    return "" if torch_includes(code) else "#include <c10/core/ScalarType.h>\n"


def mentions_torch(text: str) -> bool:
    """Return whether the text names one of PyTorch's namespaces or macros."""
    return _MENTIONS_TORCH.search(text) is not None


def includes_tensor(text: str) -> bool:
    """Return whether the text includes a header of PyTorch's that declares its tensors."""
    return any(_DECLARES_TENSOR.match(name) for name in cpp.included_names(text))


def full_prelude(*, cuda: bool) -> str:
    """Return the includes that PyTorch's ``load_inline`` puts before a source."""
    headers = ("torch/types.h", "cuda.h", "cuda_runtime.h") if cuda else ("torch/extension.h",)
    return "".join(f"#include <{header}>\n" for header in headers)
