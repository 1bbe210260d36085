"""Tell what a request's sources hold. Their text suggests it, and the compiler decides."""

import re
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import TypeVar

from cuwheel._kernels.core import HALF_DEFINES, BuildOptions, LateCompileError, cpp, header_walk
from cuwheel._kernels.pytorch import includes
from cuwheel._kernels.pytorch.functions import NoHostFunctionError
from cuwheel._kernels.request import Request
from cuwheel.errors import CompileError

_Result = TypeVar("_Result")

_TORCH_NAME = re.compile(r"\b(?:at|c10|torch)\s*::")
# Code with none of these has no function on tensors, and registers none.
_MAY_BIND = re.compile(
    r"Tensor|\bauto\s+\w+\s*\(|PYBIND11_|PyInit_|TORCH_LIBRARY|\bLibrary\b|RegisterOperators"
)
_NO_HALF_OPERATION = re.compile(
    r"error: no (?:suitable|operator|instance of constructor).*\n?.*\b_*(?:half|nv_bfloat16)2?\b"
)


class Form(Enum):
    """What is made of some sources, and what they are compiled with."""

    KERNELS = auto()
    KERNELS_WITH_TORCH = auto()
    """Bare kernels that need PyTorch's headers."""
    HOST_FUNCTIONS = auto()


def in_its_form(request: Request, make: Callable[[Form, Request], _Result]) -> _Result:
    """Return what ``make`` gives for the first form that fits the sources."""
    if not (request.cpp_files or request.uses_torch):
        # Try without PyTorch first: any other use of it may stand under an #if that is false.
        try:
            return make(Form.KERNELS, request)
        except LateCompileError:
            raise  # No other header would cure it.
        except CompileError:
            code = own_code(request)
            names_torch = _TORCH_NAME.search(code) or includes.torch_includes(code)
            if not names_torch:
                raise
    code = own_code(request._replace(cpp_files=()))
    options = _implied_options(request, code).extended(request.settings.options)
    request = request._replace(settings=replace(request.settings, options=options))
    try:
        return _with_torch(request, code, make)
    except CompileError as error:
        if error.hint or not _NO_HALF_OPERATION.search(error.message):
            raise
        missing = [f"-U{name}" for name in HALF_DEFINES if f"-U{name}" not in options.nvcc_flags]
        hint = ""
        if missing:
            hint = (
                "PyTorch's macros take the operators and conversions of __half and __nv_bfloat16 "
                f"away; these flags for nvcc bring them back: {' '.join(missing)}"
            )
        raise CompileError(error.message, hint) from None


def _with_torch(request: Request, code: str, make: Callable[[Form, Request], _Result]) -> _Result:
    has_kernels = "__global__" in code and not request.cpp_files
    if not has_kernels or _MAY_BIND.search(code):
        try:
            return make(Form.HOST_FUNCTIONS, request)
        except NoHostFunctionError:
            if not has_kernels:
                raise
    return make(Form.KERNELS_WITH_TORCH, request)


def _implied_options(request: Request, code: str) -> BuildOptions:
    """Return the macros that the sources take for granted, such as those of the Hub's builder."""
    folders = request.settings.options.include_dirs
    if any(includes.needs_builder(file, folders) for file in request.cpp_files):
        defines = includes.BUILDER_DEFINES
        flags = tuple(f"-U{name}" for name in HALF_DEFINES)
    else:
        # Without USE_CUDA, the stable headers do not declare the stream functions.
        defines = ("USE_CUDA",) if includes.is_stable(code) else ()
        flags = ()
    defined = {name for name, _ in cpp.macros_in(code)}
    absent = tuple(name for name in defines if name not in defined)
    return BuildOptions(defines=absent, nvcc_flags=flags)


def own_code(request: Request) -> str:
    """Return the sources and the user's headers as one text, without comments."""
    options = request.settings.options
    texts = [] if request.text is None else [request.text]
    starts = [*request.files, *request.cpp_files]
    starts += header_walk.headers_named_in(request.text or "", options.include_dirs)
    texts += header_walk.texts_with_headers(starts, options.include_dirs).values()
    return "\n".join(cpp.without_comments(text) for text in texts)
