"""What a target needs to be compiled against PyTorch and linked with it."""

import re
from dataclasses import replace

from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._planner.target import Target, empty_library
from cuwheel._settings.model import BuildOptions
from cuwheel._torch.installation import LIBRARIES, PyTorch

TENSOR_TYPE = re.compile(r"\b(?:at|torch)\s*::\s*Tensor\b")
STABLE_HEADER = re.compile(
    r"torch/(?:csrc/stable|headeronly|csrc/inductor/aoti_torch/(?:c|generated))/"
)
"""Matches the start of a header's name, if that header keeps to the stable ABI."""

# torch.utils.cpp_extension gives these to nvcc. at::Half's operators are ambiguous without them.
HALF_DEFINES = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
)

# Most sources include this header only for the current stream. Where the real one cannot compile,
# they get the part of it that can.
_CUDA_CONTEXT = b"""\
#if __has_include(<cublas_v2.h>) && __has_include(<cusolverDn.h>) && __has_include(<cusparse.h>)
#include_next <ATen/cuda/CUDAContext.h>
#else
#include <ATen/Context.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#define AT_CUDA_CHECK(EXPR) C10_CUDA_CHECK(EXPR)
#endif
"""

# Mangled names in the namespaces of its libraries, and its C functions and variables.
_SYMBOLS = (
    r"_Z(?:T[HISTVW]|GV|T[hv][n\d_]+)?N[KOR]*(?:2at|3c10|4c10d|3fmt|5torch|6caffe2|8pybind11)\d"
    r"|_Z(?:T[HISTVW])?N[KOR]*(?:2at|3c10|5torch)[a-zL]|_Z(?:T[ISV])?N?K?\d+(?:THP|python_error)"
    r"|aoti_|torch_|THP|ParameterClass$|FLAGS_(?:caffe2|torch)_|cpuinfo_|Sleef_"
)
# PyTorch's error check clears the last error of PyTorch's own CUDA runtime, and its operators
# report only that one's. So code that calls its CUDA libraries must use that runtime too.
_CUDA_SYMBOLS = r"_ZNK?(?:2at|3c10)4cuda|torch_c10_cuda_check"


def torch_options(torch: PyTorch, stage: Stage, module: str, folder: str = "") -> BuildOptions:
    """Return the headers, C++ standard and macros for a module of this name.

    ``folder`` is the headers' name in the stage. By default it holds the release.
    """
    headers = stage.mount(folder or f"torch-{torch.release}", torch.include_dir)
    stage.write("torch-gaps/ATen/cuda/CUDAContext.h", _CUDA_CONTEXT)
    folders = (f"{WORK_DIR}/torch-gaps", headers, f"{headers}/torch/csrc/api/include")
    include_flags = [f"-isystem{each}" for each in folders]
    half_flags = [f"-D{name}" for name in HALF_DEFINES]
    return BuildOptions(
        defines=(
            "_GLIBCXX_USE_CXX11_ABI=1",
            # A CPU build lacks the header that CMake generates, which matters only on Windows.
            "C10_CUDA_NO_CMAKE_CONFIGURE_FILE",
            f"TORCH_EXTENSION_NAME={module}",
        ),
        cxx_flags=(f"-std={torch.cxx_standard}", *include_flags),
        nvcc_flags=(*half_flags, "--expt-relaxed-constexpr"),
    )


def without_release_in_paths(torch: PyTorch) -> BuildOptions:
    """Return the option that gives ``__FILE__`` in a header one value under every release.

    An assertion in one of PyTorch's device functions would otherwise make all GPU code differ.
    """
    flag = f"-fmacro-prefix-map={WORK_DIR}/torch-{torch.release}={WORK_DIR}/torch"
    return BuildOptions(cxx_flags=(flag,))


def linked_with_torch(target: Target, *, python: bool) -> Target:
    """Return the target, needing PyTorch's libraries when it is loaded.

    It links empty ones of the same names, so headers are enough to build it. In a CUDA build of
    PyTorch, libtorch brings in the CUDA libraries. So only code that calls those needs them.
    """
    names = ["c10", "torch", "torch_cpu"]
    if python:
        names.append("torch_python")
    others = tuple(name for name in target.options.libraries if name not in LIBRARIES)
    # Or, under RTLD_LAZY, a function that this PyTorch lacks would end the process when called.
    options = target.options.extended(BuildOptions(link_flags=("-Wl,-z,now",)))
    folder = f"{WORK_DIR}/torch-libraries"
    empty_libraries = [empty_library(f"lib{name}.so", folder) for name in names]
    return replace(
        target,
        options=replace(options, libraries=others),
        links=(*target.links, *empty_libraries),
        supplied_symbols=_SYMBOLS,
        shares_runtime_with=_CUDA_SYMBOLS,
    )
