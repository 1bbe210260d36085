"""The few of PyTorch's headers that a source is likely to need.

nvcc parses a file three times, and ``torch/extension.h`` declares thousands of operators. So the
umbrella headers are emptied, and only the operators that the text names are included. That is a
guess, which the compiler checks: where it fails, the real headers are used.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_UMBRELLAS = (
    "ATen/ATen.h",
    "ATen/Functions.h",
    "ATen/NativeFunctions.h",
    "torch/all.h",
    "torch/extension.h",
    "torch/torch.h",
    "torch/types.h",
)
# Every operator's header includes these and uses none. They are two thirds of its cost.
_UNNEEDED = ("ATen/Context.h", "ATen/DeviceGuard.h", "ATen/TensorUtils.h", "ATen/TracerMode.h")
# c10::complex's templates name these. Declaring them saves a sixth of the compile.
_THRUST_FUNCTIONS = (
    *("abs", "exp", "log", "log10", "polar", "pow", "proj", "sqrt"),
    *("cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("acos", "acosh", "asin", "asinh", "atan", "atanh"),
)
_THRUST_COMPLEX = (
    "#ifndef CUWHEEL_WITHOUT_THRUST\n#include_next <thrust/complex.h>\n#else\n"
    "namespace thrust {\ntemplate <class T> struct complex;\n"
    + "".join(f"template <class... T> void {name}(T...) = delete;\n" for name in _THRUST_FUNCTIONS)
    + "}\n#endif\n"
)

STAND_INS = {
    "thrust/complex.h": _THRUST_COMPLEX,
    **dict.fromkeys(_UMBRELLAS, ""),
    **{name: f"#ifndef CUWHEEL_IN_PRELUDE\n#include_next <{name}>\n#endif\n" for name in _UNNEEDED},
    "ATen/cuda/CUDAContext.h": (
        "#include <c10/cuda/CUDAException.h>\n"
        "#include <c10/cuda/CUDAStream.h>\n"
        "#define AT_CUDA_CHECK(EXPR) C10_CUDA_CHECK(EXPR)\n"
    ),
}
"""Files that go before PyTorch's own on the include path."""

_ALWAYS = ("ATen/core/Tensor.h", "ATen/Dispatch.h", "ATen/TensorOperators.h", "torch/version.h")
_BY_NAME = {
    "NoGradGuard": "ATen/core/grad_mode.h",
    "OptionalDeviceGuard": "c10/core/DeviceGuard.h",
    "device_of": "ATen/DeviceGuard.h",
    "getCurrentCUDABlasHandle": "ATen/cuda/CUDAContextLight.h",
    "getCurrentDeviceProperties": "ATen/cuda/CUDAContextLight.h",
}
_DTYPES = {
    "Byte": ("UInt8", "U8"),
    "Char": ("Int8", "I8"),
    "Short": ("Int16", "I16"),
    "Int": ("Int32", "I32"),
    "Long": ("Int64", "I64"),
    "Half": ("Float16", "F16"),
    "Float": ("Float32", "F32"),
    "Double": ("Float64", "F64"),
}

_LOCAL_INCLUDE = re.compile(r'#[ \t]*include[ \t]*["<]([^">\n]+)')
_MENTIONS_TORCH = re.compile(r"\b(?:at|torch|c10|ATen)\b|\b(?:TORCH|AT|C10)_")
_MAY_USE_THRUST = re.compile(r"thrust|\bcub\b|cutlass|complex", re.IGNORECASE)
_QUALIFIED = re.compile(r"\b(?:at|torch)\s*::\s*(\w+)")
_OVERLOAD_SUFFIX = re.compile(r"(?:_symint)?(?:_outf?)?$")
# These compile as at:: too, but only torch:: picks the default dtype and heeds requires_grad.
_TORCH_DIFFERS = re.compile(
    r"\btorch\s*::\s*(?:tensor|requires_grad)\b|\brequires_grad\s*\((?!\s*\))"
)


def texts_with_headers(source: Path, include_dirs: Sequence[Path]) -> dict[Path, str]:
    """Read the source, and the headers that it names and that lie beside it or in those folders."""
    texts: dict[Path, str] = {}
    waiting = [source]
    while waiting:
        file = Path(os.path.normpath(waiting.pop()))
        if file not in texts:
            texts[file] = file.read_text("utf-8", "replace")
            for name in _LOCAL_INCLUDE.findall(texts[file]):
                places = (folder / name for folder in (file.parent, *include_dirs))
                waiting += [place for place in places if os.path.isfile(place)][:1]
    return texts


def mentions_torch(text: str) -> bool:
    """Return whether the text names one of PyTorch's namespaces or macros."""
    return _MENTIONS_TORCH.search(text) is not None


def full_prelude(*, cuda: bool) -> str:
    """Return the includes that PyTorch's ``load_inline`` puts before a source."""
    if cuda:
        return includes("torch/types.h", "cuda.h", "cuda_runtime.h")
    return includes("torch/extension.h")


def lean_prelude(text: str, include_dir: Path) -> str | None:
    """Return a prelude with only the headers that the text seems to need.

    Return None where lean headers would change what the text means.
    """
    if _TORCH_DIFFERS.search(text):
        return None
    stems = {_OVERLOAD_SUFFIX.sub("", name, 1).strip("_") for name in _QUALIFIED.findall(text)}
    spellings = (f"ATen/ops/{lead}{stem}.h" for stem in sorted(stems) for lead in ("", "_"))
    operators = [name for name in spellings if (include_dir / name).is_file()]
    others = [header for name, header in _BY_NAME.items() if name in text]
    aliases = "".join(
        f"constexpr auto k{alias} = at::k{dtype};\n"
        for dtype, names in _DTYPES.items()
        for alias in names
    )
    return (
        "#define AT_PER_OPERATOR_HEADERS\n#define CUWHEEL_IN_PRELUDE\n"
        + ("" if _MAY_USE_THRUST.search(text) else "#define CUWHEEL_WITHOUT_THRUST\n")
        + includes(*_ALWAYS, *operators)
        + "#undef CUWHEEL_IN_PRELUDE\n"
        + includes(*others)
        + "namespace torch {\nusing namespace at;\nusing std::nullopt;\nusing std::optional;\n"
        + f"using Dtype = at::ScalarType;\n{aliases}}}\n"
    )


def includes(*headers: str) -> str:
    """Return an ``#include`` line for each header."""
    return "".join(f"#include <{header}>\n" for header in headers)
